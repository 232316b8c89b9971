//! Reports, usage, logs and alerts.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use selvedge_model::report::{Alert, AlertSettings, AlertsSet, LogFilter, LogRecord, SiteReport, UsageRow};
use selvedge_model::{Name, now};
use selvedge_store_client::sheets;
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::doorman::{Administer, May, View, ViewAll};
use super::extract::{JsonBody, Valid};
use super::{Answer, Control, Named, Routes};
use crate::actor::forbidden;
use crate::problem::{Error, Outcome};

pub(super) fn routes() -> Routes {
    (Routes::new()
        .routes(routes!(report))
        .routes(routes!(usage))
        .routes(routes!(recent_lines))
        .routes(routes!(follow_lines)))
    .routes(routes!(list_alerts))
    .routes(routes!(get_alert_settings, patch_alert_settings))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Period {
    /// Its length. The default is a day.
    seconds: Option<u32>,
    /// In seconds since 1970. The default is now.
    end: Option<u32>,
}

/// A site's traffic, audience, plugins and monitors.
///
/// The last 170 seconds come by the second, up to 6 hours of the last 2 days by the minute, up to 16 days of the last 35 by the
/// hour, and the last 400 days by the day. A period is widened to whole steps.
#[utoipa::path(get, path = "/v1/sites/{name}/report", params(("name" = Name, Path), Period), responses((status = 200, description = "With its canaries and previews.", body = SiteReport)))]
async fn report(
    may: May<View>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(period)): Valid<Query<Period>>,
) -> Answer<SiteReport> {
    let (site, seconds) = (may.site(name)?, i64::from(period.seconds.unwrap_or(86_400).max(1)));
    control.live_site(&site).await?;
    let end = period.end.map_or(now(), |end| now().min(end.into()));
    control.report(&may, &site, end - seconds..end).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Billing {
    /// As in 2027-01. The default is this one (UTC).
    month: Option<String>,
    /// For an operator: of all tenants.
    all: Option<bool>,
    csv: Option<bool>,
}

/// What has been used in a month. It is a few seconds behind.
#[utoipa::path(get, path = "/v1/usage", params(Billing),
    responses((status = 200, description = "By tenant and site.", content((Vec<UsageRow> = "application/json"), ("text/csv")))))]
async fn usage(
    may: May<ViewAll>,
    State(control): Control,
    Valid(Query(Billing { month, all, csv })): Valid<Query<Billing>>,
) -> Outcome<Response> {
    const COLUMNS: [&str; 10] = [
        "month",
        "tenant",
        "site",
        "requests",
        "bytes",
        "plugin_cpu_ms",
        "storage_mib_hours",
        "dns_queries",
        "tcp_connections",
        "tcp_bytes",
    ];
    if all == Some(true) && !may.is_operator() {
        return Err(forbidden("the usage of all tenants takes the role operator"));
    }
    let rows = control.usage((all != Some(true)).then_some(&may), month).await?;
    if csv != Some(true) {
        return Ok(Json(rows).into_response());
    }
    let mut file = Vec::new();
    sheets::write_csv(COLUMNS.into_iter().map(str::as_bytes), &mut file)?;
    for row in rows.iter().map(|row| serde_json::json!(row)) {
        let cells = COLUMNS.map(|column| {
            if row[column].is_number() {
                row[column].to_string()
            } else {
                row[column].as_str().unwrap_or_default().to_owned()
            }
        });
        sheets::write_csv(cells.iter().map(String::as_bytes), &mut file)?;
    }
    Ok(([(CONTENT_TYPE, "text/csv")], file).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Most {
    /// Up to 500. The default is 100.
    limit: Option<u32>,
}

fn checked(control: &crate::ControlPlane, filter: LogFilter) -> Outcome<LogFilter> {
    if let Some(node) = filter.node.as_ref().filter(|node| !control.mirror.view().fleet.nodes.contains_key(node)) {
        return Err(Error::invalid(format!("there is no node {node}")));
    }
    let is_status = |text: &String| {
        text.len() == 3
            && text.starts_with(['1', '2', '3', '4', '5'])
            && text.trim_end_matches(['x', 'X']).parse::<u16>().is_ok()
    };
    filter
        .status
        .iter()
        .all(is_status)
        .then_some(filter)
        .ok_or_else(|| Error::invalid("write a status like 404 or 5xx"))
}

/// The newest lines of a site's log that nodes still have in memory. A busy node keeps only a sample, and its errors.
#[utoipa::path(get, path = "/v1/sites/{name}/logs", params(("name" = Name, Path), LogFilter, Most), responses((status = 200, description = "The oldest first.", body = [LogRecord])))]
async fn recent_lines(
    may: May<View>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(filter)): Valid<Query<LogFilter>>,
    Valid(Query(Most { limit })): Valid<Query<Most>>,
) -> Answer<Vec<LogRecord>> {
    let site = may.site(name)?;
    control.live_site(&site).await?;
    Ok(Json(control.recent_lines(&site, checked(&control, filter)?, limit.unwrap_or(100).min(500) as usize).await))
}

/// Follows a site's log. Each node sends up to 1,000 lines a second, and says how many more there were.
#[utoipa::path(get, path = "/v1/sites/{name}/logs/stream", params(("name" = Name, Path), LogFilter),
    responses((status = 200, description = "Endless lines, each empty or a `LogRecord`.", content_type = "application/x-ndjson")))]
async fn follow_lines(
    may: May<View>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(filter)): Valid<Query<LogFilter>>,
) -> Outcome<impl IntoResponse> {
    let (site, filter, token) = (may.site(name)?, checked(&control, filter)?, may.digest);
    control.live_site(&site).await?;
    let (place, (sender, lines)) = (control.doorman.tail_place(&may.tenant)?, tokio::sync::mpsc::channel(4));
    let body = axum::body::Body::new(control.stream(lines));
    tokio::spawn(async move { (control.follow_lines(token, site, filter, sender).await, drop(place)) });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], body))
}

/// The alerts that go on, and the last 200 that have ended. The operator's own tenant has those about the fleet.
#[utoipa::path(get, path = "/v1/alerts", responses((status = 200, description = "Those that go on come first.", body = [Alert])))]
async fn list_alerts(may: May<View>, State(control): Control) -> Answer<Vec<Alert>> {
    Ok(Json(control.alerts(&may).await?))
}

/// When the tenant is alerted, and where.
#[utoipa::path(get, path = "/v1/alert-settings", responses((status = 200, description = "All of them.", body = AlertSettings)))]
async fn get_alert_settings(may: May<Administer>, State(control): Control) -> Answer<AlertSettings> {
    Ok(Json(control.alert_settings(&may).await?))
}

/// Changes those with a merge patch (RFC 7396).
#[utoipa::path(patch, path = "/v1/alert-settings", request_body = AlertSettings, responses((status = 200, description = "They are in force.", body = AlertsSet)))]
async fn patch_alert_settings(
    may: May<Administer>,
    State(control): Control,
    JsonBody(patch): JsonBody<Value>,
) -> Answer<AlertsSet> {
    control.patch_alert_settings(&may, &patch).await.map(Json)
}
