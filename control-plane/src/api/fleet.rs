//! Nodes, the fleet's settings and backups.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use selvedge_link::calls::Explain;
use selvedge_model::api::{JoinTokenRequest, NewJoinToken, NodeStatus, Receipt, Status};
use selvedge_model::report::{RunningCanary, SteeredNetwork};
use selvedge_model::{Name, NodeSettings, Role, Settings, SiteId};
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::doorman::{May, Operate, Watch};
use super::extract::{JsonBody, Valid};
use super::paging::{Page, Paging};
use super::{Answer, Control, Named, Paged, Routes};
use crate::problem::Outcome;
use crate::state::Transaction;

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(status)).routes(routes!(list_nodes)).routes(routes!(
        get_node,
        patch_node,
        remove_node
    )))
    .routes(routes!(create_join_token))
    .routes(routes!(get_settings, patch_settings))
    .routes(routes!(back_up))
    .routes(routes!(list_canaries))
    .routes(routes!(list_networks))
}

/// The fleet's nodes, and what each has last reported. It needs no quorum.
#[utoipa::path(get, path = "/v1/status", responses((status = 200, description = "The fleet.", body = Status)))]
async fn status(may: May<Watch>, State(control): Control) -> Json<Status> {
    Json(control.status(may.outage))
}

/// Lists the nodes. It needs no quorum.
#[utoipa::path(get, path = "/v1/nodes", params(Paging), responses((status = 200, description = "By name.", body = [NodeStatus])))]
async fn list_nodes(_: May<Watch>, State(control): Control, Valid(Query(paging)): Paged) -> Page<NodeStatus> {
    paging.page(control.nodes(paging.after(), paging.wanted()), |listed| listed.node.name.to_string())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wait {
    /// Hold the answer for up to this long, until the node is ready. More than 30 counts as 30.
    wait_seconds: Option<u64>,
}

/// One node, and whether it is healthy, up to date and known to its peers.
#[utoipa::path(get, path = "/v1/nodes/{name}", params(("name" = Name, Path), Wait),
    responses((status = 200, description = "The node has joined.", body = NodeStatus)))]
async fn get_node(
    _: May<Watch>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(wait)): Valid<Query<Wait>>,
) -> Answer<NodeStatus> {
    control.node_status(&name, Duration::from_secs(wait.wait_seconds.unwrap_or(0).min(30))).await.map(Json)
}

/// Drains, resumes or weights a node, or changes its other settings, with a merge patch (RFC 7396).
#[utoipa::path(patch, path = "/v1/nodes/{name}", params(("name" = Name, Path)), request_body = NodeSettings,
    responses((status = 200, description = "The fleet knows.", body = Receipt)))]
async fn patch_node(
    may: May<Operate>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(patch): JsonBody<Value>,
) -> Answer<Receipt> {
    control.patch_node(&may, &name, &patch).await.map(Json)
}

/// Removes a node. All others refuse it from then on.
#[utoipa::path(delete, path = "/v1/nodes/{name}", params(("name" = Name, Path)),
    responses((status = 200, description = "It is locked out.", body = Receipt)))]
async fn remove_node(may: May<Operate>, State(control): Control, Valid(Path(name)): Named) -> Answer<Receipt> {
    control.remove_node(&may, &name).await.map(Json)
}

/// The canaries that are on trial, of all tenants.
#[utoipa::path(get, path = "/v1/canaries", responses((status = 200, description = "By tenant and site.", body = [RunningCanary])))]
async fn list_canaries(_: May<Watch>, State(control): Control) -> Json<Vec<RunningCanary>> {
    let view = control.mirror.view();
    let running = |id: &SiteId| {
        Some(RunningCanary {
            tenant: id.tenant.clone(),
            site: id.name.clone(),
            trial: view.fleet.sites.get(id)?.trial.clone()?,
        })
    };
    Json(view.branches.iter().filter_map(running).collect())
}

/// Where the 200 busiest client networks are being steered, as one DNS node has it.
#[utoipa::path(get, path = "/v1/networks", responses((status = 200, description = "The busiest first.", body = [SteeredNetwork])))]
async fn list_networks(_: May<Watch>, State(control): Control) -> Answer<Vec<SteeredNetwork>> {
    let Some(node) = control.serving(Role::Dns).pop() else { return Ok(Json(Vec::new())) };
    control.ask(&node, &Explain::Networks).await.map(Json)
}

/// Makes a token with which one node can join.
#[utoipa::path(post, path = "/v1/join-tokens", request_body = JoinTokenRequest,
    responses((status = 200, description = "It is shown only this once.", body = NewJoinToken)))]
async fn create_join_token(
    may: May<Operate>,
    State(control): Control,
    JsonBody(request): JsonBody<JoinTokenRequest>,
) -> Answer<NewJoinToken> {
    Ok(Json(NewJoinToken { token: control.invite(&may, request).await?.to_string() }))
}

/// The fleet's settings.
#[utoipa::path(get, path = "/v1/settings", responses((status = 200, description = "All of them.", body = Settings)))]
async fn get_settings(_: May<Operate>, State(control): Control) -> Json<Settings> {
    Json(control.settings())
}

/// Changes the fleet's settings with a merge patch (RFC 7396).
#[utoipa::path(patch, path = "/v1/settings", request_body = Settings, responses((status = 200, description = "They are in force.", body = Settings)))]
async fn patch_settings(
    may: May<Operate>,
    State(control): Control,
    JsonBody(patch): JsonBody<Value>,
) -> Answer<Settings> {
    control.patch_settings(&may, &patch).await.map(Json)
}

/// The whole state and the object store, for `selvedge restore`. Keys in it stay sealed with the master key.
#[utoipa::path(post, path = "/v1/backups",
    responses((status = 200, description = "Lines of JSON. Only a whole one ends with `end`.", content_type = "application/x-ndjson")))]
async fn back_up(may: May<Operate>, State(control): Control) -> Outcome<impl IntoResponse> {
    control.change(&may, || async { Transaction::default().doing("took a backup".to_owned(), ()) }).await?;
    let (sender, lines) = tokio::sync::mpsc::channel(1);
    let body = axum::body::Body::new(control.stream(lines));
    tokio::spawn(async move {
        control.back_up(sender).await.inspect_err(|error| tracing::warn!("a backup has broken off: {error:#}"))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], body))
}
