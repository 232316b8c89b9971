//! Telling a slow or idle client from a slow server.
//!
//! A request reads no clock and touches no timer. It leaves marks, and a slow tick looks at them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

pub(crate) const TICK: Duration = Duration::from_secs(5);
/// How long a client may take over a request's head.
const HEAD_TICKS: u32 = 3;
/// How long a connection may be idle, or its client may take next to nothing of a response.
const IDLE_TICKS: u32 = 13;
/// More than the answers to any reasonable number of pings.
const PROGRESS_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Activity {
    /// Since the last tick.
    progress: AtomicUsize,
    write_blocked: AtomicBool,
    /// Responses that wait for the server and not for the client. Each of those waits has a deadline of its own.
    waiting: AtomicU32,
    head_begun: AtomicBool,
    quiet_ticks: AtomicU32,
    has_served: AtomicBool,
    /// A body is on its way that only the end of the connection ends, as in HTTP/1.0.
    pub is_unframed: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stall {
    Head,
    Idle,
}

impl Activity {
    /// Bytes have arrived over HTTP/1.1.
    pub fn heard(&self) {
        // A head that begins on an idle connection gets its whole time.
        if !self.head_begun.load(Relaxed) {
            self.head_begun.store(true, Relaxed);
            self.quiet_ticks.store(0, Relaxed);
        }
    }

    /// A response has moved on, so what was heard was no unfinished head.
    fn served(&self) {
        self.head_begun.store(false, Relaxed);
        self.has_served.store(true, Relaxed);
        self.progress.store(PROGRESS_BYTES, Relaxed);
    }

    /// No request has come yet.
    pub fn is_new(&self) -> bool {
        !self.has_served.load(Relaxed) && self.waiting.load(Relaxed) == 0
    }

    pub fn wrote(&self, outcome: &Poll<io::Result<usize>>) {
        self.write_blocked.store(outcome.is_pending(), Relaxed);
        if let Poll::Ready(Ok(bytes)) = outcome {
            self.progress.store(self.progress.load(Relaxed).saturating_add(*bytes), Relaxed);
        }
    }

    /// Passes on the outcome of polling the server's side, and notes whether the client has to wait for it.
    #[inline]
    pub fn watch<T>(self: &Arc<Self>, outcome: Poll<T>, waiting: &mut Option<Waiting>) -> Poll<T> {
        if outcome.is_ready() {
            *waiting = None;
            self.served();
        } else if waiting.is_none() {
            self.waiting.fetch_add(1, Relaxed);
            *waiting = Some(Waiting(self.clone()));
        }
        outcome
    }

    pub fn tick(&self) -> Option<Stall> {
        let blocked = self.write_blocked.load(Relaxed);
        if self.progress.swap(0, Relaxed) >= PROGRESS_BYTES || (self.waiting.load(Relaxed) > 0 && !blocked) {
            self.quiet_ticks.store(0, Relaxed);
            return None;
        }
        match self.quiet_ticks.fetch_add(1, Relaxed) + 1 {
            HEAD_TICKS.. if self.head_begun.load(Relaxed) && !blocked => Some(Stall::Head),
            IDLE_TICKS.. => Some(Stall::Idle),
            _ => None,
        }
    }
}

pub(crate) struct Waiting(Arc<Activity>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}
