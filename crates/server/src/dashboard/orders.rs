//! The four changes. Each needs the token and a reason, and none carries a command.

use std::time::Duration;

use axum::extract::rejection::{FormRejection, JsonRejection};
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Form, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::EnumString;
use wattchdog_adapters::host;
use wattchdog_adapters::secrets::{quote, scrub};
use wattchdog_control::gate::{self, Verb};
use wattchdog_control::orders::{DEFAULT_STAND_DOWN, LONGEST_REASON, Reach, StandDown};
use wattchdog_health::Id;
use wattchdog_health::ledger::{Batch, Event, Kind};
use wattchdog_report::dashboard::encoded;
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::store::{Page, Scope};
use wattchdog_text::duration::{self, show};

use super::guard::bearer;
use super::{Shared, Site, as_page};
use crate::error::ApiError;
use crate::story;

/// Less than any request is allowed, so that the answer to an order is ours.
const TIME_LIMIT: Duration = Duration::from_secs(28);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Order {
    reason: String,
    by: String,
    name: Option<String>,
    #[serde(rename = "for")]
    length: Option<String>,
    id: String,
    gate: Option<String>,
    uphold: bool,
    token: Option<String>,
}

/// The last part of an order's path.
#[derive(Clone, Copy, PartialEq, EnumString)]
#[strum(serialize_all = "lowercase")]
enum OrderKind {
    Disarm,
    Arm,
    Pardon,
    #[strum(serialize = "gate/reset")]
    ResetBreaker,
}

type Result<T> = std::result::Result<T, ApiError>;

fn wrong(why: impl ToString) -> ApiError {
    ApiError::BadRequest(quote(&why.to_string()))
}

fn conflict(why: &str) -> ApiError {
    ApiError::Conflict(why.into())
}

const NO_SUCH_NAME: &str = "no server, workload, node or gate has this name now";

fn unknown(why: &str) -> ApiError {
    ApiError::NotFound(why.into())
}

/// Whatever goes wrong with a `disarm`, its answer says that nothing was stopped.
async fn answer<T>(verb: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| {
        Err(ApiError::unavailable(
            "the store cannot be used",
            "it did not answer in time",
        ))
    };
    let result = tokio::time::timeout(TIME_LIMIT, work)
        .await
        .unwrap_or_else(late);
    result.map_err(|error| match verb.parse() {
        Ok(OrderKind::Disarm) => ApiError::NotDisarmed(Box::new(error)),
        _ => error,
    })
}

impl Site {
    fn admit(&self, given: Option<&str>) -> Result<()> {
        match self.settings().token {
            None => Err(ApiError::Forbidden(
                "a change needs a token, and the config has no token_file".into(),
            )),
            Some(token) if given.is_some_and(|given| token.is(given)) => Ok(()),
            Some(_) => Err(ApiError::Unauthorized("this is not the token".into())),
        }
    }

