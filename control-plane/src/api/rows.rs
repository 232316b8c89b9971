//! A table's rows.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::{Path, Query, Request, State};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use selvedge_model::Name;
use selvedge_model::data::{Cell, Imported, Kind, MAX_BATCH_ROWS, Row, RowChange, RowOutcome, Span};
use selvedge_net::Body;
use selvedge_store_client::{Handle, sheets};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::doorman::{May, ReadData, WriteData};
use super::extract::{MAX_DATA_BYTES, Valid, read, read_large};
use super::paging::{Page, Paging};
use super::{Answer, Control, Named, Paged, Routes};
use crate::problem::{Error, Outcome};
use crate::zones::aside;

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(scan)).routes(routes!(get_row)).routes(routes!(get_history)))
        .routes(routes!(change_rows))
        .routes(routes!(export, import))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Between {
    prefix: Option<String>,
    /// The first key that may be among them.
    start: Option<String>,
    /// The first key that is beyond them.
    end: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Keyed {
    key: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Jsonl,
    Csv,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Formatted {
    #[param(inline)]
    format: Option<Format>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct KeyColumn {
    /// The column that has the keys. The default is `key`, or else a CSV file's first.
    key: Option<String>,
}

/// Lists rows, up to 10,000 at once. A page may be short, and yet not the last.
#[utoipa::path(get, path = "/v1/tables/{name}/rows", params(("name" = Name, Path), Between, Paging), responses((status = 200, description = "By key.", body = [Row])))]
async fn scan(
    may: May<ReadData>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(Between { prefix, start, end })): Valid<Query<Between>>,
    Valid(Query(paging)): Paged,
) -> Outcome<Page<Row>> {
    let span = Span { prefix: prefix.clone().unwrap_or_default(), start: start.unwrap_or_default(), end: end.clone() };
    let page =
        control.dataset(&may, &Kind::Table.named(&name))?.scan(span.after(paging.after()), paging.limit()).await?;
    Ok(paging.link(page.items, page.next).keeping(&[("prefix", prefix), ("end", end)]))
}

/// One row.
#[utoipa::path(get, path = "/v1/tables/{name}/row", params(("name" = Name, Path), Keyed), responses((status = 200, description = "With its newest values.", body = Row)))]
async fn get_row(
    may: May<ReadData>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(Keyed { key })): Valid<Query<Keyed>>,
) -> Answer<Row> {
    let row = control.dataset(&may, &Kind::Table.named(&name))?.rows(vec![key.clone()]).await?.pop().flatten();
    row.map(Json).ok_or_else(|| Error::not_found(format_args!("row with the key {key:?}")))
}

/// All versions of a row's values.
#[utoipa::path(get, path = "/v1/tables/{name}/history", params(("name" = Name, Path), Keyed), responses((status = 200, description = "By column, and then the newest first.", body = [Cell])))]
async fn get_history(
    may: May<ReadData>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(Keyed { key })): Valid<Query<Keyed>>,
) -> Answer<Vec<Cell>> {
    Ok(Json(control.dataset(&may, &Kind::Table.named(&name))?.history(key).await?))
}

/// Changes up to 10,000 rows. Each row's change is atomic, but not all of them together.
#[utoipa::path(post, path = "/v1/tables/{name}/changes", params(("name" = Name, Path)), request_body = Vec<RowChange>,
    responses((status = 200, description = "Those that are applied are durable.", body = [RowOutcome])))]
async fn change_rows(
    may: May<WriteData>,
    State(control): Control,
    Valid(Path(name)): Named,
    request: Request,
) -> Answer<Vec<RowOutcome>> {
    let (table, (changes, _place)) =
        (control.dataset(&may, &Kind::Table.named(&name))?, read_large(&control, &may, request).await?);
    Ok(Json(table.change_rows(changes).await?))
}

fn pages(table: Handle) -> impl Stream<Item = anyhow::Result<Vec<Row>>> {
    stream::try_unfold((table, Some(Span::default())), async |(table, span)| {
        let Some(span) = span else { return Ok(None) };
        let page = table.scan(span, MAX_BATCH_ROWS as u32).await?;
        Ok(Some((page.items, (table, page.next.map(|key| Span::default().after(Some(&key)))))))
    })
}

