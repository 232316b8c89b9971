//! The generic cell rate algorithm: a rate limit is one number, the time at which what has been taken is paid off.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The number, by this process's clock.
#[derive(Default)]
pub struct Pace(AtomicU64);

fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

impl Pace {
    /// The next `paid_off` if one more is within `count` for each `period`, and otherwise how long to wait. Both times
    /// are in nanoseconds.
    pub fn step(paid_off: u64, now: u64, count: u32, period: Duration) -> Result<u64, Duration> {
        let cost = (period.as_nanos() as u64).checked_div(count.into()).ok_or(period)?;
        let (most, next) = (now + cost * u64::from(count), paid_off.max(now) + cost);
        if next <= most { Ok(next) } else { Err(Duration::from_nanos(next - most)) }
    }

    /// Whether one could be taken.
    pub fn allows(&self, count: u32, period: Duration) -> Result<(), Duration> {
        Self::step(self.0.load(Relaxed), now(), count, period).map(drop)
    }

    pub fn take(&self, count: u32, period: Duration) -> Result<(), Duration> {
        let (now, mut wait) = (now(), Duration::ZERO);
        let step = |paid_off| Self::step(paid_off, now, count, period).inspect_err(|&more| wait = more).ok();
        self.0.fetch_update(Relaxed, Relaxed, step).map(drop).map_err(|_| wait)
    }
}
