//! What needs a person now. Servers and nodes are judged as `status` judges them, and alerts are joined to them.

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_control::gate::AlertKind;
use wattchdog_runtime::alerts::{Alert, Severity};
use wattchdog_runtime::heartbeat::Absence;
use wattchdog_text::display::{count, excerpt, inert};

use super::fleet::GateView;
use super::forms::{self, OrderForm, OrderKind, buttons};
use super::frame::{Tone, Viewer, encoded, sentence, story_path};
use crate::gate::Node;
use crate::status::Subject;
use crate::{Exit, between};

const MOST_SHOWN: usize = 12;

#[derive(Serialize, ToSchema)]
pub struct Need {
    /// Empty for the whole fleet.
    subject: String,
    state: String,
    summary: String,
    /// What happens next, or what a person must do.
    next: Option<String>,
    /// Its runbook is at `/runbooks#` and this name in lower case.
    alert: Option<String>,
    since: Option<Timestamp>,
    #[serde(skip)]
    tone: Tone,
    #[serde(skip)]
    path: Option<String>,
    #[serde(skip)]
    forms: Vec<OrderForm>,
}

#[derive(Serialize, ToSchema)]
pub struct Needs {
    /// With those that `items` leaves out.
    total: usize,
    /// The gravest first.
    items: Vec<Need>,
    /// Servers that are starting or loading. They need nobody yet.
    servers_without_verdict: usize,
    is_anything_running: bool,
}

impl Need {
    fn new(subject: &str, tone: Tone, state: &str, summary: String) -> Self {
        Self {
            subject: subject.into(),
            state: state.into(),
            summary,
            next: None,
            alert: None,
            since: None,
            tone,
            path: Some(story_path(subject)),
            forms: Vec::new(),
        }
    }

    fn of_server(server: &Subject) -> Self {
        let next = match server.absence {
            Some(_) => "Start its watcher again, or forget the server if it is gone for good.",
            None if server.stand_down.is_some() => {
                "It is disarmed, so it is neither probed nor restored. Arm it when the work is done."
            }
            None if server.gave_up => "Find out why restores do not help, and then arm it.",
            None if server.exit != Exit::Bad => {
                "Check the server by hand. It is not restored while the probe cannot tell."
            }
            None if !server.restores => {
                "Restart it yourself. It has no restore command, so wattchdog only reports."
            }
            None if server.refusal.is_some() => {
                "Its restore is refused for now. Restart it yourself if it cannot wait."
            }
            None => "wattchdog restores it by itself. Disarm it if you are working on it.",
        };
        Self {
            next: Some(next.into()),
            forms: forms::for_server(server),
            ..Self::new(
                &server.name,
                Tone::of(server.exit),
                server.state,
                server.remarks().join("; "),
            )
        }
    }

    fn of_node(node: &Node) -> Self {
        let whys = Vec::from_iter(node.whys().map(|why| excerpt(why, 300)));
        Self {
            next: node.next.clone(),
            since: Some(node.since),
            forms: forms::for_node(node),
            ..Self::new(&node.name, Tone::Bad, &node.doing(), whys.join("; "))
        }
    }

    fn of_gate(gate: &GateView) -> Vec<Self> {
        let name = &gate.figures.name;
        let need = |tone, state, summary: String, next: &str, forms| Self {
            next: Some(next.into()),
            path: Some(gate.figures.path()),
            forms,
            ..Self::new(name, tone, state, summary)
        };
        let mut needs = Vec::new();
        if let Some(trip) = &gate.trip {
            let next =
                "Find out whether the test or the GPUs are at fault, and then reset the breaker.";
            needs.push(need(
                Tone::Bad,
                "breaker tripped",
                trip.reason.clone(),
                next,
                vec![forms::for_trip(name, trip)],
            ));
        }
        match gate.absence {
            Some(Absence::Stopped) => {}
            Some(absence) => {
                let summary = format!("The gate {}, so its nodes' states are old", absence.words());
                let next = "Start it again. New nodes stay tainted until it runs.";
                needs.push(need(
                    Tone::Unsure,
                    "not running",
                    summary,
                    next,
                    vec![OrderForm::new(OrderKind::Forget, &[("name", name)])],
                ));
            }
            None if gate.hindrances.is_empty() => {}
            None => {
                let summary = format!("The gate {}", gate.hindrances.join("; "));
                let next = "Mend what the message names. The gate keeps trying.";
                needs.push(need(Tone::Unsure, "hindered", summary, next, Vec::new()));
            }
        }
        needs
    }

    fn of_alert(alert: &Alert) -> Self {
        let tone = if alert.severity == Severity::Critical.into_str() {
            Tone::Bad
        } else {
            Tone::Unsure
        };
        Self {
            alert: Some(alert.name.clone()),
            since: Some(alert.since),
            path: None,
            ..Self::new(&alert.subject, tone, &alert.name, alert.summary.clone())
        }
    }

