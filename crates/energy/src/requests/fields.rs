//! What tells one kind of request from another.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use wattchdog_text::display::excerpt;

use crate::read::vocabulary::Words;

/// Who asks for what. A query string is no part of it, since it may hold a key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Signature {
    pub client: String,
    pub method: String,
    pub path: String,
    pub agent: String,
}

impl Signature {
    /// Such a request is answered at once, and seldom touches a GPU.
    pub fn is_read_only(&self) -> bool {
        matches!(&*self.method, "GET" | "HEAD")
    }
}

/// Anything else that a request has. Its value is kept only if it is safe to show.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Detail {
    pub name: String,
    pub digest: u64,
    pub shown: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Time,
    Client,
    Method,
    Path,
    /// `POST /v1/completions HTTP/1.1`.
    Line,
    Agent,
    /// A line of another log, as Docker and journald wrap them.
    Message,
    Shown,
    Hidden,
    Ignored,
}

impl Role {
    pub fn of(name: &str) -> Self {
        let words = Words::of(name);
        let joined = words.joined();
        let last = joined.rsplit(' ').next().unwrap_or_default();
        match &*joined {
            "request time" | "response time" | "upstream response time" | "request id" => {
                Self::Ignored
            }
            _ if words.has(&[
                "latency", "duration", "elapsed", "took", "port", "ttft", "status", "level",
            ]) =>
            {
                Self::Ignored
            }
            "t" | "msec" | "created" | "created at" | "received at" | "start" | "started" => {
                Self::Time
            }
            _ if words.has(&["time", "timestamp", "ts", "date", "datetime"]) => Self::Time,
            "client" | "source" | "src" | "peer" | "remote" | "caller" | "client host"
            | "remote host" | "client id" => Self::Client,
            _ if matches!(last, "ip" | "addr" | "address")
                && !words.has(&["upstream", "server", "local"]) =>
            {
                Self::Client
            }
            _ if matches!(last, "method" | "verb") => Self::Method,
            _ if matches!(last, "path" | "uri" | "url" | "route" | "endpoint") => Self::Path,
            _ if matches!(last, "agent" | "ua" | "useragent") => Self::Agent,
            "request" | "request line" => Self::Line,
            "log" | "message" | "msg" => Self::Message,
            _ if words.has(&["model", "tokens", "bytes", "length", "size", "len"]) => Self::Shown,
            _ => Self::Hidden,
        }
    }
}

#[derive(Default)]
pub struct Request {
    pub signature: Signature,
    pub details: Vec<Detail>,
}

impl Request {
    pub fn set(&mut self, role: Role, name: &str, value: &str) {
        let (
            value,
            Signature {
                client,
                method,
                path,
                agent,
            },
        ) = (value.trim(), &mut self.signature);
        let fill = |field: &mut String, value: &str| {
            if field.is_empty() && value != "-" {
                *field = excerpt(value, 120);
            }
        };
        match role {
            Role::Client => fill(client, without_port(value)),
            Role::Method => fill(method, &value.to_uppercase()),
            Role::Path => {
                // A whole URL may have a password before its host.
                let local = value.split_once("://").map_or(value, |(_, rest)| {
                    rest.find('/').map_or("/", |at| &rest[at..])
                });
                fill(
                    path,
                    local.split(['?', '#', ';']).next().unwrap_or_default(),
                );
            }
            Role::Agent => fill(agent, value),
            Role::Line if route(value).is_some() => {
                let (verb, target, _) = route(value).unwrap_or_default();
                self.set(Role::Method, name, verb);
                self.set(Role::Path, name, target);
            }
            Role::Time | Role::Ignored => {}
            _ if value.is_empty() || self.details.len() >= 32 => {}
            _ => self.details.push(Detail {
                name: excerpt(name, 40),
                digest: FixedState::default().hash_one(value),
                shown: (role == Role::Shown
                    && (value.parse::<f64>().is_ok() || name.to_lowercase().ends_with("model")))
                .then(|| excerpt(value, 60)),
            }),
        }
    }
}

const METHODS: [&str; 7] = ["POST", "GET", "HEAD", "PUT", "DELETE", "PATCH", "OPTIONS"];

/// The method, the target, and where in the line they begin.
pub fn route(line: &str) -> Option<(&str, &str, usize)> {
    let found = METHODS
        .iter()
        .flat_map(|method| line.match_indices(method))
        .filter_map(|(at, method)| {
            let target = line[at + method.len()..]
                .strip_prefix(' ')?
                .trim_start_matches([' ', '"']);
            let target = target
                .split([' ', '"'])
                .next()
                .filter(|target| target.starts_with('/') || target.starts_with("http"))?;
            Some((method, target, at))
        });
    found.min_by_key(|route| route.2)
}

/// Each connection has a new port.
fn without_port(client: &str) -> &str {
    match client.rsplit_once(':') {
        Some((host, port))
            if port.parse::<u16>().is_ok()
                && (!host.contains(':') || host.ends_with(']') || port.len() == 5) =>
        {
            host
        }
        _ => client,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_and_no_prompt_is_kept() {
        let mut request = Request::default();
        for (name, value) in [
            ("url", "https://me:hush@gpu/v1/completions?key=hush"),
            ("remote_addr", "192.0.2.1:40112"),
            ("prompt", "hush"),
            ("auth_tokens", "hush"),
            ("max_tokens", "4"),
        ] {
            request.set(Role::of(name), name, value);
        }
        assert!(!format!("{:?} {:?}", request.signature, request.details).contains("hush"));
        assert_eq!(
            (&*request.signature.path, &*request.signature.client),
            ("/v1/completions", "192.0.2.1")
        );
        assert_eq!(request.details[2].shown.as_deref(), Some("4"));
    }
}
