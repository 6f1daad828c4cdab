//! Each order's two routes: JSON with the token, and a form with a session.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::extract::rejection::{FormRejection, JsonRejection};
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Form, Json, Router};
use serde::Serialize;
use tokio::sync::OnceCell;
use utoipa::ToSchema;
use utoipa::openapi::path::{HttpMethod, OperationBuilder};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::{Content, Paths, Ref, ResponseBuilder, SecurityRequirement};
use wattchdog_adapters::secrets::{quote, scrub};
use wattchdog_app::orders::Operator;
use wattchdog_report::dashboard::{OrderForm, OrderKind};

use super::guard::{bearer, is_from_our_page};
use super::orders::{self, Order, Signed};
use super::session::own_path;
use super::{Shared, Site};
use crate::error::ApiError;

/// Less than any request is allowed, so that the answer to an order is ours.
const TIME_LIMIT: Duration = Duration::from_secs(28);
const MOST_REMEMBERED_FORMS: usize = 256;
const JSON: &str = "application/json";

type Result<T> = std::result::Result<T, ApiError>;
type Fields = Vec<(String, String)>;
type Answer = Arc<OnceCell<Result<String>>>;

#[derive(Serialize, ToSchema)]
pub(super) struct Done {
    message: String,
}

/// The latest forms with their answers. One that comes again, as after a double click, gets the same answer and does nothing.
#[derive(Default)]
pub(super) struct SentForms(Mutex<VecDeque<(OrderKind, Fields, Answer)>>);

impl SentForms {
    fn answer_to(&self, kind: OrderKind, fields: &Fields) -> Answer {
        let mut sent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., answer)) = sent
            .iter()
            .find(|known| known.0 == kind && known.1 == *fields)
        {
            return answer.clone();
        }
        sent.truncate(MOST_REMEMBERED_FORMS);
        let answer = Answer::default();
        sent.push_front((kind, fields.clone(), answer.clone()));
        answer
    }
}

impl Site {
    fn admit(&self, headers: &HeaderMap) -> Result<()> {
        match self.settings().token {
            None => Err(ApiError::Forbidden(
                "a change needs a token, and the config has no token_file".into(),
            )),
            Some(token) if bearer(headers).is_some_and(|given| token.is(&given)) => Ok(()),
            Some(_) => Err(ApiError::Unauthorized("this is not the token".into())),
        }
    }

    async fn obey(
        &self,
        kind: OrderKind,
        order: &(impl Order + Signed),
        by: &str,
    ) -> Result<String> {
        let by = Some(quote(by)).filter(|by| !by.is_empty());
        let operator = Operator {
            store: &self.store,
            store_name: "of the service".into(),
            by: format!("{} (over HTTP)", by.as_deref().unwrap_or("someone")),
            reason: Some(order.reason().parse().map_err(ApiError::BadRequest)?),
        };
        match tokio::time::timeout(TIME_LIMIT, order.give(kind, self, operator)).await {
            Ok(result) => result,
            Err(_) => Err(ApiError::unavailable(
                "the store cannot be used",
                "it did not answer in time, so see the history for whether the order was taken",
            )),
        }
    }
}

/// Whatever goes wrong with a `disarm`, its answer says that nothing was stopped.
fn explained(kind: OrderKind, error: ApiError) -> ApiError {
    match kind {
        OrderKind::Disarm => ApiError::NotDisarmed(Box::new(error)),
        _ => error,
    }
}

async fn from_json<O: Order + Signed>(
    kind: OrderKind,
    site: Shared,
    headers: HeaderMap,
    order: std::result::Result<Json<O>, JsonRejection>,
) -> Result<Json<Done>> {
    let obey = async {
        site.admit(&headers)?;
        let Json(order) =
            order.map_err(|error| ApiError::BadBody(error.status(), quote(&error.body_text())))?;
        site.obey(kind, &order, order.by()).await
    };
    let message = obey.await.map_err(|error| explained(kind, error))?;
    Ok(Json(Done { message }))
}

fn is_about_the_form((name, _): &&(String, String)) -> bool {
    ["once", "back"].contains(&name.as_str())
}

async fn obey_form<O: Order + Signed>(
    kind: OrderKind,
    site: &Shared,
    headers: &HeaderMap,
    fields: &Fields,
) -> Result<String> {
    // A browser sends the cookie by itself, whichever page asks.
    let Some(by) = site
        .signed_in(headers)
        .filter(|_| is_from_our_page(headers))
    else {
        return Err(ApiError::Forbidden("you are not signed in".into()));
    };
    let own = Vec::from_iter(fields.iter().filter(|field| !is_about_the_form(field)));
    let order =
        serde_urlencoded::from_str::<O>(&serde_urlencoded::to_string(own).unwrap_or_default());
    let order = order.map_err(|error| ApiError::BadRequest(quote(&error.to_string())))?;
    let answer = site.sent_forms.answer_to(kind, fields);
    let site = site.clone();
    // A second click makes the browser drop the first request, and that must not cut the order short.
    let obeying = tokio::spawn(async move {
        answer
            .get_or_init(|| site.obey(kind, &order, &by))
            .await
            .clone()
    });
    obeying
        .await
        .map_err(|error| ApiError::unavailable("the order broke off", error))?
}

