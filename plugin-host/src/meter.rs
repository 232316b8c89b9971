//! Shares a core between guests, and stops those that use too much of it.
//!
//! A guest yields at each tick of the engine's epoch. Its CPU time is the time spent polling it, host calls included.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use selvedge_net::PerCore;
use tokio::time::{Sleep, sleep_until};
use wasmtime::Engine;

use crate::{Failure, Plugin};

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

/// How long a tenant's guests may run on a core before its other work gets a turn. The last of them runs on to the
/// next tick.
const SLICE_NANOSECONDS: u64 = 750_000;

/// Where one tenant's guests wait when they have had their slice, however many they are.
#[derive(Default)]
pub(crate) struct Turns(PerCore<Line>);

#[derive(Default)]
struct Line {
    /// Only its own core changes it.
    spent: AtomicU64,
    all: tokio::sync::Mutex<()>,
    /// Lets long calls into the line one at a time, so that a short one never waits behind many.
    long: tokio::sync::Mutex<()>,
}

impl Line {
    #[inline]
    fn is_spent(&self) -> bool {
        self.spent.load(Relaxed) >= SLICE_NANOSECONDS
    }

    async fn wait(&self, is_long: bool) {
        let _let_in = if is_long { Some(self.long.lock().await) } else { None };
        let _first = self.all.lock().await;
        if self.is_spent() {
            // This returns after the core has looked at its sockets and run all that was ready.
            tokio::task::yield_now().await;
            self.spent.store(0, Relaxed);
        }
    }
}

impl Plugin {
    /// A call that ends within its tenant's slice touches no timer.
    pub(crate) async fn metered<T>(
        &self,
        mut call: Pin<&mut impl Future<Output = Result<T, Failure>>>,
    ) -> Result<T, Failure> {
        let (mut used, setup) = (Duration::ZERO, &self.setup);
        let (mut deadline, mut waiting) = (None::<Pin<Box<Sleep>>>, None::<BoxFuture<'_, ()>>);
        let most = |own: u32, ceiling: u32| Duration::from_millis(own.min(ceiling).into());
        poll_fn(|cx| {
            let (line, began) = (setup.share.tenant.turns.0.local(), Instant::now());
            if waiting.is_none() && line.is_spent() {
                waiting = Some(Box::pin(line.wait(used >= TICK)));
            }
            if waiting.as_mut().is_none_or(|waiting| waiting.as_mut().poll(cx).is_ready()) {
                waiting = None;
                self.program.runtime.ticker.want();
                let (outcome, took) = (call.as_mut().poll(cx), began.elapsed());
                let (before, tenant) = (line.spent.load(Relaxed), &setup.share.tenant);
                line.spent.store(before + took.as_nanos() as u64, Relaxed);
                // Most often the core gets round to its other work by itself, and then nobody has to queue.
                if before < SLICE_NANOSECONDS / 4
                    && (SLICE_NANOSECONDS / 4..SLICE_NANOSECONDS).contains(&line.spent.load(Relaxed))
                {
                    let tenant = tenant.clone();
                    tokio::spawn(async move {
                        tokio::task::yield_now().await;
                        _ = tenant
                            .turns
                            .0
                            .local()
                            .spent
                            .fetch_update(Relaxed, Relaxed, |spent| (spent < SLICE_NANOSECONDS).then_some(0));
                    });
                }
                used += took;
                setup.share.meter.add_cpu(&setup.name, took.as_nanos() as u64);
                if outcome.is_ready() {
                    return outcome;
                } else if used > most(setup.spec.cpu_ms, setup.limits().cpu_ms) {
                    return Poll::Ready(Err(Failure::Cpu));
                }
            }
            let end = || began + most(setup.spec.timeout_ms, setup.limits().timeout_ms);
            deadline
                .get_or_insert_with(|| Box::pin(sleep_until(end().into())))
                .as_mut()
                .poll(cx)
                .map(|()| Err(Failure::Time))
        })
        .await
    }
}
