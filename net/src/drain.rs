//! Stopping without cutting a response short.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Drain {
    /// Connections look at this on every poll, where the token's lock would be one that all cores share.
    begun: Arc<AtomicBool>,
    token: CancellationToken,
    pub(crate) connections: TaskTracker,
}

impl Drain {
    /// Closes the listeners, and returns when every connection has finished the requests that it had begun.
    pub async fn run(&self) {
        self.begun.store(true, Ordering::Release);
        self.token.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    /// One for a single listener, which [`Self::close`] ends early.
    #[must_use]
    pub fn child(&self) -> Self {
        Self { token: self.token.child_token(), ..self.clone() }
    }

    pub fn close(&self) {
        self.token.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.token.is_cancelled()
    }

    pub fn has_begun(&self) -> bool {
        self.begun.load(Ordering::Acquire)
    }

    pub async fn begins(&self) {
        self.token.cancelled().await;
    }
}
