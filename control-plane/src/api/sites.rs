//! Sites, their versions, purges and plugins.

use axum::Json;
use axum::extract::{Path, Query, Request, State};
use axum::response::IntoResponse;
use http::header::ETAG;
use selvedge_model::api::{
    Deployed, Difference, Edited, ExplainRequest, Explanation, PluginActivity, Purged, Receipt, RollbackRequest,
    SiteSummary, SiteText, StoredPlugin, VersionSummary, WarmRequest, Warmed,
};
use selvedge_model::{Digest, Name, SiteSpec, SiteVersion};
use selvedge_net::Body;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::doorman::{Deploy, May, Own, Purge, View};
use super::extract::{Conditions, JsonBody, MAX_JSON_BYTES, Note, Valid, read};
use super::paging::{Page, Paging};
use super::{Answer, Control, Named, Paged, Routes};
use crate::problem::{Error, Outcome};
use crate::sites::Terms;

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(list_sites)).routes(routes!(get_site, deploy_site, delete_site)))
        .routes(routes!(list_versions))
        .routes(routes!(get_site_text, edit_site))
        .routes(routes!(get_site_version))
        .routes(routes!(diff_versions, diff_site))
        .routes(routes!(roll_back))
        .routes(routes!(purge_site))
        .routes(routes!(explain))
        .routes(routes!(warm))
        .routes(routes!(plugin_activity))
        .routes(routes!(get_plugin, upload_plugin))
}

/// Lists the sites.
#[utoipa::path(get, path = "/v1/sites", params(Paging), responses((status = 200, description = "By name.", body = [SiteSummary])))]
async fn list_sites(may: May<View>, State(control): Control, Valid(Query(paging)): Paged) -> Page<SiteSummary> {
    let view = control.mirror.view();
    let own = view.fleet.sites_of(&may.tenant).filter(|(id, _)| id.branch.is_none() && may.may_touch(&id.name));
    let summaries = own.skip_while(|(id, _)| Some(id.name.as_str()) <= paging.after()).map(|(id, live)| SiteSummary {
        name: id.name.clone(),
        version: live.site.number,
        hosts: live.site.spec.hosts.clone(),
        canary: live.trial.as_ref().map(|trial| trial.version),
    });
    if paging.limit.is_some() {
        paging.page(summaries, |site| site.name.to_string())
    } else {
        summaries.collect::<Vec<_>>().into()
    }
}

/// A site's live version.
#[utoipa::path(get, path = "/v1/sites/{name}", params(("name" = Name, Path)),
    responses((status = 200, description = "The version.", body = SiteVersion, headers(("ETag" = String, description = "Its number, in quotes.")))))]
async fn get_site(may: May<View>, State(control): Control, Valid(Path(name)): Named) -> Outcome<impl IntoResponse> {
    let version = control.live_site(&may.site(name)?).await?.1.version;
    Ok(([(ETAG, format!("\"{}\"", version.number))], Json(version.without_secrets())))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DryRun {
    /// Make every check, and store nothing.
    dry_run: Option<bool>,
}

/// Deploys a new version of a site.
///
/// Upload its plugins first. The answer comes when every connected node serves the version or has failed to load it.
#[utoipa::path(put, path = "/v1/sites/{name}", params(("name" = Name, Path), DryRun, Note, Conditions), request_body = SiteSpec,
    responses((status = 200, description = "The version is stored.", body = Deployed)))]
async fn deploy_site(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(DryRun { dry_run })): Valid<Query<DryRun>>,
    terms: Terms,
    JsonBody(spec): JsonBody<SiteSpec>,
) -> Answer<Deployed> {
    control.deploy(&may, &may.site(name)?, spec, Terms { dry_run: dry_run == Some(true), ..terms }).await.map(Json)
}

/// A site's live version as one text.
#[utoipa::path(get, path = "/v1/sites/{name}/text", params(("name" = Name, Path)), responses((status = 200, description = "In TOML.", body = SiteText)))]
async fn get_site_text(may: May<View>, State(control): Control, Valid(Path(name)): Named) -> Answer<SiteText> {
    control.site_text(&may.site(name)?).await.map(Json)
}

/// Deploys such a text. A fault in it is told with its `place`.
#[utoipa::path(put, path = "/v1/sites/{name}/text", params(("name" = Name, Path), DryRun, Note, Conditions), request_body(content = String, content_type = "text/plain"),
    responses((status = 200, description = "What it changes.", body = Edited)))]
async fn edit_site(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(DryRun { dry_run })): Valid<Query<DryRun>>,
    terms: Terms,
    request: Request,
) -> Answer<Edited> {
    let (site, text) = (may.site(name)?, read(Body::stream(request.into_body()), MAX_JSON_BYTES).await?);
    let terms = Terms { dry_run: dry_run == Some(true), ..terms };
    control.edit_site(&may, &site, str::from_utf8(&text).map_err(Error::invalid)?, terms).await.map(Json)
}

/// Deletes a site, with its versions, previews and certificates and all that is cached for it.
#[utoipa::path(delete, path = "/v1/sites/{name}", params(("name" = Name, Path), Conditions),
    responses((status = 200, description = "The site is gone.", body = Receipt)))]
async fn delete_site(
    may: May<Own>,
    State(control): Control,
    Valid(Path(name)): Named,
    terms: Terms,
) -> Answer<Receipt> {
    control.delete_site(&may, &may.site(name)?, terms).await.map(Json)
}

/// A site's last 1,000 versions.
#[utoipa::path(get, path = "/v1/sites/{name}/versions", params(("name" = Name, Path), Paging),
    responses((status = 200, description = "Newest first.", body = [VersionSummary])))]
