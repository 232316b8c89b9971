//! Gathers what HTTP/2 writes in one poll of its connection.
//!
//! The h2 crate flushes after every response, which makes a TLS record and a system call of each. Here its flushes
//! do nothing, and whoever polls the connection calls [`Gather::poll_send`] afterwards.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const ENOUGH: usize = 128 * 1024;

thread_local! {
    /// Connections borrow the buffer for one poll, so idle ones hold none.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub(crate) struct Gather<T>(Arc<Mutex<Gathered<T>>>);

struct Gathered<T> {
    io: T,
    bytes: Vec<u8>,
    sent: usize,
}

impl<T: AsyncWrite + Unpin> Gathered<T> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.bytes.len() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.bytes[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        if self.sent > 0 {
            self.sent = 0;
            self.bytes.clear();
            SPARE.set(std::mem::take(&mut self.bytes));
        }
        Pin::new(&mut self.io).poll_flush(cx)
    }
}

impl<T: AsyncWrite + Unpin> Gather<T> {
    /// One handle for the connection, and one for whoever polls it.
    pub fn pair(io: T) -> (Self, Self) {
        let shared = Arc::new(Mutex::new(Gathered { io, bytes: Vec::new(), sent: 0 }));
        (Self(shared.clone()), Self(shared))
    }

    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_send(cx)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Gather<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().io).poll_read(cx, buf)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Gather<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut gathered = self.0.lock();
        if gathered.bytes.len() >= ENOUGH {
            ready!(gathered.poll_send(cx))?;
        }
        if gathered.bytes.capacity() == 0 {
            gathered.bytes = SPARE.take();
        }
        let before = gathered.bytes.len();
        for buf in bufs {
            // A client may allow frames of megabytes.
            let room = (2 * ENOUGH).saturating_sub(gathered.bytes.len());
            gathered.bytes.extend_from_slice(&buf[..buf.len().min(room)]);
        }
        Poll::Ready(Ok(gathered.bytes.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut gathered = self.0.lock();
        ready!(gathered.poll_send(cx))?;
        Pin::new(&mut gathered.io).poll_shutdown(cx)
    }
}
