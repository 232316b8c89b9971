//! Admits only requests that have a valid JSON Web Token, and tells the origin who sent them.

mod claims;
mod key;
mod keyring;
mod refusal;
mod settings;
mod token;

use base64ct::{Base64UrlUnpadded, Encoding};
use selvedge_sdk::http::Method;
use selvedge_sdk::{Answer, Request, Response, Result, count, request_filter, response_filter};
use sha2::{Digest, Sha256};

use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::token::Token;

request_filter!(on_request);
response_filter!(on_response);

fn on_request(request: &mut Request) -> Result<Option<Answer>> {
    let settings = Settings::read()?;
    for name in settings.claims.iter().map(|(name, _)| name) {
        request.remove_header_spellings(name)?;
    }
    // All are taken out, so that the origin cannot read another one than the one that was checked.
    let cookies = settings.cookie.as_ref().map(|name| request.take_cookies(name)).transpose()?;
    if settings.preflight && is_preflight(request) {
        request.remove_header("authorization")?;
        return Ok(None);
    }
    let checked = Credential::find(request, cookies.unwrap_or_default()).and_then(|credential| {
        let claims = Token::parse(&credential.token, &settings.algorithms)?.verify(&settings.keys)?;
        claims.check(&settings)?;
        Ok((credential, claims.header_values(&settings)?))
    });
    match checked {
        Ok((credential, values)) => admit(request, &settings, &credential, &values).map(|()| None),
        Err(refusal) => refusal.answer(&settings).map(Some),
    }
}

fn is_preflight(request: &Request) -> bool {
    request.method() == Method::OPTIONS && request.header("access-control-request-method").is_some()
}

struct Credential {
    token: Vec<u8>,
    is_cookie: bool,
}

impl Credential {
    fn find(request: &Request, cookies: Vec<Vec<u8>>) -> Result<Self, Refusal> {
        let headers = request.headers();
        let mut lines = headers.get_all("authorization").iter();
        let line = lines.next().and_then(|line| line.as_bytes().split_at_checked("Bearer ".len()));
        if lines.next().is_some() {
            return Err(Refusal::Ambiguous);
        }
        match line.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")) {
            Some((_, token)) => Ok(Self { token: token.trim_ascii().to_vec(), is_cookie: false }),
            None => {
                let token = cookies.into_iter().find(|value| !value.is_empty()).ok_or(Refusal::NoToken)?;
                Ok(Self { token, is_cookie: true })
            }
        }
    }
}

/// The cache key gets all that the origin learns of the user, so a response goes only to those it could be meant for.
fn admit(request: &mut Request, settings: &Settings, credential: &Credential, values: &[Option<String>]) -> Result<()> {
    for ((name, _), value) in settings.claims.iter().zip(values) {
        value.iter().try_for_each(|value| request.set_header(name, value))?;
    }
    let identity = if settings.share { serde_json::to_vec(values)? } else { credential.token.clone() };
    // A digest, because keys are shown by `explain` and written to disk.
    request.extend_cache_key(&format!("jwt {}", Base64UrlUnpadded::encode_string(&Sha256::digest(identity))))?;
    match settings.cookie.as_ref().filter(|_| credential.is_cookie) {
        None if settings.share => request.remove_header("authorization")?,
        Some(name) if !settings.share => {
            let others = request.header("cookie").map(|line| [line.as_bytes(), b"; "].concat()).unwrap_or_default();
            request.set_header("cookie", [&others, name.as_bytes(), b"=", &credential.token].concat())?;
        }
        _ => {}
    }
    count("jwt.admitted", 1);
    Ok(())
}

fn on_response(_: &Request, response: &mut Response) -> Result<()> {
    response.keep_from_shared_caches()?;
    // One browser may serve one user after another.
    let has_cookie = selvedge_sdk::config("cookie").is_some();
    Ok(response.append_header("vary", if has_cookie { "Authorization, Cookie" } else { "Authorization" })?)
}
