//! Choosing edges, and answering whatever bytes arrive.

use std::net::IpAddr;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::RecordType;
use proptest::prelude::*;
use selvedge_dns::answer::{Authority, Edge, MAX_ADDRESSES, Transport, respond, steer};

struct Everything(Vec<Edge>);

impl Authority for Everything {
    fn edges(&self, _: &str) -> Option<Vec<Edge>> {
        Some(self.0.clone())
    }
}

fn edges() -> impl Strategy<Value = Vec<Edge>> {
    let edge = any::<(IpAddr, bool)>().prop_map(|(address, healthy)| Edge { address, healthy });
    prop::collection::vec(edge, 0..40)
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn over_time_every_usable_edge_and_no_other_is_named(edges in edges(), v6: bool) {
        let answers: Vec<_> = (0..edges.len()).map(|turn| steer(&edges, v6, turn)).collect();
        prop_assert!(answers.iter().all(|answer| answer.len() <= MAX_ADDRESSES));
        let all_dead = edges.iter().all(|edge| !edge.healthy);
        for edge in &edges {
            let usable = edge.address.is_ipv6() == v6 && edges.iter().any(|same| same.address == edge.address && (same.healthy || all_dead));
            prop_assert_eq!(answers.iter().any(|answer| answer.contains(&edge.address)), usable);
        }
    }

    #[test]
    fn a_damaged_query_gets_silence_or_a_small_reply_with_its_id(edges in edges(), name in "([a-z]{1,60}\\.){1,4}", damage in prop::collection::vec(any::<(usize, u8)>(), 0..3)) {
        let mut query = Message::query();
        query.add_query(Query::query(name.parse().unwrap(), RecordType::AAAA));
        let mut bytes = query.to_vec().unwrap();
        for &(at, byte) in &damage {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        let authority = Everything(edges);
        match respond(&authority, &bytes, Transport::Udp, 0) {
            None => prop_assert!(!damage.is_empty()),
            Some(reply) => {
                prop_assert!(reply.len() <= 512 && reply[..2] == bytes[..2] && Message::from_vec(&reply).is_ok());
                prop_assert_eq!(respond(&authority, &reply, Transport::Udp, 0), None, "two servers could answer each other for ever");
            }
        }
    }
}
