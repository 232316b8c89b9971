//! Finding the range that an address is in, and how far around it the answer is the same.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

/// IPv4 addresses are mapped into IPv6.
#[inline]
pub fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}

pub(crate) type Span = RangeInclusive<u128>;

pub(crate) fn span(network: IpNet) -> Span {
    number(network.network())..=number(network.broadcast())
}

/// The shortest prefix of `address` that lies wholly within `same` (RFC 7871, 7.2.1).
#[inline]
pub(crate) fn scope(address: IpAddr, same: &Span) -> u8 {
    let (own, apart) = (number(address), |outside: Option<u128>| {
        outside.map_or(0, |outside| (outside ^ number(address)).leading_zeros() + 1)
    });
    debug_assert!(same.contains(&own));
    let length = apart(same.start().checked_sub(1)).max(apart(same.end().checked_add(1)));
    length.saturating_sub(if address.is_ipv4() { 96 } else { 0 }) as u8
}

#[inline]
pub(crate) fn both(one: &Span, other: &Span) -> Span {
    *one.start().max(other.start())..=*one.end().min(other.end())
}

/// Spans that do not overlap, each with a number.
#[derive(Default)]
pub(crate) struct Ranges {
    starts: Vec<u128>,
    rest: Vec<(u128, u32)>,
}

impl Ranges {
    /// Spans are apart or nested, as prefixes are. The innermost counts, and of equal ones the last.
    pub fn new(mut spans: Vec<(Span, u32)>) -> Self {
        spans.sort_by(|(one, _), (other, _)| one.start().cmp(other.start()).then(other.end().cmp(one.end())));
        let (mut ranges, mut open, mut next) = (Self::default(), Vec::<(u128, u32)>::new(), Some(0));
        for new in spans.into_iter().map(Some).chain([None]) {
            let start = new.as_ref().map(|(span, _)| *span.start());
            while let Some(&(end, value)) = open.last() {
                let is_over = start.is_none_or(|start| end < start);
                let last = if is_over { Some(end) } else { start.and_then(|start| start.checked_sub(1)) };
                if let Some((first, last)) = next.zip(last).filter(|(first, last)| first <= last) {
                    ranges.starts.push(first);
                    ranges.rest.push((last, value));
                    next = last.checked_add(1);
                }
                if open.pop_if(|_| is_over).is_none() {
                    break;
                }
            }
            next = start;
            open.extend(new.map(|(span, value)| (*span.end(), value)));
        }
        ranges
    }

    /// Its number if it is in one, and that span or else the gap that it is in.
    #[inline]
    pub fn find(&self, address: u128) -> (Option<u32>, Span) {
        let after = self.starts.partition_point(|&start| start <= address);
        match after.checked_sub(1).map(|at| (self.starts[at], self.rest[at])) {
            Some((start, (end, value))) if address <= end => (Some(value), start..=end),
            before => (
                None,
                before.map_or(0, |(_, (end, _))| end + 1)..=self.starts.get(after).map_or(u128::MAX, |next| next - 1),
            ),
        }
    }
}
