//! Choosing among the variants of a URL (RFC 9111, 4.1).

use http::header::VARY;
use http::{HeaderMap, HeaderName};
use selvedge_net::fields;

/// The request fields that a response varies on, each with the value that it had. An absent field has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Variant(Box<[(HeaderName, Option<Vec<u8>>)]>);

impl Variant {
    pub fn of(request: &HeaderMap, response: &HeaderMap) -> Self {
        let mut names: Vec<_> =
            fields::list(response, &VARY).filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
        names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        Self::pick(request, names.iter())
    }

    /// The variant that `request` would get, if its response varies as this one does.
    pub fn sibling(&self, request: &HeaderMap) -> Self {
        Self::pick(request, self.0.iter().map(|(name, _)| name))
    }

    fn pick<'a>(request: &HeaderMap, names: impl Iterator<Item = &'a HeaderName>) -> Self {
        Self(names.map(|name| (name.clone(), combined(request, name))).collect())
    }

    #[inline]
    pub fn matches(&self, request: &HeaderMap) -> bool {
        self.0.iter().all(|(name, value)| {
            let mut lines = request.get_all(name).iter();
            match (lines.next(), lines.next()) {
                (only, None) => only.map(|line| line.as_bytes()) == value.as_deref(),
                _ => combined(request, name) == *value,
            }
        })
    }

    pub fn varies_like(&self, other: &Self) -> bool {
        self.0.iter().map(|(name, _)| name).eq(other.0.iter().map(|(name, _)| name))
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(name, value)| 64 + name.as_str().len() + value.as_ref().map_or(0, Vec::len)).sum()
    }
}

fn combined(request: &HeaderMap, name: &HeaderName) -> Option<Vec<u8>> {
    let lines: Vec<_> = request.get_all(name).iter().map(|line| line.as_bytes()).collect();
    (!lines.is_empty()).then(|| lines.join(b", ".as_slice()))
}
