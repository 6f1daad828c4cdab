//! `/api/v1/openapi.json`, made from the routes and the types that they take and give.

use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use wattchdog_energy::meter::Metered;

use super::order_routes::{Done, OrderRoutes};
use super::{reports, views};

#[derive(OpenApi)]
#[openapi(
    info(title = "wattchdog", version = "1", description = "Later releases may add fields and values."),
    servers((url = "/api/v1")),
    security((), ("token" = [])),
    components(schemas(Metered, Done)),
    paths(
        views::overview, views::servers, views::nodes, views::gpus, views::energy, views::events, views::explain,
        views::search, reports::usage, reports::reliability, reports::repairs, reports::claim,
    ),
)]
struct Api;

pub(super) fn document() -> utoipa::openapi::OpenApi {
    let mut document = Api::openapi();
    document.paths.merge(OrderRoutes::all().paths);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", bearer);
    document
}
