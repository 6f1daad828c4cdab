use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde::Serialize;
use wattchdog_control::sentinel::Verdict;
use wattchdog_runtime::journal::{SightWords, advice};
use wattchdog_runtime::once::Finding;
use wattchdog_text::display::{count, inert};
use wattchdog_text::duration::show;

use crate::{Exit, View, seconds};

#[derive(Serialize)]
pub struct Probe {
    url: String,
    engine: Option<String>,
    model: Option<String>,
    verdict: &'static str,
    cause: Option<&'static str>,
    detail: Option<String>,
    help: Option<&'static str>,
    tokens: Option<u64>,
    took_s: Option<f64>,
    warnings: Vec<String>,
    sight: Vec<SightWords>,
    #[serde(skip)]
    exit: Exit,
}

impl Probe {
    pub fn new(url: String, finding: Finding) -> Self {
        let (judged, took) = finding.probe.unzip();
        let (verdict, exit) = match &judged {
            Some(Verdict::Healthy { .. }) => ("healthy", Exit::Good),
            Some(Verdict::Busy { .. }) => ("busy", Exit::Good),
            Some(Verdict::Failed { .. } | Verdict::Excused { .. }) => ("failed", Exit::Bad),
            Some(Verdict::Blind { .. }) => ("blind", Exit::CouldNotTell),
            Some(Verdict::Loading { .. }) => ("loading", Exit::CouldNotTell),
            None => ("asleep", Exit::CouldNotTell),
        };
        let (engine, model) = finding
            .identity
            .map(|identity| (identity.engine, identity.model))
            .unzip();
        Self {
            url,
            engine,
            model: model.flatten(),
            verdict,
            cause: judged.as_ref().and_then(Verdict::cause),
            detail: judged
                .as_ref()
                .map(|verdict| verdict.detail().to_owned())
                .filter(|detail| !detail.is_empty()),
            help: if let Some(Verdict::Blind { why, .. }) = judged {
                Some(advice(why))
            } else {
                None
            },
            tokens: if let Some(Verdict::Healthy { tokens }) = judged {
                tokens
            } else {
                None
            },
            took_s: took.map(seconds),
            warnings: finding.warnings,
            sight: finding.sight.into_iter().map(SightWords::of).collect(),
            exit,
        }
    }
}

impl View for Probe {
    fn exit(&self) -> Exit {
        self.exit
    }
}

impl Display for Probe {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let detail = inert(self.detail.as_deref().unwrap_or_default());
        let took = show(Duration::from_secs_f64(self.took_s.unwrap_or_default()));
        let answer = self
            .tokens
            .map_or("an answer".to_owned(), |tokens| count(tokens, "token"));
        match self.verdict {
            "healthy" => writeln!(out, "healthy: {answer} in {took}"),
            "busy" => writeln!(out, "busy: {detail}, while other requests made progress"),
            "asleep" => writeln!(
                out,
                "asleep: the model is asleep or unloaded, so nothing was sent"
            ),
            verdict => writeln!(out, "{verdict}: {detail}"),
        }?;
        if let Some(help) = self.help {
            writeln!(out, "  help: {help}")?;
        }
        let engine = self.engine.as_deref().unwrap_or("an unknown engine");
        let model = self
            .model
            .as_ref()
            .map_or(String::new(), |model| format!(", serving {}", inert(model)));
        writeln!(out, "  {engine} at {}{model}", self.url)?;
        self.warnings
            .iter()
            .try_for_each(|warning| writeln!(out, "  free check: {}", inert(warning)))?;
        self.sight
            .iter()
            .try_for_each(|sight| writeln!(out, "  {}", sight.sentence()))
    }
}
