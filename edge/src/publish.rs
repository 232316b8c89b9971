//! An encoder's PUT and DELETE on a route that has a bucket.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, CONTENT_RANGE, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use selvedge_model::RouteSpec;
use selvedge_model::data::{BucketChange, Kind, ObjectChange};
use selvedge_net::{Body, Refusal, Response, fields};

use crate::Edge;
use crate::site::Site;

/// As a bearer token, or as the password of any user.
fn key(request: &Parts) -> Option<Vec<u8>> {
    let (scheme, credentials) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => fields::split_at(&BASE64_STANDARD.decode(credentials.trim()).ok()?, b':').1.map(Vec::from),
        _ => None,
    }
}

impl Edge {
    pub(crate) async fn publish(
        &self,
        site: &Arc<Site>,
        route: &RouteSpec,
        request: &Parts,
        body: Body,
    ) -> Result<Response, Refusal> {
        let given = key(request).unwrap_or_default();
        let Some(bucket) = route
            .bucket
            .as_ref()
            .filter(|_| route.publish_with.iter().any(|key| verify_slices_are_equal(key.0.as_bytes(), &given).is_ok()))
        else {
            let mut response =
                Response::from(Refusal::new(StatusCode::UNAUTHORIZED, "Publishing takes one of the route's keys."));
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"publish\""));
            return Ok(response);
        };
        // RFC 9110, 14.5.
        if request.headers.contains_key(CONTENT_RANGE) {
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "An object is published whole."));
        }
        let path = percent_encoding::percent_decode_str(&request.uri.path()[1..]).decode_utf8().unwrap_or("\0".into());
        let (handle, name) = (self.open(site, &Kind::Bucket.named(&bucket.name))?, format!("{}{path}", bucket.prefix));
        let content_type = [
            (".ts", "video/mp2t"),
            (".m4s", "video/iso.segment"),
            (".m3u8", "application/vnd.apple.mpegurl"),
            (".mpd", "application/dash+xml"),
        ];
        let content_type =
            content_type.into_iter().find(|(end, _)| name.ends_with(end)).map(|(_, kind)| kind.to_owned());
        let object = ObjectChange { name, content_type, ..ObjectChange::default() };
        // Encoders hang up without waiting for the answer.
        let change = match request.method {
            Method::PUT | Method::POST => tokio::spawn(async move { handle.put(object, body).await }),
            Method::DELETE => tokio::spawn(async move {
                handle.change_objects(BucketChange { objects: vec![object], if_version: None }).await
            }),
            _ => return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, "Publish with PUT and DELETE.")),
        };
        change.await.map_err(|_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "The write has failed."))??;
        let mut response = Response::default();
        *response.status_mut() = StatusCode::NO_CONTENT;
        Ok(response)
    }
}
