//! Choosing among the variants of a URL (RFC 9111, 4.1).

use std::borrow::Cow;

use http::header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONTENT_ENCODING, VARY};
use http::{HeaderMap, HeaderName};
use selvedge_net::fields;
use serde::{Deserialize, Serialize};

use crate::compress::Accepted;

/// The request fields that a response varies on, each with the value that it had. An absent field has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Variant(Box<[(String, Option<Vec<u8>>)]>);

impl Variant {
    /// An encoded response varies on `Accept-Encoding` even if its origin forgot to say so.
    pub fn of(request: &HeaderMap, response: &HeaderMap) -> Self {
        let stated = fields::list(response, &VARY).filter_map(|name| HeaderName::from_bytes(name).ok());
        let encoded = ["gzip", "br", "zstd"].iter().any(|coding| fields::lists(response, &CONTENT_ENCODING, coding));
        let mut names: Vec<_> = stated.chain(encoded.then_some(ACCEPT_ENCODING)).map(|name| name.to_string()).collect();
        names.sort_unstable();
        names.dedup();
        Self::pick(request, names.into_iter())
    }

    /// The variant that `request` would get, if its response varies as this one does.
    pub fn sibling(&self, request: &HeaderMap) -> Self {
        Self::pick(request, self.names().map(str::to_owned))
    }

    fn pick(request: &HeaderMap, names: impl Iterator<Item = String>) -> Self {
        let with_value = |name: String| {
            let value = normalised(request, &name).map(Cow::into_owned);
            (name, value)
        };
        Self(names.map(with_value).collect())
    }

    #[inline]
    pub fn matches(&self, request: &HeaderMap) -> bool {
        self.0.iter().all(|(name, value)| normalised(request, name).as_deref() == value.as_deref())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(name, value)| 64 + name.len() + value.as_ref().map_or(0, Vec::len)).sum()
    }
}

/// Only what is known to mean the same is made the same. For other fields that is the joining of lines.
fn normalised<'a>(request: &'a HeaderMap, name: &str) -> Option<Cow<'a, [u8]>> {
    if name == ACCEPT_ENCODING {
        return Accepted::of(request).field().map(|field| field.as_bytes().into());
    }
    let mut lines = request.get_all(name).into_iter().map(|line| line.as_bytes());
    let mut value = Cow::from(lines.next()?);
    for line in lines {
        value.to_mut().extend([b", ", line].concat());
    }
    if name == ACCEPT_LANGUAGE {
        value = value.iter().filter(|byte| !byte.is_ascii_whitespace()).map(u8::to_ascii_lowercase).collect();
    }
    Some(value)
}
