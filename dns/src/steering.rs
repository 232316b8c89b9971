//! From a site and a client to the addresses of edges.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use selvedge_model::dns::Location;
use selvedge_model::rendezvous::Point;
use selvedge_model::{Name, SiteId};
use selvedge_net::Geo;
use smallvec::SmallVec;

use crate::catalog::{Claims, Site};
use crate::mapper::{Locator, Map};

/// Enough for a client to fail over by itself, and few enough for 512 bytes whatever the name.
pub(crate) const MAX_ADDRESSES: usize = 8;
pub(crate) type Addresses = SmallVec<[IpAddr; MAX_ADDRESSES]>;

pub(crate) struct Edge {
    pub point: Point,
    pub weight: u32,
    pub addresses: Vec<IpAddr>,
    pub is_alive: bool,
    pub is_spare: bool,
    pub unserved: Arc<BTreeSet<SiteId>>,
}

pub(crate) struct Presence {
    pub name: Name,
    pub location: Option<Location>,
    pub edges: Vec<Edge>,
    /// How many of them one site is sent to.
    pub width: usize,
    pub uses_spares: bool,
}

pub(crate) struct Steering {
    /// In the order in which the map has them. They follow the probes at once, and the map a moment later.
    pub pops: ArcSwap<Vec<Presence>>,
    pub map: ArcSwap<Map>,
    pub geo: Arc<Geo>,
}

impl Locator for Geo {
    fn locate(&self, address: IpAddr) -> Option<(Option<Location>, IpNet)> {
        let (place, prefix) = self.place(address)?;
        Some((
            place.and_then(|(latitude, longitude)| Location::new(latitude, longitude)),
            IpNet::new(address, prefix).ok()?,
        ))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    point: Point,
    /// Unless the name is that of several.
    site: Option<&'a SiteId>,
    v6: bool,
}

impl<'a> Wanted<'a> {
    #[inline]
    pub fn of(site: &'a Site, claims: &Claims, v6: bool) -> Self {
        let sites = claims.iter().filter(|(_, claim)| matches!(claim, crate::catalog::Claim::Site(_)));
        Self { point: site.point, site: Some(&site.id).filter(|_| sites.count() == 1), v6 }
    }

    #[inline]
    fn is_served_by(self, edge: &Edge) -> bool {
        edge.is_alive && (edge.unserved.is_empty() || self.site.is_none_or(|site| !edge.unserved.contains(site)))
    }

    #[inline]
    fn addresses(self, edge: &Edge) -> impl Iterator<Item = IpAddr> + Clone {
        edge.addresses.iter().copied().filter(move |address| address.is_ipv6() == self.v6)
    }

    #[inline]
    fn can_use(self, edge: &Edge) -> bool {
        self.is_served_by(edge) && self.addresses(edge).next().is_some()
    }

    /// A site keeps to the same few edges, so that their caches stay warm.
    #[inline]
    fn add_from(self, pop: &Presence, out: &mut Addresses) {
        let mut edges: SmallVec<[&Edge; 16]> = pop.edges.iter().filter(|edge| self.can_use(edge)).collect();
        if !pop.uses_spares && edges.iter().any(|edge| !edge.is_spare) {
            edges.retain(|edge| !edge.is_spare);
        }
        if edges.len() > pop.width {
            // Spares that are in use come on top of the site's own.
            edges.sort_by_cached_key(|edge| (!edge.is_spare, !self.point.score(edge.point, edge.weight)));
            edges.truncate(pop.width + edges.iter().filter(|edge| edge.is_spare && pop.uses_spares).count());
        }
        if edges.len() > 1 {
            fastrand::shuffle(&mut edges);
        }
        edges.into_iter().for_each(|edge| add(out, self.addresses(edge)));
    }
}

#[inline]
pub(crate) fn add(out: &mut Addresses, more: impl Iterator<Item = IpAddr>) {
    for address in more {
        if out.len() < MAX_ADDRESSES && !out.contains(&address) {
            out.push(address);
        }
    }
}

impl Steering {
    pub fn new(geo: Arc<Geo>) -> Self {
        Self { pops: ArcSwap::default(), map: ArcSwap::default(), geo }
    }

    /// Returns the answer's scope, or `None` if the fleet has no edge.
    #[inline]
    pub fn steer(&self, wanted: Wanted<'_>, client: IpAddr, out: &mut Addresses) -> Option<u8> {
        let (pops, mut scope) = (self.pops.load(), 0);
        let usable = |at: usize| pops.get(at).is_some_and(|pop| pop.edges.iter().any(|edge| wanted.can_use(edge)));
        if let [only] = pops.as_slice() {
            wanted.add_from(only, out);
        } else {
            let (map, random) = (self.map.load(), &mut fastrand::Rng::new());
            let placed = map.place(client, &*self.geo);
            scope = placed.scope;
            if let Some(chosen) = map.choose(&placed.ranking, usable, random) {
                wanted.add_from(&pops[chosen], out);
            }
            // Without a clue, it gets several PoPs. Whichever it takes then measures it.
            let start = random.usize(..pops.len().max(1));
            for is_picky in [true, false].into_iter().take(if out.is_empty() { 2 } else { 0 }) {
                for at in (start..pops.len()).chain(0..start) {
                    if out.len() < MAX_ADDRESSES && (!is_picky || map.takes_anyone(at, random)) {
                        wanted.add_from(&pops[at], out);
                    }
                }
                if !out.is_empty() {
                    break;
                }
            }
        }
        let edges = || pops.iter().flat_map(|pop| &pop.edges);
        // If all edges look dead, the fault is likelier to be ours.
        if out.is_empty() && !edges().any(|edge| wanted.is_served_by(edge)) {
            let mut all: Vec<_> = edges().collect();
            fastrand::shuffle(&mut all);
            all.first()?;
            add(out, all.into_iter().flat_map(|edge| wanted.addresses(edge)));
        }
        Some(scope)
    }
}
