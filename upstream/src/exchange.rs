//! One request to one server.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::header::{CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use selvedge_net::tunnel::{self, WebSocket};
use selvedge_net::{Body, InterimSender, Request, Response, fields, splice};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::connect::{Connection, Sender};
use crate::member::Member;
use crate::{Origin, OriginError};

pub(crate) struct Failure {
    pub error: OriginError,
    /// The request's body, if the server has seen nothing of the request.
    pub unsent: Option<Body>,
}

/// Whether a request may be sent again after a server has seen it.
pub fn is_repeatable(request: &Parts, body: &Body) -> bool {
    request.method.is_safe() && body.is_empty()
}

impl Origin {
    /// Waits until the server's cap on connections allows one more.
    pub(crate) async fn place(&self, member: &Member) -> Result<Option<OwnedSemaphorePermit>, OriginError> {
        let Some(places) = member.places.clone().filter(|_| !self.spec.http2) else { return Ok(None) };
        timeout(self.patience(), places.acquire_owned()).await.map(Result::ok).map_err(|_| OriginError::Busy)
    }

    pub(crate) async fn exchange(
        &self,
        member: &Member,
        place: Option<OwnedSemaphorePermit>,
        request: &Parts,
        mut body: Body,
    ) -> Result<Response, Failure> {
        if member.server.is_raw {
            return Box::pin(self.open_stream(member, place, request, body)).await;
        }
        let repeatable = is_repeatable(request, &body);
        let is_websocket = request.extensions.get::<WebSocket>().is_some();
        let http2 = !is_websocket && (self.spec.http2 || fields::is_grpc(&request.headers));
        let mut may_reuse = true;
        loop {
            let (mut connection, reused) = match self.connection(member, http2, std::mem::take(&mut may_reuse)).await {
                Ok(connection) => connection,
                Err(error) => return Err(Failure { error, unsent: Some(body) }),
            };
            let tunnelled = is_websocket.then(|| std::mem::take(&mut body));
            let uploading = (!body.is_empty()).then(Arc::<AtomicBool>::default);
            if let Some(moved) = uploading.clone() {
                body = Body::stream(body.inspect_frame(move |_| moved.store(true, Relaxed)));
            }
            let outgoing = self.outgoing(member, request, body, http2);
            let sent = match &mut connection.sender {
                Sender::Http1(sender) => self.in_time(sender.try_send_request(outgoing), uploading.as_deref()).await,
                Sender::Http2(sender) => self.in_time(sender.try_send_request(outgoing), uploading.as_deref()).await,
            };
            // A server may close an idle connection just as we use it.
            body = match sent.ok_or(Failure { error: OriginError::TimedOut, unsent: None })? {
                Ok(response) => {
                    member.pool(http2).take_back(connection, place);
                    return self.incoming(response, tunnelled).map_err(|error| Failure { error, unsent: None });
                }
                Err(mut failure) => match (failure.take_message(), tunnelled) {
                    (_, Some(tunnelled)) if reused => tunnelled,
                    (Some(unsent), _) if reused => unsent.into_body(),
                    (None, _) if reused && repeatable => Body::empty(),
                    _ => return Err(Failure { error: failure.into_error().into(), unsent: None }),
                },
            };
        }
    }

    /// For a TCP service, whose request is a CONNECT with the client's bytes. The answer is a 101 with the server's.
    async fn open_stream(
        &self,
        member: &Member,
        place: Option<OwnedSemaphorePermit>,
        request: &Parts,
        body: Body,
    ) -> Result<Response, Failure> {
        if request.method != http::Method::CONNECT {
            return Err(Failure { error: OriginError::Switched, unsent: None });
        }
        let patience = Duration::from_millis(self.spec.connect_timeout_ms.into());
        let stream = match timeout(patience, self.dial_member(member)).await.unwrap_or(Err(OriginError::TimedOut)) {
            Ok(stream) => stream,
            Err(error) => return Err(Failure { error, unsent: Some(body) }),
        };
        let (from_server, to_server) = splice::open(stream, place);
        tokio::spawn(to_server.send(body));
        let mut response = Response::new(from_server);
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        Ok(response)
    }

