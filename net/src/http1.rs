//! HTTP/1.1, on hyper.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::Version;
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::activity::{Activity, Stall, Waiting};
use crate::connection::{PAUSE, Signal, supervise};
use crate::{Audience, Body, BoxError, Drain, Interim, Response, Service};

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

pub(crate) async fn serve<Io>(io: Io, service: impl Service, activity: Arc<Activity>, drain: &Drain)
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let aside = Arc::<Aside>::default();
    let io = Wire { io, aside: aside.clone(), activity: activity.clone(), has_ended: false };
    let session = Arc::new(Session { service, activity, aside });
    let mut builder = Builder::new();
    builder
        .max_header_size(Audience::Public.max_head_bytes() as usize)
        .max_buf_size(256 * 1024)
        .header_read_timeout(None);
    let service = service_fn(|request| session.clone().exchange(request));
    let mut connection = pin!(builder.serve_connection(TokioIo::new(io), service).with_upgrades());
    supervise(&session.activity, drain, |cx, signal| {
        match signal {
            Signal::WindDown => connection.as_mut().graceful_shutdown(),
            Signal::Stalled(Stall::Head) => session.aside.push(TOO_SLOW),
            _ => {}
        }
        connection.as_mut().poll(cx).map(drop)
    })
    .await;
}

struct Session<S> {
    service: S,
    activity: Arc<Activity>,
    aside: Arc<Aside>,
}

impl<S: Service> Session<S> {
    async fn exchange(self: Arc<Self>, request: http::Request<Incoming>) -> Result<Response, Infallible> {
        let (interim, is_current) = (Interim::default(), request.version() == Version::HTTP_11);
        let mut answer = pin!(self.service.respond(request.map(|body| Body::impatient(body, PAUSE)), &interim));
        let mut waiting = None;
        let mut response = poll_fn(|cx| {
            let outcome = self.activity.watch(answer.as_mut().poll(cx), &mut waiting);
            interim.take(cx).iter().filter(|_| is_current).for_each(|head| self.aside.push(&encode(head)));
            outcome
        })
        .await;
        // The flush that sends them wakes this task again.
        poll_fn(|_| if self.aside.pending.load(Relaxed) { Poll::Pending } else { Poll::Ready(()) }).await;
        if let Body::Stream(_) = response.body() {
            self.activity.is_unframed.store(!is_current && response.body().length().is_none(), Relaxed);
            response = response.map(|body| Body::stream(Watched { body, activity: self.activity.clone(), waiting }));
        }
        Ok(response)
    }
}

fn encode(head: &http::Response<()>) -> Vec<u8> {
    let status =
        format!("HTTP/1.1 {} {}\r\n", head.status().as_str(), head.status().canonical_reason().unwrap_or_default());
    let fields =
        head.headers().iter().flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
    [status.as_bytes()].into_iter().chain(fields).chain([b"\r\n".as_slice()]).flatten().copied().collect()
}

/// Responses that hyper has no way to send. They go out when it flushes, which it does only between its own.
#[derive(Default)]
struct Aside {
    pending: AtomicBool,
    bytes: Mutex<BytesMut>,
}

impl Aside {
    fn push(&self, bytes: &[u8]) {
        self.bytes.lock().extend_from_slice(bytes);
        self.pending.store(true, Relaxed);
    }
}

struct Wire<Io> {
    io: Io,
    aside: Arc<Aside>,
    activity: Arc<Activity>,
    has_ended: bool,
}

impl<Io: AsyncRead + Unpin> AsyncRead for Wire<Io> {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        // At the end, hyper drops a request that it has not yet begun. Encoders hang up right after theirs.
        if buf.remaining() == room && !std::mem::replace(&mut self.has_ended, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.activity.heard();
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Wire<Io> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { io, aside, .. } = self.get_mut();
        if aside.pending.load(Relaxed) {
            let mut bytes = aside.bytes.lock();
            while !bytes.is_empty() {
                match ready!(Pin::new(&mut *io).poll_write(cx, &bytes))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    sent => bytes.advance(sent),
                }
            }
            aside.pending.store(false, Relaxed);
            cx.waker().wake_by_ref();
        }
        Pin::new(io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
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
        let frame = ready!(this.activity.watch(Pin::new(&mut this.body).poll_frame(cx), &mut this.waiting));
        if frame
            .as_ref()
            .is_none_or(|frame| frame.as_ref().is_ok_and(|frame| frame.is_trailers() || this.body.is_empty()))
        {
            this.activity.is_unframed.store(false, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