/// The whole table as JSON Lines or CSV, with the newest values. Rows that change meanwhile come old or new.
#[utoipa::path(get, path = "/v1/tables/{name}/file", params(("name" = Name, Path), Formatted),
    responses((status = 200, description = "By key.", content(("application/jsonl"), ("text/csv")))))]
async fn export(
    may: May<ReadData>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(Formatted { format })): Valid<Query<Formatted>>,
) -> Outcome<impl IntoResponse> {
    let (table, is_csv) = (control.dataset(&may, &Kind::Table.named(&name))?, format == Some(Format::Csv));
    let (mut columns, mut heading, mut first_pass) = (BTreeSet::new(), Vec::new(), pages(table.clone()).boxed());
    while is_csv
        && let Some(rows) = first_pass
            .try_next()
            .await
            .map_err(|error| Error::Refused(http::StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?
    {
        for (column, value) in rows.into_iter().flat_map(|row| row.cells) {
            let is_text = str::from_utf8(&value.0).is_ok();
            is_text.then_some(()).ok_or_else(|| {
                Error::conflict(format!("the column {column:?} has a value that is not text, so export JSON Lines"))
            })?;
            columns.insert(column);
        }
        (columns.len() <= 16_000)
            .then_some(())
            .ok_or_else(|| Error::conflict("the table has over 16,000 columns, so export JSON Lines"))?;
    }
    if is_csv {
        heading.extend("\u{feff}".bytes());
        sheets::write_csv(
            ["key"].into_iter().chain(columns.iter().map(String::as_str)).map(str::as_bytes),
            &mut heading,
        )?;
    }
    let write = move |row: Row| {
        let (mut line, cell) = (Vec::new(), |column| row.cells.get(column).map_or(&[][..], |value| &value.0));
        anyhow::ensure!(
            !is_csv || row.cells.keys().all(|column| columns.contains(column)),
            "the table has gained a column"
        );
        if is_csv {
            sheets::write_csv([row.key.as_bytes()].into_iter().chain(columns.iter().map(cell)), &mut line)?
        } else {
            sheets::write_json(row, &mut line)?
        }
        Ok(line)
    };
    let lines =
        pages(table).map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten().map(move |row| row.and_then(&write));
    let pieces = stream::iter([Ok(heading)])
        .chain(lines)
        .ready_chunks(256)
        .map(|lines| lines.into_iter().collect::<anyhow::Result<Vec<_>>>().map(|lines| Bytes::from(lines.concat())));
    Ok(([(CONTENT_TYPE, if is_csv { "text/csv" } else { "application/jsonl" })], axum::body::Body::from_stream(pieces)))
}

/// Sets the columns that a file of up to 32 MiB has, as CSV or JSON Lines. A file with a fault changes nothing.
#[utoipa::path(put, path = "/v1/tables/{name}/file", params(("name" = Name, Path), KeyColumn), request_body(content = String, content_type = "text/plain"),
    responses((status = 200, description = "They are durable.", body = Imported)))]
async fn import(
    may: May<WriteData>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(KeyColumn { key })): Valid<Query<KeyColumn>>,
    request: Request,
) -> Answer<Imported> {
    let (table, _place) = (
        Handle { retry: None, ..control.dataset(&may, &Kind::Table.named(&name))? },
        control.doorman.data_place(&may.tenant, u64::MAX).await,
    );
    let (file, spec) = (read(Body::stream(request.into_body()), MAX_DATA_BYTES).await?, table.table()?.clone());
    let (checked, own, own_key) = (file.clone(), spec.clone(), key.clone());
    aside(move || sheets::read(&*checked, own_key, &own)?.try_for_each(|change| change.map(drop))).await?;
    let mut rows = 0;
    for batch in sheets::batches(sheets::read(&*file, key, &spec)?) {
        let batch = batch?;
        let keys: Vec<_> = batch.iter().map(|change| change.key.clone()).collect();
        rows += sheets::count_applied(&keys, &table.change_rows(batch).await?)
            .map_err(|why| Error::conflict(why.to_string()))?;
    }
    Ok(Json(Imported { rows }))
}
