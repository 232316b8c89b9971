//! The portal's files, and the beginning and end of its sessions. For all else it calls the API.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, SET_COOKIE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue};
use include_dir::{Dir, include_dir};
use selvedge_model::Digest;
use selvedge_net::fields;
use serde::Deserialize;

use super::Control;
use super::doorman::unauthorized;
use super::extract::{JsonBody, Valid};
use crate::actor::forbidden;
use crate::problem::{Error, Outcome};
use crate::{ControlPlane, sessions};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/portal");
const COOKIE: &str = "selvedge-session";
const PROOF: &str = "selvedge-proof";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// In the extensions of a request that has come over TLS.
#[derive(Clone)]
pub(super) struct Secure;

pub(super) fn routes() -> Router<Arc<ControlPlane>> {
    (Router::new().route("/", get(async || file("index.html"))))
        .route("/portal/{*name}", get(async |Valid(Path(name)): Valid<Path<String>>| file(&name)))
        .route("/session", post(sign_in).delete(sign_out))
}

fn file(name: &str) -> Outcome<impl IntoResponse + use<>> {
    let file = FILES.get_file(name).ok_or_else(|| Error::not_found("such file"))?;
    let kind = format!("{}; charset=utf-8", mime_guess::from_path(name).first_or_octet_stream());
    Ok(([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY.to_owned())], file.contents()))
}

/// All else that has the portal's origin, a tenant's objects above all, can run nothing there.
pub(super) fn harden(headers: &mut HeaderMap) {
    headers
        .entry(CONTENT_SECURITY_POLICY)
        .or_insert(HeaderValue::from_static("default-src 'none'; frame-ancestors 'none'; sandbox"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
}

pub(super) fn session(headers: &HeaderMap) -> Option<Digest> {
    let (_, cookie) = fields::cookies(headers).find(|(name, _)| *name == COOKIE.as_bytes())?;
    Some(sessions::session(str::from_utf8(cookie).ok()?, headers.get(PROOF)?.to_str().ok()?))
}

fn cookie(value: &str, seconds: i64, secure: Option<Extension<Secure>>) -> [(http::HeaderName, String); 1] {
    [(
        SET_COOKIE,
        format!(
            "{COOKIE}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{}",
            secure.map_or("", |_| "; Secure")
        ),
    )]
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum SignIn {
    Token(String),
    Code(String),
}

async fn sign_in(
    State(control): Control,
    client: Option<Extension<IpAddr>>,
    secure: Option<Extension<Secure>>,
    headers: HeaderMap,
    JsonBody(asked): JsonBody<SignIn>,
) -> Outcome<impl IntoResponse> {
    // Another site's form cannot send this type.
    if fields::media_type(&headers) != b"application/json" {
        return Err(forbidden("send it as application/json"));
    }
    let token = match asked {
        SignIn::Token(secret) => Digest::of(secret.trim()),
        SignIn::Code(code) => control
            .spend_link(&code)
            .await?
            .ok_or_else(|| unauthorized("this link has been used or has expired: `selvedge portal` makes another"))?,
    };
    control.identify(token, client.map(|client| client.0), false).await?;
    control.doorman.pace_sign_ins(token)?;
    let (value, proof) = control.begin_session(token).await?;
    Ok((cookie(&value, sessions::SESSION_SECONDS, secure), Json(serde_json::json!({ "proof": proof }))))
}

async fn sign_out(
    State(control): Control,
    secure: Option<Extension<Secure>>,
    headers: HeaderMap,
) -> Outcome<impl IntoResponse> {
    control.redeem(session(&headers).ok_or_else(|| unauthorized("there is no session"))?, true).await?;
    Ok((cookie("", 0, secure), Json(())))
}
