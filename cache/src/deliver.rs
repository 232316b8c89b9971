//! Answering a client's conditions and range from a response that the cache has (RFC 9110, 13 and 14).

use http::header::{
    CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, DATE, ETAG, IF_MODIFIED_SINCE,
    IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use selvedge_net::{Body, Refusal, Response, fields};

use crate::directives::number;
use crate::rules::Time;

/// Makes a 304, 206 or 416 of `response` if the request calls for one.
#[inline]
pub fn deliver(request: &Parts, response: &mut Response) {
    let asks = request.headers.keys().any(|name| matches!(*name, IF_NONE_MATCH | IF_MODIFIED_SINCE | RANGE));
    if !asks || response.status() != StatusCode::OK {
        return;
    }
    if is_unmodified(&request.headers, response.headers()) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = Body::empty();
        for name in [CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE] {
            response.headers_mut().remove(name);
        }
    } else if request.method == Method::GET && range_applies(&request.headers, response.headers()) {
        cut(&request.headers, response);
    }
}

fn is_unmodified(request: &HeaderMap, response: &HeaderMap) -> bool {
    fn opaque(tag: &[u8]) -> &[u8] {
        tag.strip_prefix(b"W/").unwrap_or(tag)
    }
    if request.contains_key(IF_NONE_MATCH) {
        let current = response.get(ETAG).map(|tag| opaque(tag.as_bytes()));
        return fields::list(request, &IF_NONE_MATCH).any(|tag| tag == b"*" || Some(opaque(tag)) == current);
    }
    // RFC 9111, 4.3.2.
    let modified = Time::of_field(response, &LAST_MODIFIED).or_else(|| Time::of_field(response, &DATE));
    modified.zip(Time::of_field(request, &IF_MODIFIED_SINCE)).is_some_and(|(modified, since)| modified <= since)
}

fn range_applies(request: &HeaderMap, response: &HeaderMap) -> bool {
    request.get(IF_RANGE).is_none_or(|validator| {
        let strong = !validator.as_bytes().starts_with(b"W/");
        strong && [ETAG, LAST_MODIFIED].iter().any(|name| response.get(name) == Some(validator))
    })
}

fn cut(request: &HeaderMap, response: &mut Response) {
    let (Some(range), Body::Whole(whole)) = (request.get(RANGE), response.body()) else { return };
    let length = whole.len();
    let content_range = match ByteRange::resolve(range.as_bytes(), length as u64) {
        ByteRange::Ignored => return,
        ByteRange::Unsatisfiable => {
            *response = Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, "The range is outside the content.").into();
            format!("bytes */{length}")
        }
        ByteRange::Part { first, last } => {
            let part = whole.slice(first as usize..=last as usize);
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            response.headers_mut().insert(CONTENT_LENGTH, part.len().into());
            *response.body_mut() = Body::Whole(part);
            format!("bytes {first}-{last}/{length}")
        }
    };
    response.headers_mut().extend(HeaderValue::try_from(content_range).map(|value| (CONTENT_RANGE, value)));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteRange {
    /// The field is malformed or asks for several ranges. The whole content is a valid answer to both.
    Ignored,
    Unsatisfiable,
    Part {
        first: u64,
        last: u64,
    },
}

impl ByteRange {
    /// What a `Range` field means for content of `length` bytes.
    pub fn resolve(field: &[u8], length: u64) -> Self {
        let parse = || {
            let (_, set) = field.split_at_checked(6).filter(|(unit, _)| unit.eq_ignore_ascii_case(b"bytes="))?;
            let mut ranges = fields::members(set);
            let only = ranges.next().filter(|_| ranges.next().is_none())?;
            let end = length.checked_sub(1)?;
            let dash = only.iter().position(|&byte| byte == b'-')?;
            match (&only[..dash], &only[dash + 1..]) {
                (b"", count) => Some((length.saturating_sub(number(count)?), end)),
                (first, b"") => Some((number(first)?, end)),
                (first, last) => {
                    let (first, last) = (number(first)?, number(last)?);
                    (first <= last).then_some((first, last.min(end)))
                }
            }
        };
        match parse() {
            None => Self::Ignored,
            Some((first, _)) if first >= length => Self::Unsatisfiable,
            Some((first, last)) => Self::Part { first, last },
        }
    }
}
