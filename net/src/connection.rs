//! Serves HTTP/1.1 or HTTP/2 on one connection, until it ends, stalls or is drained.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, ServerConnection};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::gather::Gather;
use crate::socket::{Activity, Socket, Waiting};
use crate::{Body, BoxError, Drain, Request, Response};

const HANDSHAKE: Duration = Duration::from_secs(10);
/// A client that neither sends a request nor takes a byte for between one and two of these is disconnected.
const STALL: Duration = Duration::from_secs(60);

/// Whom a listener is for. One connection from another node carries the requests of many visitors.
#[derive(Clone, Copy)]
pub enum Audience {
    Public,
    Fleet,
}

impl Audience {
    pub fn max_head_bytes(self) -> u32 {
        match self {
            Self::Public => 64 * 1024,
            Self::Fleet => 512 * 1024,
        }
    }

    pub fn max_streams(self) -> u32 {
        match self {
            Self::Public => 256,
            Self::Fleet => 64 * 1024,
        }
    }
}

/// Answers the requests of one connection.
pub trait Service: Send + Sync + 'static {
    fn respond(&self, request: Request) -> impl Future<Output = Response> + Send;
}

pub async fn serve(stream: TcpStream, drain: Drain, service: impl Service) {
    let activity = Arc::<Activity>::default();
    let socket = Socket { stream, activity: activity.clone() };
    serve_http1(socket, Arc::new(Session { service, activity }), &drain).await;
}

/// `service` sees the finished handshake, and with it the client's certificate.
pub async fn serve_tls<S: Service>(
    stream: TcpStream,
    config: Arc<ServerConfig>,
    audience: Audience,
    drain: Drain,
    service: impl FnOnce(&ServerConnection) -> S,
) {
    let activity = Arc::<Activity>::default();
    let handshake = timeout(HANDSHAKE, TlsAcceptor::from(config).accept(Socket { stream, activity: activity.clone() }));
    let Ok(Ok(mut stream)) = Box::pin(handshake).await else { return };
    let tls = stream.get_mut().1;
    tls.set_buffer_limit(Some(256 * 1024));
    let session = Arc::new(Session { service: service(tls), activity });
    if tls.alpn_protocol() == Some(b"h2") {
        Box::pin(serve_http2(stream, session, audience, &drain)).await;
    } else {
        Box::pin(serve_http1(stream, session, &drain)).await;
    }
}

async fn serve_http1<S: Service>(io: impl AsyncRead + AsyncWrite + Unpin, session: Arc<Session<S>>, drain: &Drain) {
    let service = service_fn(|request| session.clone().exchange(request));
    let mut builder = http1::Builder::new();
    builder
        .max_header_size(Audience::Public.max_head_bytes() as usize)
        .max_buf_size(256 * 1024)
        .header_read_timeout(None);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(io), service));
    supervise(&session.activity, drain, |cx, wind_down| {
        if wind_down {
            connection.as_mut().graceful_shutdown();
        }
        connection.as_mut().poll(cx).map(drop)
    })
    .await;
}

async fn serve_http2<S: Service>(
    io: impl AsyncRead + AsyncWrite + Unpin,
    session: Arc<Session<S>>,
    audience: Audience,
    drain: &Drain,
) {
    let service = service_fn(|request| session.clone().exchange(request));
    let (io, gathered) = Gather::pair(io);
    let mut builder = http2::Builder::new(InlineFirst);
    builder.max_header_list_size(audience.max_head_bytes()).max_concurrent_streams(audience.max_streams());
    if let Audience::Fleet = audience {
        // Visitors who leave reset streams, and that must not cost the others their connection.
        builder.max_pending_accept_reset_streams(audience.max_streams() as usize).max_local_error_reset_streams(None);
    }
    let mut connection = pin!(builder.serve_connection(TokioIo::new(io), service));
    supervise(&session.activity, drain, |cx, wind_down| {
        if wind_down {
            connection.as_mut().graceful_shutdown();
        }
        let ended = connection.as_mut().poll(cx).is_ready();
        if matches!(gathered.poll_send(cx), Poll::Ready(Err(_))) || ended { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// Polls a connection until it ends or stalls, and tells it once to wind down.
async fn supervise(activity: &Activity, drain: &Drain, mut poll: impl FnMut(&mut Context<'_>, bool) -> Poll<()>) {
    let (mut tick, mut draining) = (pin!(sleep(STALL)), pin!(drain.begins()));
    let (mut first, mut winding_down) = (true, false);
    poll_fn(|cx| {
        // A task's waker never changes, so these two need polling only at first and when they are due.
        let first = std::mem::take(&mut first);
        let wind_down = !winding_down && (drain.has_begun() || (first && draining.as_mut().poll(cx).is_ready()));
        winding_down |= wind_down;
        while (first || tick.is_elapsed()) && tick.as_mut().poll(cx).is_ready() {
            if activity.stalled() {
                return Poll::Ready(());
            }
            tick.as_mut().reset(Instant::now() + STALL);
            _ = tick.as_mut().poll(cx);
        }
        poll(cx, wind_down)
    })
    .await;
}

struct Session<S> {
    service: S,
    activity: Arc<Activity>,
}

impl<S: Service> Session<S> {
    async fn exchange(self: Arc<Self>, request: http::Request<Incoming>) -> Result<Response, Infallible> {
        let mut answer = pin!(self.service.respond(request.map(|body| Body::impatient(body, STALL))));
        let mut waiting = None;
        let mut response = poll_fn(|cx| self.activity.watch(answer.as_mut().poll(cx), &mut waiting)).await;
        if let Body::Stream(_) = response.body() {
            response = response.map(|body| Body::stream(Watched { body, activity: self.activity.clone(), waiting }));
        }
        Ok(response)
    }
}

impl Activity {
    fn watch<T>(self: &Arc<Self>, outcome: Poll<T>, waiting: &mut Option<Waiting>) -> Poll<T> {
        if outcome.is_pending() {
            waiting.get_or_insert_with(|| self.wait());
        } else {
            *waiting = None;
        }
        outcome
    }
}

/// A streamed response, whose pauses are not the client's fault.
struct Watched {
    body: Body,
    activity: Arc<Activity>,
    waiting: Option<Waiting>,
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        this.activity.watch(Pin::new(&mut this.body).poll_frame(cx), &mut this.waiting)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Runs an HTTP/2 stream in its connection's task as far as it goes without waiting, which for a hit is to its end.
#[derive(Clone)]
struct InlineFirst;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for InlineFirst {
    fn execute(&self, stream: F) {
        let mut stream = Box::pin(stream);
        if stream.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::spawn(stream);
        }
    }
}