    /// Gives what was done.
    async fn obey(&self, verb: &str, order: &Order) -> Result<String> {
        let Ok(kind) = verb.parse::<OrderKind>() else {
            return Err(unknown("the orders are disarm, arm, pardon and gate/reset"));
        };
        let store = &self.store;
        let now = host::now();
        let reason = scrub(order.reason.trim());
        if !(1..=LONGEST_REASON).contains(&reason.chars().count()) {
            return Err(wrong(format!(
                "a reason has 1 to {LONGEST_REASON} characters"
            )));
        }
        let by = format!(
            "{} (over HTTP)",
            Some(quote(&order.by))
                .filter(|by| !by.is_empty())
                .unwrap_or("someone".into())
        );
        // With its name in the wrong field, an order would be one for the whole fleet.
        let fields = [
            (
                "name",
                order.name.is_some(),
                matches!(kind, OrderKind::Disarm | OrderKind::Arm),
            ),
            ("for", order.length.is_some(), kind == OrderKind::Disarm),
            ("id", !order.id.is_empty(), kind == OrderKind::Pardon),
            (
                "gate or uphold",
                order.gate.is_some() || order.uphold,
                kind == OrderKind::ResetBreaker,
            ),
        ];
        if let Some((field, ..)) = fields
            .iter()
            .find(|(_, is_given, is_taken)| *is_given && !is_taken)
        {
            return Err(wrong(format!("this order takes no {field}")));
        }
        let whom = order.name.as_deref().unwrap_or("the fleet");
        match kind {
            OrderKind::Disarm => {
                let longest = self.settings().max_disarm;
                let length = order
                    .length
                    .as_deref()
                    .map_or(Ok(DEFAULT_STAND_DOWN.min(longest)), duration::parse)
                    .map_err(wrong)?;
                if length.as_millis() == 0 || length > longest {
                    return Err(wrong(format!(
                        "a stand-down lasts more than no time, and at most {}",
                        show(longest)
                    )));
                }
                let remark = match (store.reach(order.name.as_deref()).await?, &order.name) {
                    (Reach::Watched, _) => "",
                    (Reach::Unwatched, _) | (_, None) => "; nothing is watching it just now",
                    (Reach::Gpu, Some(_)) => return Err(unknown("this is a GPU; disarm its node")),
                    (Reach::Nothing, Some(_)) => return Err(unknown(NO_SUCH_NAME)),
                };
                store
                    .disarm(&StandDown {
                        id: 0,
                        subject: order.name.clone(),
                        since: now,
                        length,
                        by,
                        reason: Some(reason),
                    })
                    .await?;
                Ok(format!("{whom} is disarmed for {}{remark}", show(length)))
            }
            OrderKind::Arm => {
                // What has gone may still have a stand-down to lift.
                if let Some(name) = &order.name
                    && store.reach(Some(name)).await? == Reach::Nothing
                    && story::tell(
                        store,
                        name,
                        Page {
                            after: 0,
                            limit: 1,
                            routine: true,
                        },
                        now,
                    )
                    .await?
                    .is_none()
                {
                    return Err(unknown(NO_SUCH_NAME));
                }
                let armed = store
                    .arm(
                        now,
                        order.name.as_deref().map_or(Scope::Fleet, Scope::Subject),
                        &by,
                        Some(&reason),
                    )
                    .await?;
                let is_on_fleet = |stand_down: &StandDown| {
                    stand_down.subject.is_none() && !stand_down.remaining(now).is_zero()
                };
                let state = match store.stand_downs().await?.iter().any(is_on_fleet) {
                    true => "stays disarmed with the fleet",
                    false => "is armed",
                };
                Ok(format!(
                    "{whom} {state}; stand-downs lifted: {}",
                    armed.lifted.len()
                ))
            }
            OrderKind::Pardon => {
                let id: Id = order.id.parse().map_err(|why| wrong(format!("id {why}")))?;
                let (uuid, serial) = id.parts();
                let entries = store.look_up(uuid.as_slice(), serial.as_slice()).await?;
                let pardon = Event {
                    time: entries.time_after(now.wall),
                    kind: Kind::Pardon,
                    reason,
                    by,
                    ..Event::default()
                };
                let events =
                    Some(entries.pardons(&id, &pardon)).filter(|events| !events.is_empty());
                store
                    .record(&Batch {
                        events: events.ok_or_else(|| conflict("it is not condemned"))?,
                        ..Batch::default()
                    })
                    .await?;
                Ok(format!("{id} is pardoned"))
            }
            OrderKind::ResetBreaker => {
                let mut gates = store.gate_summaries().await?;
                gates.retain(|gate| {
                    gate.trip.is_some() && order.gate.as_ref().is_none_or(|name| *name == gate.name)
                });
                let [tripped] = &gates[..] else {
                    return Err(conflict(
                        "no breaker has tripped, or several have and no gate is named",
                    ));
                };
                let verb = if order.uphold {
                    Verb::Uphold
                } else {
                    Verb::Reset
                };
                store
                    .order(
                        tripped.id,
                        &gate::Order {
                            id: 0,
                            verb,
                            node: String::new(),
                            uid: None,
                            by,
                            reason,
                        },
                    )
                    .await?;
                Ok("the gate has the order to reset its breaker".into())
            }
        }
    }
}

pub(super) async fn from_json(
    State(site): State<Shared>,
    Path(verb): Path<String>,
    headers: HeaderMap,
    order: std::result::Result<Json<Order>, JsonRejection>,
) -> Result<Json<Value>> {
    let obey = async {
        site.admit(bearer(&headers))?;
        let Json(order) =
            order.map_err(|error| ApiError::BadBody(error.status(), quote(&error.body_text())))?;
        Ok(Json(json!({"message": site.obey(&verb, &order).await?})))
    };
    answer(&verb, obey).await
}

pub(super) async fn from_form(
    State(site): State<Shared>,
    Path(verb): Path<String>,
    order: std::result::Result<Form<Order>, FormRejection>,
) -> Response {
    let obey = async {
        let Form(order) =
            order.map_err(|error| ApiError::BadBody(error.status(), quote(&error.body_text())))?;
        // A 401 would have the browser forget the password that it reads with.
        site.admit(order.token.as_deref())
            .map_err(|error| ApiError::Forbidden(error.message()))?;
        site.obey(&verb, &order).await?;
        let about = order.name.or(Some(order.id).filter(|id| !id.is_empty()));
        Ok(Redirect::to(&about.map_or("/".into(), |name| {
            format!("/explain?name={}", encoded(&name))
        })))
    };
    answer(&verb, obey)
        .await
        .map_or_else(as_page, IntoResponse::into_response)
}
