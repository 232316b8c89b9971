//! The API's operations. Their comments are the descriptions in the OpenAPI document.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, Request, State};
use selvedge_model::api::{
    Deployed, ExplainRequest, Explanation, JoinTokenRequest, NewJoinToken, NodeStatus, PluginActivity, Purged, Receipt,
    SiteSummary, Status, StoredPlugin,
};
use selvedge_model::{Digest, Fault, Name, Purge, SiteSpec, SiteVersion};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Client, JsonBody, Valid, read};
use crate::problem::{Error, Outcome};
use crate::{ControlPlane, records};

type Control = State<Arc<ControlPlane>>;
type Answer<T> = Outcome<Json<T>>;
type Named = Valid<Path<Name>>;

/// The fleet's nodes, and what each has last reported.
#[utoipa::path(get, path = "/v1/status", responses((status = 200, description = "The fleet.", body = Status)))]
pub(super) async fn status(State(control): Control, _: Client) -> Json<Status> {
    Json(control.status())
}

/// Lists the sites.
#[utoipa::path(get, path = "/v1/sites", responses((status = 200, description = "By name.", body = [SiteSummary])))]
pub(super) async fn list_sites(State(control): Control, client: Client) -> Json<Vec<SiteSummary>> {
    let view = control.mirror.view();
    let own = view.fleet.sites.values().map(|deployment| &deployment.site).filter(|site| site.tenant == client.tenant);
    let summary = |site: &Arc<SiteVersion>| SiteSummary {
        name: site.spec.name.clone(),
        version: site.number,
        hosts: site.spec.hosts.clone(),
    };
    Json(own.map(summary).collect())
}

/// A site's current version.
#[utoipa::path(get, path = "/v1/sites/{name}", params(("name" = Name, Path)),
    responses((status = 200, description = "The version.", body = SiteVersion)))]
pub(super) async fn get_site(State(control): Control, client: Client, Valid(Path(name)): Named) -> Answer<SiteVersion> {
    Ok(Json(control.live_site(&client.site(name)).await?.1.without_secrets()))
}

/// Any version of a site.
#[utoipa::path(get, path = "/v1/sites/{name}/versions/{number}", params(("name" = Name, Path), ("number" = u64, Path)),
    responses((status = 200, description = "The version.", body = SiteVersion)))]
pub(super) async fn get_site_version(
    State(control): Control,
    client: Client,
    Valid(Path((name, number))): Valid<Path<(Name, u64)>>,
) -> Answer<SiteVersion> {
    let version = control.records.get(&records::version(&client.site(name.clone()), number)).await?.value;
    version
        .map(|version| Json(version.without_secrets()))
        .ok_or_else(|| Error::not_found(format_args!("version {number} of a site named {name}")))
}

/// Deploys a new version of a site.
///
/// Upload its plugins first. The answer comes when every connected node serves the version or has failed to load it.
#[utoipa::path(put, path = "/v1/sites/{name}", params(("name" = Name, Path)), request_body = SiteSpec,
    responses((status = 200, description = "The version is stored.", body = Deployed)))]
pub(super) async fn deploy_site(
    State(control): Control,
    client: Client,
    Valid(Path(name)): Named,
    JsonBody(spec): JsonBody<SiteSpec>,
) -> Answer<Deployed> {
    if spec.name != name {
        return Err(Fault::at("/name", format!("the site is named {}, but the path says {name}", spec.name)).into());
    }
    control.deploy(&client.tenant, spec).await.map(Json)
}

/// Deletes a site, with its versions and all that is cached for it.
#[utoipa::path(delete, path = "/v1/sites/{name}", params(("name" = Name, Path)),
    responses((status = 200, description = "The site is gone.", body = Receipt)))]
pub(super) async fn delete_site(State(control): Control, client: Client, Valid(Path(name)): Named) -> Answer<Receipt> {
    control.delete_site(&client.site(name)).await.map(Json)
}

