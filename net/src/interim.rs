//! Interim (1xx) responses, such as 103 Early Hints, on their way to a client.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};

use parking_lot::Mutex;

const MAX_PER_REQUEST: usize = 16;

/// One request's. It costs nothing until someone asks for a sender.
#[derive(Default)]
pub struct Interim(OnceLock<InterimSender>);

#[derive(Clone, Default)]
pub struct InterimSender(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    heads: Vec<http::Response<()>>,
    total: usize,
    waker: Option<Waker>,
}

impl Interim {
    pub fn sender(&self) -> InterimSender {
        self.0.get_or_init(InterimSender::default).clone()
    }

    /// Those that have come since the last call.
    #[inline]
    pub fn take(&self, cx: &Context<'_>) -> Vec<http::Response<()>> {
        let Some(sender) = self.0.get() else { return Vec::new() };
        let mut queue = sender.0.lock();
        queue.waker = Some(cx.waker().clone());
        std::mem::take(&mut queue.heads)
    }
}

impl InterimSender {
    pub fn send(&self, head: http::Response<()>) {
        let mut queue = self.0.lock();
        queue.total += 1;
        if queue.total <= MAX_PER_REQUEST {
            queue.heads.push(head);
            queue.waker.take().inspect(|waker| waker.wake_by_ref());
        }
    }
}
