//! The fields that tell an origin or a handler who is asking.

use std::net::IpAddr;

use http::header::{FORWARDED, HOST};
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use selvedge_net::{Refusal, fields};
use selvedge_plugin_host::Visit;

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");

/// Fields that origins believe to come from their proxy. A visitor who could set them could pose as another, or
/// change a page that is then cached for all.
#[inline]
pub(crate) fn is_forwarding_field(name: &HeaderName) -> bool {
    let text = name.as_str();
    // Many frameworks read an underscore as a hyphen.
    let starts = |known: &str| {
        text.len() >= known.len() && text.bytes().zip(known.bytes()).all(|(a, b)| a == b || (a, b) == (b'_', b'-'))
    };
    name == FORWARDED
        || (text.starts_with('x')
            && ["x-forwarded-", "x-real-ip", "x-original-url", "x-rewrite-url"].into_iter().any(starts))
}

pub(crate) fn address_field(client: IpAddr) -> HeaderValue {
    client.to_string().try_into().expect("an address is visible ASCII")
}

/// Fails if the request has come through this site before, as it does when an origin's name leads back here.
pub(crate) fn announce(visit: &mut Visit, client: &HeaderValue, loop_mark: &HeaderValue) -> Result<(), Refusal> {
    let headers = &mut visit.head.headers;
    // RFC 8586.
    if fields::list(headers, &CDN_LOOP).any(|mark| mark == loop_mark.as_bytes()) {
        return Err(Refusal::new(StatusCode::LOOP_DETECTED, "The site's origin leads back to the site."));
    }
    headers.insert(HOST, visit.authority.clone());
    headers.insert(FOR, client.clone());
    headers.insert(PROTO, HeaderValue::from_static(if visit.https { "https" } else { "http" }));
    headers.insert(FORWARDED_HOST, visit.authority.clone());
    headers.append(CDN_LOOP, loop_mark.clone());
    Ok(())
}

/// For a request that has been announced.
pub(crate) fn is_https(request: &Parts) -> bool {
    request.headers.get(PROTO).is_some_and(|scheme| scheme == "https")
}
