//! A client's socket, and the record of whether anything is happening on it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll};

use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Flags instead of deadlines: a request reads no clock and touches no timer, and a slow tick looks at the flags.
#[derive(Default)]
pub(crate) struct Activity {
    advanced: AtomicBool,
    write_blocked: AtomicBool,
    /// Responses that wait for the server and not for the client. Each of those waits has a deadline of its own.
    waiting: AtomicU32,
}

impl Activity {
    pub fn advance(&self) {
        self.advanced.store(true, Relaxed);
    }

    /// Whether the client has done nothing since the last call, although it was its turn.
    pub fn stalled(&self) -> bool {
        !self.advanced.swap(false, Relaxed) && (self.waiting.load(Relaxed) == 0 || self.write_blocked.load(Relaxed))
    }

    pub fn wait(self: &Arc<Self>) -> Waiting {
        self.waiting.fetch_add(1, Relaxed);
        Waiting(self.clone())
    }
}

pub(crate) struct Waiting(Arc<Activity>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
        self.0.advance();
    }
}

pub(crate) struct Socket {
    pub stream: TcpStream,
    pub activity: Arc<Activity>,
}

impl Socket {
    fn wrote(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.activity.write_blocked.store(outcome.is_pending(), Relaxed);
        if outcome.is_ready() {
            self.activity.advance();
        }
        outcome
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.wrote(outcome)
    }

    /// `writev` goes through the kernel's file layer and `send` does not, which is worth more than a small copy.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        const SMALL: usize = 8192;
        if let [only] = bufs {
            return self.poll_write(cx, only);
        }
        if bufs.iter().map(|buf| buf.len()).sum::<usize>() <= SMALL {
            let mut joined = SmallVec::<[u8; SMALL]>::new();
            bufs.iter().for_each(|buf| joined.extend_from_slice(buf));
            return self.poll_write(cx, &joined);
        }
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.wrote(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
