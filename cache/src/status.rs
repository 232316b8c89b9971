//! `Cache-Status` (RFC 9211).

use http::{HeaderMap, HeaderName, HeaderValue};
use selvedge_model::Name;

pub(crate) const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// Why a request went forward.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Why {
    Method,
    Bypass,
    UriMiss,
    VaryMiss,
    Stale,
    /// Stale, and then confirmed.
    Revalidated,
}

const WHYS: [&str; 6] = ["method", "bypass", "uri-miss", "vary-miss", "stale", "stale; fwd-status=304"];

/// What came of it.
#[derive(Clone, Copy)]
pub(crate) enum Then {
    Passed,
    Stored,
    Collapsed,
}

const THENS: [&str; 3] = ["", "; stored", "; collapsed"];

/// Every member that this node can add, written once.
pub(crate) struct Status {
    hit: HeaderValue,
    forwarded: [[HeaderValue; THENS.len()]; WHYS.len()],
}

impl Status {
    pub fn new(node: &Name) -> Self {
        let member = |parameters: &str| {
            HeaderValue::try_from(format!("selvedge-{node}; {parameters}")).expect("a name is a DNS label")
        };
        Self { hit: member("hit"), forwarded: WHYS.map(|why| THENS.map(|then| member(&format!("fwd={why}{then}")))) }
    }

    pub fn note_hit(&self, headers: &mut HeaderMap) {
        append(headers, &self.hit);
    }

    pub fn note(&self, headers: &mut HeaderMap, why: Why, then: Then) {
        append(headers, &self.forwarded[why as usize][then as usize]);
    }
}

/// Keeps the list on one line, because many clients show only the first.
fn append(headers: &mut HeaderMap, member: &HeaderValue) {
    let mut lines: Vec<_> = headers.get_all(CACHE_STATUS).iter().map(HeaderValue::as_bytes).collect();
    let joined = (!lines.is_empty()).then(|| {
        lines.push(member.as_bytes());
        HeaderValue::try_from(lines.join(b", ".as_slice())).ok()
    });
    headers.insert(CACHE_STATUS, joined.flatten().unwrap_or_else(|| member.clone()));
}
