//! What each order takes, and what it does. None carries a command.
//!
//! An unknown field is refused: with its name in the wrong field, an order would be one for the whole fleet.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;
use wattchdog_adapters::secrets::{quote, scrub};
use wattchdog_app::orders::Operator;
use wattchdog_app::orders::stand_downs::{self, NO_SUCH_NAME, UnknownName};
use wattchdog_app::values::{Name, Time};
use wattchdog_control::gate::Verb;
use wattchdog_health::Id;
use wattchdog_report::dashboard::OrderKind;
use wattchdog_report::gate::Reception;
use wattchdog_runtime::store::Scope;
use wattchdog_text::display::count;
use wattchdog_text::duration::show;

use super::Site;
use crate::error::ApiError;

type Result<T> = std::result::Result<T, ApiError>;

pub(super) trait Order: DeserializeOwned + ToSchema + Send + Sync + 'static {
    /// Says what was done.
    fn give(
        &self,
        kind: OrderKind,
        site: &Site,
        operator: Operator<'_>,
    ) -> impl Future<Output = Result<String>> + Send;
}

/// Every order has a reason, and may say who gives it.
pub(super) trait Signed {
    fn reason(&self) -> &str;
    fn by(&self) -> &str;
}

/// Adds those two fields. `#[serde(flatten)]` would let unknown fields through.
macro_rules! order {
    (struct $name:ident { $($fields:tt)* }) => {
        #[derive(Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name {
            $($fields)*
            #[serde(default)]
            #[schema(required, min_length = 1, max_length = 1000)]
            reason: String,
            #[serde(default)]
            by: String,
        }

        impl Signed for $name {
            fn reason(&self) -> &str {
                &self.reason
            }

            fn by(&self) -> &str {
                &self.by
            }
        }
    };
}

fn wrong(why: &str) -> ApiError {
    ApiError::BadRequest(quote(why))
}

fn parse<T: std::str::FromStr<Err: std::fmt::Display>>(field: &str, text: &str) -> Result<T> {
    if scrub(text) != text {
        return Err(wrong(&format!("{field}: this is a secret, and no name")));
    }
    text.trim()
        .parse()
        .map_err(|why| wrong(&format!("{field}: {why}")))
}

order! {
    struct Disarm {
        name: Option<String>,
        #[serde(rename = "for")]
        #[schema(examples("1h"))]
        length: Option<String>,
    }
}

impl Order for Disarm {
    async fn give(&self, _: OrderKind, site: &Site, operator: Operator<'_>) -> Result<String> {
        let length = stand_downs::length(self.length.as_deref(), site.settings().max_disarm)
            .map_err(ApiError::of_mistake)?;
        let stand_down = operator
            .disarm(self.name.clone(), length, UnknownName::Refuse)
            .await?;
        let view = operator.disarmed(&stand_down).await;
        let whom = self.name.as_deref().unwrap_or("the fleet");
        let mut parts = vec![format!("{whom} is disarmed for {}", show(length))];
        parts.extend(view.warnings);
        Ok(parts.join("; "))
    }
}

order! {
    struct Arm {
        name: Option<String>,
        /// Without a name: also lift the stand-downs that name a server or a node.
        #[serde(default)]
        all: bool,
    }
}

impl Order for Arm {
    async fn give(&self, _: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
        let scope = match (self.name.as_deref(), self.all) {
            (Some(_), true) => return Err(wrong("give name or all, and not both")),
            (Some(name), false) => Scope::Subject(name),
            (None, true) => Scope::Everything,
            (None, false) => Scope::Fleet,
        };
        let view = operator.arm(scope).await?;
        if view.error.is_some() {
            return Err(ApiError::NotFound(NO_SUCH_NAME.into()));
        }
        let whom = self.name.as_deref().unwrap_or("the fleet");
        let remaining = count(view.still_disarmed.len() as u64, "other stand-down");
        let mut parts = vec![match (&self.name, view.still_disarmed.is_empty()) {
            (_, true) => format!("{whom} is armed"),
            (Some(_), false) => format!("{whom} is STILL disarmed, by {remaining}"),
            (None, false) => format!("{whom} is armed, apart from {remaining}"),
        }];
        parts.push(format!(
            "{} lifted",
            count(view.lifted.len() as u64, "stand-down")
        ));
        if !view.resumed.is_empty() {
            parts.push(format!(
                "restores are allowed again for {}",
                view.resumed.join(", ")
            ));
        }
        parts.extend(view.warnings);
        Ok(parts.join("; "))
    }
}

order! {
    struct Restore {
        name: String,
    }
}

impl Order for Restore {
    async fn give(&self, _: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
        let name = &self.name;
        Ok(match operator.begin_restore(name).await? {
            true => format!("the restore of {name} has begun; its history will have the result"),
            false => format!(
                "the watcher of {name} has not answered yet, and may still restore it; see its history before you ask again"
            ),
        })
    }
}

