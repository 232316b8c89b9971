//! Shares a core between guests, and stops those that use too much of it.
//!
//! A guest yields at each tick of the engine's epoch. Its CPU time is the time spent polling it, host calls included.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use selvedge_net::PerCore;
use tokio::time::{Sleep, sleep_until};
use wasmtime::Engine;

use crate::Failure;

const TICK: Duration = Duration::from_millis(1);
/// The ticker slows to this when no guest runs. It never stops, so that no race can leave a guest running for ever.
const IDLE_TICK: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Ticker {
    wanted: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Arc<Self>> {
        let ticker = Arc::<Self>::default();
        let shared = ticker.clone();
        let thread = thread::Builder::new().name("epoch".to_owned()).spawn(move || {
            loop {
                if shared.wanted.swap(false, Relaxed) {
                    thread::sleep(TICK);
                    engine.increment_epoch();
                } else {
                    engine.increment_epoch();
                    thread::park_timeout(IDLE_TICK);
                }
            }
        })?;
        ticker.thread.get_or_init(|| thread.thread().clone());
        Ok(ticker)
    }

    #[inline]
    fn want(&self) {
        if !self.wanted.load(Relaxed) {
            self.wanted.store(true, Relaxed);
            self.thread.get().inspect(|thread| thread.unpark());
        }
    }
}

/// The queue in which one tenant's guests wait for their next slice. A core runs one of them between two looks at
/// its sockets, however many there are.
#[derive(Default)]
pub(crate) struct Turns(PerCore<tokio::sync::Mutex<()>>);

impl Turns {
    pub async fn wait(self: Arc<Self>) {
        let _first_in_line = self.0.local().lock().await;
        tokio::task::yield_now().await;
    }
}

pub(crate) struct Meter {
    pub ticker: Arc<Ticker>,
    pub cpu: Duration,
    pub wall: Duration,
}

impl Meter {
    /// A call that ends within its first slice touches no timer.
    pub async fn run<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let (mut call, mut used) = (pin!(call), Duration::ZERO);
        let mut deadline: Option<Pin<Box<Sleep>>> = None;
        poll_fn(|cx| {
            self.ticker.want();
            let began = Instant::now();
            if let Poll::Ready(outcome) = call.as_mut().poll(cx) {
                return Poll::Ready(outcome);
            }
            used += began.elapsed();
            if used > self.cpu {
                return Poll::Ready(Err(Failure::Cpu));
            }
            let deadline = deadline.get_or_insert_with(|| Box::pin(sleep_until((began + self.wall).into())));
            deadline.as_mut().poll(cx).map(|()| Err(Failure::Time))
        })
        .await
    }
}
