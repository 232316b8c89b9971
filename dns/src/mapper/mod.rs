//! The map: for each client network, PoPs in order of distance, and for each PoP how much it passes on.
//!
//! Nothing here does I/O or reads a clock, so that tests and the simulation run what production runs.

mod map;
mod ranges;
mod spill;
mod survey;

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use selvedge_model::dns::{Location, Spot};
use smallvec::SmallVec;

pub use self::map::{Basis, Map, Placed};
pub use self::ranges::number;
use self::ranges::{Ranges, span};
pub use self::spill::TARGET;
use self::spill::{Demand, Spill, reluctance};
use self::survey::Survey;

/// How many PoPs a network has its own distances to. Beyond them it goes by their distance from its first.
const RANKED: usize = 8;

/// A PoP keeps its place in the list for as long as the mapper lives.
#[derive(Clone, Debug, Default)]
pub struct Pop {
    pub location: Option<Location>,
    /// Both in requests a second, of its healthy edges. Without any, the capacity is 0.
    pub capacity: f32,
    pub load: f32,
    /// It is nobody's first choice.
    pub has_only_spares: bool,
}

impl Pop {
    #[inline]
    fn is_alive(&self) -> bool {
        self.capacity > 0.0
    }
}

/// Where addresses are: a place if that is known, and the network for which that holds.
pub trait Locator {
    fn locate(&self, address: IpAddr) -> Option<(Option<Location>, IpNet)>;
}

/// A usual round-trip time over such a distance.
fn by_distance(kilometres: f32) -> f32 {
    3.0 + kilometres * 0.016
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Choice {
    pub pop: u16,
    /// In tenths of a millisecond.
    pub distance: u16,
    reluctance: u8,
}

#[derive(Clone, Debug, Default)]
pub struct Ranking {
    pub choices: SmallVec<[Choice; RANKED]>,
    /// Another PoP, and the percentage of answers that try it.
    trial: Option<(u16, u8)>,
}

impl Ranking {
    fn new(distances: &mut [(u16, f32)], pops: &[Pop]) -> Self {
        distances.sort_by(|one, other| one.1.total_cmp(&other.1));
        let pop = |(pop, _): &(u16, f32)| pops.get(usize::from(*pop)).filter(|pop| pop.is_alive());
        if let Some(regular) = distances.iter().position(|it| pop(it).is_some_and(|pop| !pop.has_only_spares)) {
            distances[..=regular].rotate_right(1);
        }
        let alive: SmallVec<[_; RANKED + 1]> =
            distances.iter().filter(|it| pop(it).is_some()).take(RANKED + 1).collect();
        let choice = |(at, &&(pop, own)): (usize, &&(u16, f32))| Choice {
            pop,
            distance: (own * 10.0) as u16,
            reluctance: reluctance(alive.get(at + 1).map_or(20.0, |next| next.1 - own)),
        };
        let mut choices: SmallVec<_> = alive.iter().enumerate().take(RANKED).map(choice).collect();
        // If none is alive, the nearest still tells which others are near.
        choices.extend(
            distances.first().filter(|_| alive.is_empty()).map(|&(pop, _)| Choice { pop, ..Choice::default() }),
        );
        Self { choices, trial: None }
    }

    /// Every PoP, the best first.
    #[inline]
    fn chain<'a>(&'a self, geography: &'a Geography) -> impl Iterator<Item = Choice> {
        let beyond = self.choices.first().into_iter().flat_map(|first| geography.neighbours(first.pop));
        // One that has come so far gives way to those who are at home there.
        let beyond = beyond.filter(|&pop| self.choices.iter().all(|own| own.pop != pop)).map(|pop| Choice {
            pop,
            distance: u16::MAX,
            reluctance: 0,
        });
        self.choices.iter().copied().chain(beyond)
    }
}

/// How the PoPs lie to each other.
#[derive(Default)]
struct Geography {
    spots: Vec<Option<Spot>>,
    /// For each, all others from the nearest on.
    others: Vec<Vec<u16>>,
}

impl Geography {
    fn new(spots: Vec<Option<Spot>>) -> Self {
        let count = spots.len() as u16;
        let others = |own: u16| {
            let remoteness = |other: &u16| {
                spots[usize::from(own)]
                    .zip(spots[usize::from(*other)])
                    .map_or(f32::MAX, |(own, other)| own.remoteness(other))
            };
            let mut others: Vec<_> = (own + 1..count).chain(0..own).collect();
            others.sort_by(|one, other| remoteness(one).total_cmp(&remoteness(other)));
            others
        };
        Self { others: (0..count).map(others).collect(), spots }
    }