    /// Takes the alerts about these subjects out of `alerts`, whose first is the gravest.
    fn with_alert(mut self, subjects: &[&str], alerts: &mut Vec<&Alert>) -> Self {
        if let Some(place) = alerts
            .iter()
            .position(|alert| subjects.contains(&alert.subject.as_str()))
        {
            let alert = alerts[place];
            self.alert = Some(alert.name.clone());
            self.since = self.since.or(Some(alert.since));
        }
        alerts.retain(|alert| !subjects.contains(&alert.subject.as_str()));
        self
    }

    fn html(&self, viewer: &Viewer, now: Timestamp) -> Markup {
        let subject = if self.subject.is_empty() {
            "The fleet".into()
        } else {
            inert(&self.subject)
        };
        html! {
            li id=(encoded(&format!("need {} {:?}", self.subject, self.path))) class={ "need " (self.tone.class()) } {
                h4 {
                    @match &self.path { Some(path) => a href=(path) { (subject) }, None => span { (subject) } }
                    (self.tone.badge(&self.state))
                    @if let Some(since) = self.since { time { "for " (between(since, now)) } }
                    @if let Some(alert) = &self.alert { a.runbook href={ "/runbooks#" (alert.to_lowercase()) } { "Runbook" } }
                }
                @if !self.summary.is_empty() { p { (sentence(&self.summary)) } }
                @if let Some(next) = &self.next { p { b { "Next: " } (sentence(next)) } }
                (buttons(viewer, &self.forms))
            }
        }
    }
}

impl Needs {
    pub fn new(servers: &[Subject], gates: &[GateView], alerts: &[Alert]) -> Self {
        // That a node has been terminated is news, and calls for nothing.
        let mut alerts = Vec::from_iter(
            alerts
                .iter()
                .filter(|alert| alert.name != AlertKind::Terminated.into_str()),
        );
        let mut items = Vec::new();
        let mut servers_without_verdict = 0;
        for server in servers.iter().filter(|server| server.exit != Exit::Good) {
            let names = [
                &*server.name,
                server.workload.as_deref().unwrap_or(&server.name),
            ];
            let need = Need::of_server(server).with_alert(&names, &mut alerts);
            if server.awaits_verdict && need.alert.is_none() {
                servers_without_verdict += 1;
            } else {
                items.push(need);
            }
        }
        let mut unlisted = 0;
        for gate in gates {
            let name = &gate.figures.name;
            items.extend(
                Need::of_gate(gate)
                    .into_iter()
                    .map(|need| need.with_alert(&[name], &mut alerts)),
            );
            if gate.absence.is_some() {
                continue;
            }
            let troubled = Vec::from_iter(gate.nodes.iter().filter(|node| node.exit != Exit::Good));
            unlisted += (gate.figures.troubled as usize).saturating_sub(troubled.len());
            for node in troubled {
                let names = [&*node.name, &format!("{name}/{}", node.name)];
                items.push(Need::of_node(node).with_alert(&names, &mut alerts));
            }
        }
        items.extend(alerts.into_iter().map(Need::of_alert));
        items.sort_by_key(|need| need.tone);
        let total = items.len() + unlisted;
        items.truncate(MOST_SHOWN);
        let absences = servers.iter().map(|server| server.absence);
        let mut absences = absences.chain(gates.iter().map(|gate| gate.absence));
        Self {
            total,
            items,
            servers_without_verdict,
            is_anything_running: absences.any(|absence| absence != Some(Absence::Stopped)),
        }
    }

    pub(super) fn headline(&self) -> (Tone, String) {
        match (self.items.first(), self.servers_without_verdict) {
            (Some(gravest), _) if self.total == 1 => {
                (gravest.tone, "1 thing needs a person".into())
            }
            (Some(gravest), _) => (
                gravest.tone,
                format!("{} need a person", count(self.total as u64, "thing")),
            ),
            (None, _) if !self.is_anything_running => {
                (Tone::Unsure, "Nothing is being watched".into())
            }
            (None, 0) => (Tone::Good, "Nothing needs a person".into()),
            (None, waiting) => (
                Tone::Unsure,
                format!("No verdict yet for {}", count(waiting as u64, "server")),
            ),
        }
    }

    pub(super) fn html(&self, viewer: &Viewer, now: Timestamp) -> Markup {
        html! {
            ul #needs .needs { @for need in &self.items { (need.html(viewer, now)) } }
            @if self.total > self.items.len() {
                p {
                    (self.total - self.items.len()) " more are at the top of "
                    a href="/servers" { "Servers" } " and " a href="/fleet" { "Fleet" } ", or among the API's alerts."
                }
            }
        }
    }
}
