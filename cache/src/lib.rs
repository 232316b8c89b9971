//! The shared HTTP cache that edges and shields both use.
//!
//! [`Cache::hit`] is the fast path, [`Fetch::run`] is everything else, and [`Served::deliver`] shapes the result for
//! one client. What RFC 9111 decides is in [`rules`] and [`range`], as pure functions that take the time.

mod compress;
mod deliver;
mod directives;
mod fetch;
mod fill;
mod flights;
mod key;
mod lineage;
mod marks;
mod object;
mod pump;
pub mod range;
mod reader;
pub mod rules;
mod spool;
mod status;
mod store;
mod vary;
mod video;
mod writes;

use std::path::PathBuf;
use std::sync::Arc;

use http::request::Parts;
use selvedge_model::Name;
use selvedge_net::Body;

pub use deliver::{Compression, Outcome, Served};
pub use fetch::{Fetch, Source};
pub use key::{Key, Policy, Scope};
pub use lineage::Lineage;
pub use marks::{Marks, Purged};

/// Where in the chain of caches a request is. It only ever moves upward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub enum Tier {
    /// Another edge of the PoP owns the object.
    Edge,
    /// This edge owns it, and a shield is above.
    Owner,
    /// Only the origin is above.
    Shield,
}

pub struct Sizes {
    pub memory: u64,
    /// A folder of its own, and how many bytes to use there.
    pub disk: Option<(PathBuf, u64)>,
}

pub struct Cache {
    store: store::Store,
    flights: Arc<flights::Flights>,
    blobs: flights::Blobs,
    status: status::Status,
    /// Each body that is arriving holds a clone.
    arriving: Arc<()>,
}

impl Cache {
    /// `node` goes into `Cache-Status`.
    pub async fn open(node: &Name, sizes: Sizes) -> Arc<Self> {
        let (store, status) = (store::Store::open(sizes).await, status::Status::new(node));
        Arc::new(Self {
            store,
            flights: Arc::default(),
            blobs: flights::Blobs::default(),
            status,
            arriving: Arc::default(),
        })
    }

    /// A fresh response that is whole in memory, for a request with nothing unusual about it.
    #[inline]
    pub fn hit(&self, scope: &Scope, policy: &Policy, key: &Key, request: &Parts, body: &Body) -> Option<Served> {
        if fetch::bypass(policy, request, body).is_some() || !request.extensions.is_empty() {
            return None;
        }
        let (entry, now) = (self.store.in_memory(key)?, rules::Time::now());
        let object = entry.select(&policy.rule, &request.headers)?;
        let fresh = object.head.standing(scope, key, &rules::Wishes::of(&policy.rule, &request.headers), now);
        (fresh == rules::Standing::Usable).then(|| object.hit(now))?
    }

    /// Returns when all that was stored has reached the disk.
    pub async fn close(&self) {
        self.store.close().await;
    }
}