async fn from_form<O: Order + Signed>(
    kind: OrderKind,
    site: Shared,
    headers: HeaderMap,
    uri: Uri,
    form: std::result::Result<Form<Fields>, FormRejection>,
) -> Response {
    let (values, result) = match form {
        Ok(Form(fields)) => {
            let result = obey_form::<O>(kind, &site, &headers, &fields).await;
            (fields, result)
        }
        Err(error) => {
            let error = explained(
                kind,
                ApiError::BadBody(error.status(), quote(&error.body_text())),
            );
            return site.failure_page(&headers, &uri, &error);
        }
    };
    let back = values.iter().find(|(name, _)| name == "back");
    let back = own_path(back.map_or("/", |(_, path)| path)).to_owned();
    match result {
        // The page of what was forgotten may have gone with it.
        Ok(message) => site.confirm(
            &headers,
            if kind == OrderKind::Forget {
                "/"
            } else {
                &back
            },
            &message,
        ),
        Err(error) => {
            let error = explained(kind, error);
            let mut viewer = site.viewer(&headers, &uri);
            viewer.path.clone_from(&back);
            let values = values
                .into_iter()
                .map(|(name, value)| (name, scrub(&value)))
                .collect();
            let page = OrderForm { kind, values }.failed(&viewer, &back, &error.message());
            (error.status(), site.show(&headers, &viewer, &page)).into_response()
        }
    }
}

#[derive(Default)]
pub(super) struct OrderRoutes {
    pub router: Router<Shared>,
    /// For the OpenAPI document.
    pub paths: Paths,
}

impl OrderRoutes {
    fn add<O: Order + Signed>(mut self, kind: OrderKind, summary: &str) -> Self {
        let path = format!("/orders/{}", kind.into_str());
        self.router = self
            .router
            .route(
                &format!("/api/v1{path}"),
                post(move |State(site), headers, order| from_json::<O>(kind, site, headers, order)),
            )
            .route(
                &path,
                post(move |State(site), headers, uri, form| {
                    from_form::<O>(kind, site, headers, uri, form)
                }),
            );
        let reply = |description: &str, schema: &str| {
            ResponseBuilder::new()
                .description(description)
                .content(JSON, Content::new(Some(Ref::from_schema_name(schema))))
        };
        let body = RequestBodyBuilder::new().content(JSON, Content::new(Some(O::schema())));
        let operation = OperationBuilder::new()
            .operation_id(kind.into_str().rsplit('/').next())
            .summary(Some(summary))
            .request_body(Some(
                body.required(Some(utoipa::openapi::Required::True)).build(),
            ))
            .security(SecurityRequirement::new("token", [""; 0]))
            .response("200", reply("Done, or waiting for the gate.", "Done"))
            .response("default", reply("Why not.", "Error"));
        self.paths
            .add_path_operation(path, vec![HttpMethod::Post], operation);
        self
    }

    pub fn all() -> Self {
        Self::default()
            .add::<orders::Disarm>(
                OrderKind::Disarm,
                "Stand a server, a node or without `name` the fleet down",
            )
            .add::<orders::Arm>(OrderKind::Arm, "End a stand-down")
            .add::<orders::Restore>(OrderKind::Restore, "Run a server's configured restore")
            .add::<orders::Forget>(
                OrderKind::Forget,
                "Take a server or a gate that no longer runs off the list",
            )
            .add::<orders::Pardon>(
                OrderKind::Pardon,
                "Pardon a GPU, or every GPU with a serial",
            )
            .add::<orders::Condemn>(
                OrderKind::Condemn,
                "Condemn a GPU, or every GPU with a serial",
            )
            .add::<orders::ResetBreaker>(OrderKind::Reset, "Reset a tripped breaker")
            .add::<orders::NodeOrder>(OrderKind::Retest, "Test a node again")
            .add::<orders::NodeOrder>(OrderKind::Admit, "Let a node in, whatever its tests said")
            .add::<orders::NodeOrder>(OrderKind::Hold, "Keep a node out until another order")
            .add::<orders::Fabric>(OrderKind::Fabric, "Test nodes in pairs")
    }
}
