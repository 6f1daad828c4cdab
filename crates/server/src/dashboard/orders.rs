//! The orders, as JSON and as forms. Each needs the token and a reason, and none carries a command.
//!
//! An unknown field is refused: with its name in the wrong field, an order would be one for the whole fleet.

use std::time::Duration;

use axum::extract::State;
use axum::extract::rejection::{FormRejection, JsonRejection};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use axum::{Form, Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wattchdog_adapters::secrets::quote;
use wattchdog_app::orders::Operator;
use wattchdog_app::orders::stand_downs::{self, NO_SUCH_NAME, UnknownName};
use wattchdog_app::values::Name;
use wattchdog_control::gate::Verb;
use wattchdog_health::Id;
use wattchdog_report::dashboard::encoded;
use wattchdog_report::gate::Reception;
use wattchdog_runtime::store::Scope;
use wattchdog_text::duration::show;

use super::guard::bearer;
use super::{Shared, Site, as_page};
use crate::error::{ApiError, ErrorBody};

/// Less than any request is allowed, so that the answer to an order is ours.
const TIME_LIMIT: Duration = Duration::from_secs(28);

type Result<T> = std::result::Result<T, ApiError>;
type JsonBody<T> = std::result::Result<Json<T>, JsonRejection>;

/// What every order has.
struct Signature<'a> {
    reason: &'a str,
    by: &'a str,
    token: Option<&'a str>,
    /// The name whose page a form leads to.
    about: Option<&'a str>,
}

