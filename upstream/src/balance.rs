//! Choosing one of an origin's servers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::HeaderMap;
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

    /// One of the servers that are `eligible`, by its index.
    pub fn choose(
        &self,
        spec: &OriginSpec,
        members: &[Member],
        request: &HeaderMap,
        eligible: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        if let [_] = members {
            return eligible(0).then_some(0);
        }
        let candidates = || (0..members.len()).filter(|&index| eligible(index));
        if let Some(client) = spec.sticky.as_ref().and_then(|key| client_value(key, request)).map(Point::of) {
            return candidates().max_by_key(|&index| client.score(members[index].point, members[index].weight));
        }
        if spec.balance == Balance::LeastTime {
            return candidates().min_by_key(|&index| members[index].expected_wait());
        }
        // Turns are used up as they are skipped, or the server after a dead one would get both their shares.
        let next = || usize::from(self.round[self.turn.fetch_add(1, Relaxed) % self.round.len()]);
        candidates().next().map(|any| {
            std::iter::repeat_with(next).take(self.round.len()).find(|&index| eligible(index)).unwrap_or(any)
        })
    }
}
