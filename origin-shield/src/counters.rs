//! Counting responses, each worker on a cache line of its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;
use selvedge_cache::Outcome;
use selvedge_model::Counts;
use selvedge_net::PerCore;

#[derive(Default)]
pub struct Counters(PerCore<Local>);

#[derive(Default)]
struct Local {
    hits: AtomicU64,
    others: AtomicU64,
    errors: AtomicU64,
}

impl Counters {
    #[inline]
    pub fn count(&self, outcome: Outcome, status: StatusCode) {
        let local = self.0.local();
        if outcome == Outcome::Hit { &local.hits } else { &local.others }.fetch_add(1, Relaxed);
        if status.is_server_error() {
            local.errors.fetch_add(1, Relaxed);
        }
    }

    pub fn add_to(&self, counts: &mut Counts) {
        for local in self.0.iter() {
            let hits = local.hits.load(Relaxed);
            counts.hits += hits;
            counts.requests += hits + local.others.load(Relaxed);
            counts.errors += local.errors.load(Relaxed);
        }
    }
}