order! {
    struct Forget {
        name: String,
    }
}

impl Order for Forget {
    async fn give(&self, _: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
        operator.forget(&self.name).await?;
        Ok(format!("{} is forgotten", self.name))
    }
}

order! {
    struct Pardon {
        #[serde(default)]
        #[schema(required)]
        id: String,
    }
}

fn in_words(id: &Id) -> String {
    match id {
        Id::Serial(_) => format!("every GPU with the serial {id}"),
        Id::Uuid(_) => id.to_string(),
    }
}

impl Order for Pardon {
    async fn give(&self, _: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
        let id = parse("id", &self.id)?;
        operator.pardon(&id).await?;
        Ok(format!("{} is pardoned", in_words(&id)))
    }
}

order! {
    struct Condemn {
        id: String,
        /// After this time, a check may pardon it.
        #[schema(examples("90d"))]
        parole: Option<String>,
    }
}

impl Order for Condemn {
    async fn give(&self, _: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
        let id = parse("id", &self.id)?;
        let parole = self
            .parole
            .as_deref()
            .filter(|text| !text.trim().is_empty());
        let parole = parole
            .map(|text| parse::<Time>("parole", text))
            .transpose()?;
        operator
            .condemn(&id, self.reason.trim(), parole.map(|time| time.0))
            .await?;
        let (uuid, serial) = id.parts();
        let entries = operator
            .store
            .look_up(uuid.as_slice(), serial.as_slice())
            .await?;
        let is_known = entries.0.values().any(|entry| entry.last_seen.is_some());
        let doubt = if is_known {
            ""
        } else {
            ", but no such GPU has ever been seen. If the id is mistyped, pardon it"
        };
        Ok(format!("{} is condemned{doubt}", in_words(&id)))
    }
}

/// Waits a while for the gate's answers. One that it declines fails the order.
async fn order_gate(
    operator: Operator<'_>,
    verb: Verb,
    nodes: Vec<String>,
    gate: Option<&str>,
) -> Result<String> {
    let given = operator.order_gate(verb, nodes, gate).await?;
    let answers = operator.answers(given).await?.orders;

    let messages = answers.iter().map(|answer| match &answer.node {
        Some(node) => format!("{node}: {}", answer.message),
        None => answer.message.clone(),
    });
    let message = Vec::from_iter(messages).join("; ");
    match answers
        .iter()
        .any(|answer| answer.result == Reception::Declined)
    {
        true => Err(ApiError::Conflict(message)),
        false => Ok(message),
    }
}

order! {
    struct ResetBreaker {
        gate: Option<String>,
        #[serde(default)]
        uphold: bool,
        /// When the breaker tripped. The order is refused if that trip is over.
        tripped: Option<Timestamp>,
    }
}

impl Order for ResetBreaker {
    async fn give(&self, _: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
        if let Some(time) = self.tripped {
            let gates = operator.store.gate_summaries().await?;
            if gates
                .iter()
                .filter_map(|gate| gate.trip.as_ref())
                .all(|trip| trip.at != time)
            {
                return Err(ApiError::Conflict(
                    "that trip of the breaker is over; look at the gate again".into(),
                ));
            }
        }
        let verb = if self.uphold {
            Verb::Uphold
        } else {
            Verb::Reset
        };
        order_gate(operator, verb, Vec::new(), self.gate.as_deref()).await
    }
}

order! {
    struct NodeOrder {
        node: String,
        gate: Option<String>,
        /// The order is refused if the node with this name has another UID.
        uid: Option<String>,
    }
}

impl Order for NodeOrder {
    async fn give(&self, kind: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
        let verb = match kind {
            OrderKind::Admit => Verb::Admit,
            OrderKind::Hold => Verb::Hold,
            _ => Verb::Retest,
        };
        let Name(node) = parse("node", &self.node)?;
        if let Some(uid) = &self.uid {
            let gates = operator.store.gates(Some(&node)).await?;
            let mut records = gates.iter().flat_map(|gate| &gate.nodes);
            if !records.any(|record| !record.is_gone() && record.target.uid.to_string() == *uid) {
                return Err(ApiError::Conflict(format!(
                    "{node} has left, or is another machine now; look at its page again"
                )));
            }
        }
        order_gate(operator, verb, vec![node], self.gate.as_deref()).await
    }
}

order! {
    struct Fabric {
        /// Their names, with spaces between them.
        nodes: String,
        gate: Option<String>,
    }
}

impl Order for Fabric {
    async fn give(&self, _: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
        let names = std::collections::BTreeSet::from_iter(self.nodes.split_whitespace());
        let nodes = names
            .into_iter()
            .map(|name| parse("nodes", name).map(|Name(name)| name));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        if nodes.len() < 2 {
            return Err(wrong(
                "nodes: give at least two names, with spaces between them",
            ));
        }
        order_gate(operator, Verb::Fabric, nodes, self.gate.as_deref()).await
    }
}
