//! Where an address is, by a database in MaxMind's format.

use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use maxminddb::{MaxMindDbError, PathElement, Reader};

/// The default one knows nothing.
#[derive(Default)]
pub struct Geo(Option<Reader<Vec<u8>>>);

/// Clients are measured, steered and limited by /24, or by /48.
pub fn network_of(address: IpAddr) -> IpNet {
    IpNet::new_assert(address, if address.is_ipv4() { 24 } else { 48 }).trunc()
}

impl Geo {
    /// Its latitude and longitude if those are known, and the length of the prefix for which that holds.
    pub fn place(&self, address: IpAddr) -> Option<(Option<(f64, f64)>, u8)> {
        let record = self.0.as_ref()?.lookup(address).ok()?;
        let degrees = |name| {
            let nested = record.decode_path(&[PathElement::Key("location"), PathElement::Key(name)]).ok().flatten();
            nested.or_else(|| record.decode_path::<&str>(&[PathElement::Key(name)]).ok()??.parse().ok())
        };
        let network = record.network().ok()?;
        let prefix = network.prefix().saturating_sub(if network.is_ipv6() && address.is_ipv4() { 96 } else { 0 });
        Some((degrees("latitude").zip(degrees("longitude")), prefix))
    }

    pub fn open(path: &Path) -> Result<Self, MaxMindDbError> {
        Reader::open_readfile(path).map(Some).map(Self)
    }

    /// Its ISO 3166 code. MaxMind and DB-IP have that in one place, and IPinfo in another.
    pub fn country(&self, address: IpAddr) -> Option<&str> {
        let record = self.0.as_ref()?.lookup(address).ok()?;
        let at = |path: &[PathElement<'_>]| record.decode_path(path).ok().flatten();
        at(&[PathElement::Key("country"), PathElement::Key("iso_code")])
            .or_else(|| at(&[PathElement::Key("country_code")]))
    }
}