trait Order: Send + Sync + 'static {
    fn signature(&self) -> Signature<'_>;

    /// Says what was done.
    fn give(
        &self,
        site: &Site,
        operator: Operator<'_>,
    ) -> impl Future<Output = Result<String>> + Send;

    fn explain_failure(error: ApiError) -> ApiError {
        error
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Done {
    message: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Disarm {
    name: Option<String>,
    #[serde(rename = "for")]
    #[schema(examples("1h"))]
    length: Option<String>,
    #[serde(default)]
    #[schema(required, min_length = 1, max_length = 1000)]
    reason: String,
    #[serde(default)]
    by: String,
    /// A form's. JSON has it as a bearer token.
    #[schema(ignore)]
    token: Option<String>,
}

impl Order for Disarm {
    fn signature(&self) -> Signature<'_> {
        Signature {
            reason: &self.reason,
            by: &self.by,
            token: self.token.as_deref(),
            about: self.name.as_deref(),
        }
    }

    async fn give(&self, site: &Site, operator: Operator<'_>) -> Result<String> {
        let longest = site.settings().max_disarm;
        let length = stand_downs::length(self.length.as_deref(), longest)
            .map_err(|error| wrong(error.message()))?;
        let stand_down = operator
            .disarm(self.name.clone(), length, UnknownName::Refuse)
            .await?;
        let view = operator.disarmed(&stand_down).await;
        let whom = self.name.as_deref().unwrap_or("the fleet");
        let mut parts = vec![format!("{whom} is disarmed for {}", show(length))];
        parts.extend(view.warnings);
        Ok(parts.join("; "))
    }

    /// Whatever goes wrong with a `disarm`, its answer says that nothing was stopped.
    fn explain_failure(error: ApiError) -> ApiError {
        ApiError::NotDisarmed(Box::new(error))
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arm {
    name: Option<String>,
    #[serde(default)]
    #[schema(required, min_length = 1, max_length = 1000)]
    reason: String,
    #[serde(default)]
    by: String,
    /// A form's. JSON has it as a bearer token.
    #[schema(ignore)]
    token: Option<String>,
}

impl Order for Arm {
    fn signature(&self) -> Signature<'_> {
        Signature {
            reason: &self.reason,
            by: &self.by,
            token: self.token.as_deref(),
            about: self.name.as_deref(),
        }
    }

    async fn give(&self, _: &Site, operator: Operator<'_>) -> Result<String> {
        let view = operator
            .arm(self.name.as_deref().map_or(Scope::Fleet, Scope::Subject))
            .await?;
        if view.error.is_some() {
            return Err(ApiError::NotFound(NO_SUCH_NAME.into()));
        }
        let whom = self.name.as_deref().unwrap_or("the fleet");
        let is_armed = self.name.is_none() || view.still_disarmed.is_empty();
        let state = if is_armed {
            "is armed"
        } else {
            "stays disarmed with the fleet"
        };
        Ok(format!(
            "{whom} {state}; stand-downs lifted: {}",
            view.lifted.len()
        ))
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pardon {
    #[serde(default)]
    #[schema(required)]
    id: String,
    #[serde(default)]
    #[schema(required, min_length = 1, max_length = 1000)]
    reason: String,
    #[serde(default)]
    by: String,
    /// A form's. JSON has it as a bearer token.
    #[schema(ignore)]
    token: Option<String>,
}

impl Order for Pardon {
    fn signature(&self) -> Signature<'_> {
        Signature {
            reason: &self.reason,
            by: &self.by,
            token: self.token.as_deref(),
            about: Some(&self.id),
        }
    }

    async fn give(&self, _: &Site, operator: Operator<'_>) -> Result<String> {
        let id: Id = self.id.parse().map_err(|why| wrong(&format!("id {why}")))?;
        operator.pardon(&id).await?;
        Ok(format!("{id} is pardoned"))
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ResetBreaker {
    gate: Option<String>,
    #[serde(default)]
    uphold: bool,
    #[serde(default)]
    #[schema(required, min_length = 1, max_length = 1000)]
    reason: String,
    #[serde(default)]
    by: String,
    /// A form's. JSON has it as a bearer token.
    #[schema(ignore)]
    token: Option<String>,
}

impl Order for ResetBreaker {
    fn signature(&self) -> Signature<'_> {
        Signature {
            reason: &self.reason,
            by: &self.by,
            token: self.token.as_deref(),
            about: None,
        }
    }

    async fn give(&self, _: &Site, operator: Operator<'_>) -> Result<String> {
        let verb = if self.uphold {
            Verb::Uphold
        } else {
            Verb::Reset
        };
        operator
            .order_gate(verb, Vec::new(), self.gate.as_deref())
            .await?;
        Ok("the gate has the order to reset its breaker".into())
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeOrder {
    node: String,
    gate: Option<String>,
    #[serde(default)]
    #[schema(required, min_length = 1, max_length = 1000)]
    reason: String,
    #[serde(default)]
    by: String,
}

/// The route gives the verb.
impl Order for (Verb, NodeOrder) {
    fn signature(&self) -> Signature<'_> {
        Signature {
            reason: &self.1.reason,
            by: &self.1.by,
            token: None,
            about: None,
        }
    }

    async fn give(&self, _: &Site, operator: Operator<'_>) -> Result<String> {
        let (verb, NodeOrder { node, gate, .. }) = self;
        let Name(node) = node.parse().map_err(|why| wrong(&format!("node: {why}")))?;
        let given = operator
            .order_gate(*verb, vec![node], gate.as_deref())
            .await?;
        let answer = operator.answers(given).await?.orders.remove(0);
        match answer.result {
            Reception::Obeyed | Reception::Queued => Ok(answer.message),
            Reception::Declined => Err(ApiError::Conflict(answer.message)),
        }
    }
}

fn wrong(why: &str) -> ApiError {
    ApiError::BadRequest(quote(why))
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

    async fn obey(&self, order: &impl Order) -> Result<String> {
        let Signature { reason, by, .. } = order.signature();
        let by = Some(quote(by)).filter(|by| !by.is_empty());
        let operator = Operator {
            store: &self.store,
            store_name: "of the service".into(),
            by: format!("{} (over HTTP)", by.as_deref().unwrap_or("someone")),
            reason: Some(reason.parse().map_err(ApiError::BadRequest)?),
        };
        match tokio::time::timeout(TIME_LIMIT, order.give(self, operator)).await {
            Ok(result) => result,
            Err(_) => Err(ApiError::unavailable(
                "the store cannot be used",
                "it did not answer in time",
            )),
        }
    }
}

async fn from_json<O: Order>(
    site: &Site,
    headers: &HeaderMap,
    order: JsonBody<O>,
) -> Result<Json<Done>> {
    let obey = async {
        site.admit(bearer(headers).as_deref())?;
        let Json(order) =
            order.map_err(|error| ApiError::BadBody(error.status(), quote(&error.body_text())))?;
        site.obey(&order).await
    };
    let message = obey.await.map_err(O::explain_failure)?;
    Ok(Json(Done { message }))
}

async fn from_form<O: Order + DeserializeOwned>(
    State(site): State<Shared>,
    order: std::result::Result<Form<O>, FormRejection>,
) -> Response {
    let obey = async {
        let Form(order) =
            order.map_err(|error| ApiError::BadBody(error.status(), quote(&error.body_text())))?;
        let Signature { token, about, .. } = order.signature();
        // A 401 would have the browser forget the password that it reads with.
        site.admit(token)
            .map_err(|error| ApiError::Forbidden(error.message()))?;
        site.obey(&order).await?;
        let page = about.map_or("/".into(), |name| {
            format!("/explain?name={}", encoded(name))
        });
        Ok(Redirect::to(&page))
    };
    obey.await
        .map_err(O::explain_failure)
        .map_or_else(as_page, IntoResponse::into_response)
}

/// Stand a server, a node or without `name` the fleet down
#[utoipa::path(post, path = "/orders/disarm", request_body = inline(Disarm), security(("token" = [])), responses((status = 200, description = "Done.", body = Done), (status = "default", description = "Why not.", body = ErrorBody)))]
async fn disarm(
    State(site): State<Shared>,
    headers: HeaderMap,
    order: JsonBody<Disarm>,
) -> Result<Json<Done>> {
    from_json(&site, &headers, order).await
}

/// End a stand-down
#[utoipa::path(post, path = "/orders/arm", request_body = inline(Arm), security(("token" = [])), responses((status = 200, description = "Done.", body = Done), (status = "default", description = "Why not.", body = ErrorBody)))]
async fn arm(
    State(site): State<Shared>,
    headers: HeaderMap,
    order: JsonBody<Arm>,
) -> Result<Json<Done>> {
    from_json(&site, &headers, order).await
}

/// Pardon a GPU
#[utoipa::path(post, path = "/orders/pardon", request_body = inline(Pardon), security(("token" = [])), responses((status = 200, description = "Done.", body = Done), (status = "default", description = "Why not.", body = ErrorBody)))]
async fn pardon(
    State(site): State<Shared>,
    headers: HeaderMap,
    order: JsonBody<Pardon>,
) -> Result<Json<Done>> {
    from_json(&site, &headers, order).await
}

/// Reset a tripped breaker
#[utoipa::path(post, path = "/orders/gate/reset", request_body = inline(ResetBreaker), security(("token" = [])), responses((status = 200, description = "Done.", body = Done), (status = "default", description = "Why not.", body = ErrorBody)))]
async fn reset(
    State(site): State<Shared>,
    headers: HeaderMap,
    order: JsonBody<ResetBreaker>,
) -> Result<Json<Done>> {
    from_json(&site, &headers, order).await
}

fn with_verb(verb: Verb, order: JsonBody<NodeOrder>) -> JsonBody<(Verb, NodeOrder)> {
    order.map(|Json(order)| Json((verb, order)))
}

/// Test a node again
#[utoipa::path(post, path = "/orders/gate/retest", request_body = inline(NodeOrder), security(("token" = [])),
    responses((status = 200, description = "Done, or waiting for the gate.", body = Done), (status = "default", description = "Why not.", body = ErrorBody)))]
async fn retest(
    State(site): State<Shared>,
    headers: HeaderMap,
    order: JsonBody<NodeOrder>,
) -> Result<Json<Done>> {
    from_json(&site, &headers, with_verb(Verb::Retest, order)).await
}

/// Let a node in, whatever its tests said
#[utoipa::path(post, path = "/orders/gate/admit", request_body = inline(NodeOrder), security(("token" = [])),
    responses((status = 200, description = "Done, or waiting for the gate.", body = Done), (status = "default", description = "Why not.", body = ErrorBody)))]
async fn admit(
    State(site): State<Shared>,
    headers: HeaderMap,
    order: JsonBody<NodeOrder>,
) -> Result<Json<Done>> {
    from_json(&site, &headers, with_verb(Verb::Admit, order)).await
}

/// Keep a node out until another order
#[utoipa::path(post, path = "/orders/gate/hold", request_body = inline(NodeOrder), security(("token" = [])),
    responses((status = 200, description = "Done, or waiting for the gate.", body = Done), (status = "default", description = "Why not.", body = ErrorBody)))]
async fn hold(
    State(site): State<Shared>,
    headers: HeaderMap,
    order: JsonBody<NodeOrder>,
) -> Result<Json<Done>> {
    from_json(&site, &headers, with_verb(Verb::Hold, order)).await
}

pub(super) fn routes() -> Router<Shared> {
    Router::new()
        .route("/api/v1/orders/disarm", post(disarm))
        .route("/orders/disarm", post(from_form::<Disarm>))
        .route("/api/v1/orders/arm", post(arm))
        .route("/orders/arm", post(from_form::<Arm>))
        .route("/api/v1/orders/pardon", post(pardon))
        .route("/orders/pardon", post(from_form::<Pardon>))
        .route("/api/v1/orders/gate/reset", post(reset))
        .route("/orders/gate/reset", post(from_form::<ResetBreaker>))
        .route("/api/v1/orders/gate/retest", post(retest))
        .route("/api/v1/orders/gate/admit", post(admit))
        .route("/api/v1/orders/gate/hold", post(hold))
}
