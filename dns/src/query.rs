//! Reading a query, without allocating.

use std::net::IpAddr;

use selvedge_zone::{kind, name};

pub(crate) const HEADER: usize = 12;
pub(crate) const CLASS_IN: u16 = 1;
pub(crate) const SUBNET: u16 = 8;
pub(crate) const COOKIE: u16 = 10;
pub(crate) const PADDING: u16 = 12;

pub(crate) struct Query<'a> {
    /// As the client wrote it.
    pub name: &'a [u8],
    pub kind: u16,
    pub class: u16,
    pub edns: Option<Edns<'a>>,
    /// With TSIG.
    pub is_signed: bool,
}

#[derive(Default)]
pub(crate) struct Edns<'a> {
    pub payload: u16,
    pub version: u8,
    pub wants_signatures: bool,
    /// It takes NXDOMAIN beside a compact denial (RFC 9824, 5.1).
    pub knows_compact_denial: bool,
    pub wants_padding: bool,
    pub subnet: Option<Subnet<'a>>,
    pub cookie: Option<&'a [u8]>,
    /// Some option is not valid.
    pub is_malformed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Subnet<'a> {
    /// As it came.
    pub option: &'a [u8],
    /// `None` if the client has asked that its address not be used.
    pub address: Option<IpAddr>,
}

#[inline]
fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    bytes.split_off(..length)
}

#[inline]
fn short(bytes: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(take(bytes, 2)?.try_into().ok()?))
}

impl<'a> Subnet<'a> {
    /// RFC 7871, 6.
    #[inline]
    fn read(option: &'a [u8]) -> Option<Self> {
        let (&[0, family @ (1 | 2), prefix, 0], given) = option.split_first_chunk()? else { return None };
        let mut octets = [0; 16];
        octets.get_mut(..given.len())?.copy_from_slice(given);
        let bits = u128::from_be_bytes(octets);
        let is_exact =
            given.len() == usize::from(prefix.div_ceil(8)) && bits.checked_shl(prefix.into()).unwrap_or(0) == 0;
        let address = if family == 1 { IpAddr::V4(((bits >> 96) as u32).into()) } else { IpAddr::V6(bits.into()) };
        (is_exact && (family == 2 || prefix <= 32)).then_some(Self { option, address: (prefix > 0).then_some(address) })
    }
}

impl<'a> Edns<'a> {
    #[inline]
    fn read_options(&mut self, mut options: &'a [u8]) -> Option<()> {
        while !options.is_empty() {
            let (code, length) = (short(&mut options)?, short(&mut options)?);
            match (code, take(&mut options, length.into())?) {
                (SUBNET, option) => self.subnet = Some(Subnet::read(option)?),
                (COOKIE, cookie) => {
                    self.cookie = self.cookie.or(Some(matches!(length, 8 | 16..=40).then_some(cookie)?))
                }
                (PADDING, _) => self.wants_padding = true,
                _ => {}
            }
        }
        Some(())
    }
}

impl<'a> Query<'a> {
    /// `None` unless it is whole and has one question.
    #[inline]
    pub fn read(message: &'a [u8]) -> Option<Self> {
        let mut rest = message.get(4..)?;
        let [1, answers, authorities, additions] =
            [short(&mut rest)?, short(&mut rest)?, short(&mut rest)?, short(&mut rest)?]
        else {
            return None;
        };
        let name = name::first(rest)?;
        rest = &rest[name.len()..];
        let mut query = Self { name, kind: short(&mut rest)?, class: short(&mut rest)?, edns: None, is_signed: false };
        for _ in 0..u32::from(answers) + u32::from(authorities) + u32::from(additions) {
            let is_root = rest.first() == Some(&0);
            while let length @ 1.. = take(&mut rest, 1)?[0] {
                take(&mut rest, if length < 64 { length.into() } else { 1 })?;
                if length >= 64 {
                    break;
                }
            }
            let (kind, payload, ttl) = (short(&mut rest)?, short(&mut rest)?, take(&mut rest, 4)?);
            let length = short(&mut rest)?;
            let data = take(&mut rest, length.into())?;
            query.is_signed |= kind == kind::TSIG;
            if kind == kind::OPT {
                (is_root && query.edns.is_none()).then_some(())?;
                let flags = Edns {
                    payload,
                    version: ttl[1],
                    wants_signatures: ttl[2] & 0x80 != 0,
                    knows_compact_denial: ttl[2] & 0x40 != 0,
                    ..Edns::default()
                };
                let edns = query.edns.insert(flags);
                edns.is_malformed = edns.version == 0 && edns.read_options(data).is_none();
            }
        }
        Some(query)
    }
}
