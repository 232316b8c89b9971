//! Previews and canaries.

use axum::Json;
use axum::extract::{Path, State};
use selvedge_model::Name;
use selvedge_model::api::{CanaryRequest, Preview, PreviewRequest, Previewed, Rollout};
use utoipa_axum::routes;

use super::doorman::{Deploy, May, View};
use super::extract::{Conditions, JsonBody, Note, Valid};
use super::{Answer, Control, Named, Routes};
use crate::sites::Terms;

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(list_previews, create_preview)).routes(routes!(delete_preview)))
        .routes(routes!(get_canary, start_canary, stop_canary))
        .routes(routes!(promote_canary))
}

/// A site's previews, of which there are up to 20.
#[utoipa::path(get, path = "/v1/sites/{name}/previews", params(("name" = Name, Path)),
    responses((status = 200, description = "By label.", body = [Preview])))]
async fn list_previews(may: May<View>, State(control): Control, Valid(Path(name)): Named) -> Answer<Vec<Preview>> {
    Ok(Json(control.previews(&may.site(name)?)))
}

/// Serves a site for a while at an address of its own, with a cache of its own.
#[utoipa::path(post, path = "/v1/sites/{name}/previews", params(("name" = Name, Path)), request_body = PreviewRequest,
    responses((status = 200, description = "It is being served.", body = Previewed)))]
async fn create_preview(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(request): JsonBody<PreviewRequest>,
) -> Answer<Previewed> {
    control.create_preview(&may, &may.site(name)?, request).await.map(Json)
}

/// Ends a preview early.
#[utoipa::path(delete, path = "/v1/sites/{name}/previews/{label}", params(("name" = Name, Path), ("label" = Name, Path)),
    responses((status = 200, description = "It is gone.", body = Previewed)))]
async fn delete_preview(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path((name, label))): Valid<Path<(Name, Name)>>,
) -> Answer<Previewed> {
    control.delete_preview(&may, &may.site(name)?.with_branch(Some(label))).await.map(Json)
}

/// The canary that is on trial, or else the last one.
#[utoipa::path(get, path = "/v1/sites/{name}/canary", params(("name" = Name, Path)),
    responses((status = 200, description = "How it stands.", body = Rollout)))]
async fn get_canary(may: May<View>, State(control): Control, Valid(Path(name)): Named) -> Answer<Rollout> {
    control.rollout(&may.site(name)?).await.map(Json)
}

/// Gives a new version to some visitors. The control plane then promotes it or rolls it back by itself.
#[utoipa::path(post, path = "/v1/sites/{name}/canary", params(("name" = Name, Path), Note, Conditions), request_body = CanaryRequest,
    responses((status = 200, description = "It is on trial, unless a node could not load it.", body = Rollout)))]
async fn start_canary(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path(name)): Named,
    terms: Terms,
    JsonBody(request): JsonBody<CanaryRequest>,
) -> Answer<Rollout> {
    control.start_canary(&may, &may.site(name)?, request, terms).await.map(Json)
}

/// Rolls the canary back now.
#[utoipa::path(delete, path = "/v1/sites/{name}/canary", params(("name" = Name, Path)),
    responses((status = 200, description = "It has ended.", body = Rollout)))]
async fn stop_canary(may: May<Deploy>, State(control): Control, Valid(Path(name)): Named) -> Answer<Rollout> {
    let site = may.site(name)?;
    control.end_canary(&may, &site, None, Err(format!("{} stopped it", may.name()))).await?;
    control.rollout(&site).await.map(Json)
}

/// Makes the canary the live version now.
#[utoipa::path(post, path = "/v1/sites/{name}/canary/promotion", params(("name" = Name, Path)),
    responses((status = 200, description = "It has ended.", body = Rollout)))]
async fn promote_canary(may: May<Deploy>, State(control): Control, Valid(Path(name)): Named) -> Answer<Rollout> {
    let site = may.site(name)?;
    control.end_canary(&may, &site, None, Ok(())).await?;
    control.rollout(&site).await.map(Json)
}
