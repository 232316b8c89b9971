//! Rules' rate limits. Each edge counts for itself.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::RETRY_AFTER;
use selvedge_model::SiteVersion;
use selvedge_model::rule::Rule;
use selvedge_model::values::ClientKey;
use selvedge_net::{Pace, Refusal, Response};
use selvedge_origin_shield::client_value;
use selvedge_plugin_host::Visit;

/// Beyond this, the clients that were seen longest ago are forgotten.
const MAX_CLIENTS: u64 = 500_000;

pub(crate) struct RateLimits {
    clients: moka::sync::Cache<u64, Arc<Pace>, ahash::RandomState>,
    hasher: ahash::RandomState,
}

impl RateLimits {
    pub fn new() -> Self {
        let clients =
            moka::sync::Cache::builder().max_capacity(MAX_CLIENTS).eviction_policy(moka::policy::EvictionPolicy::lru());
        Self { clients: clients.build_with_hasher(Default::default()), hasher: Default::default() }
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
        let pace = self.clients.get(&client).unwrap_or_else(|| self.clients.get_with(client, Arc::default));
        pace.take(limit.requests, Duration::from_secs(limit.seconds.into())).err()
    }
}

pub(crate) fn too_many(wait: Duration, reason: &'static str) -> Response {
    let mut response = Response::from(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason));
    response.headers_mut().insert(RETRY_AFTER, (wait.as_secs() + 1).into());
    response
}
