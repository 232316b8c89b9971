//! The map: scopes, and where load goes.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use proptest::prelude::*;
use selvedge_dns::mapper::{Locator, Mapper, Pop};
use selvedge_model::dns::Location;

struct Nowhere;

impl Locator for Nowhere {
    fn locate(&self, _: IpAddr) -> Option<(Option<Location>, IpNet)> {
        None
    }
}

fn address(last: u8) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, last).into()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..super::seeded() })]

    #[test]
    fn the_narrowest_rule_counts_and_a_scope_is_as_wide_as_that_allows(rules in prop::collection::vec((any::<u8>(), 24..=32_u8), 1..8)) {
        let rules: Vec<_> = rules.iter().zip(0..).map(|(&(last, length), pop)| (IpNet::new(address(last), length).unwrap().trunc(), vec![pop])).collect();
        let map = Mapper::default().draw(&vec![Pop { capacity: 1.0, ..Pop::default() }; 8], &rules, &Nowhere, 1.0);
        let rule = |client: IpAddr| rules.iter().filter(|(network, _)| network.contains(&client)).max_by_key(|(network, _)| network.prefix_len()).map(|(_, pops)| pops[0]);
        for client in (0..=255).map(address) {
            let placed = map.place(client, &Nowhere);
            prop_assert_eq!(placed.ranking.choices.first().map(|choice| choice.pop), rule(client));
            let is_uniform = |length| (0..=255).map(address).filter(|other| IpNet::new(client, length).unwrap().contains(other)).all(|other| rule(other) == rule(client));
            prop_assert!(is_uniform(placed.scope) && (placed.scope == 24 || !is_uniform(placed.scope - 1)));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, ..super::seeded() })]

    /// Clients follow the answers with a lag, as they do behind resolvers.
    #[test]
    fn load_settles_below_capacity_while_there_is_room(seed: u64, first in 300.0..1500.0_f32) {
        let (random, mut mapper) = (&mut fastrand::Rng::with_seed(seed), Mapper::default());
        let mut pops = [first, 900.0, 3000.0].map(|capacity| Pop { capacity, ..Pop::default() });
        let client = |network: usize| IpAddr::from([10, 0, network as u8, 1]);
        let times: Vec<_> = (0..200).map(|_| [10.0, 12.0 + 30.0 * random.f32(), 60.0]).collect();
        (0..600).for_each(|at| mapper.record(client(at / 3), at as u16 % 3, times[at / 3][at % 3], 0.0));
        let mut visitors: Vec<_> = (0..2000).map(|visitor| (visitor % 200, 0)).collect();
        for second in 0..240 {
            pops.iter_mut().zip(0..).for_each(|(pop, own)| pop.load = visitors.iter().filter(|(_, at)| *at == own).count() as f32);
            visitors.iter().skip(second % 7).step_by(7).for_each(|&(network, at)| mapper.record(client(network), at as u16, times[network][at], 7.0));
            let map = mapper.draw(&pops, &[], &Nowhere, 1.0);
            for (network, at) in visitors.iter_mut().skip(second % 21).step_by(21) {
                *at = map.choose(&map.place(client(*network), &Nowhere).ranking, |_| true, random).unwrap();
            }
            let is_settled = pops.iter().all(|pop| pop.load <= pop.capacity) && pops[0].load > 0.65 * first;
            prop_assert!(second < 120 || is_settled, "{}: {:?}", second, pops);
        }
    }
}
