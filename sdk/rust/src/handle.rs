//! A `wasi:http` handler, in the types of the `http` crate.

use std::fmt::Display;

use http::{Method, Request, Response};
use wasip2::http::types::{self as wasi, IncomingRequest, OutgoingResponse, ResponseOutparam, Scheme};

use crate::Body;
use crate::exports::{fail, log_panics};
use crate::heads::header_map;

fn read(incoming: &IncomingRequest) -> crate::Result<Request<Body>> {
    let method = match incoming.method() {
        wasi::Method::Get => Method::GET,
        wasi::Method::Head => Method::HEAD,
        wasi::Method::Post => Method::POST,
        wasi::Method::Put => Method::PUT,
        wasi::Method::Delete => Method::DELETE,
        wasi::Method::Connect => Method::CONNECT,
        wasi::Method::Options => Method::OPTIONS,
        wasi::Method::Trace => Method::TRACE,
        wasi::Method::Patch => Method::PATCH,
        wasi::Method::Other(other) => other.parse()?,
    };
    let scheme = if matches!(incoming.scheme(), Some(Scheme::Https)) { "https" } else { "http" };
    let (authority, target) =
        (incoming.authority().unwrap_or_default(), incoming.path_with_query().unwrap_or_default());
    let mut request = Request::new(Body::incoming(incoming.consume().map_err(|()| "the body is gone")?, None));
    (*request.method_mut(), *request.uri_mut()) = (method, format!("{scheme}://{authority}{target}").try_into()?);
    *request.headers_mut() = header_map(incoming.headers().entries());
    Ok(request)
}

pub fn handle<B: Into<Body>, E: Display>(
    incoming: IncomingRequest,
    out: ResponseOutparam,
    handler: impl FnOnce(Request<Body>) -> Result<Response<B>, E>,
) {
    log_panics();
    let request = read(&incoming).unwrap_or_else(|error| fail(error));
    let is_head = request.method() == Method::HEAD;
    let (head, body) = handler(request).unwrap_or_else(|error| fail(error)).map(Into::into).into_parts();
    let has_content = !matches!(head.status.as_u16(), 204 | 304);
    let says_length = has_content && !(is_head && head.headers.contains_key(http::header::CONTENT_LENGTH));
    let response = OutgoingResponse::new(body.fields(&head.headers, says_length).unwrap_or_else(|error| fail(error)));
    response.set_status_code(head.status.as_u16()).expect("it is a valid status");
    let outgoing = (has_content && !is_head).then(|| response.body().expect("it is taken only here"));
    ResponseOutparam::set(out, Ok(response));
    match outgoing.map(|outgoing| body.write_to(outgoing)) {
        // A client that has left is nobody's fault.
        Some(Err(error)) if error.kind() != std::io::ErrorKind::BrokenPipe => fail(error),
        _ => {}
    }
}
