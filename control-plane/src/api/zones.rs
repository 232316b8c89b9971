//! Zones, their records and keys, and what DNS answers.

use axum::Json;
use axum::extract::{Path, Query, Request, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use selvedge_model::Host;
use selvedge_model::api::{
    DnsExplanation, DnsQuestion, DnsRecord, Finding, Receipt, RecordChange, ZoneChanged, ZoneRequest, ZoneStatus,
};
use selvedge_model::dns::{TransferKey, ZoneSettings};
use selvedge_net::Body;
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::doorman::{Administer, Deploy, DeployAll, May, View, ViewAll};
use super::extract::{JsonBody, Valid, read};
use super::paging::{Page, Paging};
use super::{Answer, Control, Named, Paged, Routes};
use crate::problem::{Error, Outcome};
use crate::zones::{aside, most_records};

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(list_zones)).routes(routes!(get_zone, create_zone, patch_zone, delete_zone)))
        .routes(routes!(export_zone, import_zone))
        .routes(routes!(list_records, change_records))
        .routes(routes!(steer, stop_steering))
        .routes(routes!(set_transfer_key, remove_transfer_key))
        .routes(routes!(refresh_zone))
        .routes(routes!(add_key))
        .routes(routes!(remove_key))
        .routes(routes!(explain_dns))
        .routes(routes!(check_site))
}

type Zoned = Valid<Path<Host>>;
type Changed = Answer<ZoneChanged>;

/// Lists the zones.
#[utoipa::path(get, path = "/v1/zones", params(Paging), responses((status = 200, description = "By name.", body = [ZoneStatus])))]
async fn list_zones(
    may: May<ViewAll>,
    State(control): Control,
    Valid(Query(paging)): Paged,
) -> Outcome<Page<ZoneStatus>> {
    let is_listed =
        |zone: &&selvedge_model::dns::Zone| zone.tenant == may.tenant && Some(zone.name.as_str()) > paging.after();
    let own: Vec<_> = control.mirror.view().fleet.zones().filter(is_listed).take(paging.wanted()).cloned().collect();
    Ok(paging.page(
        futures_util::future::try_join_all(own.into_iter().map(|zone| control.zone_status(zone))).await?,
        |zone| zone.name.to_string(),
    ))
}

/// A zone, with the DS records of its keys.
#[utoipa::path(get, path = "/v1/zones/{zone}", params(("zone" = Host, Path)), responses((status = 200, description = "The zone.", body = ZoneStatus)))]
async fn get_zone(may: May<ViewAll>, State(control): Control, Valid(Path(zone)): Zoned) -> Answer<ZoneStatus> {
    Ok(Json(control.zone_status(control.zone(&may.tenant, &zone)?).await?))
}

/// Makes an empty zone, or with primaries a secondary.
#[utoipa::path(put, path = "/v1/zones/{zone}", params(("zone" = Host, Path)), request_body = ZoneRequest,
    responses((status = 200, description = "It is made. A secondary has a `problem` if its first transfer has failed.", body = ZoneChanged)))]
async fn create_zone(
    may: May<Administer>,
    State(control): Control,
    Valid(Path(zone)): Zoned,
    JsonBody(request): JsonBody<ZoneRequest>,
) -> Changed {
    control.create_zone(&may, &zone, &request).await.map(Json)
}

/// Changes a zone's primaries or secondaries, with a merge patch (RFC 7396).
#[utoipa::path(patch, path = "/v1/zones/{zone}", params(("zone" = Host, Path)), request_body = ZoneSettings,
    responses((status = 200, description = "It is in force.", body = ZoneChanged)))]
async fn patch_zone(
    may: May<Administer>,
    State(control): Control,
    Valid(Path(zone)): Zoned,
    JsonBody(patch): JsonBody<Value>,
) -> Changed {
    control.patch_zone(&may, &zone, &patch).await.map(Json)
}

