//! A plugin's own requests. They go through the cache, to the site, its origins and the plugin's `hosts`.

use std::fmt;
use std::time::Duration;

use http::{Method, Request, Response};
use wasip2::clocks::monotonic_clock;
use wasip2::http::outgoing_handler;
use wasip2::http::types::{self as wasi, ErrorCode, FutureIncomingResponse, OutgoingRequest, Scheme};
use wasip2::io::poll::{Pollable, poll};

use crate::Body;
use crate::heads::header_map;
use crate::services::nanoseconds;

#[derive(Debug)]
#[non_exhaustive]
pub enum FetchError {
    /// The URL is not absolute, or the URL or a header is not valid.
    Invalid,
    /// The plugin may not reach that server, or has used up its subrequests.
    Denied,
    /// It leads back to a response that is waiting for it.
    Cycle,
    TimedOut,
    Failed(String),
}

impl std::error::Error for FetchError {}

impl fmt::Display for FetchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid => f.write_str("a request needs an absolute URL and valid headers"),
            Self::Denied => f.write_str("the request is not allowed"),
            Self::Cycle => f.write_str("the request leads back to itself"),
            Self::TimedOut => f.write_str("the request timed out"),
            Self::Failed(why) => write!(f, "the request failed: {why}"),
        }
    }
}

impl From<ErrorCode> for FetchError {
    fn from(code: ErrorCode) -> Self {
        match code {
            ErrorCode::HttpRequestDenied => Self::Denied,
            ErrorCode::LoopDetected => Self::Cycle,
            ErrorCode::HttpResponseTimeout => Self::TimedOut,
            ErrorCode::HttpRequestUriInvalid => Self::Invalid,
            other => Self::Failed(other.to_string()),
        }
    }
}

/// A request that is under way. Dropping it gives the request up.
#[must_use]
pub struct Pending {
    response: FutureIncomingResponse,
    sent: monotonic_clock::Instant,
}

pub fn get(url: &str) -> Result<Response<Body>, FetchError> {
    fetch(Request::get(url).body(()).map_err(|_| FetchError::Invalid)?)
}

/// Returns with the response's head. `http://NAME/` is the site's origin of that name.
pub fn fetch(request: Request<impl Into<Body>>) -> Result<Response<Body>, FetchError> {
    send(request)?.wait()
}

/// Returns without waiting for the response, so that several requests can be under way at once.
pub fn send(request: Request<impl Into<Body>>) -> Result<Pending, FetchError> {
    let (head, body) = request.map(Into::into).into_parts();
    let has_body = !matches!(head.method, Method::GET | Method::HEAD);
    let outgoing = OutgoingRequest::new(body.fields(&head.headers, has_body).map_err(|_| FetchError::Invalid)?);
    let scheme = match head.uri.scheme_str() {
        Some("http") => Scheme::Http,
        Some("https") => Scheme::Https,
        _ => return Err(FetchError::Invalid),
    };
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    (outgoing.set_method(&wasi::Method::Other(head.method.to_string())))
        .and_then(|()| outgoing.set_scheme(Some(&scheme)))
        .and_then(|()| outgoing.set_authority(head.uri.authority().map(|authority| authority.as_str())))
        .and_then(|()| outgoing.set_path_with_query(Some(&format!("{}{query}", head.uri.path()))))
        .map_err(|()| FetchError::Invalid)?;
    let upload = has_body.then(|| outgoing.body().expect("it is taken only here"));
    let pending = Pending { sent: monotonic_clock::now(), response: outgoing_handler::handle(outgoing, None)? };
    match upload.map(|upload| body.write_to(upload)) {
        // A server may answer without reading it all, and a refusal has a better reason than this.
        Some(Err(error)) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(FetchError::Failed(error.to_string()))
        }
        _ => Ok(pending),
    }
}

impl Pending {
    /// Returns with the response's head.
    pub fn wait(self) -> Result<Response<Body>, FetchError> {
        self.response.subscribe().block();
        self.take(None)
    }

    /// The same, unless the head has not come `patience` after the request was sent.
    pub fn wait_at_most(self, patience: Duration) -> Result<Response<Body>, FetchError> {
        self.wait_for_head(patience);
        self.take(None)
    }

    /// The same, and a read of the body that would wait beyond that time fails with [`std::io::ErrorKind::TimedOut`].
    ///
    /// The body has at least a tenth of `patience` from when this returns. Bodies arrive only as fast as they are
    /// read, so one that stalls would otherwise fail those that are read after it.
    pub fn finish_within(self, patience: Duration) -> Result<Response<Body>, FetchError> {
        let deadline = self.wait_for_head(patience);
        let earliest = monotonic_clock::now().saturating_add(nanoseconds(patience) / 10);
        self.take(Some(monotonic_clock::subscribe_instant(deadline.max(earliest))))
    }

    /// Returns the deadline.
    fn wait_for_head(&self, patience: Duration) -> monotonic_clock::Instant {
        let deadline = self.sent.saturating_add(nanoseconds(patience));
        poll(&[&self.response.subscribe(), &monotonic_clock::subscribe_instant(deadline)]);
        deadline
    }

    fn take(self, deadline: Option<Pollable>) -> Result<Response<Body>, FetchError> {
        let incoming = self.response.get().ok_or(FetchError::TimedOut)?.expect("it is taken only here")?;
        let mut response = Response::new(Body::incoming(incoming.consume().expect("it is taken only here"), deadline));
        *response.status_mut() = incoming.status().try_into().map_err(|_| FetchError::Invalid)?;
        *response.headers_mut() = header_map(incoming.headers().entries());
        Ok(response)
    }
}
