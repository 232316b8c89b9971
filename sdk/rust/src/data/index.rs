//! Searching.

use super::Result;
use crate::bindings::selvedge::plugin::search as host;
pub use crate::bindings::selvedge::plugin::search::{FacetCount, Hit, Query, Results};

/// By its name.
#[derive(Clone, Copy, Debug)]
pub struct Index<'a>(pub &'a str);

impl Query {
    /// For the best ten, from all shards, within five seconds.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            filters: Vec::new(),
            facets: Vec::new(),
            offset: 0,
            limit: 10,
            quality: 1.0,
            deadline_ms: 5000,
        }
    }
}

impl Index<'_> {
    pub fn search(self, query: &Query) -> Result<Results> {
        Ok(host::find(self.0, query)?)
    }
}
