//! Turns what a client sent into a request that the rest of the pipeline can trust.

use std::net::IpAddr;

use http::header::{ALLOW, COOKIE, Entry, HOST, LOCATION};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};
use ipnet::IpNet;
use selvedge_net::tunnel::WebSocket;
use selvedge_net::{Refusal, Response, fields};
use selvedge_plugin_host::Visit;

use crate::forward;

fn bad(reason: &'static str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, reason)
}

#[inline]
pub(crate) fn visit(mut head: Parts, https: bool, peer: IpAddr, trusted_proxies: &[IpNet]) -> Result<Visit, Refusal> {
    let (client, https) = forward::believe(&head.headers, peer, https, trusted_proxies);
    method(&head.method)?;
    let authority = normalise(take_authority(&mut head)?, https).ok_or_else(|| bad("The host is not valid."))?;
    root(&mut head)?;
    // A client that could switch to any other protocol could speak to the origin past all rules and filters.
    if !(head.extensions.is_empty() || (head.method == Method::GET && WebSocket::is_named_in(&head.headers))) {
        head.extensions.remove::<hyper::upgrade::OnUpgrade>();
    }
    // Before any filter runs, so that `Connection` cannot remove a field that a filter has set.
    fields::strip(&mut head.headers, |name| fields::is_internal(name) || forward::is_forwarding_field(name));
    if head.version >= Version::HTTP_2 {
        join_cookies(&mut head.headers);
    }
    Ok(Visit { head, authority, https, client, keyed: Vec::new(), looked_up: Vec::new() })
}

#[inline]
pub(crate) fn method(method: &Method) -> Result<(), Refusal> {
    let reason = match *method {
        Method::CONNECT => "This is not a forward proxy.",
        // An echo of the request would show scripts their cookies, and visitors the headers that rules add.
        Method::TRACE => "TRACE is not supported.",
        _ => return Ok(()),
    };
    Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason))
}

/// Makes the target start with a slash.
#[inline]
pub(crate) fn root(head: &mut Parts) -> Result<(), Refusal> {
    if !head.uri.path_and_query().is_some_and(|target| target.as_str().starts_with('/')) {
        head.uri = rooted(head)?;
    }
    Ok(())
}

/// For a request that no site has taken.
#[cold]
pub(crate) fn refuse(refusal: Refusal) -> Response {
    let mut response = Response::from(refusal);
    if response.status() == StatusCode::METHOD_NOT_ALLOWED {
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"));
    }
    response
}

/// The target's own authority wins over `Host` (RFC 9112, 3.2).
fn take_authority(head: &mut Parts) -> Result<HeaderValue, Refusal> {
    let field = match head.headers.entry(HOST) {
        Entry::Occupied(lines) if lines.iter().nth(1).is_some() => return Err(bad("The request has two hosts.")),
        Entry::Occupied(only) => Some(only.remove()),
        Entry::Vacant(_) => None,
    };
    let in_target = head.uri.authority().and_then(|authority| authority.as_str().try_into().ok());
    in_target.or(field).ok_or_else(|| bad("The request names no host."))
}

/// Lower case, no final dot, and a port only if it is not the scheme's own.
fn normalise(authority: HeaderValue, https: bool) -> Option<HeaderValue> {
    let is_plain = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
    let bytes = authority.as_bytes();
    let (host, port) = bytes.split_at(bytes.iter().position(|&byte| byte == b':').unwrap_or(bytes.len()));
    let own = if https { 443 } else { 80 };
    let number = match port {
        [] | [_] => own,
        [_, b'+', ..] => return None,
        [_, digits @ ..] => str::from_utf8(digits).ok()?.parse::<u16>().ok()?,
    };
    let port_is_plain = port.is_empty() || (number != own && port.get(1) != Some(&b'0'));
    if port_is_plain && host.iter().all(is_plain) && !host.ends_with(b".") {
        return Some(authority);
    }
    let host = host.strip_suffix(b".").unwrap_or(host).to_ascii_lowercase();
    let host = String::from_utf8(host).ok().filter(|host| host.as_bytes().iter().all(is_plain))?;
    if number == own { host } else { format!("{host}:{number}") }.try_into().ok()
}

/// An absolute target may have an empty path. `*` is a question to this server and not to a site.
#[cold]
fn rooted(head: &Parts) -> Result<http::Uri, Refusal> {
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let rooted = head.uri.scheme().and_then(|_| format!("/{query}").parse().ok());
    rooted.ok_or_else(|| bad("The target is not a path."))
}

/// HTTP/2 may split the field, and origins expect one line (RFC 9113, 8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(line) = crumbs.join(b"; ".as_slice()).try_into() {
            headers.insert(COOKIE, line);
        }
    }
}

#[cold]
pub(crate) fn redirect_to_https(visit: &Visit, port: u16) -> Result<Response, Refusal> {
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let location = format!("https://{}{port}{}", visit.host(), visit.target()).try_into();
    let mut response = Response::default();
    // After a 301, clients turn a POST into a GET.
    let keeps_method = matches!(visit.head.method, Method::GET | Method::HEAD);
    *response.status_mut() = if keeps_method { StatusCode::MOVED_PERMANENTLY } else { StatusCode::PERMANENT_REDIRECT };
    response.headers_mut().insert(LOCATION, location.map_err(|_| bad("The target is not valid."))?);
    Ok(response)
}
