//! Reading a request's parts, so that each mistake in them is answered as a problem.

use axum::extract::{FromRequest, FromRequestParts, Request};
use bytes::Bytes;
use http::StatusCode;
use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::request::Parts;
use http_body::Body as _;
use selvedge_model::values::Label;
use selvedge_net::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;
use utoipa::IntoParams;

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::sites::Terms;

pub(super) const MAX_JSON_BYTES: usize = 512 * 1024;
pub(super) const MAX_DATA_BYTES: usize = 32 << 20;

/// An extractor of axum's, with its rejection turned into ours.
pub(super) struct Valid<T>(pub T);

impl<S: Sync, T: FromRequestParts<S, Rejection: ToString>> FromRequestParts<S> for Valid<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Outcome<Self> {
        let extracted = T::from_request_parts(parts, state).await;
        extracted.map(Self).map_err(|why| Error::Refused(StatusCode::BAD_REQUEST, why.to_string()))
    }
}

pub(super) struct JsonBody<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Outcome<Self> {
        serde_json::from_slice(&read(Body::stream(request.into_body()), MAX_JSON_BYTES).await?)
            .map(Self)
            .map_err(Error::invalid)
    }
}

/// JSON with data in it. The permit stands for its memory.
pub(super) async fn read_large<T: DeserializeOwned + Send + 'static>(
    control: &ControlPlane,
    actor: &Actor,
    request: Request,
) -> Outcome<(T, Option<OwnedSemaphorePermit>)> {
    let body = Body::stream(request.into_body());
    let place = control.doorman.data_place(&actor.tenant, body.length().unwrap_or(u64::MAX)).await;
    let bytes = read(body, MAX_DATA_BYTES).await?;
    let (is_small, parse) = (bytes.len() < 64 << 10, move || Ok(serde_json::from_slice(&bytes)?));
    Ok((if is_small { parse().map_err(Error::invalid)? } else { crate::zones::aside(parse).await? }, place))
}

pub(super) async fn read(body: Body, limit: usize) -> Outcome<Bytes> {
    let too_large =
        || Error::Refused(StatusCode::PAYLOAD_TOO_LARGE, format!("the body may have at most {limit} bytes"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    body.read(limit).await.map_err(|error| {
        if error.is::<http_body_util::LengthLimitError>() { too_large() } else { Error::invalid(error) }
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Note {
    /// For the site's history.
    note: Option<Label>,
}

/// Only for the document: [`Terms`] reads them.
#[derive(IntoParams)]
#[into_params(parameter_in = Header, rename_all = "kebab-case")]
#[expect(dead_code)]
pub(super) struct Conditions {
    /// The `ETag` of the version that must be live, such as `"7"`. Otherwise the answer is 412.
    if_match: Option<String>,
    /// `*` if the site must not exist yet.
    if_none_match: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Terms {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Outcome<Self> {
        let Valid(axum::extract::Query(Note { note })) = Valid::from_request_parts(parts, state).await?;
        let number = |tag: &http::HeaderValue| tag.to_str().ok()?.trim().trim_matches('"').parse().ok();
        let expected = match (parts.headers.get(IF_MATCH), parts.headers.get(IF_NONE_MATCH)) {
            (None, None) => None,
            (None, Some(any)) if any == "*" => Some(0),
            (Some(tag), None) if let Some(number) = number(tag) => Some(number),
            _ => {
                return Err(Error::Refused(
                    StatusCode::BAD_REQUEST,
                    "send If-Match with one version, or If-None-Match: *".to_owned(),
                ));
            }
        };
        Ok(Self { expected, note, dry_run: false })
    }
}
