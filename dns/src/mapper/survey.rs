//! What edges have measured of each client network, and how far that makes each PoP.

use std::collections::HashMap;
use std::net::IpAddr;

use ahash::RandomState;
use ipnet::IpNet;
use selvedge_model::dns::Spot;
use selvedge_net::network_of;
use smallvec::SmallVec;

use super::{Geography, Pop, Ranking, by_distance};

/// New networks are not taken in while so many are known.
const MAX_NETWORKS: usize = 500_000;
const MAX_TIMES: usize = 12;
const WINNERS: usize = 32;
/// After about so long, a network tries the PoPs anew.
const RETRY_SECONDS: f32 = 7200.0;
/// In seconds. A time that is no longer measured counts for less and less, and after some hours is forgotten.
const TIME_HALF_LIFE: f32 = 1800.0;
const FORGOTTEN: f32 = 0.02;
/// How many samples a time is the mean of, at most, and how many its estimate counts for.
const MEMORY: f32 = 8.0;
const ESTIMATE: f32 = 0.1;
const DEMAND_SECONDS: f32 = 5.0;
/// What is hoped of a PoP when nothing tells its distance. A network that has measured worse tries it.
const HOPED_MS: f32 = 40.0;
/// How far off a place may be and still be called right.
const NEAR_KM: f32 = 200.0;

struct Time {
    pop: u16,
    milliseconds: f32,
    weight: f32,
}

#[derive(Default)]
pub(super) struct Known {
    /// Requests a second.
    pub demand: f32,
    times: SmallVec<[Time; 3]>,
    /// A bit for each PoP that it has been measured at lately.
    tried: [u64; 4],
    /// Its place by the database, and the PoPs nearest to that. They are found when it is first ranked.
    place: Option<(Option<Spot>, SmallVec<[u16; 8]>)>,
}

/// What one network's trials can learn from the others.
#[derive(Default)]
pub(super) struct Hints {
    random: fastrand::Rng,
    /// By the PoP that is nearest to a place: far ones that are best for networks there, as their providers' hubs are.
    winners: HashMap<Option<u16>, [u16; WINNERS], RandomState>,
}

#[derive(Default)]
pub(super) struct Survey {
    pub hints: Hints,
    pub networks: HashMap<IpNet, Known, RandomState>,
}

impl Survey {
    /// The sample stands for so many requests.
    pub fn record(&mut self, client: IpAddr, pop: u16, milliseconds: f32, requests: f32) {
        let network = network_of(client);
        if self.networks.len() >= MAX_NETWORKS && !self.networks.contains_key(&network) {
            return;
        }
        let Known { demand, times, tried, .. } = self.networks.entry(network).or_default();
        tried[usize::from(pop) / 64 % 4] |= 1 << (pop % 64);
        *demand += requests / DEMAND_SECONDS;
        if let Some(time) = times.iter_mut().find(|time| time.pop == pop) {
            // One handshake that was held up says little about the path.
            let sample = milliseconds.min(time.milliseconds * 1.5 + 10.0);
            time.weight = (time.weight + 1.0).min(MEMORY);
            time.milliseconds += (sample - time.milliseconds)
                / if sample < time.milliseconds { time.weight.min(3.0) } else { time.weight };
            return;
        }
        if times.len() == MAX_TIMES {
            times.sort_by(|one, other| one.milliseconds.total_cmp(&other.milliseconds));
            times.pop();
        }
        times.push(Time { pop, milliseconds, weight: 1.0 });
    }

    pub fn age(&mut self, seconds: f32) {
        let (of_times, of_demand) = ((-seconds / TIME_HALF_LIFE).exp2(), (-seconds / DEMAND_SECONDS).exp());
        self.networks.retain(|_, known| {
            known.demand = if known.demand > 1e-6 { known.demand * of_demand } else { 0.0 };
            known.times.iter_mut().for_each(|time| time.weight *= of_times);
            if self.hints.random.f32() < seconds / RETRY_SECONDS {
                known.tried = [0; 4];
            }
            known.times.retain(|time| time.weight > FORGOTTEN);
            !known.times.is_empty()
        });
    }

    pub fn busiest(&self, most: usize) -> Vec<(IpNet, f32)> {
        let mut all: Vec<_> = self.networks.iter().map(|(network, known)| (*network, known.demand)).collect();
        if all.len() > most {
            all.select_nth_unstable_by(most, |one, other| other.1.total_cmp(&one.1));
        }
        all[..all.len().min(most)].to_vec()
    }

    /// For when PoPs have moved.
    pub fn forget_places(&mut self) {
        self.networks.values_mut().for_each(|known| known.place = None);
    }
}

