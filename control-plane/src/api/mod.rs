//! The HTTP API. Its OpenAPI document is made from the handlers in `routes.rs`.

mod extract;
mod routes;

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use selvedge_model::api::Problem;
use selvedge_net::{Body, Interim, Request, Response, Service};
use tower_service::Service as _;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::ControlPlane;
use crate::problem::Error;

#[derive(OpenApi)]
#[openapi(
    info(title = "Selvedge", description = "The control plane of a Selvedge fleet."),
    components(schemas(Problem)),
    security(("token" = [])),
)]
struct Document;

fn described_routes() -> (Router<Arc<ControlPlane>>, utoipa::openapi::OpenApi) {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(routes::status))
        .routes(routes!(routes::list_sites))
        .routes(routes!(routes::get_site, routes::deploy_site, routes::delete_site))
        .routes(routes!(routes::get_site_version))
        .routes(routes!(routes::purge_site))
        .routes(routes!(routes::plugin_activity))
        .routes(routes!(routes::explain))
        .routes(routes!(routes::get_plugin, routes::upload_plugin))
        .routes(routes!(routes::create_join_token))
        .routes(routes!(routes::get_node))
        .split_for_parts();
    document.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = ResponseBuilder::new()
        .description("What went wrong, as RFC 9457 lays it out.")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.put, &mut path.post, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
        }
    }
    (router, document)
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    described_routes().1
}

#[derive(Clone)]
struct Api(Router);

impl ControlPlane {
    pub fn api(self: &Arc<Self>) -> impl Service + Clone + use<> {
        let (router, document) = described_routes();
        let wrong_method =
            || Error::Refused(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method".to_owned());
        Api(router
            .route("/openapi.json", get(Json(Arc::new(document))))
            .fallback(async || Error::not_found("such path; /openapi.json lists them"))
            .method_not_allowed_fallback(move || async move { wrong_method() })
            .with_state(self.clone()))
    }
}

impl Service for Api {
    async fn respond(&self, request: Request, _: &Interim) -> Response {
        let Ok(response) = self.0.clone().call(request).await;
        response.map(Body::stream)
    }
}
