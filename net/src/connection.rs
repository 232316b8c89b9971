//! Serves one connection, until it ends, stalls or is drained.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::activity::{Activity, Stall, TICK};
use crate::socket::Socket;
use crate::{Drain, Interim, Request, Response, http1, http2};

/// For a TLS handshake, or for the first byte without one.
pub(crate) const GREETING: Duration = Duration::from_secs(10);
/// How long a new connection has for its first request once the drain has begun. A client would not retry that one.
const GRACE: Duration = Duration::from_secs(1);
/// How long a client may pause in the middle of a body, whichever way that goes.
pub(crate) const PAUSE: Duration = Duration::from_secs(60);

/// Whom a listener is for. One connection from another node carries the requests of many visitors.
#[derive(Clone, Copy, PartialEq, Eq)]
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
    fn respond(&self, request: Request, interim: &Interim) -> impl Future<Output = Response> + Send;
}

/// HTTP/1.1, or HTTP/2 for a client that starts with its preface, as gRPC clients do.
pub async fn serve(stream: TcpStream, drain: Drain, service: impl Service) {
    let mut start = [0; 4];
    tokio::select! {
        biased;
        heard = timeout(GREETING, stream.peek(&mut start)) => if !matches!(heard, Ok(Ok(1..))) { return },
        () = async { drain.begins().await; sleep(GRACE).await } => return,
    }
    let activity = Arc::<Activity>::default();
    let socket = Socket { stream, activity: activity.clone() };
    if &start == b"PRI " {
        Box::pin(http2::serve(socket, service, activity, Audience::Public, None, &drain)).await;
    } else {
        http1::serve(socket, service, activity, &drain).await;
    }
}

/// `service` sees the finished handshake, and with it the client's certificate.
pub async fn serve_tls<S: Service>(
    stream: TcpStream,
    config: Arc<ServerConfig>,
    audience: Audience,
    drain: Drain,
    service: impl FnOnce(&ServerConnection) -> S,
) {
    let (activity, window) =
        (Arc::<Activity>::default(), (audience == Audience::Fleet).then(|| crate::window_for(&stream)));
    let handshake = timeout(GREETING, TlsAcceptor::from(config).accept(Socket { stream, activity: activity.clone() }));
    let Ok(Ok(mut stream)) = Box::pin(handshake).await else { return };
    let tls = stream.get_mut().1;
    tls.set_buffer_limit(Some(256 * 1024));
    let service = service(tls);
    if tls.alpn_protocol() == Some(b"h2") {
        Box::pin(http2::serve(stream, service, activity, audience, window, &drain)).await;
    } else {
        Box::pin(http1::serve(stream, service, activity, &drain)).await;
    }
}

/// What a connection is told as it is polled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    None,
    Tick,
    /// Finish the requests in progress, and take no more. It comes once.
    WindDown,
    /// This is the last poll.
    Stalled(Stall),
}

pub(crate) async fn supervise(
    activity: &Activity,
    drain: &Drain,
    mut poll: impl FnMut(&mut Context<'_>, Signal) -> Poll<()>,
) {
    let (mut tick, mut draining) = (pin!(sleep(TICK)), pin!(drain.begins()));
    let (mut first, mut in_grace, mut winding_down) = (true, false, false);
    poll_fn(|cx| {
        // A task's waker never changes, so these two need polling only at first and when they are due.
        let (first, mut signal) = (std::mem::take(&mut first), Signal::None);
        if (first || tick.is_elapsed()) && tick.as_mut().poll(cx).is_ready() {
            if let Some(stall) = activity.tick() {
                _ = poll(cx, Signal::Stalled(stall));
                return Poll::Ready(());
            }
            signal = Signal::Tick;
            tick.as_mut().reset(Instant::now() + TICK);
            _ = tick.as_mut().poll(cx);
        }
        if !winding_down && (drain.has_begun() || (first && draining.as_mut().poll(cx).is_ready())) {
            if !activity.is_new() || (in_grace && signal == Signal::Tick) {
                (winding_down, signal) = (true, Signal::WindDown);
            } else if !std::mem::replace(&mut in_grace, true) {
                tick.as_mut().reset(Instant::now() + GRACE);
            }
        }
        poll(cx, signal)
    })
    .await;
}
