//! Telling why a host gets the answer that it does.

use std::net::IpAddr;

use selvedge_model::api::DnsExplanation;
use selvedge_model::report::SteeredNetwork;
use selvedge_net::network_of;
use selvedge_zone::{Record, kind, name};

use crate::Dns;
use crate::mapper::Basis;
use crate::overlay::Target;
use crate::steering::{Addresses, Wanted};
use crate::zone::Found;

impl Dns {
    pub fn explain(&self, host: &str, from: IpAddr) -> DnsExplanation {
        let (name, zones, claims, mut told) =
            (name::of(host), self.catalog.zones.guard(), self.catalog.claims.guard(), DnsExplanation::default());
        let hosted = self.zone_of(&name, &zones);
        let found = hosted.and_then(|hosted| Some((hosted, hosted.served()?.find(&name, kind::A))));
        let is_laid_over = hosted.is_none_or(|hosted| hosted.served().is_some_and(|zone| zone.chain.is_none()))
            && !matches!(found, Some((_, Found::Delegated(..) | Found::Redirected(..))));
        let Some(target) = self.overlay(&name, found, &claims).target.filter(|_| is_laid_over) else {
            told.reasons = match found.map(|(_, found)| found) {
                None if hosted.is_some() => vec!["its zone has not been loaded, or has expired".to_owned()],
                None => vec!["it is no site's host, and is in no zone".to_owned()],
                Some(Found::Absent(_)) => vec!["its zone has no such name".to_owned()],
                Some(
                    Found::Exact(own) | Found::Wildcard(own, _) | Found::Delegated(own, _) | Found::Redirected(own, _),
                ) => {
                    let deciding = Record::all(own)
                        .filter(|it| [kind::A, kind::AAAA, kind::CNAME, kind::NS, kind::DNAME].contains(&it.kind));
                    ["it is not steered, and its zone has:".to_owned()]
                        .into_iter()
                        .chain(deciding.take(20).map(|it| it.to_string().replace('\t', " ")))
                        .collect()
                }
            };
            return told;
        };
        for v6 in [false, true] {
            let mut addresses = Addresses::new();
            match target {
                Target::Sites(site, claims) => {
                    _ = self.steering.steer(Wanted::of(site, claims, v6), from, &mut addresses);
                }
                Target::Pool(pool) => _ = pool.steer(&self.steering, v6, from, &mut addresses),
            }
            told.addresses.extend(addresses);
        }
        if let Target::Pool(pool) = target {
            told.reasons.push(format!(
                "it leads to the servers of origin {} of site {}, chosen by {}",
                pool.name, pool.site.name, pool.origin.spec.balance
            ));
            told.reasons.extend(pool.origin.verdicts());
        } else {
            told.reasons = self.steering_reasons(from, &told.addresses);
        }
        told
    }

    /// The busiest first.
    pub fn networks(&self) -> Vec<SteeredNetwork> {
        let (map, pops) = (self.steering.map.load(), self.steering.pops.load());
        let steered = |&(network, requests_per_second): &(ipnet::IpNet, f32)| {
            let placed = map.place(network.addr(), &*self.steering.geo);
            let best = *placed.ranking.choices.first()?;
            Some(SteeredNetwork {
                network: network.to_string(),
                requests_per_second,
                pop: pops.get(usize::from(best.pop))?.name.clone(),
                milliseconds: (placed.basis != Basis::Rule).then(|| f32::from(best.distance) / 10.0),
                spilled: map.passing(best),
            })
        };
        let mut all: Vec<_> = map.busiest.iter().filter_map(steered).collect();
        all.sort_by(|one, other| other.requests_per_second.total_cmp(&one.requests_per_second));
        all
    }

    fn steering_reasons(&self, from: IpAddr, given: &[IpAddr]) -> Vec<String> {
        let (map, pops) = (self.steering.map.load(), self.steering.pops.load());
        let placed = map.place(from, &*self.steering.geo);
        let basis = match placed.basis {
            Basis::Rule => format!("a rule of the operator's covers {from}"),
            Basis::Measured => format!("edges have measured {}", network_of(from)),
            Basis::Place(location) => format!("the GeoIP database puts {from} at {location}"),
            Basis::Nothing => {
                format!("nothing is known of {from}, so it gets edges of several PoPs, which will measure it")
            }
        };
        let mut reasons = vec![format!("{basis}; the same goes for all of its /{}", placed.scope)];
        for (choice, pop) in
            placed.ranking.choices.iter().filter_map(|choice| Some((choice, pops.get(usize::from(choice.pop))?)))
        {
            let distance = if let Basis::Rule = placed.basis {
                "listed".to_owned()
            } else {
                format!("about {} ms away", f32::from(choice.distance) / 10.0)
            };
            let passing = Some(map.passing(*choice) * 100.0)
                .filter(|share| *share >= 0.5)
                .map(|share| format!(", and so busy that it passes on {share:.0}%"));
            reasons.push(format!("{} is {distance}{}", pop.name, passing.unwrap_or_default()));
        }
        for pop in pops.iter() {
            if !pop.edges.is_empty() && pop.edges.iter().all(|edge| !edge.is_alive) {
                reasons.push(format!("{} has no healthy edge", pop.name));
            } else if pop.edges.iter().any(|edge| edge.addresses.iter().any(|address| given.contains(address))) {
                reasons.push(format!(
                    "this answer has the site's edges in {}{}",
                    pop.name,
                    if pop.uses_spares { ", and its spares" } else { "" }
                ));
            }
        }
        reasons
    }
}