impl Known {
    pub fn rank(
        &mut self,
        pops: &[Pop],
        geography: &Geography,
        hints: &mut Hints,
        locate: impl FnOnce() -> Option<Spot>,
    ) -> Ranking {
        let (spot, near) = &self
            .place
            .get_or_insert_with(|| {
                let spot = locate();
                (spot, spot.map(|spot| geography.nearest(spot, |_| true)).unwrap_or_default())
            })
            .clone();
        // A time that light cannot make proves the database wrong.
        let is_possible = |spot: &Spot| {
            let least =
                |time: &Time| geography.spot(time.pop).map_or(0.0, |pop| (spot.kilometres(pop) - NEAR_KM) / 100.0);
            self.times.iter().all(|time| time.milliseconds >= least(time))
        };
        let spot = spot.filter(is_possible);
        let by_place = |pop: u16| Some(by_distance(spot.as_ref()?.kilometres(geography.spot(pop)?)));
        let Some(best) = self.times.iter().min_by(|one, other| one.milliseconds.total_cmp(&other.milliseconds)) else {
            return Ranking::default();
        };
        // What the best path has beyond its distance is taken to be the client's own, and so part of every path.
        let extra = by_place(best.pop).map(|expected| best.milliseconds - expected);
        let estimate = |pop: u16| {
            let through_best = geography.between(best.pop, pop).map(|onward| best.milliseconds + onward * 0.8);
            let direct = by_place(pop).map(|expected| (expected + extra.unwrap_or(0.0)).max(best.milliseconds * 0.5));
            // Once it has been measured at several, its place has had its chance.
            let direct = direct.filter(|_| self.times.len() == 1);
            direct.into_iter().chain(through_best).reduce(f32::min).unwrap_or(HOPED_MS)
        };
        let mut distances: SmallVec<[(u16, f32); 32]> = SmallVec::new();
        for time in &self.times {
            distances.push((
                time.pop,
                (time.milliseconds * time.weight + estimate(time.pop) * ESTIMATE) / (time.weight + ESTIMATE),
            ));
        }
        for pop in near.iter().copied().chain(geography.neighbours(best.pop).take(8)) {
            if distances.iter().all(|(listed, _)| *listed != pop) {
                distances.push((pop, estimate(pop)));
            }
        }
        let trial = self.trial(best, spot, near, pops, geography, hints);
        Ranking { trial, ..Ranking::new(&mut distances, pops) }
    }

    /// A PoP that may beat the best, and the percentage of answers that try it: the more there is to gain, the higher.
    fn trial(
        &self,
        best: &Time,
        spot: Option<Spot>,
        near: &[u16],
        pops: &[Pop],
        geography: &Geography,
        hints: &mut Hints,
    ) -> Option<(u16, u8)> {
        let by_place = |pop: u16| Some(by_distance(spot?.kilometres(geography.spot(pop)?)));
        let gain = best.milliseconds - near.iter().filter_map(|pop| by_place(*pop)).reduce(f32::min).unwrap_or(0.0);
        let (random, winners) =
            (&mut hints.random, hints.winners.entry(near.first().copied()).or_insert([best.pop; WINNERS]));
        if self.tried.iter().map(|word| word.count_ones()).sum::<u32>() > 3 && !near.contains(&best.pop) {
            winners[random.usize(..WINNERS)] = best.pop;
        }
        let could_win = |pop: &u16| {
            let is_untried = self.tried[usize::from(*pop) / 64 % 4] & (1 << (pop % 64)) == 0;
            let by_best = || geography.between(best.pop, *pop).map_or(0.0, |onward| onward / 2.0);
            is_untried
                && pops.get(usize::from(*pop)).is_some_and(Pop::is_alive)
                && by_place(*pop).unwrap_or_else(by_best) < best.milliseconds
        };
        let guess = |_| match random.u8(..10) {
            0..3 => geography.neighbours(best.pop).take(6).find(could_win),
            3..6 => near.iter().copied().find(could_win),
            6..9 => Some(winners[random.usize(..WINNERS)]).filter(could_win),
            _ => Some(random.u16(..pops.len().max(1) as u16)).filter(could_win),
        };
        let is_close = |time: &&Time| {
            time.pop != best.pop && time.weight < 2.0 && time.milliseconds < best.milliseconds * 1.2 + 2.0
        };
        let pop = (0..4).find_map(guess).or_else(|| Some(self.times.iter().find(is_close)?.pop))?;
        Some((pop, gain.clamp(8.0, 30.0) as u8))
    }
}
