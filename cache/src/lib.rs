//! The shared HTTP cache that edges and shields both use.
//!
//! [`Cache::hit`] is the fast path. [`Fetch::run`] is everything else. The rules of RFC 9111 are pure functions in
//! [`rules`], and take the time as an argument.

mod deliver;
mod directives;
mod fetch;
mod flights;
mod key;
mod marks;
mod memory;
mod object;
pub mod rules;
mod spool;
mod status;
mod vary;

use std::sync::Arc;

use http::request::Parts;
use selvedge_model::Name;
use selvedge_net::{Body, Response};

pub use deliver::{ByteRange, deliver};
pub use fetch::{Fetch, Source};
pub use key::{Key, Scope};
pub use marks::{Marks, Purged};
pub use object::is_tag_field;

/// Where in the chain of caches a request is. It only ever moves upward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tier {
    Edge,
    Shield,
}

/// How a response was come by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Hit,
    /// Fetched, and stored or on its way into the cache.
    Filled,
    /// Fetched for this request alone.
    Passed,
}

pub struct Cache {
    memory: memory::Memory,
    flights: Arc<flights::Flights>,
    budget: Arc<spool::Budget>,
    status: status::Status,
}

impl Cache {
    /// `node` goes into `Cache-Status`.
    pub fn new(node: &Name, capacity: u64) -> Arc<Self> {
        Arc::new(Self {
            memory: memory::Memory::new(capacity),
            flights: Arc::default(),
            budget: Arc::new(spool::Budget::of_cache(capacity)),
            status: status::Status::new(node),
        })
    }

    /// The stored response, if a visitor may have it as it is.
    #[inline]
    pub fn hit(&self, scope: &Scope, key: &Key, request: &Parts, body: &Body) -> Option<Response> {
        if fetch::bypass(request, body).is_some() {
            return None;
        }
        let entry = self.memory.get(key)?;
        let object = entry.select(&request.headers)?;
        let now = rules::Time::now();
        object.head.is_usable(scope, key, now).then(|| object.respond(Tier::Edge, now))
    }
}
