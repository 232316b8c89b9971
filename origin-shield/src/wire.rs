//! A visitor's request as it travels over the link: as the origin will get it, with fields that say what it is for.
//!
//! They name an origin only by its place in the site. The other node takes the address from its own configuration.

use std::time::Duration;

use http::header::HOST;
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use hyper::body::Incoming;
use selvedge_cache::Tier;
use selvedge_link::Channel;
use selvedge_link::calls::Call;
use selvedge_model::{Name, Position, SiteId};
use selvedge_net::tunnel::{self, WebSocket};
use selvedge_net::{Body, Refusal, Request, Response, Span, Trace, fields};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::early;

const ENVELOPE: HeaderName = HeaderName::from_static("selvedge-envelope");
/// On every response that the other node stands behind. Without it, the request is tried another way.
const VERDICT: HeaderName = HeaderName::from_static("selvedge-verdict");
/// The origin has seen nothing of the request, or may see it again.
pub(crate) const UNSENT: HeaderName = HeaderName::from_static("selvedge-unsent");
const LENGTH: HeaderName = HeaderName::from_static("selvedge-length");
const SPANS: HeaderName = HeaderName::from_static("selvedge-spans");
const TRACE: HeaderName = HeaderName::from_static("selvedge-trace");

/// A cache miss, or a write that has changed a key.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fill {
    pub site: SiteId,
    pub version: u64,
    pub route: usize,
    pub policy: Option<usize>,
    /// The child's place in the purge log.
    pub position: Position,
    /// What the other node is asked as.
    pub tier: Tier,
    pub key: String,
}

/// A request for an origin that the other node has a way to.
#[derive(Serialize, Deserialize)]
pub(crate) struct Relay {
    pub site: SiteId,
    pub origin: String,
    /// Digests, so that a node with another version of the site does not answer from other servers.
    #[serde(default)]
    pub servers: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    purpose: T,
    method: String,
    host: String,
    target: String,
    websocket: bool,
    traced: bool,
    /// The `traceparent` of a request that has spans.
    #[serde(default)]
    parent: Option<String>,
}

fn json_field(value: &impl Serialize) -> Option<HeaderValue> {
    serde_json::to_vec(value).ok()?.try_into().ok()
}

pub(crate) fn wrap(call: Call, purpose: impl Serialize, visitor: &Parts, body: Body) -> Option<Request> {
    let mut request = Channel::request(call, "", body).ok()?;
    let headers = request.headers_mut();
    headers.clone_from(&visitor.headers);
    let envelope = Envelope {
        purpose,
        method: visitor.method.to_string(),
        host: headers.remove(HOST).and_then(|host| host.to_str().ok().map(str::to_owned)).unwrap_or_default(),
        target: visitor.uri.path_and_query()?.to_string(),
        websocket: visitor.extensions.get::<WebSocket>().is_some(),
        traced: Trace::of(visitor).is_some(),
        parent: Trace::of(visitor).and_then(Trace::root).map(Span::as_parent),
    };
    headers.insert(ENVELOPE, json_field(&envelope)?);
    Some(request)
}

/// Turns `request` back into the visitor's.
pub(crate) fn unwrap<T: DeserializeOwned>(request: &mut Parts, me: &Name) -> Option<T> {
    let envelope: Envelope<T> = serde_json::from_slice(request.headers.remove(ENVELOPE)?.as_bytes()).ok()?;
    (request.method, request.uri) =
        (envelope.method.parse().ok()?, envelope.target.parse::<http::uri::PathAndQuery>().ok()?.into());
    request.headers.insert(HOST, envelope.host.try_into().ok()?);
    if envelope.websocket {
        request.extensions.insert(WebSocket);
    }
    if let Some(parent) = envelope.parent {
        Trace::follow(request, me, parent.as_bytes());
    } else if envelope.traced {
        Trace::start(request, me);
    }
    Some(envelope.purpose)
}

pub(crate) fn answer(request: &Parts, outcome: Result<Response, Refusal>) -> Response {
    let (mut response, verdict) = match outcome {
        // HTTP/2 has no 101.
        Ok(mut response) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
            *response.status_mut() = StatusCode::OK;
            (response, "switched")
        }
        // The link's own request was no HEAD, so a length would promise a body.
        Ok(mut response) if request.method == http::Method::HEAD || response.status() == StatusCode::NOT_MODIFIED => {
            let length = response.headers_mut().remove(http::header::CONTENT_LENGTH);
            fields::set(response.headers_mut(), LENGTH, length);
            (response.map(|_| Body::empty()), "served")
        }
        Ok(response) => (response, "served"),
        Err(refusal) => (refusal.into(), "refused"),
    };
    response.headers_mut().insert(VERDICT, HeaderValue::from_static(verdict));
    if let Some(trace) = Trace::of(request) {
        let role = request
            .extensions
            .get()
            .map_or("relay", |tier: &Tier| if *tier == Tier::Shield { "shield" } else { "owner" });
        let spans = trace.finish(role.to_owned(), response.status().as_u16(), Vec::new());
        fields::set(response.headers_mut(), SPANS, json_field(&spans));
        fields::set(response.headers_mut(), TRACE, json_field(&trace.steps()));
    }
    response
}

pub(crate) fn is_unsent(response: &http::Response<Incoming>) -> bool {
    response.headers().contains_key(UNSENT)
}

/// `None` if the other node would not serve it.
pub(crate) async fn receive(
    visitor: &Parts,
    response: http::Response<Incoming>,
    patience: Duration,
) -> Option<Result<Response, Refusal>> {
    let response = early::unpack(response.map(Body::stream), visitor.extensions.get(), patience).await?;
    let (mut head, body) = response.into_parts();
    let verdict = head.headers.remove(VERDICT)?;
    if let Some((steps, trace)) = head.headers.remove(TRACE).zip(Trace::of(visitor)) {
        trace.adopt(serde_json::from_slice(steps.as_bytes()).unwrap_or_default());
    }
    if let Some((spans, trace)) = head.headers.remove(SPANS).zip(Trace::of(visitor)) {
        trace.adopt_spans(serde_json::from_slice(spans.as_bytes()).unwrap_or_default());
    }
    let length = head.headers.remove(LENGTH);
    fields::set(&mut head.headers, http::header::CONTENT_LENGTH, length);
    let is_stream = verdict == "switched" || fields::is_event_stream(&head.headers);
    // The edge ends an idle TCP service by its own limit.
    let body = if visitor.method == http::Method::CONNECT && is_stream {
        body
    } else {
        Body::impatient(body, if is_stream { tunnel::IDLE } else { patience })
    };
    if verdict == "refused" {
        let reason = String::from_utf8_lossy(&body.read(4096).await.ok()?).trim().to_owned();
        return Some(Err(Refusal::new(head.status, reason)));
    }
    let mut response = Response::new(body);
    *response.status_mut() = if verdict == "switched" { StatusCode::SWITCHING_PROTOCOLS } else { head.status };
    *response.headers_mut() = head.headers;
    Some(Ok(response))
}
