//! Servers' own lines: nginx's, uvicorn's, llama.cpp's and Ollama's, with or without a prefix from
//! Docker or journald.

use std::net::{IpAddr, SocketAddr};

use wattchdog_text::stamp::{Clock, Format, Stamp, StampError};

use super::fields::{Request, Role, route};

/// The request, if the line is one, and the part of the line that may hold its time.
pub fn request(line: &str) -> Option<(Request, &str)> {
    let (method, target, at) = route(line)?;
    let mut request = Request::default();
    request.set(Role::Method, "", method);
    request.set(Role::Path, "", target);
    let (before, after) = line.split_at(at);
    let is_address = |word: &&str| {
        let host = word.rsplit_once(':').map_or(*word, |(host, _)| host);
        word.parse::<IpAddr>().is_ok()
            || word.parse::<SocketAddr>().is_ok()
            || host.parse::<IpAddr>().is_ok()
    };
    // llama.cpp names the client after the path. Elsewhere, what follows is the client's own text.
    let client = before
        .split_whitespace()
        .chain(after.split_whitespace().skip(2).take(1))
        .find(is_address);
    request.set(Role::Client, "", client.unwrap_or_default());
    // nginx's `" 200 412 "referrer" "agent"`.
    let quoted: Vec<&str> = after.split('"').collect();
    if let Some(bytes) = quoted
        .get(1)
        .and_then(|figures| figures.split_whitespace().nth(1))
        .filter(|bytes| bytes.parse::<u64>().is_ok())
    {
        request.set(Role::Shown, "bytes", bytes);
        request.set(Role::Agent, "", quoted.get(4).unwrap_or(&""));
    }
    Some((request, before))
}

/// At its usual verbosity llama.cpp logs no requests, only the end of each task.
pub fn llama_task(line: &str) -> Option<(Request, &str)> {
    let (before, after) = line.split_once("stop processing: n_")?;
    let mut request = Request::default();
    request.set(Role::Path, "", "completions");
    request.set(Role::Shown, "tokens", after.split([' ', ',']).nth(2)?);
    Some((request, before))
}

/// `None` if it has no time at all.
pub fn time(prefix: &str, format: &Format) -> Option<Result<Stamp, (String, StampError)>> {
    let bracketed = prefix
        .split('[')
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(']')?.0))
        .filter(|inside| inside.contains('/') || inside.contains('-'));
    let words: Vec<&str> = prefix.split_whitespace().take(10).collect();
    // The longest run of words that is a time, among the first few.
    let runs = (0..words.len().min(4)).flat_map(|from| {
        (from + 1..=words.len().min(from + 5))
            .rev()
            .map(move |to| from..to)
    });
    let is_likely = |text: &String| {
        text.contains(':')
            || text.len() >= 10
                && text
                    .bytes()
                    .all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    let texts = bracketed.map(str::to_owned).chain(runs.map(|run| {
        words[run]
            .join(" ")
            .trim_matches(['[', ']', '|', '-', ' '])
            .to_owned()
    }));
    let mut parsed =
        texts
            .filter(is_likely)
            .filter_map(|text| match format.parse(text.as_bytes()) {
                Err(StampError::Unreadable)
                | Ok(Stamp {
                    clock: Clock::Elapsed,
                    ..
                }) => None,
                parsed => Some(parsed.map_err(|error| (text, error))),
            });
    parsed
        .next()
        .or_else(|| words.iter().find_map(|word| since_start(word)).map(Ok))
}

/// llama.cpp's minutes.seconds.milliseconds.microseconds.
fn since_start(word: &str) -> Option<Stamp> {
    let [minutes, seconds, millis, micros] = word.split('.').collect::<Vec<_>>()[..] else {
        return None;
    };
    let part = |text: &str, length| {
        text.parse::<u32>()
            .ok()
            .map(i64::from)
            .filter(|_| length == 0 || text.len() == length)
    };
    let micros = (part(minutes, 0)? * 60 + part(seconds, 2).filter(|seconds| *seconds < 60)?)
        * 1_000_000
        + part(millis, 3)? * 1000
        + part(micros, 3)?;
    Some(Stamp {
        micros,
        clock: Clock::Elapsed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_servers_line_gives_who_what_and_when() {
        let format = Format {
            year: Some(2026),
            ..Format::default()
        };
        for line in [
            r#"192.0.2.1 - - [02/Mar/2026:01:01:02 +0100] "POST /v1/x?key=1 HTTP/1.1" 200 412 "-" "curl/8""#,
            r#"2026-03-02T00:01:02.000000000Z INFO:     192.0.2.1:50112 - "POST /v1/x HTTP/1.1" 200 OK"#,
            r#"Mar 02 00:01:02 gpu1 vllm[7]: (APIServer pid=1) INFO:     192.0.2.1:50112 - "POST /v1/x HTTP/1.1" 200 OK"#,
            r#"INFO 2026-03-02 00:01:02,000 uvicorn.access 192.0.2.1:50112 - "POST /v1/x HTTP/1.1" 200"#,
            r#"[GIN] 2026/03/02 - 00:01:02 | 200 |  1.2s |  192.0.2.1 | POST     "/v1/x""#,
            "1.02.000.000 I srv  log_server_r: done request: POST /v1/x 192.0.2.1 200",
        ] {
            let (Request { signature, .. }, prefix) = request(line).unwrap();
            assert_eq!(
                [signature.client, signature.method, signature.path],
                ["192.0.2.1", "POST", "/v1/x"],
                "{line}"
            );
            let stamp = time(prefix, &format).unwrap().unwrap();
            let start = if stamp.clock == Clock::Elapsed {
                0
            } else {
                1_772_409_600
            };
            assert_eq!(stamp.micros, (start + 62) * 1_000_000, "{line}");
        }
        assert!(time(r#"INFO:     192.0.2.1:50112 - ""#, &format).is_none());
        assert!(request("0.06.806.566 I srv  update_slots: all slots are idle").is_none());
    }
}
