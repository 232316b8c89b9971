//! Response rate limiting, which spares loopback and so cannot be seen from another process here.

use std::net::{IpAddr, Ipv4Addr};

use proptest::prelude::*;
use selvedge_dns::{Dns, Transport};

const QUERY: &[u8] = b"id\0\0\0\x01\0\0\0\0\0\x01\x04test\0\0\x01\0\x01\0\0\x29\x04\xd0\0\0\0\0";

fn with_cookie(cookie: &[u8]) -> Vec<u8> {
    [QUERY, &[0, cookie.len() as u8 + 4, 0, 10, 0, cookie.len() as u8], cookie].concat()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, ..super::seeded() })]

    #[test]
    fn a_flood_is_cut_short_but_not_tcp_other_networks_or_a_client_with_our_cookie(first in 1..100_u8, cookie: [u8; 8]) {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _inside = runtime.enter();
        let dns = Dns::new(Default::default(), vec![([127, 0, 0, 1], 9).into()], Vec::new()).unwrap();
        let ask = |query: &[u8], from: IpAddr, transport| {
            let mut reply = Vec::new();
            dns.respond(query, from, transport, &mut reply);
            reply
        };
        let is_whole = |reply: &[u8]| reply.get(2).is_some_and(|flags| flags & 2 == 0);
        let (victim, stranger) = (IpAddr::from([first, 2, 3, 4]), with_cookie(&cookie));
        let greeting = ask(&stranger, victim, Transport::Udp);
        let proven = with_cookie(&greeting[greeting.len() - 24..]);
        prop_assert!(ask(&greeting, victim, Transport::Udp).is_empty(), "two servers could answer each other for ever");

        let began = std::time::Instant::now();
        let forged = |number: usize| ask(&proven, Ipv4Addr::new(first, 2, 3, 5 + (number % 200) as u8).into(), Transport::Udp);
        let flood: Vec<_> = (0..8000).map(forged).collect();
        let whole = flood.iter().filter(|reply| is_whole(reply)).count();
        prop_assert!(whole >= 990 && whole <= 1001 + began.elapsed().as_millis() as usize, "{}", whole);
        prop_assert!(flood.iter().any(Vec::is_empty) && flood.iter().any(|reply| !reply.is_empty() && !is_whole(reply)));
        for _ in 0..100 {
            prop_assert!(is_whole(&ask(&proven, victim, Transport::Udp)) && is_whole(&ask(&stranger, victim, Transport::Tcp)));
            prop_assert!(is_whole(&ask(&stranger, [first, 2, 4, 4].into(), Transport::Udp)));
        }
    }
}
