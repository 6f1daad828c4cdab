//! Prometheus's query API, and those of its kin: Thanos, Mimir and VictoriaMetrics.

use std::ops::Range;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};
use url::form_urlencoded::Serializer;

use crate::http::{Call, Client, End, Failure, Reply};
use crate::secrets::quote;

const REPLY_LIMIT: usize = 128 << 20;
/// A little over the two minutes after which Prometheus gives up by itself.
const PATIENCE: Duration = Duration::from_secs(130);
const PAUSES: [Duration; 3] = [
    Duration::from_millis(300),
    Duration::from_secs(1),
    Duration::from_secs(4),
];

pub struct Prometheus(pub Client);

#[derive(Debug)]
pub enum Refusal {
    /// A query over less time may be answered.
    TooMuch(String),
    /// The credentials are wrong or missing.
    Denied(String),
    BadQuery(String),
    /// Something else answers at this URL.
    NotPrometheus(String),
    /// It may answer later.
    Unavailable(String),
    Unreachable(String),
}

impl Prometheus {
    /// The metrics that have samples in or near a span of microseconds.
    pub async fn metric_names(&self, span: &Range<i64>) -> Result<Vec<String>, Refusal> {
        let parameters = [("start", seconds(span.start)), ("end", seconds(span.end))];
        let body = self.get("label/__name__/values", &parameters).await?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        if reply["status"] != "success" {
            return Err(Refusal::NotPrometheus(
                "the reply is not a list of metrics".into(),
            ));
        }
        let names = reply["data"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        Ok(names.map(String::from).collect())
    }

    /// The stored samples of a page of microseconds, as JSON. It reaches a second further back, since
    /// versions differ in whether a range includes its start.
    pub async fn samples(&self, selector: &str, page: &Range<i64>) -> Result<Vec<u8>, Refusal> {
        let query = format!("{selector}[{}s]", (page.end - page.start) / 1_000_000 + 2);
        self.get("query", &[("query", query), ("time", seconds(page.end))])
            .await
    }

    /// A query's values at each step of a span of microseconds, as JSON.
    pub async fn range(
        &self,
        query: &str,
        span: &Range<i64>,
        step: Duration,
    ) -> Result<Vec<u8>, Refusal> {
        let parameters = [
            ("query", query.to_owned()),
            ("start", seconds(span.start)),
            ("end", seconds(span.end)),
            ("step", step.as_secs().to_string()),
        ];
        self.get("query_range", &parameters).await
    }

    async fn get(&self, route: &str, parameters: &[(&str, String)]) -> Result<Vec<u8>, Refusal> {
        // A signature takes a `+` for itself, where the server takes it for a space.
        let query = Serializer::new(String::new())
            .extend_pairs(parameters)
            .finish()
            .replace('+', "%20");
        let path = format!("/api/v1/{route}?{query}");
        let mut pauses = PAUSES.into_iter();
        loop {
            let mut body = Vec::new();
            let call = Call {
                path: &path,
                json: None,
                authorization: None,
                deadline: Instant::now() + PATIENCE,
            };
            let reply = self
                .0
                .stream(call, REPLY_LIMIT, &mut |chunk| {
                    body.extend_from_slice(chunk)
                })
                .await;
            match (judge(reply, body), pauses.next()) {
                (Err(Refusal::Unavailable(_)), Some(pause)) => sleep(pause).await,
                (result, _) => return result,
            }
        }
    }
}

fn seconds(micros: i64) -> String {
    format!("{:.3}", micros as f64 / 1e6)
}

fn judge(reply: Result<Reply, Failure>, body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
    let reply = reply.map_err(|failure| match failure {
        Failure::Timeout => Refusal::TooMuch(failure.to_string()),
        Failure::Lost(_) => Refusal::Unavailable(failure.to_string()),
        _ => Refusal::Unreachable(failure.to_string()),
    })?;
    match reply.end {
        End::Complete if reply.is_ok() && body.trim_ascii_start().starts_with(b"{") => {
            return Ok(body);
        }
        End::Complete => {}
        End::Cut => return Err(Refusal::Unavailable("the reply was cut off".into())),
        End::Stalled | End::TooLarge => {
            return Err(Refusal::TooMuch("the reply does not end".into()));
        }
    }
    let error = serde_json::from_slice::<Value>(&body)
        .ok()
        .and_then(|json| Some(json["error"].as_str()?.to_owned()));
    let said = error
        .clone()
        .unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned());
    let why = match quote(&said) {
        said if said.is_empty() || said.starts_with('<') => format!("HTTP {}", reply.status),
        said => format!("HTTP {}: {said}", reply.status),
    };
    let is_limit = ["too many", "limit", "exceed", "timed out"]
        .iter()
        .any(|word| said.contains(word));
    Err(match reply.status {
        401 | 403 => Refusal::Denied(why),
        413 | 504 => Refusal::TooMuch(why),
        400 | 422 | 500 | 503 if is_limit => Refusal::TooMuch(why),
        400 | 422 if error.is_some() => Refusal::BadQuery(why),
        429 | 500..=599 => Refusal::Unavailable(why),
        300..=399 => {
            let place = reply
                .header("location")
                .and_then(|place| place.split('?').next());
            Refusal::NotPrometheus(format!(
                "it redirects to {}",
                quote(place.unwrap_or("another place"))
            ))
        }
        200..=299 => Refusal::NotPrometheus("the reply is not JSON".into()),
        _ => Refusal::NotPrometheus(why),
    })
}
