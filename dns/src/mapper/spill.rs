//! How much of what is offered to each PoP it passes on, so that none is full.
//!
//! Demand is known by network, from the connections that edges have sampled, and does not depend on where it is sent.
//! So the spill is worked out ahead and not found by trial, which would oscillate behind resolvers' caches. Those
//! networks go first that lose least by it.

use super::{Geography, Pop, Ranking};

/// The share of its capacity at which a PoP passes on all that is more.
pub const TARGET: f32 = 0.85;
/// A network's reluctance to leave a PoP is below this.
pub(super) const LEVELS: usize = 32;
/// Over so many levels of pressure, a network goes from staying to leaving.
const RAMP: f32 = 4.0;
/// How long clients take to follow a new map, with resolvers' caches and their open connections.
const LAG_SECONDS: f32 = 20.0;
const TREND_SECONDS: f32 = 8.0;
/// Each map goes on from where the last has got to.
const ROUNDS: usize = 15;

/// From the milliseconds that its next choice adds.
pub(super) fn reluctance(added: f32) -> u8 {
    ((added.max(0.0) + 1.0).ln() * 5.5).min(LEVELS as f32 - 1.0) as u8
}

#[inline]
pub(super) fn leaving(pressure: f32, reluctance: u8) -> f32 {
    ((pressure - f32::from(reluctance)) / RAMP).clamp(0.0, 1.0)
}

#[derive(Clone, Default)]
struct Memory {
    /// The pressure that would fit, the one in the map, and the one that clients have followed so far.
    wanted: f32,
    published: f32,
    followed: f32,
    /// The logarithm of how much more load the PoP has than its networks explain.
    surprise: f32,
    /// The demand of the networks whose first choice it is, as it was a little while ago.
    earlier: f32,
}

#[derive(Default)]
pub(super) struct Spill(Vec<Memory>);

pub(super) struct Demand<'a> {
    pub pops: &'a [Pop],
    pub geography: &'a Geography,
    pub networks: Vec<(f32, &'a Ranking)>,
    /// For each PoP, load from no known network.
    pub unsampled: &'a [f32],
}

impl Demand<'_> {
    /// What reaches each PoP, by reluctance.
    fn offered(&self, pressures: &[f32]) -> Vec<[f32; LEVELS]> {
        let own = |(pop, unsampled): (&Pop, &f32)| [(unsampled + pop.load * 0.02) / LEVELS as f32; LEVELS];
        let mut offered: Vec<_> = self.pops.iter().zip(self.unsampled).map(own).collect();
        for &(whole, ranking) in &self.networks {
            let mut left = whole;
            for choice in ranking.chain(self.geography).filter(|choice| self.pops[usize::from(choice.pop)].is_alive()) {
                offered[usize::from(choice.pop)][usize::from(choice.reluctance)] += left;
                left *= leaving(pressures[usize::from(choice.pop)], choice.reluctance);
                if left <= whole * 0.001 {
                    break;
                }
            }
        }
        offered
    }
}

fn kept(offered: &[f32; LEVELS], pressure: f32) -> f32 {
    offered.iter().zip(0..).map(|(amount, level)| amount * (1.0 - leaving(pressure, level))).sum()
}

/// The least at which no more than `room` stays.
fn pressure_for(offered: &[f32; LEVELS], room: f32) -> f32 {
    if kept(offered, 0.0) <= room {
        return 0.0;
    }
    let halve = |(low, high): (f32, f32), _| {
        if kept(offered, low.midpoint(high)) > room { (low.midpoint(high), high) } else { (low, low.midpoint(high)) }
    };
    (0..14).fold((0.0, LEVELS as f32 + RAMP), halve).1
}

impl Spill {
    /// Raises growing demand to what it will be once clients have followed the map.
    fn look_ahead(&mut self, demand: &mut Demand<'_>, share: f32) {
        let home = |ranking: &Ranking| ranking.choices.first().map(|choice| usize::from(choice.pop));
        let mut sums = vec![0.0; self.0.len()];
        demand
            .networks
            .iter()
            .filter_map(|(amount, ranking)| Some((amount, home(ranking)?)))
            .for_each(|(amount, pop)| sums[pop] += amount);
        let growth = |(memory, now): (&mut Memory, f32)| {
            // A little of it is noise.
            let rise = (1.0 - memory.earlier / now - 0.03).max(0.0);
            memory.earlier += (now - memory.earlier) * share;
            (1.0 + rise * 2.0 * LAG_SECONDS / TREND_SECONDS).min(2.5)
        };
        let growth: Vec<_> = self.0.iter_mut().zip(sums).map(growth).collect();
        demand
            .networks
            .iter_mut()
            .for_each(|(amount, ranking)| *amount *= home(ranking).map_or(1.0, |pop| growth[pop]));
    }

    /// Returns each PoP's pressure. `seconds` have passed since the last call.
    pub fn settle(&mut self, mut demand: Demand<'_>, seconds: f32) -> Vec<f32> {
        let (pops, share) = (demand.pops, |time: f32| 1.0 - (-seconds / time).exp());
        self.0.resize(pops.len(), Memory::default());
        self.0
            .iter_mut()
            .for_each(|memory| memory.followed += (memory.published - memory.followed) * share(LAG_SECONDS));
        let expected = demand.offered(&self.0.iter().map(|memory| memory.followed).collect::<Vec<_>>());
        for ((memory, pop), offered) in self.0.iter_mut().zip(pops).zip(&expected) {
            // Clients whose resolvers send no subnet go elsewhere than their networks would.
            let base = (0.3 * pop.capacity).max(1.0);
            let surprise = ((pop.load + base) / (kept(offered, memory.followed) + base)).ln().clamp(-0.7, 2.0);
            memory.surprise += (surprise - memory.surprise) * share(LAG_SECONDS);
        }
        self.look_ahead(&mut demand, share(TREND_SECONDS));
        let [load, capacity] =
            [|pop: &Pop| pop.load, |pop: &Pop| pop.capacity].map(|part| pops.iter().map(part).sum::<f32>());
        let target = TARGET.max(1.03 * load / capacity.max(1.0));
        let rooms: Vec<_> =
            pops.iter().zip(&self.0).map(|(pop, memory)| target * pop.capacity / memory.surprise.exp()).collect();
        let mut wanted: Vec<_> = self.0.iter().map(|memory| memory.wanted).collect();
        for _ in 0..ROUNDS {
            let next: Vec<_> = demand
                .offered(&wanted)
                .iter()
                .zip(&rooms)
                .map(|(offered, room)| pressure_for(offered, *room))
                .collect();
            if std::mem::replace(&mut wanted, next).iter().zip(&wanted).all(|(before, now)| (before - now).abs() < 0.05)
            {
                break;
            }
        }
        let publish = |(memory, wanted): (&mut Memory, f32)| {
            memory.published += (wanted - memory.published) * share(if wanted > memory.published { 1.5 } else { 8.0 });
            (memory.wanted, memory.published) = (wanted, if memory.published < 0.02 { 0.0 } else { memory.published });
            memory.published
        };
        self.0.iter_mut().zip(wanted).map(publish).collect()
    }
}
