//! Sending a request to one of an origin's servers.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{StatusCode, Uri};
use http_body_util::BodyExt;
use selvedge_model::{Name, OriginSpec, Server};
use selvedge_net::{Body, BoxError, PerCore, Refusal, Request, Response, fields};

use crate::connect::{Connection, connect};
use crate::pool::Pool;
use crate::{Forbidden, Guard};

#[derive(Debug, thiserror::Error)]
pub enum OriginError {
    #[error("The origin's address is not allowed.")]
    Forbidden(#[source] Forbidden),
    #[error("The origin cannot be reached.")]
    Connect(#[source] BoxError),
    #[error("The origin's certificate or TLS handshake is not valid.")]
    Tls(#[source] BoxError),
    #[error("The origin did not answer in time.")]
    TimedOut,
    #[error("The origin did not send a valid response.")]
    Exchange(#[from] hyper::Error),
    #[error("The origin switched protocols unasked.")]
    Switched,
}

impl From<OriginError> for Refusal {
    fn from(error: OriginError) -> Self {
        let status = match error {
            OriginError::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::BAD_GATEWAY,
        };
        Refusal::new(status, error.to_string())
    }
}

pub struct Origin {
    servers: Vec<(Server, OnceLock<PerCore<Arc<Pool>>>)>,
    turn: AtomicUsize,
    patience: Duration,
    tenant: Name,
    guard: Arc<ArcSwap<Guard>>,
}

impl Origin {
    pub fn new(spec: &OriginSpec, tenant: Name, guard: Arc<ArcSwap<Guard>>) -> Self {
        Self {
            servers: spec.servers.iter().map(|server| (server.clone(), OnceLock::new())).collect(),
            turn: 0.into(),
            patience: Duration::from_millis(spec.timeout_ms.into()),
            tenant,
            guard,
        }
    }

    /// Sends the request's fields as they are. The response comes without its hop-by-hop fields.
    pub async fn send(&self, request: &Parts, mut body: Body) -> Result<Response, OriginError> {
        let repeatable = request.method.is_safe() && body.is_empty();
        let uploading = (!body.is_empty()).then(Arc::<AtomicBool>::default);
        if let Some(moved) = uploading.clone() {
            body = Body::stream(body.inspect_frame(move |_| moved.store(true, Relaxed)));
        }
        let (mut outgoing, mut may_reuse) = (outgoing(request, body), true);
        loop {
            let (pool, mut connection, reused) = self.connection(may_reuse).await?;
            may_reuse = false;
            let sending = connection.sender.try_send_request(outgoing);
            // An origin may close an idle connection just as we use it.
            outgoing = match self.in_time(sending, uploading.as_deref()).await? {
                Ok(response) => {
                    pool.take_back(connection);
                    return self.incoming(response);
                }
                Err(mut failure) => match failure.take_message() {
                    Some(unsent) if reused => unsent,
                    None if reused && repeatable => self::outgoing(request, Body::empty()),
                    _ => return Err(failure.into_error().into()),
                },
            };
        }
    }

    /// From the next server in turn, or from the first after it that can be reached.
    async fn connection(&self, may_reuse: bool) -> Result<(&Arc<Pool>, Connection, bool), OriginError> {
        let guard = |address: SocketAddr| self.guard.load().check(&self.tenant, address);
        let count = self.servers.len();
        let first = if count > 1 { self.turn.fetch_add(1, Relaxed) % count } else { 0 };
        let mut failure = OriginError::TimedOut;
        for (server, pools) in self.servers.iter().cycle().skip(first).take(count) {
            let pool = pools.get_or_init(PerCore::default).local();
            if let Some(idle) = may_reuse.then(|| pool.take()).flatten().filter(|idle| guard(idle.peer).is_ok()) {
                return Ok((pool, idle, true));
            }
            match Box::pin(connect(server, guard)).await {
                Ok(connection) => return Ok((pool, connection, false)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// The time that an upload takes does not count against the origin.
    async fn in_time<T>(
        &self,
        sending: impl Future<Output = T>,
        uploading: Option<&AtomicBool>,
    ) -> Result<T, OriginError> {
        let mut sending = pin!(sending);
        loop {
            match tokio::time::timeout(self.patience, &mut sending).await {
                Ok(outcome) => return Ok(outcome),
                Err(_) if uploading.is_some_and(|moved| moved.swap(false, Relaxed)) => {}
                Err(_) => return Err(OriginError::TimedOut),
            }
        }
    }

    fn incoming(&self, response: http::Response<hyper::body::Incoming>) -> Result<Response, OriginError> {
        let (mut head, body) = response.into_parts();
        if head.status.is_informational() {
            return Err(OriginError::Switched);
        }
        // RFC 9112, 6.3.
        let chunked = head.headers.contains_key(TRANSFER_ENCODING);
        fields::strip(&mut head.headers, |name| fields::is_internal(name) || (chunked && name == CONTENT_LENGTH));
        let mut response = Response::new(Body::impatient(body, self.patience));
        *response.status_mut() = head.status;
        *response.headers_mut() = head.headers;
        Ok(response)
    }
}

fn outgoing(request: &Parts, body: Body) -> Request {
    let mut outgoing = Request::new(body);
    *outgoing.method_mut() = request.method.clone();
    *outgoing.uri_mut() = request.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *outgoing.headers_mut() = request.headers.clone();
    outgoing
}
