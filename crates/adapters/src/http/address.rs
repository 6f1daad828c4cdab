use std::fmt;

use base64::Engine;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use crate::secrets;

const METRICS_PATH: &str = "/metrics";
/// On some engine, a GET of each runs the model or wakes it.
const ROUTES_THAT_RUN_A_MODEL: [&str; 4] = ["/health", "/health_generate", "/ping", "/slots"];

/// An `http` or `https` URL, with its credentials taken out and kept apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    url: Url,
    basic_auth: Option<HeaderValue>,
}

impl Address {
    /// A server's root, written with or without `/v1`. The errors never repeat `text`.
    pub fn of_server(text: &str) -> Result<Self, String> {
        let mut address = Self::of_page(text)?;
        if address.url.query().is_some() {
            return Err(
                "a server's URL takes no query; give a key with --api-key-env or --api-key-file"
                    .into(),
            );
        }
        let path = address.url.path().trim_end_matches('/');
        if let Some(route) = ["/health", "/completions", "/v1/models"]
            .iter()
            .find(|route| path.ends_with(**route))
        {
            return Err(format!(
                "give the server's base URL, and not its {route} route"
            ));
        }
        let root = path.strip_suffix("/v1").unwrap_or(path).to_owned();
        address.url.set_path(&root);
        Ok(address)
    }

    /// A Prometheus, written with or without the route of its API or of its own page.
    pub fn of_prometheus(text: &str) -> Result<Self, String> {
        let mut address = Self::of_page(text)?;
        if address.url.query().is_some() {
            return Err("the URL takes no query; give the metric with --selector".into());
        }
        let path = address.url.path().trim_end_matches('/');
        let routes = [
            "/api/v1/query_range",
            "/api/v1/query",
            "/api/v1",
            "/graph",
            "/query",
        ];
        let root = routes
            .iter()
            .find_map(|route| path.strip_suffix(route))
            .unwrap_or(path)
            .to_owned();
        address.url.set_path(&root);
        Ok(address)
    }

    /// A metrics page. A server's root, written with or without `/v1`, means its `/metrics`.
    pub fn of_metrics(text: &str) -> Result<Self, String> {
        let mut address = Self::of_page(text)?;
        let path = address.url.path().trim_end_matches('/');
        if let Some(route) = ROUTES_THAT_RUN_A_MODEL
            .iter()
            .find(|route| path.ends_with(**route))
        {
            return Err(format!(
                "give the metrics page, and not the {route} route, which can wake a model"
            ));
        }
        // llama.cpp's router takes the model in the query, and llama-swap in the path.
        if address.url.query_pairs().any(|(name, _)| name == "model")
            || path.starts_with("/upstream/")
        {
            return Err(
                "a router loads the model that this URL names whenever it is scraped; give the URL of the model's own server".into(),
            );
        }
        if matches!(path, "" | "/v1") {
            address.url.set_path(METRICS_PATH);
        }
        Ok(address)
    }

    pub fn of_page(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parsed = if text.contains("://") {
            Url::parse(text)
        } else {
            Url::parse(&format!("http://{text}"))
        };
        let mut url = parsed
            .map_err(|error| format!("this is not a URL like http://127.0.0.1:8080 ({error})"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("the URL must begin with http:// or https://".into());
        }
        if url[Position::BeforePath..].contains('@') {
            return Err("percent-encode any / ? # or @ in the URL's password or path".into());
        }
        let basic_auth = (!url.username().is_empty() || url.password().is_some())
            .then(|| basic_auth(&url))
            .flatten();
        let _ = (url.set_username(""), url.set_password(None));
        url.set_fragment(None);
        let segments = url.path().split('/');
        segments
            .filter(|segment| may_be_key(segment))
            .for_each(secrets::register);
        Ok(Self { url, basic_auth })
    }

    /// With any key that is in its path, for the user's own commands.
    pub fn in_full(&self) -> &str {
        self.url[..Position::AfterPath].trim_end_matches('/')
    }

    /// `host:port`, which names a subject by default.
    pub fn host_and_port(&self) -> String {
        format!(
            "{}:{}",
            self.url.host_str().unwrap_or_default(),
            self.port()
        )
    }

    /// A short digest of the path of a metrics page, unless that is the usual one. Any part of a path may be a key.
    pub fn metrics_path_id(&self) -> Option<String> {
        let path = self.url.path().trim_end_matches('/');
        (path != METRICS_PATH).then(|| wattchdog_health::ledger::digest(path)[..8].to_owned())
    }

    /// A metrics page without its path.
    pub fn metrics_page_name(&self) -> String {
        let origin = &self.url[..Position::BeforePath];
        match self.metrics_path_id() {
            Some(id) => format!("{origin}/[{id}]"),
            None => format!("{origin}{METRICS_PATH}"),
        }
    }

    pub fn is_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }

