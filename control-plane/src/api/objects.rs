//! A bucket's objects and snapshots.

use axum::Json;
use axum::extract::{Path, Query, Request, State};
use axum::response::IntoResponse;
use http::header::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_MATCH, IF_NONE_MATCH,
};
use http::{HeaderMap, HeaderName, Method};
use selvedge_model::data::{
    Appended, BucketChange, BucketChanged, CHUNK_BYTES, Condition, Kind, MAX_RECORD_BYTES, ObjectChange, ObjectInfo,
    Snapshot, Span, check_object_name,
};
use selvedge_model::{Digest, Name};
use selvedge_net::Body;
use selvedge_store_client::object_response;
use selvedge_store_client::wire::Fetch;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::doorman::{Administer, DeployAll, May, ReadData, ViewAll, WriteData};
use super::extract::{Valid, read, read_large};
use super::paging::{Page, Paging};
use super::{Answer, Control, Named, Paged, Routes};
use crate::problem::{Error, Outcome};

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(list_objects)).routes(routes!(get_object, put_object, append, delete_object)))
        .routes(routes!(missing_chunks))
        .routes(routes!(put_chunk))
        .routes(routes!(change_objects))
        .routes(routes!(list_snapshots))
        .routes(routes!(put_snapshot, delete_snapshot))
}

type Within<T> = Valid<Path<(Name, T)>>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Only {
    /// For lists.
    prefix: Option<String>,
    /// Read the bucket as this has it.
    snapshot: Option<Name>,
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

/// What clients send when they know no better says nothing of the content.
fn content_type(headers: &HeaderMap) -> Option<String> {
    text(headers, CONTENT_TYPE)
        .filter(|kind| !["application/x-www-form-urlencoded", "application/octet-stream"].contains(&kind.as_str()))
}

fn change(name: String, headers: &HeaderMap) -> Outcome<ObjectChange> {
    let only_if = match (text(headers, IF_MATCH).as_deref(), text(headers, IF_NONE_MATCH).as_deref()) {
        (None, None) => None,
        (None, Some("*")) => Some(Condition::Absent),
        (Some("*"), None) => Some(Condition::Present),
        (Some(tag), None) if let Ok(tag) = tag.trim_matches('"').parse() => Some(Condition::Tag(tag)),
        _ => return Err(Error::invalid("send If-Match with one ETag or *, or If-None-Match: *")),
    };
    Ok(ObjectChange {
        name,
        chunks: None,
        content_type: content_type(headers),
        cache_control: text(headers, CACHE_CONTROL),
        only_if,
    })
}

/// Lists objects. The `ETag` is the bucket's version.
#[utoipa::path(get, path = "/v1/buckets/{name}/objects", params(("name" = Name, Path), Only, Paging),
    responses((status = 200, description = "By name.", body = [ObjectInfo])))]
async fn list_objects(
    may: May<ReadData>,
    State(control): Control,
    Valid(Path(name)): Named,
    Valid(Query(only)): Valid<Query<Only>>,
    Valid(Query(paging)): Paged,
) -> Outcome<impl IntoResponse> {
    let span = Span { prefix: only.prefix.clone().unwrap_or_default(), ..Span::default() }.after(paging.after());
    let listing =
        control.dataset(&may, &Kind::Bucket.named(&name))?.list(span, paging.limit(), only.snapshot.clone()).await?;
    let page: Page<_> = paging.link(listing.page.items, listing.page.next);
    Ok((
        [(ETAG, format!("\"{}\"", listing.version))],
        page.keeping(&[("prefix", only.prefix), ("snapshot", only.snapshot.map(|it| it.to_string()))]),
    ))
}

/// An object's content. It takes `Range`, `If-Range` and `If-None-Match`.
#[utoipa::path(get, path = "/v1/buckets/{name}/objects/{*object}", params(("name" = Name, Path), ("object" = String, Path), Only),
    responses((status = 200, description = "With the object's own type.", content_type = "*/*")))]
async fn get_object(
    may: May<ReadData>,
    State(control): Control,
    Valid(Path((name, object))): Within<String>,
    Valid(Query(only)): Valid<Query<Only>>,
    method: Method,
    headers: HeaderMap,
) -> Outcome<impl IntoResponse> {
    check_object_name(&object).map_err(Error::invalid)?;
    let fetch = Fetch { snapshot: only.snapshot, ..Fetch::like(&headers, &method, vec![object.clone()]) };
    let found = control.dataset(&may, &Kind::Bucket.named(&name))?.fetch(fetch).await?;
    let (found, content) = found.ok_or_else(|| Error::not_found(format_args!("object named {object:?}")))?;
    // A browser must not run a customer's page on the API's own origin.
    Ok(([(CONTENT_DISPOSITION, "attachment"), (CONTENT_SECURITY_POLICY, "sandbox")], object_response(found, content)))
}

/// Stores an object of any size, with the request's `Content-Type` and `Cache-Control`. It takes `If-Match` and `If-None-Match`.
#[utoipa::path(put, path = "/v1/buckets/{name}/objects/{*object}", params(("name" = Name, Path), ("object" = String, Path)),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 200, description = "It is durable.", body = BucketChanged)))]
async fn put_object(
    may: May<WriteData>,
    State(control): Control,
    Valid(Path((name, object))): Within<String>,
    request: Request,
) -> Answer<BucketChanged> {
    let (bucket, change) = (control.dataset(&may, &Kind::Bucket.named(&name))?, change(object, request.headers())?);
    let body = Body::stream(request.into_body());
    let _place = control.doorman.stream_place(&may.tenant, body.length().unwrap_or(u64::MAX).min(16 << 20)).await;
    Ok(Json(bucket.put(change, body).await?))
}

