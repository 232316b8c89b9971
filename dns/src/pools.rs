//! Names that lead straight to a customer's own servers.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use selvedge_model::{Balance, Name, SiteId};
use selvedge_telemetry::Meter;
use selvedge_upstream::Origin;
use tokio_util::task::AbortOnDropHandle;

use crate::mapper::Locator;
use crate::steering::{Addresses, Steering, add};

pub(crate) struct Pool {
    pub site: SiteId,
    pub name: Name,
    pub origin: Arc<Origin>,
    pub backup: Option<Arc<Pool>>,
    pub ttl: u32,
    pub meter: Arc<Meter>,
    /// By PoP: how long each server takes to answer the probes from there, in microseconds.
    pub times: ArcSwap<BTreeMap<usize, Vec<Option<u32>>>>,
    pub _probes: AbortOnDropHandle<()>,
}

impl Pool {
    /// Returns the answer's scope.
    pub fn steer(&self, steering: &Steering, v6: bool, client: IpAddr, out: &mut Addresses) -> u8 {
        if let Some(backup) =
            self.backup.as_ref().filter(|backup| !self.origin.is_healthy() && backup.origin.is_healthy())
        {
            return backup.steer(steering, v6, client, out);
        }
        let (spec, map, times, pops) =
            (&self.origin.spec, steering.map.load(), self.times.load(), steering.pops.load());
        let address = |index: usize| spec.servers[index].url.address().filter(|address| address.is_ipv6() == v6);
        if !self.origin.is_healthy() {
            add(out, (0..spec.servers.len()).filter_map(address));
            return 0;
        }
        let placed =
            matches!(spec.balance, Balance::Geographic | Balance::LeastTime).then(|| map.place(client, &*steering.geo));
        let nearest = placed.as_ref().and_then(|placed| Some(usize::from(placed.ranking.choices.first()?.pop)));
        let located = (spec.balance == Balance::Geographic).then(|| steering.geo.locate(client)).flatten();
        let location = located.and_then(|(location, _)| location).or_else(|| pops.get(nearest?)?.location);
        let whereabouts = selvedge_upstream::Whereabouts {
            country: located.and_then(|_| steering.geo.country(client)),
            spot: location.map(|location| location.point()),
            times: nearest.and_then(|pop| times.get(&pop)).map(Vec::as_slice),
        };
        out.extend(self.origin.choose_for(&whereabouts, |index| address(index).is_some()).and_then(address));
        placed.map_or(0, |placed| placed.scope).max(located.map_or(0, |(_, network)| network.prefix_len()))
    }
}
