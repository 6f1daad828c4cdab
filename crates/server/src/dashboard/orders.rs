//! What each order takes, and what it does. None carries a command.
//!
//! An unknown field is refused: with its name in the wrong field, an order would be one for the whole fleet.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;
use wattchdog_adapters::secrets::quote;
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
        let is_armed = self.name.is_none() || view.still_disarmed.is_empty();
        let state = if is_armed {
            "is armed"
        } else {
            "stays disarmed by another stand-down"
        };
        Ok(format!(
            "{whom} {state}; {} lifted",
            count(view.lifted.len() as u64, "stand-down")
        ))
    }
}

order! {
    struct Restore {
        name: String,
    }
}

impl Order for Restore {
    async fn give(&self, _: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
        operator.begin_restore(&self.name).await?;
        Ok(format!(
            "the restore of {} has begun; its history will have the result",
            self.name
        ))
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
        Ok(format!("{} is condemned", in_words(&id)))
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
    let has_several = answers.len() > 1;
    let messages = answers.iter().map(|answer| match &answer.node {
        Some(node) if has_several => format!("{node}: {}", answer.message),
        _ => answer.message.clone(),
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
    }
}

impl Order for ResetBreaker {
    async fn give(&self, _: OrderKind, _: &Site, operator: Operator<'_>) -> Result<String> {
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
