//! Choosing one of an origin's servers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::HeaderMap;
use selvedge_model::dns::Spot;
use selvedge_model::rendezvous::Point;
use selvedge_model::values::ClientKey;
use selvedge_model::{Balance, OriginSpec};
use selvedge_net::fields;

use crate::member::Member;

/// The value that tells a request's client from others. Its address is the one that the edge has announced.
pub fn client_value<'a>(key: &ClientKey, request: &'a HeaderMap) -> Option<&'a [u8]> {
    match key {
        ClientKey::Address => request.get("x-forwarded-for").map(|value| value.as_bytes()),
        ClientKey::Header(name) => request.get(name).map(|value| value.as_bytes()),
        ClientKey::Cookie(wanted) => {
            fields::cookies(request).find(|(name, _)| *name == wanted.as_bytes()).map(|(_, value)| value)
        }
    }
}

/// Where the one is that a server is chosen for.
#[derive(Default)]
pub struct Whereabouts<'a> {
    pub country: Option<&'a str>,
    pub spot: Option<Spot>,
    /// Each server's time from there, in microseconds.
    pub times: Option<&'a [Option<u32>]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Client<'a> {
    /// One that asks DNS has none.
    pub request: Option<&'a HeaderMap>,
    pub whereabouts: &'a Whereabouts<'a>,
}

pub(crate) struct Balancer {
    /// Each server as often as its weight says, spread evenly.
    round: Vec<u8>,
    turn: AtomicUsize,
}

impl Balancer {
    pub fn new(members: &[Member]) -> Self {
        let turns = members.iter().zip(0..).flat_map(|(member, index)| {
            (0..member.weight).map(move |turn| ((2 * turn + 1) * 100_000 / member.weight, index))
        });
        let mut turns: Vec<_> = turns.collect();
        turns.sort_unstable();
        Self { round: turns.into_iter().map(|(_, index)| index).collect(), turn: 0.into() }
    }

    /// One of the servers that are `eligible`, by its index. A `sticky` client stays where it is, whatever the load.
    pub fn choose(
        &self,
        spec: &OriginSpec,
        members: &[Member],
        client: Client<'_>,
        eligible: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        if let [_] = members {
            return eligible(0).then_some(0);
        }
        let candidates = || (0..members.len()).filter(|&index| eligible(index));
        if let Some(client) = spec
            .sticky
            .as_ref()
            .zip(client.request)
            .and_then(|(key, request)| client_value(key, request))
            .map(Point::of)
        {
            return candidates().max_by_key(|&index| client.score(members[index].point, members[index].weight));
        }
        let willing =
            candidates().filter(|&index| members[index].is_willing()).fold(0_u128, |all, index| all | (1 << index));
        let eligible = |index: usize| if willing == 0 { eligible(index) } else { willing & (1 << index) != 0 };
        let (candidates, Whereabouts { country, spot, times }) =
            (|| (0..members.len()).filter(|&index| eligible(index)), client.whereabouts);
        match spec.balance {
            Balance::RoundRobin => {}
            Balance::Failover => return candidates().next(),
            Balance::LeastTime if client.request.is_some() => {
                return candidates().min_by_key(|&index| members[index].expected_wait());
            }
            Balance::LeastTime => {
                let time = |index: usize| {
                    times.map_or(members[index].probe_time(), |times| times.get(index).copied().flatten())
                };
                return candidates().min_by_key(|&index| time(index).unwrap_or(u32::MAX));
            }
            Balance::Geographic => {
                let remoteness = |own: &selvedge_model::Member| {
                    let is_home = own
                        .countries
                        .iter()
                        .any(|own| country.is_some_and(|country| country.eq_ignore_ascii_case(own)));
                    (
                        !is_home,
                        own.location.zip(*spot).map_or(u32::MAX, |(own, spot)| own.point().remoteness(spot).to_bits()),
                    )
                };
                // Servers in one place share its clients by weight.
                let (nearest, draw) = (
                    candidates().map(|index| remoteness(&spec.servers[index])).min(),
                    Point::of(fastrand::u64(..).to_le_bytes()),
                );
                let there = candidates().filter(|&index| Some(remoteness(&spec.servers[index])) == nearest);
                return there.max_by_key(|&index| draw.score(members[index].point, members[index].weight));
            }
        }
        // Turns are used up as they are skipped, or the server after a dead one would get both their shares.
        let next = || usize::from(self.round[self.turn.fetch_add(1, Relaxed) % self.round.len()]);
        candidates().next().map(|any| {
            std::iter::repeat_with(next).take(self.round.len()).find(|&index| eligible(index)).unwrap_or(any)
        })
    }
}
