//! `Cache-Status` (RFC 9211).

use http::{HeaderMap, HeaderName, HeaderValue};
use selvedge_model::Name;
use selvedge_net::fields;

pub(crate) const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// Why a request went forward.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Why {
    Method,
    Bypass,
    UriMiss,
    VaryMiss,
    Request,
    Partial,
    Stale,
}

const WHYS: [&str; 7] = ["method", "bypass", "uri-miss", "vary-miss", "request", "partial", "stale"];

/// What came of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Then {
    Passed,
    Stored,
    /// The object's owner in this PoP has it, and it is not yet hot enough for a copy here.
    Borrowed,
    Collapsed,
    Confirmed,
    StaleIfError,
}

const THENS: [&str; 6] =
    ["", "; stored", "; stored=?0", "; collapsed", "; fwd-status=304; stored", "; detail=stale-if-error"];

/// Every member that this node can add, written once.
pub(crate) struct Status {
    pub hit: HeaderValue,
    pub lapsed_hit: HeaderValue,
    forwarded: [[HeaderValue; THENS.len()]; WHYS.len()],
}

impl Status {
    pub fn new(node: &Name) -> Self {
        // Leaked, because copying a static value touches no counter that all cores would share.
        let member = |parameters: &str| HeaderValue::from_static(format!("selvedge-{node}; {parameters}").leak());
        Self {
            hit: member("hit"),
            lapsed_hit: member("hit; detail=stale-while-revalidate"),
            forwarded: WHYS.map(|why| THENS.map(|then| member(&format!("fwd={why}{then}")))),
        }
    }

    pub fn forwarded(&self, why: Why, then: Then) -> &HeaderValue {
        &self.forwarded[why as usize][then as usize]
    }

    pub fn note(&self, headers: &mut HeaderMap, why: Why, then: Then) {
        fields::extend_list(headers, CACHE_STATUS, self.forwarded(why, then).clone());
    }
}
