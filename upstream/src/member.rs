//! One server of an origin, and what this node thinks of it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use selvedge_model::Server;
use selvedge_model::rendezvous::Point;
use selvedge_net::PerCore;
use tokio::sync::Semaphore;

use crate::pool::Pool;
use crate::resolve::Addresses;

/// After this many failed requests in a row, a server is left alone for a while.
const FAILURES: u32 = 3;
const REST_MS: u64 = 10_000;

fn now_ms() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as u64
}

pub(crate) struct Member {
    pub server: Server,
    pub weight: u32,
    pub point: Point,
    pub addresses: Addresses,
    /// One for each connection that may be in use.
    pub places: Option<Arc<Semaphore>>,
    pools: OnceLock<PerCore<[Arc<Pool>; 2]>>,
    pub fails_probes: AtomicBool,
    /// Moving averages of its probes' time in microseconds, and of the load that they report in thousandths.
    pub probe_time: AtomicU32,
    pub load: AtomicU32,
    failures: AtomicU32,
    /// Hashes of the paths that it last failed and last served.
    last_paths: [AtomicU64; 2],
    rests_until: AtomicU64,
    /// A moving average of the time to a response's head, and when that was last measured.
    microseconds: AtomicU64,
    measured: AtomicU64,
    waiting: AtomicU32,
}

impl Member {
    pub fn new(spec: &selvedge_model::Member, max_connections: Option<u32>) -> Self {
        Self {
            server: spec.url.clone(),
            weight: spec.weight,
            point: Point::of(spec.url.to_string()),
            addresses: Addresses::of(&spec.url),
            places: max_connections.map(|most| Arc::new(Semaphore::new(most as usize))),
            pools: OnceLock::new(),
            fails_probes: false.into(),
            probe_time: 0.into(),
            load: 0.into(),
            failures: 0.into(),
            last_paths: Default::default(),
            rests_until: 0.into(),
            microseconds: 0.into(),
            measured: 0.into(),
            waiting: 0.into(),
        }
    }

    /// Under a cap all workers share one pool, or idle connections on one would count against the others.
    pub fn pool(&self, http2: bool) -> &Arc<Pool> {
        let pools = self.pools.get_or_init(PerCore::default);
        let shared = self.places.as_ref().and_then(|_| pools.iter().next());
        &shared.unwrap_or_else(|| pools.local())[usize::from(http2)]
    }

    pub fn is_healthy(&self) -> bool {
        !self.fails_probes.load(Relaxed)
            && (self.failures.load(Relaxed) < FAILURES || self.rests_until.load(Relaxed) <= now_ms())
    }

    /// From a load of 0.7 on it turns more and more away, and at 1 all.
    pub fn is_willing(&self) -> bool {
        let load = self.load.load(Relaxed);
        load <= 700 || fastrand::u32(700..1000) >= load
    }

    pub fn probe_time(&self) -> Option<u32> {
        Some(self.probe_time.load(Relaxed)).filter(|&time| time > 0)
    }

    pub fn has_place(&self) -> bool {
        self.places.as_ref().is_none_or(|places| places.available_permits() > 0)
    }

    /// One broken page does not count again and again against a server that has served another.
    pub fn note_answer(&self, path: &str, succeeded: bool) {
        let path = BuildHasherDefault::<DefaultHasher>::new().hash_one(path);
        let is_repeated = self.last_paths[usize::from(succeeded)].swap(path, Relaxed) == path;
        if succeeded || !is_repeated || [0, path].contains(&self.last_paths[1].load(Relaxed)) {
            self.note(succeeded);
        }
    }

    /// After its rest, one more failure is enough for the next.
    pub fn note(&self, succeeded: bool) {
        if !succeeded && self.failures.fetch_add(1, Relaxed) + 1 >= FAILURES {
            self.rests_until.store(now_ms() + REST_MS, Relaxed);
        } else if succeeded && self.failures.load(Relaxed) > 0 {
            self.failures.store(0, Relaxed);
        }
    }

    /// How long a request would take. An old measure halves every five seconds, so that a slow server is tried again.
    pub fn expected_wait(&self) -> u64 {
        let halvings = (now_ms().saturating_sub(self.measured.load(Relaxed)) / 5000).min(63);
        ((self.microseconds.load(Relaxed) >> halvings) + 100) * u64::from(self.waiting.load(Relaxed) + 1)
            / u64::from(self.weight)
    }

    /// Times a request, until the result is dropped.
    pub fn time(&self) -> Timing<'_> {
        self.waiting.fetch_add(1, Relaxed);
        Timing { member: self, began: Instant::now(), failed: false }
    }
}

pub(crate) struct Timing<'a> {
    member: &'a Member,
    began: Instant,
    /// A server that fails quickly must not look like a fast one.
    pub failed: bool,
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        let Member { microseconds, measured, waiting, .. } = self.member;
        let taken =
            self.began.elapsed().max(if self.failed { Duration::from_secs(1) } else { Duration::ZERO }).as_micros()
                as u64;
        let before = Some(microseconds.load(Relaxed)).filter(|_| now_ms() < measured.swap(now_ms(), Relaxed) + 5000);
        microseconds
            .store(before.filter(|&before| before > 0).map_or(taken, |before| (before * 3 + taken) / 4), Relaxed);
        waiting.fetch_sub(1, Relaxed);
    }
}
