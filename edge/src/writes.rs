//! What a write makes out of date, besides its own key: a site's rules may give a GET of its URL another one, and a
//! canary has a cache of its own.

use http::{HeaderMap, Method};
use selvedge_cache::Fetch;
use selvedge_plugin_host::Visit;

use crate::Edge;
use crate::produce::Errand;
use crate::profile::Known;
use crate::rules::Matched;
use crate::site::Site;

pub(crate) fn readers(edge: &Edge, site: &Site, write: &Visit) -> Vec<Fetch> {
    let other = site.part.as_ref().and_then(|part| part.other(edge));
    let own = Some(site).filter(|site| !site.upstreams.version.spec.rules.is_empty());
    own.into_iter().chain(other.as_deref()).flat_map(|site| readers_of(edge, site, write)).collect()
}

/// How the writer would read the URL, and how a stranger would.
fn readers_of(edge: &Edge, site: &Site, write: &Visit) -> Vec<Fetch> {
    let read = |headers: HeaderMap| {
        let (mut head, ()) = http::Request::new(()).into_parts();
        (head.method, head.uri, head.headers) = (Method::GET, write.head.uri.clone(), headers);
        let mut visit = Visit {
            head,
            authority: write.authority.clone(),
            keyed: Vec::new(),
            looked_up: write.looked_up.clone(),
            ..*write
        };
        let rules = Matched::find(&site.upstreams, &visit).ok().filter(|rules| !rules.policy().rule.bypass)?;
        rules.change_request(&mut visit).ok()?;
        let route = site.route(&visit.head).ok()?;
        let order = route.order(&rules, &mut visit, Known::Place(&edge.place.geo)).ok()?;
        Some(Errand { edge, route, policy: rules.policy(), order: &order, caller: None }.first())
    };
    let mut readers: Vec<_> = [write.head.headers.clone(), HeaderMap::new()].into_iter().filter_map(read).collect();
    readers.dedup_by(|one, other| one.key == other.key);
    readers
}
