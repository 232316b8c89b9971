//! Which addresses count as private. Nothing here connects to anything.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use selvedge_model::{Fleet, Name, Settings};
use selvedge_upstream::{Guard, is_public};

#[test]
fn the_edges_of_each_special_range_are_classified() {
    let private = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.255 \
        169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.0 192.0.2.1 192.168.0.0 192.168.255.255 198.18.0.0 \
        198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.0 240.0.0.1 255.255.255.255 :: ::1 ::7f00:1 100::1 64:ff9b:1::1 \
        2001::1 2001:db8::1 3fff::1 fc00:: fdff::1 fe80::1 fec0::1 ff02::1";
    let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 \
        169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 \
        223.255.255.255 2001:200::1 2001:db9::1 2600::1 2a00::1";
    for (addresses, expected) in [(private, false), (public, true)] {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[test]
fn a_range_is_open_to_the_operator_alone_and_never_to_a_closed_service() {
    let allow_private = vec!["10.1.0.0/16".parse().unwrap(), "0.0.0.0/8".parse().unwrap()];
    let settings = Settings { allow_private, closed: vec!["10.1.0.9:9000".parse().unwrap()], ..Settings::default() };
    let guard = Guard::new(&Fleet { settings, ..Fleet::default() });
    let allows = |tenant: &Name, destination: &str| guard.check(tenant, destination.parse().unwrap()).is_ok();
    let (operator, customer) = (Name::operator(), "customer".parse().unwrap());
    assert!(allows(&operator, "10.1.0.9:80") && allows(&operator, "[::ffff:10.1.0.9]:80"));
    for closed in ["10.2.0.9:80", "10.1.0.9:9000", "[::ffff:10.1.0.9]:9000", "0.0.0.0:80"] {
        assert!(!allows(&operator, closed), "{closed}");
    }
    assert!(!allows(&customer, "10.1.0.9:80") && allows(&customer, "1.0.0.1:80"));
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn an_ipv4_address_inside_an_ipv6_one_counts_as_itself(first in prop::sample::select(&[1_u8, 10, 127, 100, 172, 224]), rest: [u8; 3]) {
        let inner = Ipv4Addr::new(first, rest[0], rest[1], rest[2]);
        let bits = u128::from(inner.to_bits());
        for outer in [inner.to_ipv6_mapped(), Ipv6Addr::from((0x64_ff9b << 96) | bits), Ipv6Addr::from((0x2002 << 112) | (bits << 80))] {
            prop_assert_eq!(is_public(IpAddr::V6(outer)), is_public(inner.into()));
        }
    }
}
