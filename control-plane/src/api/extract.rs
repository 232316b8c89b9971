//! Reading a request's parts, so that each mistake in them is answered as a problem.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use bytes::Bytes;
use http::StatusCode;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http_body::Body as _;
use selvedge_model::{Name, SiteId};
use serde::de::DeserializeOwned;

use crate::ControlPlane;
use crate::problem::{Error, Outcome};

/// A site's record must fit into one request to etcd, twice.
const MAX_JSON_BYTES: usize = 512 * 1024;

/// Proof that the request has a valid token. Every handler takes one.
pub(super) struct Client {
    pub tenant: Name,
}

impl Client {
    pub fn site(&self, name: Name) -> SiteId {
        SiteId { tenant: self.tenant.clone(), name }
    }
}

impl FromRequestParts<Arc<ControlPlane>> for Client {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<ControlPlane>) -> Outcome<Self> {
        let unauthorized = |why: &str| Error::Refused(StatusCode::UNAUTHORIZED, why.to_owned());
        let credentials = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| unauthorized("send a token, as `Authorization: Bearer TOKEN`"))?;
        let grant = control.authenticate(token.trim()).await?;
        grant.map(|grant| Self { tenant: grant.tenant }).ok_or_else(|| unauthorized("the token is not valid"))
    }
}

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
        serde_json::from_slice(&read(request, MAX_JSON_BYTES).await?).map(Self).map_err(Error::invalid)
    }
}

pub(super) async fn read(request: Request, limit: usize) -> Outcome<Bytes> {
    let too_large =
        || Error::Refused(StatusCode::PAYLOAD_TOO_LARGE, format!("the body may have at most {limit} bytes"));
    if request.body().size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    selvedge_net::Body::stream(request.into_body()).read(limit).await.map_err(|error| {
        if error.is::<http_body_util::LengthLimitError>() { too_large() } else { Error::invalid(error) }
    })
}
