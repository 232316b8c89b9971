//! Time that passes only while everything waits for it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;

#[derive(Default)]
pub struct Clock {
    now: Mutex<Duration>,
    sleepers: Mutex<BTreeMap<Duration, Vec<Waker>>>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Clock {
    pub fn now(&self) -> Duration {
        *self.now.lock()
    }

    pub fn sleep_until(&self, time: Duration) -> impl Future<Output = ()> + Send {
        std::future::poll_fn(move |cx| {
            if self.now() >= time {
                return Poll::Ready(());
            }
            self.sleepers.lock().entry(time).or_default().push(cx.waker().clone());
            Poll::Pending
        })
    }

    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let (woken, mut future) = (Arc::new(Woken(true.into())), pin!(future));
        let waker = Waker::from(woken.clone());
        loop {
            while !woken.0.swap(false, Relaxed) {
                let (time, sleepers) = self.sleepers.lock().pop_first().expect("something waits for the clock");
                *self.now.lock() = time;
                sleepers.into_iter().for_each(Waker::wake);
            }
            if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                self.sleepers.lock().clear();
                return outcome;
            }
        }
    }
}
