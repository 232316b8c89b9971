//! Hosted zones, and what steering goes by.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Digest, Host, Invalid, Name, written_as_text};
use crate::node::NameServer;
use crate::values::{Network, Secret, one_or_many};

/// A zone as DNS nodes are told of it. They download its records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Zone {
    pub name: Host,
    pub tenant: Name,
    /// A secondary has none until its first transfer.
    pub content: Option<ZoneContent>,
    pub settings: ZoneSettings,
    /// Hosts whose own addresses in the zone give way to steered ones.
    pub steered: BTreeSet<Host>,
    pub transfer_key: Option<TransferKey>,
    /// With any, it is signed with all.
    pub keys: Vec<ZoneKey>,
    /// When a secondary stops being served, in seconds since 1970.
    pub expires: Option<i64>,
}

impl Zone {
    pub fn new(name: Host, tenant: Name) -> Self {
        let (content, settings, steered, transfer_key, keys, expires) = Default::default();
        Self { name, tenant, content, settings, steered, transfer_key, keys, expires }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ZoneContent {
    /// Names it in the object store. No other content ever has the same.
    pub object: u64,
    pub digest: Digest,
    pub serial: u32,
    pub records: usize,
    pub longest_ttl: u32,
    pub is_signed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ZoneSettings {
    /// With any, the zone is a secondary, and is fetched from the first that answers.
    #[serde(deserialize_with = "one_or_many")]
    pub primaries: Vec<NameServer>,
    /// Servers that may fetch the zone with its key, and are notified of changes.
    #[serde(deserialize_with = "one_or_many")]
    pub secondaries: Vec<NameServer>,
}

/// For TSIG (RFC 8945), in both directions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TransferKey {
    pub name: Host,
    /// Such as `hmac-sha256`.
    pub algorithm: String,
    /// In base64.
    pub secret: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ZoneKey {
    /// Seconds since 1970.
    pub made: i64,
    /// PKCS #8, in hex.
    pub private: Secret,
}

/// A place on the earth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    /// Both in ten thousandths of a degree.
    latitude: i32,
    longitude: i32,
}
written_as_text!(Location, "Latitude and longitude in degrees, with a space between: 52.37 4.9.");

impl Location {
    pub fn new(latitude: f64, longitude: f64) -> Option<Self> {
        let fixed = |degrees: f64| (degrees * 1e4).round() as i32;
        (latitude.abs() <= 90.0 && longitude.abs() <= 180.0)
            .then(|| Self { latitude: fixed(latitude), longitude: fixed(longitude) })
    }

    /// The same for places within about 50 km.
    #[must_use]
    pub fn rounded(self) -> Self {
        let round = |fixed: i32| (fixed + 2500).div_euclid(5000) * 5000;
        Self { latitude: round(self.latitude), longitude: round(self.longitude) }
    }

    pub fn key(self) -> (i32, i32) {
        (self.latitude, self.longitude)
    }

    pub fn point(self) -> Spot {
        let [(north, level), (east, ahead)] =
            [self.latitude, self.longitude].map(|fixed| (fixed as f32 / 1e4).to_radians().sin_cos());
        Spot([level * ahead, level * east, north])
    }
}

/// A location in the form in which distances are quick to work out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spot([f32; 3]);

impl Spot {
    /// It grows with the distance.
    #[inline]
    pub fn remoteness(self, other: Self) -> f32 {
        (0..3).map(|axis| (self.0[axis] - other.0[axis]).powi(2)).sum()
    }

    /// Along the surface.
    pub fn kilometres(self, other: Self) -> f32 {
        2.0 * 6371.0 * (self.remoteness(other).sqrt() / 2.0).min(1.0).asin()
    }
}

impl FromStr for Location {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let numbers = text
            .trim()
            .split_once([',', ' '])
            .and_then(|(north, east)| Self::new(north.parse().ok()?, east.trim().parse().ok()?));
        numbers.ok_or_else(|| {
            Invalid(format!("{text:?} is not a latitude and a longitude in degrees, like \"52.37 4.9\""))
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", f64::from(self.latitude) / 1e4, f64::from(self.longitude) / 1e4)
    }
}

/// The operator's own choice for some clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkRule {
    pub network: IpNet,
    pub pops: Vec<Name>,
}
written_as_text!(NetworkRule, "A range, and then PoPs from the best on, with spaces between: 192.0.2.0/24 west east.");

impl FromStr for NetworkRule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut words = text.split_whitespace();
        let (Network(network), pops) =
            (words.next().unwrap_or_default().parse()?, words.map(str::parse).collect::<Result<Vec<_>, _>>()?);
        if !(1..=8).contains(&pops.len()) {
            return Err(Invalid(format!(
                "{text:?} is not a range with one to eight PoPs, like \"192.0.2.0/24 west east\""
            )));
        }
        Ok(Self { network: network.trunc(), pops })
    }
}

impl fmt::Display for NetworkRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.network.fmt(f)?;
        self.pops.iter().try_for_each(|pop| write!(f, " {pop}"))
    }
}
