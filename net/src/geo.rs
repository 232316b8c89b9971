//! Where an address is, by a database in MaxMind's format.

use std::net::IpAddr;
use std::path::Path;

use maxminddb::{MaxMindDbError, PathElement, Reader};

/// The default one knows nothing.
#[derive(Default)]
pub struct Geo(Option<Reader<Vec<u8>>>);

impl Geo {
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
