//! CORS, as the Fetch standard has it. The edge answers for the origin, and on each response anew, hits included.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use selvedge_model::rule::Cors;
use selvedge_net::{Refusal, Response, fields};

fn is_open(cors: &Cors) -> bool {
    cors.origins.iter().any(|origin| origin == "*")
}

fn listed(items: &[impl ToString]) -> Option<HeaderValue> {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ").try_into().ok().filter(|_| !items.is_empty())
}

/// What to put in `Access-Control-Allow-Origin`.
pub(super) fn allowed_origin(cors: &Cors, request: &HeaderMap) -> Option<HeaderValue> {
    if is_open(cors) {
        return Some(HeaderValue::from_static("*"));
    }
    let origin = request.get(ORIGIN)?;
    let parent = origin
        .to_str()
        .ok()?
        .split_once("://")
        .and_then(|(scheme, host)| Some(format!("{scheme}://*.{}", host.split_once('.')?.1)));
    let allows = |allowed: &String| {
        origin.as_bytes().eq_ignore_ascii_case(allowed.as_bytes())
            || parent.as_ref().is_some_and(|parent| parent.eq_ignore_ascii_case(allowed))
    };
    cors.origins.iter().any(allows).then(|| origin.clone())
}

pub(super) fn preflight(cors: &Cors, request: &Parts, is_allowed: bool) -> Option<Response> {
    request
        .headers
        .get(ACCESS_CONTROL_REQUEST_METHOD)
        .filter(|_| request.method == Method::OPTIONS && request.headers.contains_key(ORIGIN))?;
    if !is_allowed {
        return Some(
            Refusal::new(StatusCode::FORBIDDEN, "Scripts from that origin may not use this part of the site.").into(),
        );
    }
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    // With credentials a browser takes `*` for a name, so it gets back the names that it asked for.
    let all_headers = cors.headers.iter().any(|name| name.0 == "*");
    let allowed_headers =
        if all_headers { request.headers.get(ACCESS_CONTROL_REQUEST_HEADERS).cloned() } else { listed(&cors.headers) };
    let headers = response.headers_mut();
    fields::set(headers, ACCESS_CONTROL_ALLOW_METHODS, listed(&cors.methods));
    fields::set(headers, ACCESS_CONTROL_ALLOW_HEADERS, allowed_headers);
    headers.insert(ACCESS_CONTROL_MAX_AGE, cors.max_age.into());
    Some(response)
}

/// The origin's own answer is replaced: it was given to whoever filled the cache.
pub(super) fn mark(cors: &Cors, allowed: Option<HeaderValue>, response: &mut HeaderMap) {
    for name in [ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_EXPOSE_HEADERS] {
        response.remove(name);
    }
    if !is_open(cors) {
        fields::vary_on(response, HeaderValue::from_static("Origin"));
    }
    let Some(allowed) = allowed else { return };
    response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, allowed);
    response.extend(cors.credentials.then(|| (ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"))));
    response.extend(listed(&cors.expose).map(|names| (ACCESS_CONTROL_EXPOSE_HEADERS, names)));
}
