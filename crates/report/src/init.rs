//! What `init` found, and the config that it writes.

use std::fmt::{self, Display, Formatter, Write};

use serde::Serialize;
use wattchdog_text::display::{count, inert};

use crate::View;

#[derive(Default, Serialize)]
pub struct Discovery {
    pub file: String,
    pub servers: Vec<Server>,
    /// They want a key, so they could not be told from any other service.
    pub locked: Vec<String>,
    pub exporters: Vec<String>,
    pub prometheus: Option<String>,
    /// Each one's model.
    pub gpus: Vec<String>,
}

#[derive(Serialize)]
pub struct Server {
    pub name: String,
    pub url: String,
    pub engine: &'static str,
}

const HEAD: &str = r#"# This config only reports. Nothing is restarted until you give a server a `restore` command.
# Check it with `wattchdog validate FILE`, and run it with `wattchdog run --config FILE`.

# The console. Orders there, such as Disarm, also need a token: openssl rand -hex 16 > token
listen = "127.0.0.1:9477"
# token_file = "token"
"#;

const RESTORE: &str = r#"# If it needs an API key, name the environment variable that holds it.
# api_key_env = "API_KEY"
# What restarts it once three completions in a row have failed.
# restore = "systemctl restart YOUR-UNIT"
"#;

const PRICES: &str = r#"# With prices, waste is also shown in money.
# price_per_gpu_hour = "$2.50"
# price_per_kwh = "$0.12"
"#;

const NOTIFY: &str = r#"
# Where alerts go: alertmanager, slack or webhook.
# [[notify]]
# kind = "alertmanager"
# url = "http://127.0.0.1:9093"
"#;

impl Discovery {
    /// Every value in it is ours: no text from a server reaches the file.
    pub fn config(&self) -> String {
        let mut text = String::from(HEAD);
        text += "\n# GPU telemetry, for the Usage and Energy pages.\n";
        text += &match &self.prometheus {
            Some(url) => format!("[power]\nprometheus = \"{url}\"\n"),
            None => "# [power]\n# prometheus = \"http://127.0.0.1:9090\"\n".into(),
        };
        text += PRICES;
        for Server { name, url, engine } in &self.servers {
            let _ = write!(
                text,
                "\n# A server of the kind {engine}. It gets a check that uses no GPU every minute, and one short completion every ten.\n[[watch]]\nname = \"{name}\"\nurl = \"{url}\"\n{RESTORE}"
            );
        }
        for url in &self.locked {
            let _ = write!(
                text,
                "\n# This port wants a key. If it is an LLM server, watch it like this.\n# [[watch]]\n# url = \"{url}\"\n# api_key_env = \"API_KEY\"\n"
            );
        }
        if self.servers.is_empty() && self.locked.is_empty() {
            text += "\n# No LLM server was found. Add one table for each.\n# [[watch]]\n# url = \"http://127.0.0.1:8000\"\n";
        }
        text + NOTIFY
    }

    fn next_steps(&self) -> Vec<(String, &'static str)> {
        let mut steps = Vec::new();
        if !self.servers.is_empty() || self.prometheus.is_some() {
            steps.push((
                format!(
                    "wattchdog run --config {}",
                    inert(&shlex::try_quote(&self.file).unwrap_or_default())
                ),
                "with the console at http://127.0.0.1:9477",
            ));
        }
        match (&self.prometheus, self.exporters.first()) {
            (Some(url), _) => steps.push((
                format!("wattchdog usage --prometheus {url}"),
                "where the GPU-hours went",
            )),
            (None, Some(url)) => steps.push((
                format!("wattchdog record {url} --out recording"),
                "keep its telemetry, for `usage`",
            )),
            (None, None) => {}
        }
        if !self.gpus.is_empty() {
            steps.push(("wattchdog check".into(), "judge the GPUs"));
        }
        if steps.is_empty() {
            steps.push((
                "wattchdog demo --serve".into(),
                "see it on a simulated fleet",
            ));
        }
        steps
    }
}

impl View for Discovery {}

impl Display for Discovery {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "Wrote {}, which only reports. Found on this machine:",
            inert(&self.file)
        )?;
        for server in &self.servers {
            writeln!(out, "  {} at {}", server.engine, server.url)?;
        }
        if self.servers.is_empty() {
            writeln!(
                out,
                "  no LLM server; for one on an unusual port, give --port"
            )?;
        }
        for url in &self.locked {
            writeln!(out, "  something that wants a key at {url}")?;
        }
        for url in &self.exporters {
            writeln!(out, "  a GPU exporter at {url}")?;
        }
        if let Some(url) = &self.prometheus {
            writeln!(out, "  Prometheus at {url}")?;
        }
        for alike in self.gpus.chunk_by(|a, b| a == b) {
            writeln!(
                out,
                "  {}: {}",
                count(alike.len() as u64, "GPU"),
                inert(&alike[0])
            )?;
        }
        if self.gpus.is_empty() {
            writeln!(out, "  no GPU")?;
        }
        writeln!(out, "\nNext:")?;
        self.next_steps()
            .iter()
            .try_for_each(|(command, why)| writeln!(out, "  {command}   # {why}"))
    }
}