/// Appends a record of up to 1 MiB to an object, and makes that if need be.
#[utoipa::path(post, path = "/v1/buckets/{name}/objects/{*object}", params(("name" = Name, Path), ("object" = String, Path)),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 200, description = "It is durable.", body = Appended)))]
async fn append(
    may: May<WriteData>,
    State(control): Control,
    Valid(Path((name, object))): Within<String>,
    request: Request,
) -> Answer<Appended> {
    let (bucket, kind) = (control.dataset(&may, &Kind::Bucket.named(&name))?, content_type(request.headers()));
    if request.headers().contains_key(IF_MATCH) || request.headers().contains_key(IF_NONE_MATCH) {
        return Err(Error::invalid("an append takes no condition"));
    }
    Ok(Json(bucket.append(object, kind, read(Body::stream(request.into_body()), MAX_RECORD_BYTES).await?).await?))
}

/// Deletes an object, if it is there. It takes `If-Match`.
#[utoipa::path(delete, path = "/v1/buckets/{name}/objects/{*object}", params(("name" = Name, Path), ("object" = String, Path)),
    responses((status = 200, description = "It is gone.", body = BucketChanged)))]
async fn delete_object(
    may: May<WriteData>,
    State(control): Control,
    Valid(Path((name, object))): Within<String>,
    headers: HeaderMap,
) -> Answer<BucketChanged> {
    let change = BucketChange { objects: vec![change(object, &headers)?], if_version: None };
    Ok(Json(control.dataset(&may, &Kind::Bucket.named(&name))?.change_objects(change).await?))
}

/// Says which of these chunks the bucket lacks. It keeps the others for a day, even if no object has them.
#[utoipa::path(post, path = "/v1/buckets/{name}/missing-chunks", params(("name" = Name, Path)), request_body = Vec<Digest>,
    responses((status = 200, description = "Their SHA-256 digests.", body = [Digest])))]
async fn missing_chunks(
    may: May<WriteData>,
    State(control): Control,
    Valid(Path(name)): Named,
    request: Request,
) -> Answer<Vec<Digest>> {
    let (bucket, (chunks, _place)) =
        (control.dataset(&may, &Kind::Bucket.named(&name))?, read_large(&control, &may, request).await?);
    Ok(Json(bucket.missing_chunks(chunks).await?))
}

/// Stores up to 4 MiB of some object's content, under its SHA-256 digest.
#[utoipa::path(put, path = "/v1/buckets/{name}/chunks/{digest}", params(("name" = Name, Path), ("digest" = Digest, Path)),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 200, description = "It is durable.", body = Digest)))]
async fn put_chunk(
    may: May<WriteData>,
    State(control): Control,
    Valid(Path((name, digest))): Within<Digest>,
    request: Request,
) -> Answer<Digest> {
    let (bucket, body) = (control.dataset(&may, &Kind::Bucket.named(&name))?, Body::stream(request.into_body()));
    let _place =
        control.doorman.stream_place(&may.tenant, body.length().unwrap_or(u64::MAX).min(CHUNK_BYTES as u64)).await;
    let stored = bucket.put_chunk(read(body, CHUNK_BYTES).await?).await?;
    if stored == digest { Ok(Json(digest)) } else { Err(Error::invalid("the chunk does not match its digest")) }
}

/// Makes objects of chunks, and deletes others, all at once.
#[utoipa::path(post, path = "/v1/buckets/{name}/changes", params(("name" = Name, Path)), request_body = BucketChange,
    responses((status = 200, description = "It is durable.", body = BucketChanged)))]
async fn change_objects(
    may: May<WriteData>,
    State(control): Control,
    Valid(Path(name)): Named,
    request: Request,
) -> Answer<BucketChanged> {
    let (bucket, (change, _place)) =
        (control.dataset(&may, &Kind::Bucket.named(&name))?, read_large(&control, &may, request).await?);
    Ok(Json(bucket.change_objects(change).await?))
}

/// Lists a bucket's snapshots.
#[utoipa::path(get, path = "/v1/buckets/{name}/snapshots", params(("name" = Name, Path)), responses((status = 200, description = "The oldest first.", body = [Snapshot])))]
async fn list_snapshots(may: May<ViewAll>, State(control): Control, Valid(Path(name)): Named) -> Answer<Vec<Snapshot>> {
    Ok(Json(control.dataset(&may, &Kind::Bucket.named(&name))?.snapshots().await?))
}

/// Keeps the bucket as it is now, without copying it.
#[utoipa::path(put, path = "/v1/buckets/{name}/snapshots/{label}", params(("name" = Name, Path), ("label" = Name, Path)),
    responses((status = 200, description = "It is made.", body = Snapshot)))]
async fn put_snapshot(
    may: May<DeployAll>,
    State(control): Control,
    Valid(Path((name, label))): Within<Name>,
) -> Answer<Snapshot> {
    Ok(Json(control.dataset(&may, &Kind::Bucket.named(&name))?.snapshot(label).await?))
}

/// Deletes a snapshot.
#[utoipa::path(delete, path = "/v1/buckets/{name}/snapshots/{label}", params(("name" = Name, Path), ("label" = Name, Path)),
    responses((status = 200, description = "It is gone.", body = Snapshot)))]
async fn delete_snapshot(
    may: May<Administer>,
    State(control): Control,
    Valid(Path((name, label))): Within<Name>,
) -> Answer<Snapshot> {
    Ok(Json(control.dataset(&may, &Kind::Bucket.named(&name))?.delete_snapshot(label).await?))
}
