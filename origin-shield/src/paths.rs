//! Which way to take to an origin, from what probes have found. Nothing here does I/O or reads a clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// After so many probes in a row without an answer, a path is broken.
const BROKEN: u32 = 3;
/// What a path that loses all its packets would add. A lost one costs a timeout, and slows all that follows.
const LOSS_MS: f32 = 2000.0;
/// A path that works is kept for at least this long.
const DWELL: Duration = Duration::from_secs(5);
/// How many relays are remembered.
const RELAYS: usize = 3;

/// What the last probes of one path have found.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Gauge {
    pub milliseconds: Option<f32>,
    /// A bit for each probe that was lost, with the newest lowest.
    lost: u128,
    probes: u32,
}

impl Gauge {
    pub fn note(&mut self, answer: Option<Duration>) {
        // An outage that is over says little of the loss from now on.
        if self.is_broken() && answer.is_some() {
            self.lost = (self.lost >> (self.lost.trailing_ones() - BROKEN)) | 0b111;
        }
        (self.lost, self.probes) = ((self.lost << 1) | u128::from(answer.is_none()), self.probes.saturating_add(1));
        if let Some(new) = answer.map(|time| time.as_secs_f32() * 1000.0) {
            self.milliseconds =
                Some(self.milliseconds.map_or(new, |old| old + (new - old) / if new < old { 2.0 } else { 8.0 }));
        }
    }

    pub fn is_broken(&self) -> bool {
        self.lost.trailing_ones() >= BROKEN
    }

    /// One lost probe alone is not yet a sign.
    pub fn loss(&self) -> f32 {
        self.lost.count_ones().saturating_sub(1) as f32 / self.probes.clamp(32, u128::BITS) as f32
    }

    /// An answer that takes longer has been sent twice.
    pub fn patience(&self) -> Duration {
        Duration::from_millis(
            self.milliseconds.filter(|_| !self.is_broken()).map_or(950.0, |usual| usual * 1.5 + 150.0).min(950.0)
                as u64,
        )
    }

    /// The milliseconds that a request should expect.
    fn cost(&self) -> Option<f32> {
        self.milliseconds.filter(|_| !self.is_broken()).map(|time| time + self.loss() * LOSS_MS)
    }
}

#[derive(Clone, Debug)]
pub struct Relayed<R> {
    pub relay: R,
    pub near: Gauge,
    /// As the relay has it.
    pub far: Gauge,
}

impl<R> Relayed<R> {
    fn cost(&self) -> Option<f32> {
        Some(self.near.cost()? + self.far.cost()?)
    }
}

#[derive(Debug)]
pub struct Paths<R> {
    pub direct: Gauge,
    /// The best first.
    pub relayed: Vec<Relayed<R>>,
    /// `None` is the direct path.
    pub chosen: Option<R>,
    since: Duration,
}

impl<R> Default for Paths<R> {
    fn default() -> Self {
        Self { direct: Gauge::default(), relayed: Vec::new(), chosen: None, since: Duration::ZERO }
    }
}

fn is_clear_gain(new: f32, old: f32) -> bool {
    new * 1.2 + 10.0 < old
}

impl<R: Clone + PartialEq> Paths<R> {
    pub fn through(&self, relay: &R) -> Option<&Relayed<R>> {
        self.relayed.iter().find(|path| path.relay == *relay)
    }

    /// The time to the relay, and what it says of the rest.
    pub fn note(&mut self, relay: &R, answer: Option<(Duration, Gauge)>) {
        let known = self.relayed.iter().position(|path| path.relay == *relay).map(|at| self.relayed.remove(at));
        let mut path =
            known.unwrap_or_else(|| Relayed { relay: relay.clone(), near: Gauge::default(), far: Gauge::default() });
        path.near.note(answer.map(|(time, _)| time));
        path.far = answer.map_or(path.far, |(_, far)| far);
        self.relayed.push(path);
        self.relayed.sort_by_key(|path| path.cost().map_or(u32::MAX, f32::to_bits));
        let mut places = 0..;
        self.relayed.retain(|path| places.next() < Some(RELAYS) || Some(&path.relay) == self.chosen.as_ref());
    }

    /// Says whether the choice has changed. `now` is from any fixed moment.
    pub fn choose(&mut self, now: Duration) -> bool {
        let best = self.relayed.first().and_then(|path| Some((path.cost()?, Some(path.relay.clone()))));
        let current = self.chosen.as_ref().map_or(self.direct.cost(), |relay| self.through(relay)?.cost());
        let is_better = |cost: f32| current.is_none_or(|current| is_clear_gain(cost, current));
        let next = match (self.direct.cost(), best) {
            _ if current.is_some() && now < self.since + DWELL => return false,
            (None, _) if self.chosen.is_none() && !self.direct.is_broken() => return false,
            (Some(direct), Some((cost, relay))) if is_clear_gain(cost, direct) && is_better(cost) => relay,
            // A relay must stay worth its while.
            (Some(direct), _) if is_better(direct) || (self.direct.loss() == 0.0 && Some(direct) <= current) => None,
            (_, Some((cost, relay))) if is_better(cost) => relay,
            (None, None) => None,
            _ => return false,
        };
        let has_changed = std::mem::replace(&mut self.chosen, next) != self.chosen;
        self.since = if has_changed { now } else { self.since };
        has_changed
    }

    /// A relay for a request that would have to open a connection, which takes so many more round trips to the origin.
    pub fn for_a_cold_start(&self, handshakes: f32) -> Option<&R> {
        let (path, direct) = (self.relayed.first()?, self.direct.cost()?);
        let is_worth_it =
            is_clear_gain(path.cost()? + path.far.milliseconds? * handshakes, direct * (1.0 + handshakes));
        (is_worth_it && !is_clear_gain(direct, path.cost()?)).then_some(&path.relay)
    }
}
