//! Byte ranges and conditions (RFC 9110, 13 and 14).

use std::ops::Range;

use http::HeaderMap;
use http::header::{CONTENT_RANGE, DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE};
use selvedge_net::fields;

use crate::directives::number;
use crate::rules::{Time, opaque_tag, strong_validator};

/// Content that is longer than this is stored, and fetched again, in pieces of this length.
pub const SLICE: u64 = 1 << 20;

/// The one range that a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Wanted {
    From { first: u64, last: Option<u64> },
    Last(u64),
}

impl Wanted {
    /// `None` if the field is malformed or asks for several ranges. The whole content is a valid answer to both.
    pub fn parse(field: &[u8]) -> Option<Self> {
        let (_, set) = field.split_at_checked(6).filter(|(unit, _)| unit.eq_ignore_ascii_case(b"bytes="))?;
        let mut ranges = fields::members(set);
        match fields::split_at(ranges.next().filter(|_| ranges.next().is_none())?, b'-') {
            (b"", count) => number(count?).map(Self::Last),
            (first, Some(b"")) => Some(Self::From { first: number(first)?, last: None }),
            (first, last) => {
                let (first, last) = (number(first)?, number(last?)?);
                (first <= last).then_some(Self::From { first, last: Some(last) })
            }
        }
    }

    pub fn of(request: &HeaderMap) -> Option<Self> {
        Self::parse(request.get(RANGE)?.as_bytes())
    }

    /// Of a request whose `If-Range`, if any, holds for this response (13.1.5).
    pub fn given(request: &HeaderMap, response: &HeaderMap) -> Option<Self> {
        let holds = |validator| {
            let modified = response
                .get(LAST_MODIFIED)
                .filter(|_| Time::of_field(response, &LAST_MODIFIED) < Time::of_field(response, &DATE));
            [strong_validator(response), modified].contains(&Some(validator))
        };
        Self::of(request).filter(|_| request.get(IF_RANGE).is_none_or(holds))
    }

    /// Empty if no byte of the content is in it.
    pub fn within(self, length: u64) -> Range<u64> {
        match self {
            Self::From { first, last } => first..last.map_or(length, |last| last.saturating_add(1).min(length)),
            Self::Last(count) => length.saturating_sub(count)..length,
        }
    }
}

/// The bytes of a slice.
pub(crate) fn slice(index: u64, length: u64) -> Range<u64> {
    index * SLICE..(index * SLICE).saturating_add(SLICE).min(length)
}

/// The bytes that a 206 holds, and the length of the whole.
pub(crate) fn content_range(response: &HeaderMap) -> Option<(Range<u64>, u64)> {
    let (range, length) = fields::split_at(response.get(CONTENT_RANGE)?.as_bytes().strip_prefix(b"bytes ")?, b'/');
    let (first, last) = fields::split_at(range, b'-');
    let (first, last, length) = (number(first)?, number(last?)?, number(length?)?);
    (first <= last && last < length && length < 1 << 60).then(|| (first..last + 1, length))
}

/// Whether the client already has this response (13.1.2, 13.1.3; RFC 9111, 4.3.2).
pub fn is_unmodified(request: &HeaderMap, response: &HeaderMap) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        let current = response.get(ETAG).map(|tag| opaque_tag(tag.as_bytes()));
        return fields::list(request, &IF_NONE_MATCH).any(|tag| tag == b"*" || Some(opaque_tag(tag)) == current);
    }
    let Some(since) = Time::of_field(request, &IF_MODIFIED_SINCE) else { return false };
    let modified = if response.contains_key(LAST_MODIFIED) { LAST_MODIFIED } else { DATE };
    Time::of_field(response, &modified).is_some_and(|modified| modified <= since)
}