/// Purges cached objects.
///
/// The answer comes when every connected node has applied the purge and has it on disk.
#[utoipa::path(post, path = "/v1/sites/{name}/purges", params(("name" = Name, Path)), request_body = Purge,
    responses((status = 200, description = "The purge is in the site's log.", body = Purged)))]
pub(super) async fn purge_site(
    State(control): Control,
    client: Client,
    Valid(Path(name)): Named,
    JsonBody(purge): JsonBody<Purge>,
) -> Answer<Purged> {
    control.purge(&client.site(name), purge).await.map(Json)
}

/// Fetches a URL of one of your sites as a visitor would, and tells what each node did with the request.
#[utoipa::path(post, path = "/v1/explanations", request_body = ExplainRequest,
    responses((status = 200, description = "The story, and the response's head.", body = Explanation)))]
pub(super) async fn explain(
    State(control): Control,
    client: Client,
    JsonBody(request): JsonBody<ExplainRequest>,
) -> Answer<Explanation> {
    control.explain(&client.tenant, request).await.map(Json)
}

/// What a site's plugins have logged lately, and their counters.
#[utoipa::path(get, path = "/v1/sites/{name}/plugin-activity", params(("name" = Name, Path)),
    responses((status = 200, description = "From all the edges.", body = PluginActivity)))]
pub(super) async fn plugin_activity(
    State(control): Control,
    client: Client,
    Valid(Path(name)): Named,
) -> Answer<PluginActivity> {
    control.plugin_activity(&client.site(name)).await.map(Json)
}

/// Says whether a plugin has been uploaded.
#[utoipa::path(get, path = "/v1/plugins/{digest}", params(("digest" = Digest, Path)),
    responses((status = 200, description = "It has.", body = StoredPlugin)))]
pub(super) async fn get_plugin(
    State(control): Control,
    client: Client,
    Valid(Path(digest)): Valid<Path<Digest>>,
) -> Answer<StoredPlugin> {
    Ok(Json(StoredPlugin { digest, bytes: control.plugins.get(&client.tenant, digest).await?.len() as u64 }))
}

/// Uploads a WebAssembly component under its SHA-256 digest. It has up to 64 MiB, unless the operator allows less.
#[utoipa::path(put, path = "/v1/plugins/{digest}", params(("digest" = Digest, Path)),
    request_body(content_type = "application/wasm"),
    responses((status = 200, description = "It compiles, and is stored.", body = StoredPlugin)))]
pub(super) async fn upload_plugin(
    State(control): Control,
    client: Client,
    Valid(Path(digest)): Valid<Path<Digest>>,
    request: Request,
) -> Answer<StoredPlugin> {
    let wasm = read(request, control.plugin_limits().wasm_bytes()).await?;
    let bytes = wasm.len() as u64;
    control.plugins.put(&client.tenant, digest, wasm).await?;
    Ok(Json(StoredPlugin { digest, bytes }))
}

/// Makes a token with which one node can join.
#[utoipa::path(post, path = "/v1/join-tokens", request_body = JoinTokenRequest,
    responses((status = 200, description = "It is shown only this once.", body = NewJoinToken)))]
pub(super) async fn create_join_token(
    State(control): Control,
    _: Client,
    JsonBody(request): JsonBody<JoinTokenRequest>,
) -> Answer<NewJoinToken> {
    Ok(Json(NewJoinToken { token: control.invite(request).await?.to_string() }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Wait {
    /// Hold the answer for up to this long, until the node is ready. More than 30 counts as 30.
    wait_seconds: Option<u64>,
}

/// One node, and whether it is healthy, up to date and known to its peers.
#[utoipa::path(get, path = "/v1/nodes/{name}", params(("name" = Name, Path), Wait),
    responses((status = 200, description = "The node has joined.", body = NodeStatus)))]
pub(super) async fn get_node(
    State(control): Control,
    _: Client,
    Valid(Path(name)): Named,
    Valid(Query(wait)): Valid<Query<Wait>>,
) -> Answer<NodeStatus> {
    control.node_status(&name, Duration::from_secs(wait.wait_seconds.unwrap_or(0).min(30))).await.map(Json)
}