    /// The page `name` in the same folder as this page.
    pub(super) fn beside(&self, name: &str) -> Self {
        let path = self.url.path().trim_end_matches('/');
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let mut address = self.clone();
        address.url.set_path(&format!("{folder}/{name}"));
        address
    }

    pub fn same_host(&self, other: &Self) -> bool {
        self.url.host() == other.url.host() && (self.is_https() || !other.is_https())
    }

    pub fn has_credentials(&self) -> bool {
        self.basic_auth.is_some()
    }

    pub(super) fn basic_auth(&self) -> Option<&HeaderValue> {
        self.basic_auth.as_ref()
    }

    pub fn is_https(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// Without the brackets of an IPv6 address.
    pub(super) fn host(&self) -> String {
        match self.url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => self.url.host_str().unwrap_or_default().to_owned(),
        }
    }

    pub fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or(80)
    }

    pub(super) fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    /// The request line's target. An empty `path` asks for this very page.
    pub(super) fn target(&self, path: &str) -> String {
        match path {
            "" => self.url[Position::BeforePath..].to_owned(),
            _ => format!("{}{path}", self.url.path().trim_end_matches('/')),
        }
    }
}

/// Some proxies take their key as a part of the path. The name of a model or a route has no word so long.
fn may_be_key(segment: &str) -> bool {
    const SHORTEST_KEY: usize = 16;
    let mut words = segment.split(|character: char| !character.is_ascii_alphanumeric());
    words.any(|word| word.len() >= SHORTEST_KEY)
}

fn basic_auth(url: &Url) -> Option<HeaderValue> {
    let decode = |part| percent_decode_str(part).decode_utf8_lossy();
    let (user, password) = (
        decode(url.username()),
        decode(url.password().unwrap_or_default()),
    );
    let token = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
    secrets::register(if password.is_empty() {
        &user
    } else {
        &password
    });
    secrets::register(&token);
    let mut value = HeaderValue::try_from(format!("Basic {token}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.url.path().trim_end_matches('/').split('/');
        let shown = path.map(|segment| {
            if may_be_key(segment) {
                "[secret]"
            } else {
                segment
            }
        });
        write!(
            out,
            "{}{}",
            &self.url[..Position::BeforePath],
            Vec::from_iter(shown).join("/")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_is_the_same_however_it_is_written() {
        for text in [
            "http://gpu:8000",
            "http://gpu:8000/",
            "HTTP://GPU:8000/v1/",
            "gpu:8000/v1",
            "http://u:pass-word@gpu:8000",
        ] {
            let address = Address::of_server(text).unwrap();
            assert_eq!(address.to_string(), "http://gpu:8000");
            assert_eq!(address.target("/v1/models"), "/v1/models");
            assert!(!format!("{address:?}").contains("pass-word"));
        }
        assert_eq!(
            Address::of_server("https://gpu/team/v1")
                .unwrap()
                .target("/health"),
            "/team/health"
        );
        assert_eq!(
            Address::of_server("https://[::1]").unwrap().host_and_port(),
            "[::1]:443"
        );
    }

    #[test]
    fn what_is_no_root_is_refused_without_repeating_it() {
        for text in [
            "",
            "ftp://hush",
            "http://gpu?key=hush",
            "http://u:12/hush@gpu",
            "http://gpu/health",
            "http://gpu:hush",
        ] {
            assert!(
                !Address::of_server(text).unwrap_err().contains("hush"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_key_in_the_path_is_sent_and_not_shown() {
        let address =
            Address::of_server("http://gpu/k3y9f8a7b6c5d4e3f2a1/llama-3-70b-instruct").unwrap();
        assert_eq!(
            address.to_string(),
            "http://gpu/[secret]/llama-3-70b-instruct"
        );
        assert!(address.target("/v1").starts_with("/k3y9f8a7b6c5d4e3f2a1/"));
        assert_eq!(secrets::scrub("no k3y9f8a7b6c5d4e3f2a1"), "no [secret]");
    }
}
