//! The fields that tell an origin or a handler who is asking.

use std::net::{IpAddr, SocketAddr};

use http::header::{HOST, MAX_FORWARDS, VIA};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};
use ipnet::IpNet;
use selvedge_net::{Refusal, Response, fields};
use selvedge_plugin_host::Visit;

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(crate) const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");

/// Fields that origins believe to come from their proxy. A visitor who could set them could pose as another, or
/// change a page that is then cached for all.
#[inline]
pub(crate) fn is_forwarding_field(name: &HeaderName) -> bool {
    let text = name.as_str();
    // Many frameworks read an underscore as a hyphen.
    let starts = |known: &str| {
        text.len() >= known.len() && text.bytes().zip(known.bytes()).all(|(a, b)| a == b || (a, b) == (b'_', b'-'))
    };
    match text.as_bytes().first() {
        Some(b'x') => [
            "x-forwarded",
            "x-real-ip",
            "x-client-ip",
            "x-cluster-client-ip",
            "x-host",
            "x-original-",
            "x-rewrite-url",
            "x-url-scheme",
        ]
        .into_iter()
        .any(|known| starts(known) && (text.len() == known.len() || known.ends_with('-') || known == "x-forwarded")),
        Some(b'f' | b't' | b'c') => ["forwarded", "front-end-https", "true-client-ip", "client-ip"]
            .into_iter()
            .any(|known| text.len() == known.len() && starts(known)),
        _ => false,
    }
}

/// The visitor's address and whether it uses HTTPS. Behind proxies that the operator lists, that is what the first
/// of them says: whatever stands before it in `X-Forwarded-For`, the visitor has written.
#[inline]
pub(crate) fn believe(headers: &HeaderMap, peer: IpAddr, https: bool, trusted: &[IpNet]) -> (IpAddr, bool) {
    let is_trusted = |address: IpAddr| trusted.iter().any(|network| network.contains(&address));
    if !is_trusted(peer) {
        return (peer, https);
    }
    let parse = |hop: &[u8]| {
        let hop = str::from_utf8(hop).ok()?;
        hop.parse()
            .or_else(|_| hop.parse::<SocketAddr>().map(|with_port| with_port.ip()))
            .ok()
            .map(|address: IpAddr| address.to_canonical())
    };
    let lines = headers.get_all(FOR).into_iter().rev();
    let mut hops =
        lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b',')).map_while(|hop| parse(hop.trim_ascii()));
    let mut client = peer;
    while let Some(earlier) = hops.next().filter(|_| is_trusted(client)) {
        client = earlier;
    }
    (client, fields::list(headers, &PROTO).last().map_or(https, |scheme| scheme.eq_ignore_ascii_case(b"https")))
}

pub(crate) fn address_field(client: IpAddr) -> HeaderValue {
    client.to_string().try_into().expect("an address is visible ASCII")
}

/// Fails if the request has come through this site before, as it does when an origin's name leads back here. Answers
/// it if it may go no further.
pub(crate) fn announce(
    visit: &mut Visit,
    client: HeaderValue,
    loop_mark: &HeaderValue,
) -> Result<Option<Response>, Refusal> {
    let headers = &mut visit.head.headers;
    // RFC 9110, 7.6.2.
    if visit.head.method == Method::OPTIONS {
        match headers.get(MAX_FORWARDS).and_then(|hops| hops.to_str().ok()?.parse::<u32>().ok()) {
            Some(0) => return Ok(Some(Response::default())),
            hops => fields::set(headers, MAX_FORWARDS, hops.map(|hops| (hops - 1).into())),
        }
    }
    // RFC 8586.
    if fields::list(headers, &CDN_LOOP).any(|mark| mark == loop_mark.as_bytes()) {
        return Err(Refusal::new(StatusCode::LOOP_DETECTED, "The site's origin leads back to the site."));
    }
    headers.reserve(6);
    headers.insert(HOST, visit.authority.clone());
    headers.insert(FOR, client);
    headers.insert(PROTO, HeaderValue::from_static(if visit.https { "https" } else { "http" }));
    headers.insert(FORWARDED_HOST, visit.authority.clone());
    fields::extend_list(headers, CDN_LOOP, loop_mark.clone());
    let via = match visit.head.version {
        Version::HTTP_10 => "1.0 selvedge",
        Version::HTTP_2 => "2 selvedge",
        Version::HTTP_3 => "3 selvedge",
        _ => "1.1 selvedge",
    };
    fields::extend_list(headers, VIA, HeaderValue::from_static(via));
    Ok(None)
}

/// For a request that has been announced.
pub(crate) fn is_https(request: &Parts) -> bool {
    request.headers.get(PROTO).is_some_and(|scheme| scheme == "https")
}