/// Deletes a zone, with its records and keys.
#[utoipa::path(delete, path = "/v1/zones/{zone}", params(("zone" = Host, Path)), responses((status = 200, description = "It is gone.", body = Receipt)))]
async fn delete_zone(may: May<Administer>, State(control): Control, Valid(Path(zone)): Zoned) -> Answer<Receipt> {
    control.delete_zone(&may, &zone).await.map(Json)
}

/// A zone as a zone file.
#[utoipa::path(get, path = "/v1/zones/{zone}/file", params(("zone" = Host, Path)), responses((status = 200, description = "All its records.", content_type = "text/dns")))]
async fn export_zone(
    may: May<ViewAll>,
    State(control): Control,
    Valid(Path(zone)): Zoned,
) -> Outcome<impl IntoResponse> {
    let records = control.zone_records(&may, &zone).await?;
    Ok(([(CONTENT_TYPE, "text/dns")], aside(move || Ok(selvedge_zone::file::write(&records))).await?))
}

/// Replaces a zone's records with those of a zone file, and makes the zone if need be.
#[utoipa::path(put, path = "/v1/zones/{zone}/file", params(("zone" = Host, Path)), request_body(content = String, content_type = "text/plain"),
    responses((status = 200, description = "It is being served.", body = ZoneChanged)))]
async fn import_zone(
    may: May<DeployAll>,
    State(control): Control,
    Valid(Path(zone)): Zoned,
    request: Request,
) -> Changed {
    let _place = control.doorman.upload_place(&may.tenant).await;
    let most = selvedge_zone::Records::most_bytes(most_records(&control.tenant(&may.tenant)?));
    control.import_zone(&may, &zone, read(Body::stream(request.into_body()), most).await?).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Only {
    name: Option<String>,
    r#type: Option<String>,
}

/// Lists a zone's records.
#[utoipa::path(get, path = "/v1/zones/{zone}/records", params(("zone" = Host, Path), Only, Paging),
    responses((status = 200, description = "In canonical order.", body = [DnsRecord])))]
async fn list_records(
    may: May<ViewAll>,
    State(control): Control,
    Valid(Path(zone)): Zoned,
    Valid(Query(only)): Valid<Query<Only>>,
    Valid(Query(paging)): Paged,
) -> Outcome<Page<DnsRecord>> {
    let after = paging
        .after()
        .map(str::parse::<u32>)
        .transpose()
        .map_err(|_| Error::invalid("`after` is from the page before"))?;
    let (records, first, limit) =
        (control.zone_records(&may, &zone).await?, after.map_or(0, |after| after as usize + 1), paging.wanted());
    let kept = [("name", only.name.clone()), ("type", only.r#type.clone())];
    let listed =
        aside(move || crate::zone_records::list(&records, only.name.as_deref(), only.r#type.as_deref(), first, limit))
            .await?;
    Ok(paging.page(listed, |(at, _)| at.to_string()).keeping(&kept).map(|(_, record)| record))
}

/// Removes, replaces and adds records.
#[utoipa::path(post, path = "/v1/zones/{zone}/records", params(("zone" = Host, Path)), request_body = RecordChange,
    responses((status = 200, description = "They are being served.", body = ZoneChanged)))]
async fn change_records(
    may: May<DeployAll>,
    State(control): Control,
    Valid(Path(zone)): Zoned,
    JsonBody(change): JsonBody<RecordChange>,
) -> Changed {
    control.edit_records(&may, &zone, &change).await.map(Json)
}

/// Answers for a site's host with edges, in place of the addresses or the CNAME that the zone has for it.
#[utoipa::path(put, path = "/v1/zones/{zone}/steered/{host}", params(("zone" = Host, Path), ("host" = Host, Path)),
    responses((status = 200, description = "It is steered.", body = ZoneChanged)))]
async fn steer(
    may: May<DeployAll>,
    State(control): Control,
    Valid(Path((zone, host))): Valid<Path<(Host, Host)>>,
) -> Changed {
    control.steer(&may, &zone, &host, true).await.map(Json)
}

/// Goes back to the zone's own records for a host.
#[utoipa::path(delete, path = "/v1/zones/{zone}/steered/{host}", params(("zone" = Host, Path), ("host" = Host, Path)),
    responses((status = 200, description = "They are being served.", body = ZoneChanged)))]
