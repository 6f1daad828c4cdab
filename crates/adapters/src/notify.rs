//! Alertmanager, Slack-style and plain webhooks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use wattchdog_runtime::alerts::{Alert, Notification};

use crate::http::{Address, Call, Client, Headers, Trust};
use crate::secrets::{self, quote};

/// A receiver that has not answered may still act on the request, so it is waited for rather than asked again.
const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Alertmanager,
    Slack,
    Webhook,
}

#[derive(Clone)]
pub struct Receiver {
    pub name: String,
    pub kind: Kind,
    /// Where people reach the pages, for the links to the runbooks.
    pub public_url: Option<String>,
    client: Arc<Client>,
}

fn runbook(public_url: Option<&str>, alert: &Alert) -> Option<String> {
    Some(format!(
        "{}/runbooks#{}",
        public_url?.trim_end_matches('/'),
        alert.name.to_lowercase()
    ))
}

/// Its name is that of the shipped rule, so one route takes both.
fn for_alertmanager(alert: &Alert, resolved: Option<Timestamp>, public_url: Option<&str>) -> Value {
    let Alert {
        name,
        subject,
        severity,
        summary,
        since,
        ..
    } = alert;
    let mut body = json!({
        "labels": {"alertname": format!("Wattchdog{name}"), "severity": severity},
        "annotations": {"summary": summary},
        "startsAt": since,
    });
    if !subject.is_empty() {
        body["labels"]["subject"] = json!(subject);
    }
    if let Some(url) = runbook(public_url, alert) {
        body["annotations"]["runbook_url"] = json!(url);
    }
    // It refuses an end before the start.
    resolved.inspect(|time| body["endsAt"] = json!(time.max(since)));
    body
}

fn body(
    kind: Kind,
    Notification {
        id,
        alert,
        resolved,
        ..
    }: &Notification,
    public_url: Option<&str>,
) -> Value {
    match kind {
        Kind::Alertmanager => json!([for_alertmanager(alert, *resolved, public_url)]),
        Kind::Slack => {
            let text = format!(
                "wattchdog, {}: {}",
                if resolved.is_some() {
                    "resolved"
                } else {
                    &alert.severity
                },
                alert.summary
            );
            // A server's words must make no link and page no channel, in Slack or in Mattermost.
            let text = text
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;")
                .replace('@', "@\u{200b}");
            // Mattermost renders Markdown whatever `mrkdwn` says, and both make links of bare addresses.
            let text = text
                .replace("](", "]\u{200b}(")
                .replace("://", ":\u{200b}//")
                .replace("www.", "www\u{200b}.");
            let text = match runbook(public_url, alert).filter(|_| resolved.is_none()) {
                Some(url) => format!("{text}\nRunbook: {url}"),
                None => text,
            };
            json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
        }
        Kind::Webhook => {
            let mut body = json!(alert);
            body["id"] = json!(id);
            body["runbook_url"] = json!(runbook(public_url, alert));
            body["status"] = json!(match resolved {
                Some(_) => "resolved",
                None if alert.is_notice() => "notice",
                None => "firing",
            });
            body["resolved"] = json!(resolved);
            body
        }
    }
}

impl Receiver {
    pub fn new(
        name: String,
        kind: Kind,
        url: &str,
        headers: Headers,
        ca_file: Option<&Path>,
    ) -> Result<Self, String> {
        if !url.contains("://") {
            return Err("give a URL that begins with https:// or http://".into());
        }
        let url = match kind {
            Kind::Alertmanager => format!(
                "{}/api/v2/alerts",
                url.trim()
                    .trim_end_matches('/')
                    .trim_end_matches("/api/v2/alerts")
            ),
            // Whoever knows a webhook's path can post to it.
            Kind::Slack | Kind::Webhook => {
                url.trim()
                    .split(['/', '?', '=', '&'])
                    .skip(3)
                    .filter(|part| part.len() >= 12)
                    .for_each(secrets::register);
                url.into()
            }
        };
        let client = Client::new(Address::of_page(&url)?, &mut Trust::default(), ca_file)?;
        Ok(Self {
            name,
            kind,
            public_url: None,
            client: Arc::new(client.with_headers(headers)),
        })
    }

    pub async fn tell(&self, notification: &Notification) -> Result<(), String> {
        self.post(body(self.kind, notification, self.public_url.as_deref()))
            .await
    }

    /// Alertmanager ends an alert that it has not heard of for a while, and forgets all at a restart.
    pub async fn remind(&self, firing: &[Alert]) -> Result<(), String> {
        match self.kind == Kind::Alertmanager && !firing.is_empty() {
            true => {
                self.post(
                    firing
                        .iter()
                        .map(|alert| for_alertmanager(alert, None, self.public_url.as_deref()))
                        .collect(),
                )
                .await
            }
            false => Ok(()),
        }
    }

    async fn post(&self, body: Value) -> Result<(), String> {
        let call = Call {
            path: "",
            json: Some(body.to_string()),
            authorization: None,
            deadline: Instant::now() + DEADLINE,
        };
        match self.client.fetch(call).await {
            Ok(reply) if reply.is_ok() => Ok(()),
            Ok(reply) => Err(quote(&format!(
                "HTTP {} {}",
                reply.status,
                String::from_utf8_lossy(&reply.body)
            ))),
            Err(failure) => Err(failure.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_words_page_nobody_and_an_end_is_never_before_its_start() {
        let (name, severity, summary) = (
            "Zombie".into(),
            "critical".into(),
            "<!channel> @here <http://a|b> [a](b)".into(),
        );
        let alert = Alert {
            name,
            subject: String::new(),
            severity,
            summary,
            since: Timestamp::constant(60, 0),
            updated: None,
            stage: String::new(),
        };
        let change = Notification {
            id: 1,
            alert,
            resolved: Some(Timestamp::UNIX_EPOCH),
            attempts: 1,
        };
        assert_eq!(
            body(Kind::Slack, &change, None)["text"],
            "wattchdog, resolved: &lt;!channel&gt; @\u{200b}here &lt;http:\u{200b}//a|b&gt; [a]\u{200b}(b)"
        );
        let sent = &body(Kind::Alertmanager, &change, Some("https://dog.example/"))[0];
        assert_eq!(
            sent["annotations"]["runbook_url"],
            "https://dog.example/runbooks#zombie"
        );
        assert_eq!(
            (&sent["endsAt"], sent["labels"].get("subject")),
            (&sent["startsAt"], None)
        );
    }
}