    /// Also says whether it has been used before.
    async fn connection(
        &self,
        member: &Member,
        http2: bool,
        may_reuse: bool,
    ) -> Result<(Connection, bool), OriginError> {
        let (pool, patience) = (member.pool(http2), Duration::from_millis(self.spec.connect_timeout_ms.into()));
        let known =
            member.addresses.current(&member.server, &self.outside.resolver).await.map_err(OriginError::Connect)?;
        let wanted = |idle: &Connection| known.addresses.contains(&idle.peer.ip()) && self.permits(idle.peer).is_ok();
        // Under a cap, an idle connection is closed to make way for the new one.
        if let Some(idle) =
            (may_reuse || member.places.is_some()).then(|| pool.take(wanted)).flatten().filter(|_| may_reuse)
        {
            return Ok((idle, true));
        }
        let connecting = timeout(patience, Box::pin(self.connect(&member.server, &known.addresses, http2)));
        let connection = connecting.await.unwrap_or(Err(OriginError::TimedOut))?;
        connection.share().into_iter().for_each(|shared| pool.put(shared));
        Ok((connection, false))
    }

    fn patience(&self) -> Duration {
        Duration::from_millis(self.spec.timeout_ms.into())
    }

    /// The time that an upload takes does not count against the server.
    async fn in_time<T>(&self, sending: impl Future<Output = T>, uploading: Option<&AtomicBool>) -> Option<T> {
        let mut sending = pin!(sending);
        loop {
            match timeout(self.patience(), &mut sending).await {
                Err(_) if uploading.is_some_and(|moved| moved.swap(false, Relaxed)) => {}
                outcome => return outcome.ok(),
            }
        }
    }

    fn outgoing(&self, member: &Member, request: &Parts, body: Body, http2: bool) -> Request {
        let (mut outgoing, target) = (Request::new(body), request.uri.path_and_query().cloned());
        (*outgoing.method_mut(), *outgoing.headers_mut()) = (request.method.clone(), request.headers.clone());
        let headers = outgoing.headers_mut();
        fields::set(headers, HOST, self.spec.host.as_ref().map(|host| host.0.clone()));
        if request.extensions.get::<WebSocket>().is_some() {
            WebSocket::name_in(headers);
        }
        let mut uri = http::uri::Parts::default();
        uri.path_and_query = target;
        if http2 {
            headers.insert(TE, HeaderValue::from_static("trailers"));
            uri.authority = headers.remove(HOST).and_then(|host| host.as_bytes().try_into().ok());
            uri.scheme = Some(if member.server.tls { http::uri::Scheme::HTTPS } else { http::uri::Scheme::HTTP });
        }
        *outgoing.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
        if let Some(interim) = request.extensions.get::<InterimSender>().cloned() {
            // Our own server has sent the 100 Continue.
            hyper::ext::on_informational(&mut outgoing, move |early| {
                if early.status() != StatusCode::CONTINUE {
                    let mut head = http::Response::new(());
                    (*head.status_mut(), *head.headers_mut()) = (early.status(), early.headers().clone());
                    fields::strip(head.headers_mut(), |name| fields::is_for_nodes(name) || name == CONTENT_LENGTH);
                    interim.send(head);
                }
            });
        }
        outgoing
    }

    /// After a 101, the response's body is what the server sends, and `tunnelled` is sent to it.
    fn incoming(
        &self,
        mut response: http::Response<Incoming>,
        tunnelled: Option<Body>,
    ) -> Result<Response, OriginError> {
        let switched = response.status().is_informational().then(|| {
            let to_server =
                tunnelled.filter(|_| WebSocket::is_named_in(response.headers())).ok_or(OriginError::Switched)?;
            let (from_server, outlet) = tunnel::open(hyper::upgrade::on(&mut response));
            outlet.send(to_server);
            Ok::<_, OriginError>(from_server)
        });
        let (mut head, body) = response.into_parts();
        // RFC 9112, 7.2 and 6.3.
        let mut compressions = ["gzip", "x-gzip", "deflate", "compress", "x-compress"].into_iter();
        let chunked = head.headers.contains_key(TRANSFER_ENCODING);
        if chunked && compressions.any(|coding| fields::lists(&head.headers, &TRANSFER_ENCODING, coding)) {
            return Err(OriginError::Coded);
        }
        fields::strip(&mut head.headers, |name| fields::is_internal(name) || (chunked && name == CONTENT_LENGTH));
        let is_stream = !head.headers.contains_key(CONTENT_LENGTH) && fields::is_event_stream(&head.headers);
        let patience = if is_stream { tunnel::IDLE } else { self.patience() };
        let mut response = Response::new(switched.transpose()?.unwrap_or_else(|| Body::arriving(body, patience)));
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
        Ok(response)
    }
}