async fn stop_steering(
    may: May<DeployAll>,
    State(control): Control,
    Valid(Path((zone, host))): Valid<Path<(Host, Host)>>,
) -> Changed {
    control.steer(&may, &zone, &host, false).await.map(Json)
}

/// Sets the key that signs transfers of a zone, from its primaries and to its secondaries.
#[utoipa::path(put, path = "/v1/zones/{zone}/transfer-key", params(("zone" = Host, Path)), request_body = TransferKey,
    responses((status = 200, description = "It is in force.", body = ZoneChanged)))]
async fn set_transfer_key(
    may: May<Administer>,
    State(control): Control,
    Valid(Path(zone)): Zoned,
    JsonBody(key): JsonBody<TransferKey>,
) -> Changed {
    control.set_transfer_key(&may, &zone, Some(key)).await.map(Json)
}

/// Removes that key.
#[utoipa::path(delete, path = "/v1/zones/{zone}/transfer-key", params(("zone" = Host, Path)), responses((status = 200, description = "It is gone.", body = ZoneChanged)))]
async fn remove_transfer_key(may: May<Administer>, State(control): Control, Valid(Path(zone)): Zoned) -> Changed {
    control.set_transfer_key(&may, &zone, None).await.map(Json)
}

/// Has a secondary ask its primaries now.
#[utoipa::path(post, path = "/v1/zones/{zone}/refreshes", params(("zone" = Host, Path)),
    responses((status = 200, description = "It has a `problem` if that has failed.", body = ZoneChanged)))]
async fn refresh_zone(may: May<DeployAll>, State(control): Control, Valid(Path(zone)): Zoned) -> Changed {
    let _place = control.doorman.upload_place(&may.tenant).await;
    control.refresh_now(&may.tenant, &zone).await.map(Json)
}

/// Adds a key for DNSSEC. The first turns signing on, and a second begins a rollover.
#[utoipa::path(post, path = "/v1/zones/{zone}/keys", params(("zone" = Host, Path)), responses((status = 200, description = "It signs.", body = ZoneChanged)))]
async fn add_key(may: May<Administer>, State(control): Control, Valid(Path(zone)): Zoned) -> Changed {
    control.add_zone_key(&may, &zone).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Force {
    /// Even if the parent zone still has its DS record.
    force: Option<bool>,
}

/// Removes a key for DNSSEC. Without any, the zone is not signed.
#[utoipa::path(delete, path = "/v1/zones/{zone}/keys/{tag}", params(("zone" = Host, Path), ("tag" = u16, Path), Force),
    responses((status = 200, description = "It is gone.", body = ZoneChanged)))]
async fn remove_key(
    may: May<Administer>,
    State(control): Control,
    Valid(Path((zone, tag))): Valid<Path<(Host, u16)>>,
    Valid(Query(it)): Valid<Query<Force>>,
) -> Changed {
    control.remove_zone_key(&may, &zone, tag, it.force == Some(true)).await.map(Json)
}

/// Tells what DNS answers a client for one of your hosts, and why.
#[utoipa::path(post, path = "/v1/dns-explanations", request_body = DnsQuestion, responses((status = 200, description = "As one DNS node has it.", body = DnsExplanation)))]
async fn explain_dns(
    may: May<View>,
    State(control): Control,
    JsonBody(question): JsonBody<DnsQuestion>,
) -> Answer<DnsExplanation> {
    control.explain_dns(&may, question).await.map(Json)
}

/// Looks at a site's certificates, origins and DNS from every PoP.
#[utoipa::path(post, path = "/v1/sites/{name}/checks", params(("name" = selvedge_model::Name, Path)), responses((status = 200, description = "By PoP.", body = [Finding])))]
async fn check_site(may: May<Deploy>, State(control): Control, Valid(Path(name)): Named) -> Answer<Vec<Finding>> {
    control.check_site(&may.site(name)?).await.map(Json)
}
