//! Header fields as RFC 9110 has them.

use http::header::{CONNECTION, CONTENT_TYPE, COOKIE, VARY};
use http::{HeaderMap, HeaderName, HeaderValue};

/// The share of an aggregation's sources that have contributed to it.
pub const QUALITY: HeaderName = HeaderName::from_static("aggregation-quality");

/// The members of a comma-separated list, over all its lines (5.6.1). A comma inside quotes separates nothing.
pub fn list<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().flat_map(|line| members(line.as_bytes()))
}

pub fn members(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut escaped) = (false, false);
    let is_separator = move |&byte: &u8| {
        let literal = std::mem::replace(&mut escaped, false);
        match byte {
            b'\\' if quoted && !literal => escaped = true,
            b'"' if !literal => quoted = !quoted,
            _ => {}
        }
        byte == b',' && !quoted
    };
    line.split(is_separator).map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// Whether a list has a member, whatever its letter case.
pub fn lists(headers: &HeaderMap, name: &HeaderName, member: &str) -> bool {
    list(headers, name).any(|listed| listed.eq_ignore_ascii_case(member.as_bytes()))
}

/// Whether a value has these bytes anywhere, whatever their letter case.
#[inline]
pub fn mentions(value: &HeaderValue, word: &str) -> bool {
    value.as_bytes().windows(word.len()).any(|there| there.eq_ignore_ascii_case(word.as_bytes()))
}

/// Adds a member to a list, and keeps that on one line, because many clients read only the first.
pub fn extend_list(headers: &mut HeaderMap, name: HeaderName, member: HeaderValue) {
    let mut lines: Vec<_> = headers.get_all(&name).iter().map(HeaderValue::as_bytes).collect();
    let joined = (!lines.is_empty()).then(|| {
        lines.push(member.as_bytes());
        HeaderValue::try_from(lines.join(b", ".as_slice())).ok()
    });
    headers.insert(name, joined.flatten().unwrap_or(member));
}

/// Replaces a field if there is a value for it.
#[inline]
pub fn set(headers: &mut HeaderMap, name: HeaderName, value: Option<HeaderValue>) {
    if let Some(value) = value {
        headers.insert(name, value);
    }
}

pub fn vary_on(headers: &mut HeaderMap, field: HeaderValue) {
    if !list(headers, &VARY).any(|listed| listed.eq_ignore_ascii_case(field.as_bytes())) {
        extend_list(headers, VARY, field);
    }
}

/// The members of a list like `Accept`, each without its parameters and with its weight in thousandths (12.4.2).
pub fn weighted<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = (&'a [u8], u16)> + use<'a> {
    list(headers, name).map(|member| {
        let mut parts = member.split(|&byte| byte == b';');
        let name = parts.next().unwrap_or_default().trim_ascii();
        let weight =
            parts.map(|part| split_at(part, b'=')).find(|(key, _)| key.trim_ascii().eq_ignore_ascii_case(b"q"));
        let number = |digits: Option<&[u8]>| str::from_utf8(digits?).ok()?.trim().parse::<f32>().ok();
        (name, weight.map_or(1000, |(_, digits)| (number(digits).unwrap_or(0.0).clamp(0.0, 1.0) * 1000.0) as u16))
    })
}

/// A request's cookies, as names and values.
pub fn cookies(headers: &HeaderMap) -> impl Iterator<Item = (&[u8], &[u8])> {
    let crumbs = headers.get_all(COOKIE).into_iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    crumbs
        .map(|crumb| split_at(crumb, b'='))
        .map(|(name, value)| (name.trim_ascii(), value.unwrap_or_default().trim_ascii()))
}

/// What stands before the first `separator`, and what after it if there is one.
pub fn split_at(bytes: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    match bytes.iter().position(|&byte| byte == separator) {
        Some(at) => (&bytes[..at], Some(&bytes[at + 1..])),
        None => (bytes, None),
    }
}

/// `Content-Type` in lower case, without its parameters.
pub fn media_type(headers: &HeaderMap) -> Vec<u8> {
    headers
        .get(CONTENT_TYPE)
        .map(|value| split_at(value.as_bytes(), b';').0.trim_ascii().to_ascii_lowercase())
        .unwrap_or_default()
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    matches!(media_type(headers).strip_prefix(b"application/grpc"), Some([] | [b'+', ..]))
}

/// Whether a message is a stream of events, in which long pauses are normal.
pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = media_type(headers);
    kind == b"text/event-stream" || kind.starts_with(b"application/grpc")
}

/// For a message whose bytes have changed.
pub fn remove_digests(headers: &mut HeaderMap) {
    for digest in ["content-digest", "repr-digest", "content-md5", "digest"] {
        headers.remove(digest);
    }
}

pub fn date_now() -> HeaderValue {
    httpdate::fmt_http_date(std::time::SystemTime::now()).try_into().expect("a date is visible ASCII")
}

/// Whether a field describes one connection and so is never forwarded (7.6.1, 11.7).
pub fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "proxy-connection"
    )
}

/// Whether a field is one of those that nodes send each other, which neither visitors nor origins may set.
pub fn is_internal(name: &HeaderName) -> bool {
    name.as_str().starts_with("selvedge-")
}

/// Whether a field lists purge tags.
pub fn is_tag_field(name: &HeaderName) -> bool {
    matches!(name.as_str(), "surrogate-key" | "cache-tag")
}

/// Whether a response's field is one that visitors do not get.
pub fn is_for_nodes(name: &HeaderName) -> bool {
    is_tag_field(name) || is_internal(name)
}

/// Removes hop-by-hop fields, those that `Connection` names, and those that `also` picks.
pub fn strip(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    let unwanted = headers.keys().filter(|name| is_hop_by_hop(name) || also(name)).cloned();
    let mut unwanted = unwanted.collect::<smallvec::SmallVec<[_; 4]>>();
    if !unwanted.is_empty() {
        unwanted.extend(list(headers, &CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok()));
    }
    for name in unwanted {
        headers.remove(name);
    }
}
