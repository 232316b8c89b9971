//! HTTP/2, on the h2 crate that hyper is built on. hyper's own server can send no interim response, and does not say
//! when a client resets a stream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::server::{Builder, Connection, SendResponse};
use h2::{Reason, RecvStream, SendStream};
use http::StatusCode;
use http::header::{CONTENT_LENGTH, DATE};
use http_body::{Body as HttpBody, Frame};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::activity::Activity;
use crate::connection::{PAUSE, Signal, supervise};
use crate::gather::Gather;
use crate::{Audience, Body, BoxError, Drain, Interim, Service, fields, tunnel};

const WINDOW: u32 = 1 << 20;
/// How many unanswered requests a visitor may cancel in one tick. Each may have started a fetch that goes on.
const MAX_RESETS: u32 = 512;

struct Session<S> {
    service: S,
    activity: Arc<Activity>,
    audience: Audience,
    resets: AtomicU32,
}

fn builder(audience: Audience) -> Builder {
    let mut builder = Builder::new();
    builder.max_header_list_size(audience.max_head_bytes()).max_concurrent_streams(audience.max_streams());
    builder.max_pending_accept_reset_streams(audience.max_streams() as usize);
    match audience {
        Audience::Public => builder.initial_connection_window_size(4 * WINDOW),
        // One visitor who stalls or leaves must not cost the others their connection.
        Audience::Fleet => builder.initial_connection_window_size(u32::MAX >> 1).max_local_error_reset_streams(None),
    };
    builder
}

pub(crate) async fn serve<Io, S>(
    io: Io,
    service: S,
    activity: Arc<Activity>,
    audience: Audience,
    window: Option<u32>,
    drain: &Drain,
) where
    Io: AsyncRead + AsyncWrite + Unpin,
    S: Service,
{
    let (io, gathered) = Gather::pair(io);
    let session = Arc::new(Session { service, activity, audience, resets: 0.into() });
    let (mut handshake, mut connection) =
        (builder(audience).initial_window_size(window.unwrap_or(WINDOW)).handshake(io), None);
    supervise(&session.activity, drain, |cx, signal| {
        if connection.is_none() {
            match Pin::new(&mut handshake).poll(cx) {
                Poll::Ready(Ok(ready)) => connection = Some(ready),
                Poll::Pending if signal != Signal::WindDown => {}
                _ => return Poll::Ready(()),
            }
        }
        let ended = connection.as_mut().is_some_and(|connection| session.accept(connection, cx, signal).is_ready());
        if matches!(gathered.poll_send(cx), Poll::Ready(Err(_))) || ended { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

impl<S: Service> Session<S> {
    fn accept<Io>(
        self: &Arc<Self>,
        connection: &mut Connection<Io, Bytes>,
        cx: &mut Context<'_>,
        signal: Signal,
    ) -> Poll<()>
    where
        Io: AsyncRead + AsyncWrite + Unpin,
    {
        match signal {
            Signal::None => {}
            Signal::Tick => self.resets.store(0, Relaxed),
            Signal::WindDown => connection.graceful_shutdown(),
            Signal::Stalled(_) => connection.abrupt_shutdown(Reason::NO_ERROR),
        }
        loop {
            if self.audience == Audience::Public && self.resets.load(Relaxed) > MAX_RESETS {
                connection.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
                return connection.poll_closed(cx).map(drop);
            }
            let Some(Ok((request, reply))) = ready!(connection.poll_accept(cx)) else { return Poll::Ready(()) };
            // It runs here as far as it goes without waiting, which for a hit is to its end.
            let mut exchange = Box::pin(self.clone().exchange(request, reply));
            if exchange.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                tokio::spawn(exchange);
            }
        }
    }

    async fn exchange(
        self: Arc<Self>,
        request: http::Request<RecvStream>,
        mut reply: SendResponse<Bytes>,
    ) -> Option<()> {
        let request = if request.body().is_end_stream() {
            request.map(|_| Body::empty())
        } else {
            // A node has deadlines of its own for what it passes on.
            let patience = if self.audience == Audience::Fleet {
                30 * 24 * tunnel::IDLE
            } else if fields::is_grpc(request.headers()) {
                tunnel::IDLE
            } else {
                PAUSE
            };
            request.map(|body| Body::impatient(Received(body), patience))
        };
        let (interim, mut waiting) = (Interim::default(), None);
        let mut answer = pin!(self.service.respond(request, &interim));
        let response = poll_fn(|cx| {
            let outcome = self.activity.watch(answer.as_mut().poll(cx), &mut waiting);
            interim.take(cx).into_iter().for_each(|head| drop(reply.send_informational(head)));
            if outcome.is_pending() && reply.poll_reset(cx).is_ready() {
                self.resets.fetch_add(1, Relaxed);
                return Poll::Ready(None);
            }
            outcome.map(Some)
        });
        let (mut head, body) = response.await?.into_parts();
        head.headers.entry(DATE).or_insert_with(fields::date_now);
        let has_content = !matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        if let Some(length) = body.length().filter(|&length| length > 0 && has_content) {
            head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
        }
        let mut stream = reply.send_response(http::Response::from_parts(head, ()), body.is_empty()).ok()?;
        match body {
            _ if body.is_empty() => {}
            Body::Whole(bytes) => stream.send_data(bytes, true).ok()?,
            body => {
                if Box::pin(self.pipe(body, &mut stream)).await.is_none() {
                    stream.send_reset(Reason::INTERNAL_ERROR);
                }
            }
        }
        Some(())
    }

    /// `None` if the body broke, or the client left or stalled.
    async fn pipe(&self, mut body: Body, stream: &mut SendStream<Bytes>) -> Option<()> {
        let mut waiting = None;
        loop {
            let frame = poll_fn(|cx| match stream.poll_reset(cx) {
                Poll::Ready(_) => Poll::Ready(None),
                Poll::Pending => self.activity.watch(Pin::new(&mut body).poll_frame(cx), &mut waiting).map(Some),
            });
            let chunk = match frame.await?.transpose().ok()?.map(Frame::into_data) {
                Some(Ok(chunk)) => chunk,
                Some(Err(frame)) => {
                    let mut trailers = frame.into_trailers().ok()?;
                    fields::strip(&mut trailers, fields::is_internal);
                    return stream.send_trailers(trailers).ok();
                }
                None => return stream.send_data(Bytes::new(), true).ok(),
            };
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                // A large chunk may take a slow client minutes, so this is only a last resort beside the tick.
                timeout(PAUSE * 10, poll_fn(|cx| stream.poll_capacity(cx))).await.ok()??.ok()?;
            }
            stream.send_data(chunk, body.is_empty()).ok()?;
            if body.is_empty() {
                return Some(());
            }
        }
    }
}

struct Received(RecvStream);

impl HttpBody for Received {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(chunk) = ready!(self.0.poll_data(cx)).transpose()? {
            _ = self.0.flow_control().release_capacity(chunk.len());
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        Poll::Ready(ready!(self.0.poll_trailers(cx))?.map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}
