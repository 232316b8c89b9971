//! The records that steering makes.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::Lookup;
use crate::STEERED_TTL;
use crate::overlay::Target;
use crate::steering::{Addresses, Wanted};

/// The data of A or AAAA records.
type Set = SmallVec<[SmallVec<[u8; 16]>; 8]>;

impl Lookup<'_, '_> {
    /// With their TTL.
    pub(super) fn steer(&mut self, target: Target<'_>, v6: bool) -> Option<(u32, Set)> {
        let (mut addresses, steering) = (Addresses::new(), &self.dns.steering);
        let (ttl, scope) = match target {
            Target::Sites(site, claims) => {
                (STEERED_TTL, steering.steer(Wanted::of(site, claims, v6), self.client, &mut addresses)?)
            }
            Target::Pool(pool) => (pool.ttl, pool.steer(steering, v6, self.client, &mut addresses)),
        };
        self.scope = self.scope.max(scope);
        self.subject = match target {
            Target::Sites(site, _) => std::ptr::from_ref(site) as usize,
            Target::Pool(pool) => std::ptr::from_ref(pool) as usize,
        };
        let bytes = |address| match address {
            IpAddr::V4(address) => SmallVec::from_slice(&address.octets()),
            IpAddr::V6(address) => SmallVec::from_buf(address.octets()),
        };
        Some((ttl, addresses.into_iter().map(bytes).collect()))
    }

    /// The data of an HTTPS record for the name itself, with its protocols and addresses (RFC 9460).
    pub(super) fn service(&mut self, target: Target<'_>) -> Vec<u8> {
        let protocols =
            if self.dns.announces_http3.load(Relaxed) { b"\x06\x02h3\x02h2".as_slice() } else { b"\x03\x02h2" };
        let mut data = [b"\0\x01\0\0\x01\0", protocols].concat();
        for (key, v6) in [(4, false), (6, true)] {
            let hints = self.steer(target, v6).unwrap_or_default().1.concat();
            data.extend([0, key, 0, hints.len() as u8].iter().filter(|_| !hints.is_empty()).chain(&hints));
        }
        data
    }
}
