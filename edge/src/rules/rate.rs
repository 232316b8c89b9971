//! Rate limits, by the generic cell rate algorithm: a client is one number, the time at which it has paid off its
//! requests. Each edge counts for itself.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use selvedge_model::SiteVersion;
use selvedge_model::rule::Rule;
use selvedge_model::values::ClientKey;
use selvedge_origin_shield::client_value;
use selvedge_plugin_host::Visit;

/// Beyond this, the clients that were seen longest ago are forgotten.
const MAX_CLIENTS: u64 = 500_000;

pub(crate) struct RateLimits {
    clients: moka::sync::Cache<u64, Arc<AtomicU64>, ahash::RandomState>,
    hasher: ahash::RandomState,
    start: Instant,
}

impl RateLimits {
    pub fn new() -> Self {
        let clients =
            moka::sync::Cache::builder().max_capacity(MAX_CLIENTS).eviction_policy(moka::policy::EvictionPolicy::lru());
        Self {
            clients: clients.build_with_hasher(Default::default()),
            hasher: Default::default(),
            start: Instant::now(),
        }
    }

    /// Counts a request against the rule's limit. Over that, says how long the client has to wait.
    pub fn take(&self, site: &SiteVersion, index: usize, rule: &Rule, visit: &Visit) -> Option<Duration> {
        let limit = rule.rate_limit.as_ref()?;
        // One IPv6 customer has a whole /64.
        let address = || match visit.client {
            IpAddr::V4(address) => u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits() & !u128::from(u64::MAX),
        };
        let named = (limit.by != ClientKey::Address).then(|| client_value(&limit.by, &visit.head.headers)).flatten();
        let client =
            self.hasher.hash_one((site.epoch, index, limit.requests, limit.seconds, named.ok_or_else(address)));
        let paid_off = self.clients.get(&client).unwrap_or_else(|| self.clients.get_with(client, Arc::default));

        let (now, cost) = (
            self.start.elapsed().as_nanos() as u64,
            u64::from(limit.seconds) * 1_000_000_000 / u64::from(limit.requests),
        );
        let most = now + cost * u64::from(limit.requests);
        let taken =
            paid_off.fetch_update(Relaxed, Relaxed, |then| Some(then.max(now) + cost).filter(|&then| then <= most));
        taken.err().map(|then| Duration::from_nanos(then + cost - most))
    }
}
