//! The HTTP API. Its OpenAPI document is made from the handlers, whose comments are its descriptions.

mod access;
mod certificates;
mod datasets;
mod doorman;
mod extract;
mod fleet;
mod objects;
mod paging;
mod portal;
mod reports;
mod rollouts;
mod rows;
mod sites;
mod zones;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::header::{CACHE_CONTROL, CONNECTION, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderName, HeaderValue, Method, StatusCode, Version};
use selvedge_model::api::Problem;
use selvedge_model::values::Label;
use selvedge_model::{Digest, Name};
use selvedge_net::{Body, Interim, Request, Response, Service};
use tower_service::Service as _;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{OpenApi, PartialSchema};
use utoipa_axum::router::OpenApiRouter;

pub(crate) use self::doorman::Doorman;
use self::extract::{MAX_JSON_BYTES, Valid, read};
use self::paging::Paging;
use crate::ControlPlane;
use crate::problem::{Error, Outcome};

const TENANT: HeaderName = HeaderName::from_static("selvedge-tenant");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

type Routes = OpenApiRouter<Arc<ControlPlane>>;
type Control = State<Arc<ControlPlane>>;
type Answer<T> = Outcome<Json<T>>;
type Named = Valid<Path<Name>>;
type Paged = Valid<Query<Paging>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Selvedge", description = "The control plane of a Selvedge fleet. Any control node answers any request."),
    components(schemas(Problem, Label)),
    security(("token" = [])),
)]
struct Document;

fn header(name: &str, description: &str) -> Parameter {
    ParameterBuilder::new()
        .name(name)
        .parameter_in(ParameterIn::Header)
        .description(Some(description))
        .schema(Some(String::schema()))
        .build()
}

fn described_routes() -> (Router<Arc<ControlPlane>>, utoipa::openapi::OpenApi) {
    let parts = [
        access::routes(),
        certificates::routes(),
        datasets::routes(),
        fleet::routes(),
        objects::routes(),
        rows::routes(),
        reports::routes(),
        rollouts::routes(),
        sites::routes(),
        zones::routes(),
    ];
    let (router, mut document) =
        parts.into_iter().fold(Routes::with_openapi(Document::openapi()), Routes::merge).split_for_parts();
    document.info.license = None;
    // An object's name may have its slashes as they are, which OpenAPI cannot say.
    document.paths.paths = std::mem::take(&mut document.paths.paths)
        .into_iter()
        .map(|(path, item)| (path.replace("{*", "{"), item))
        .collect();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = ResponseBuilder::new()
        .description("What went wrong, as RFC 9457 lays it out.")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    let tenant = header("Selvedge-Tenant", "For an operator: the tenant to act as.");
    let key =
        header("Idempotency-Key", "A request that repeats one with this key within an hour gets that one's outcome.");
    for path in document.paths.paths.values_mut() {
        let writes = [&mut path.put, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten();
        for (operation, headers) in path
            .get
            .iter_mut()
            .map(|read| (read, vec![&tenant]))
            .chain(writes.map(|write| (write, vec![&tenant, &key])))
        {
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
            operation.parameters.get_or_insert_default().extend(headers.into_iter().cloned().map(Into::into));
        }
    }
    (router, document)
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    described_routes().1
}

/// Of all that a request with an `Idempotency-Key` asks for.
#[derive(Clone)]
struct Fingerprint(Digest);

/// The API as a service.
#[derive(Clone)]
pub struct Api {
    router: Router,
    client: Option<IpAddr>,
    is_secure: bool,
}

impl ControlPlane {
    pub fn api(self: &Arc<Self>) -> Api {
        let (router, document) = described_routes();
        let wrong_method =
            || Error::Refused(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method".to_owned());
        let router = (router.route("/openapi.json", get(Json(Arc::new(document)))).merge(portal::routes()))
            .fallback(async || Error::not_found("such path; /openapi.json lists them"))
            .method_not_allowed_fallback(move || async move { wrong_method() });
        Api { router: router.with_state(self.clone()), client: None, is_secure: false }
    }
}

impl Api {
    /// For one connection.
    #[must_use]
    pub fn for_client(&self, address: IpAddr, is_secure: bool) -> Self {
        Self { router: self.router.clone(), client: Some(address.to_canonical()), is_secure }
    }

    async fn prepare(&self, request: Request) -> Outcome<Request> {
        let (mut head, mut body) = request.into_parts();
        self.client.map(|client| head.extensions.insert(client));
        self.is_secure.then(|| head.extensions.insert(portal::Secure));
        // A change must not be made for real because a `dry_run` was overlooked.
        let is_deploy = head.method == Method::PUT
            && head
                .uri
                .path()
                .strip_prefix("/v1/sites/")
                .is_some_and(|name| !name.trim_end_matches("/text").contains('/'));
        let (is_file, in_bucket) = (
            head.uri.path().ends_with("/file"),
            head.uri.path().strip_prefix("/v1/buckets/").and_then(|rest| rest.split('/').nth(1)),
        );
        let mut parameters = url::form_urlencoded::parse(
            head.uri.query().filter(|_| !head.method.is_safe()).unwrap_or_default().as_bytes(),
        );
        if let Some((name, _)) = parameters.find(|(name, _)| {
            !(name == "note" || name == "force" || (name == "dry_run" && is_deploy) || (name == "key" && is_file))
        }) {
            return Err(Error::Refused(
                StatusCode::BAD_REQUEST,
                format!("this call takes no parameter {:.40}", name.escape_debug().to_string()),
            ));
        }
        // These are large, and the same body twice does no harm.
        let is_upload = head.uri.path().starts_with("/v1/plugins/")
            || (is_file && in_bucket.is_none())
            || in_bucket == Some("chunks");
        if head.headers.contains_key(IDEMPOTENCY_KEY) && !head.method.is_safe() && !is_upload {
            let headers = [TENANT, IF_MATCH, IF_NONE_MATCH].map(|name| head.headers.get(name).cloned());
            let mut all = format!("{} {:?} {headers:?}", head.method, head.uri.path_and_query());
            // Data may be too large to read before the token has been checked, so the store's client adds that.
            if in_bucket.is_none() && !head.uri.path().ends_with("/changes") {
                let bytes = read(body, MAX_JSON_BYTES).await?;
                (all, body) = (format!("{all} {}", Digest::of(&bytes)), bytes.into());
            }
            head.extensions.insert(Fingerprint(Digest::of(all)));
        }
        Ok(Request::from_parts(head, body))
    }
}

impl Service for Api {
    async fn respond(&self, request: Request, _: &Interim) -> Response {
        let has_body = request.version() <= Version::HTTP_11 && !request.body().is_empty();
        let Ok(mut response) = match self.prepare(request).await {
            Ok(request) => self.router.clone().call(request).await,
            Err(error) => Ok(error.into_response()),
        };
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        portal::harden(response.headers_mut());
        // A body that has not been read ends the connection, and a client that is not told would try to use it again.
        if has_body && !response.status().is_success() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response.map(Body::stream)
    }
}