async fn list_versions(
    may: May<View>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(paging)): Paged,
) -> Outcome<Page<VersionSummary>> {
    let before =
        paging.after().map(str::parse).transpose().map_err(|_| Error::invalid("`after` is a version's number"))?;
    Ok(paging
        .page(control.versions(&may.site(name)?, before, paging.wanted()).await?, |version| version.number.to_string()))
}

/// One version of a site.
#[utoipa::path(get, path = "/v1/sites/{name}/versions/{number}", params(("name" = Name, Path), ("number" = u64, Path)),
    responses((status = 200, description = "The version.", body = SiteVersion)))]
async fn get_site_version(
    may: May<View>,
    State(control): Control,
    Valid(Path((name, number))): Valid<Path<(Name, u64)>>,
) -> Answer<SiteVersion> {
    Ok(Json(control.version(&may.site(name)?, number).await?.without_secrets()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Between {
    /// The default is the version that was live before `to`.
    from: Option<u64>,
    /// The default is the live version.
    to: Option<u64>,
}

/// Compares two versions of a site.
#[utoipa::path(get, path = "/v1/sites/{name}/diff", params(("name" = Name, Path), Between),
    responses((status = 200, description = "What differs.", body = Difference)))]
async fn diff_versions(
    may: May<View>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(it)): Valid<Query<Between>>,
) -> Answer<Difference> {
    control.diff_versions(&may.site(name)?, it.from, it.to).await.map(Json)
}

/// Compares a site with its live version.
#[utoipa::path(post, path = "/v1/sites/{name}/diff", params(("name" = Name, Path)), request_body = SiteSpec,
    responses((status = 200, description = "What a deploy would change.", body = Difference)))]
async fn diff_site(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(spec): JsonBody<SiteSpec>,
) -> Answer<Difference> {
    control.diff_with_live(&may.site(name)?, spec).await.map(Json)
}

/// Deploys an earlier version again, as a new one.
#[utoipa::path(post, path = "/v1/sites/{name}/rollbacks", params(("name" = Name, Path), Note, Conditions), request_body = RollbackRequest,
    responses((status = 200, description = "The new version is stored.", body = Deployed)))]
async fn roll_back(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path(name)): Named,
    terms: Terms,
    JsonBody(request): JsonBody<RollbackRequest>,
) -> Answer<Deployed> {
    control.roll_back(&may, &may.site(name)?, request.to, terms).await.map(Json)
}

/// Purges cached objects, also those of the site's canary and previews.
///
/// The answer comes when every connected node has applied the purge and has it on disk.
#[utoipa::path(post, path = "/v1/sites/{name}/purges", params(("name" = Name, Path)), request_body = selvedge_model::Purge,
    responses((status = 200, description = "The purge is in the site's log.", body = Purged)))]
async fn purge_site(
    may: May<Purge>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(purge): JsonBody<selvedge_model::Purge>,
) -> Answer<Purged> {
    control.purge(&may, &may.site(name)?, purge).await.map(Json)
}

/// Has PoPs fetch URLs of a site into their caches.
#[utoipa::path(post, path = "/v1/sites/{name}/warmings", params(("name" = Name, Path)), request_body = WarmRequest,
    responses((status = 200, description = "For each PoP and URL.", body = [Warmed])))]
async fn warm(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(request): JsonBody<WarmRequest>,
) -> Answer<Vec<Warmed>> {
    let _place = control.doorman.upload_place(&may.tenant).await;
    control.warm(&may.site(name)?, request).await.map(Json)
}

/// Fetches a URL of one of your sites as a visitor would, and tells what each node did with the request.
#[utoipa::path(post, path = "/v1/explanations", request_body = ExplainRequest,
    responses((status = 200, description = "The story, and the response's head.", body = Explanation)))]
async fn explain(
    may: May<Deploy>,
    State(control): Control,
    JsonBody(request): JsonBody<ExplainRequest>,
) -> Answer<Explanation> {
    control.explain(&may, request).await.map(Json)
}

/// What a site's plugins have logged lately, and their counters.
#[utoipa::path(get, path = "/v1/sites/{name}/plugin-activity", params(("name" = Name, Path)),
    responses((status = 200, description = "From all the edges.", body = PluginActivity)))]
async fn plugin_activity(may: May<View>, State(control): Control, Valid(Path(name)): Named) -> Answer<PluginActivity> {
    control.plugin_activity(&may.site(name)?).await.map(Json)
}

/// Says whether a plugin has been uploaded.
#[utoipa::path(get, path = "/v1/plugins/{digest}", params(("digest" = Digest, Path)),
    responses((status = 200, description = "It has.", body = StoredPlugin)))]
async fn get_plugin(
    may: May<View>,
    State(control): Control,
    Valid(Path(digest)): Valid<Path<Digest>>,
) -> Answer<StoredPlugin> {
    Ok(Json(StoredPlugin { digest, bytes: control.plugins.get(&may.tenant, digest).await?.len() as u64 }))
}

/// Uploads a WebAssembly component under its SHA-256 digest. It has up to 64 MiB, unless the operator allows less.
#[utoipa::path(put, path = "/v1/plugins/{digest}", params(("digest" = Digest, Path)), request_body(content_type = "application/wasm"),
    responses((status = 200, description = "It compiles, and is stored.", body = StoredPlugin)))]
async fn upload_plugin(
    may: May<Deploy>,
    State(control): Control,
    Valid(Path(digest)): Valid<Path<Digest>>,
    request: Request,
) -> Answer<StoredPlugin> {
    let _place = control.doorman.upload_place(&may.tenant).await;
    let wasm = read(Body::stream(request.into_body()), control.settings().plugin_limits.wasm_bytes()).await?;
    let bytes = wasm.len() as u64;
    control.upload_plugin(&may, digest, wasm).await.map(|()| Json(StoredPlugin { digest, bytes }))
}
