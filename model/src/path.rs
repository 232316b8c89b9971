//! Matching routes against a request's path.
//!
//! The origin gets the path as it was sent, and will decode it. Routes therefore match the decoded path: otherwise
//! `/%61dmin` would slip past a filter on `/admin`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::glob::Glob;
use crate::names::{Invalid, written_as_text};

/// A path in which `*` stands for any run of characters, slashes included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    text: String,
    pub(crate) glob: Glob,
}
written_as_text!(PathPattern, "A path in which * stands for any run of characters, such as /api/* or /*.jpg.");

impl PathPattern {
    #[inline]
    pub fn matches(&self, path: &[u8]) -> bool {
        self.glob.matches(path)
    }
}

impl FromStr for PathPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !text.starts_with('/') {
            return Err(Invalid(format!("a path starts with a slash: write {:?}", format!("/{text}"))));
        }
        if text.contains(['?', '#']) || text.contains("//") {
            return Err(Invalid(format!("{text:?} can never match: a path has no query, fragment or doubled slash")));
        }
        let glob = Glob::with(text, |literal| percent_decode_str(literal).collect());
        Ok(Self { text: text.to_owned(), glob })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// The ways in which an origin may read a request's path. Each is percent-decoded, with doubled slashes merged.
#[derive(Debug, PartialEq, Eq)]
pub struct RoutePath<'a> {
    pub decoded: Cow<'a, [u8]>,
    /// With `.` and `..` resolved, if it has any. Origins differ on whether they do that.
    pub resolved: Option<Vec<u8>>,
    /// As URL parsers, Windows servers and servlet containers have it.
    others: Vec<Vec<u8>>,
}

impl<'a> RoutePath<'a> {
    /// What `judge` says of the path, unless that depends on how it is read.
    #[inline]
    pub fn unambiguous<T: PartialEq>(&self, judge: impl Fn(&[u8]) -> T) -> Option<T> {
        let mut others = self.resolved.iter().chain(&self.others);
        Some(judge(&self.decoded)).filter(|verdict| others.all(|other| judge(other) == *verdict))
    }

    pub fn new(path: &'a str) -> Self {
        let bytes = path.as_bytes();
        if !bytes.windows(2).any(|pair| matches!(pair, [b'%', _] | [_, b'\\' | b';'] | [b'/', b'/' | b'.'])) {
            return Self { decoded: bytes.into(), resolved: None, others: Vec::new() };
        }
        let (decoded, mut others) = (decode(path), Vec::new());
        let resolved = Some(resolve_dots(&decoded)).filter(|resolved| *resolved != decoded);
        if resolved.is_some() || path.starts_with("//") || path.contains('\\') {
            others.extend(Url::parse("http://host/").and_then(|base| base.join(path)).map(|url| decode(url.path())));
        }
        if decoded.contains(&b'\\') {
            let slashed = decoded.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect();
            others.push(resolve_dots(&merge_slashes(slashed)));
        }
        if path.contains(';') {
            let bare: Vec<_> = path.split('/').filter_map(|segment| segment.split(';').next()).collect();
            others.push(resolve_dots(&decode(&bare.join("/"))));
        }
        Self { decoded: decoded.into(), resolved, others }
    }
}

/// A target's path, and its query if it has one.
pub fn split_target(target: &str) -> (&str, Option<&str>) {
    target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)))
}

/// A target with the letters of its path in lower case, those that are percent-encoded too.
pub fn with_lowercase_path(target: &str) -> String {
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let mut pieces = path.split('%');
    let mut lower = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(letter @ b'A'..=b'Z') => lower.extend([char::from(letter)].into_iter().chain(piece[2..].chars())),
            _ => lower.extend(["%", piece]),
        }
    }
    lower.to_ascii_lowercase() + query
}

fn decode(path: &str) -> Vec<u8> {
    merge_slashes(percent_decode_str(path).collect())
}

fn merge_slashes(mut path: Vec<u8>) -> Vec<u8> {
    path.dedup_by(|next, previous| *next == b'/' && *previous == b'/');
    path
}

/// RFC 3986, 5.2.4.
fn resolve_dots(path: &[u8]) -> Vec<u8> {
    let mut kept: Vec<&[u8]> = Vec::new();
    let mut ends_in_dots = false;
    for segment in path.split(|&byte| byte == b'/') {
        ends_in_dots = matches!(segment, b"." | b"..");
        if !ends_in_dots {
            kept.push(segment);
        } else if segment == b".." && kept.len() > 1 {
            kept.pop();
        }
    }
    if ends_in_dots {
        kept.push(b"");
    }
    kept.join(&b'/')
}
