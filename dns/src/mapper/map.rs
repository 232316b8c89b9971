//! One finished map, as queries read it.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use ahash::RandomState;
use fastrand::Rng;
use selvedge_model::dns::Location;

use super::ranges::{Ranges, both, scope, span};
use super::spill::{LEVELS, leaving};
use super::{Geography, Locator, Pop, Ranking, by_distance, number};

#[derive(Default)]
pub struct Map {
    /// The networks with the most requests a second, in no order.
    pub busiest: Vec<(ipnet::IpNet, f32)>,
    pops: Vec<Pop>,
    pressures: Vec<f32>,
    geography: Arc<Geography>,
    rankings: Vec<Ranking>,
    ruled: Ranges,
    measured: Ranges,
    /// For places that have been asked from.
    by_place: papaya::HashMap<(i32, i32), Ranking, RandomState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Rule,
    Measured,
    Place(Location),
    Nothing,
}

/// What the map has for a client.
pub struct Placed<'a> {
    pub basis: Basis,
    pub ranking: Cow<'a, Ranking>,
    /// All addresses that share so long a prefix with it are placed the same.
    pub scope: u8,
}

impl Map {
    pub(super) fn new(
        pops: Vec<Pop>,
        pressures: Vec<f32>,
        geography: Arc<Geography>,
        rankings: Vec<Ranking>,
        ruled: Ranges,
        measured: Ranges,
    ) -> Self {
        Self {
            busiest: Vec::new(),
            pops,
            pressures,
            geography,
            rankings,
            ruled,
            measured,
            by_place: Default::default(),
        }
    }

    #[inline]
    pub fn place(&self, client: IpAddr, locator: &impl Locator) -> Placed<'_> {
        let listed = |basis, at: u32, same| Placed {
            basis,
            ranking: Cow::Borrowed(&self.rankings[at as usize]),
            scope: scope(client, &same),
        };
        let unruled = match self.ruled.find(number(client)) {
            (Some(rule), same) => return listed(Basis::Rule, rule, same),
            (None, gap) => gap,
        };
        let same = match self.measured.find(number(client)) {
            (Some(at), same) => return listed(Basis::Measured, at, both(&same, &unruled)),
            (None, gap) => both(&gap, &unruled),
        };
        let located = self.geography.spots.iter().any(Option::is_some).then(|| locator.locate(client)).flatten();
        let scope = scope(client, &located.map_or(same.clone(), |(_, network)| both(&span(network), &same)));
        let Some(location) = located.and_then(|(location, _)| location) else {
            return Placed { basis: Basis::Nothing, ranking: Cow::default(), scope };
        };
        let rank = || {
            let spot = location.rounded().point();
            let nearest = self.geography.nearest(spot, |pop| self.pops[pop].is_alive());
            let distances = nearest
                .into_iter()
                .filter_map(|pop| Some((pop, by_distance(spot.kilometres(self.geography.spot(pop)?)))));
            Ranking::new(&mut distances.collect::<Vec<_>>(), &self.pops)
        };
        Placed {
            basis: Basis::Place(location),
            ranking: Cow::Owned(self.by_place.pin().get_or_insert_with(location.rounded().key(), rank).clone()),
            scope,
        }
    }

    /// The share of the answers that pass this choice by.
    #[inline]
    pub fn passing(&self, choice: super::Choice) -> f32 {
        leaving(self.pressures.get(usize::from(choice.pop)).copied().unwrap_or(0.0), choice.reluctance)
    }

    /// For a client of which nothing is known.
    #[inline]
    pub fn takes_anyone(&self, pop: usize, random: &mut Rng) -> bool {
        let Some(&pressure) = self.pressures.get(pop).filter(|pressure| **pressure > 0.0) else {
            return self
                .pops
                .get(pop)
                .is_none_or(|own| !own.has_only_spares || self.pressures.iter().any(|pressure| *pressure > 0.0));
        };
        random.f32() >= leaving(pressure, random.u8(..LEVELS as u8))
    }

    /// One of the PoPs that are `usable`, which knows of failures that are newer than the map.
    #[inline]
    pub fn choose(&self, ranking: &Ranking, usable: impl Fn(usize) -> bool, random: &mut Rng) -> Option<usize> {
        let has_room = |pop: &usize| self.pressures[*pop] == 0.0 && !self.pops[*pop].has_only_spares && usable(*pop);
        let trial = ranking.trial.filter(|(_, percent)| random.u8(..100) < *percent).map(|(pop, _)| usize::from(pop));
        if trial.as_ref().is_some_and(has_room) {
            return trial;
        }
        let mut chain = ranking.chain(&self.geography).filter(|choice| usable(choice.pop.into())).peekable();
        let first = *chain.peek()?;
        Some(
            chain
                .find(|choice| self.passing(*choice) == 0.0 || random.f32() >= self.passing(*choice))
                .unwrap_or(first)
                .pop
                .into(),
        )
    }
}
