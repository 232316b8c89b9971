//! Types of record.

use domain::base::iana::Rtype;

pub const A: u16 = 1;
pub const NS: u16 = 2;
pub const CNAME: u16 = 5;
pub const SOA: u16 = 6;
pub const PTR: u16 = 12;
pub const MX: u16 = 15;
pub const TXT: u16 = 16;
pub const AAAA: u16 = 28;
pub const LOC: u16 = 29;
pub const SRV: u16 = 33;
pub const NAPTR: u16 = 35;
pub const CERT: u16 = 37;
pub const DNAME: u16 = 39;
pub const OPT: u16 = 41;
pub const DS: u16 = 43;
pub const RRSIG: u16 = 46;
pub const NSEC: u16 = 47;
pub const DNSKEY: u16 = 48;
pub const NSEC3: u16 = 50;
pub const NSEC3PARAM: u16 = 51;
pub const SVCB: u16 = 64;
pub const HTTPS: u16 = 65;
pub const SPF: u16 = 99;
/// Stands in an NSEC record for a name that does not exist (RFC 9824).
pub const NXNAME: u16 = 128;
pub const TSIG: u16 = 250;
pub const IXFR: u16 = 251;
pub const AXFR: u16 = 252;
pub const ANY: u16 = 255;
pub const URI: u16 = 256;

pub fn parse(text: &str) -> Option<u16> {
    match text {
        "A" => Some(A),
        _ => text.to_ascii_uppercase().parse().ok().map(Rtype::to_int),
    }
}

pub fn text(kind: u16) -> String {
    Rtype::from_int(kind).to_string()
}

/// It is only asked for, or describes a message (RFC 6895, 3.1).
pub fn is_meta(kind: u16) -> bool {
    matches!(kind, 0 | OPT | 128..=255)
}

/// For a type whose data has names: how many bytes come before them, and how many they are.
#[inline]
pub fn names_in(kind: u16) -> Option<(usize, usize)> {
    const MINFO: u16 = 14;
    const RP: u16 = 17;
    const AFSDB: u16 = 18;
    const RT: u16 = 21;
    const KX: u16 = 36;
    match kind {
        // 3 to 9 are the mail types of RFC 1035.
        NS | 3..=5 | 7..=9 | PTR | DNAME => Some((0, 1)),
        SOA | MINFO | RP => Some((0, 2)),
        MX | AFSDB | RT | KX => Some((2, 1)),
        SRV => Some((6, 1)),
        _ => None,
    }
}

/// Only the names in the types of RFC 1035 may be (RFC 3597, 4).
#[inline]
pub fn is_compressible(kind: u16) -> bool {
    kind <= MX
}