    fn spot(&self, pop: u16) -> Option<Spot> {
        *self.spots.get(usize::from(pop))?
    }

    #[inline]
    fn neighbours(&self, pop: u16) -> impl Iterator<Item = u16> {
        self.others.get(usize::from(pop)).into_iter().flatten().copied()
    }

    fn between(&self, one: u16, other: u16) -> Option<f32> {
        Some(by_distance(self.spot(one)?.kilometres(self.spot(other)?)))
    }

    fn nearest(&self, to: Spot, counts: impl Fn(usize) -> bool) -> SmallVec<[u16; RANKED]> {
        let placed = self.spots.iter().zip(0..).filter(|(_, pop)| counts(usize::from(*pop)));
        let mut all: Vec<_> = placed.filter_map(|(spot, pop)| Some((to.remoteness((*spot)?).to_bits(), pop))).collect();
        if all.len() > RANKED {
            all.select_nth_unstable(RANKED);
        }
        all.truncate(RANKED);
        all.sort_unstable();
        all.into_iter().map(|(_, pop)| pop).collect()
    }
}

/// What is kept from one map to the next.
#[derive(Default)]
pub struct Mapper {
    survey: Survey,
    spill: Spill,
    geography: Arc<Geography>,
    /// For each PoP, the requests that samples stand for since the last map.
    sampled: Vec<f32>,
}

impl Mapper {
    /// A connection's round-trip time. It stands for so many of the PoP's requests.
    pub fn record(&mut self, client: IpAddr, pop: u16, milliseconds: f32, requests: f32) {
        self.sampled.resize(self.sampled.len().max(usize::from(pop) + 1), 0.0);
        self.sampled[usize::from(pop)] += requests;
        self.survey.record(client, pop, milliseconds, requests);
    }

    /// `rules` are the operator's, each with its PoPs in order. `seconds` have passed since the last map.
    pub fn draw(&mut self, pops: &[Pop], rules: &[(IpNet, Vec<u16>)], locator: &impl Locator, seconds: f32) -> Map {
        let spots: Vec<_> = pops.iter().map(|pop| pop.location.map(Location::point)).collect();
        if spots != self.geography.spots {
            self.geography = Arc::new(Geography::new(spots));
            self.survey.forget_places();
        }
        let in_order = |order: &[u16]| {
            Ranking::new(
                &mut order.iter().zip(0..).map(|(pop, at): (_, u8)| (*pop, f32::from(at) * 100.0)).collect::<Vec<_>>(),
                pops,
            )
        };
        let mut rankings: Vec<_> = rules.iter().map(|(_, order)| in_order(order)).collect();
        let ruled = Ranges::new(rules.iter().zip(0..).map(|((network, _), at)| (span(*network), at)).collect());
        let (mut measured, mut demands) = (Vec::with_capacity(self.survey.networks.len()), Vec::new());
        for (network, known) in &mut self.survey.networks {
            let own = rankings.len() as u32;
            rankings.push(known.rank(pops, &self.geography, &mut self.survey.hints, || {
                Some(locator.locate(network.addr())?.0?.point())
            }));
            measured.push((span(*network), own));
            demands.extend(
                (known.demand > 0.0).then(|| (known.demand, ruled.find(number(network.addr())).0.unwrap_or(own))),
            );
        }
        self.sampled.resize(pops.len(), 0.0);
        let unsampled: Vec<_> = pops
            .iter()
            .zip(self.sampled.drain(..))
            .map(|(pop, sampled)| (pop.load - sampled / seconds.max(0.1)).max(0.0))
            .collect();
        // Together the networks have the load that samples stand for, however long ago those came.
        let (total, explained) = (
            demands.iter().map(|(demand, _)| demand).sum::<f32>(),
            pops.iter().map(|pop| pop.load).sum::<f32>() - unsampled.iter().sum::<f32>(),
        );
        let networks =
            demands.iter().map(|(demand, at)| (demand * explained.max(0.0) / total, &rankings[*at as usize])).collect();
        let pressures =
            self.spill.settle(Demand { pops, geography: &self.geography, networks, unsampled: &unsampled }, seconds);
        self.survey.age(seconds);
        let mut map =
            Map::new(pops.to_vec(), pressures, self.geography.clone(), rankings, ruled, Ranges::new(measured));
        map.busiest = self.survey.busiest(200);
        map
    }
}
