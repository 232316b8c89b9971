//! A stored response.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::header::{ACCEPT_RANGES, AGE, CONTENT_LENGTH, TRAILER};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use selvedge_model::Tag;
use selvedge_net::fields::{self, is_tag_field};
use selvedge_net::{Body, Response};
use serde::{Deserialize, Serialize};

use crate::deliver::{Outcome, Served, Stored};
use crate::key::host_and_target;
use crate::lineage::MADE_FROM;
use crate::reader::Reader;
use crate::rules::{Standing, Terms, Time, Wishes, strong_validator};
use crate::spool::Spool;
use crate::status::{CACHE_STATUS, Status};
use crate::vary::Variant;
use crate::{Key, Purged, Scope};

/// On a response that is served although it is no longer fresh. After a soft purge its `Age` would not show that, and
/// the cache below would take it for new.
pub(crate) const EXPIRED: HeaderName = HeaderName::from_static("selvedge-expired");

/// What the cache knows about a response besides its fields and its content.
#[derive(Serialize, Deserialize)]
pub(crate) struct Facts {
    pub status: u16,
    pub terms: Terms,
    pub variant: Variant,
    pub sent: Time,
    /// Names this very content, so that slices and compressed forms of two versions cannot mix.
    pub content: u128,
    /// No purge up to this number concerns it. At first, that is the last one before its fetch began.
    pub clear_until: AtomicU64,
}

/// All that is known of a response before its body has arrived.
pub(crate) struct Head {
    pub facts: Facts,
    /// As a hit sends them, so that a hit adds none: with our own `Cache-Status` and a place for `Age`.
    pub headers: HeaderMap,
    /// What a hit does not send as it came: the fields for purges, and the `Cache-Status` of the caches above.
    aside: Box<[(HeaderName, HeaderValue)]>,
    /// A write drops only the object with its own key. Up to this time, none has concerned this one under another.
    unwritten_until: AtomicU64,
    /// A plugin has made it from other responses.
    is_made: bool,
}

impl Head {
    /// `fields` should be slices of one buffer: as parsed, they keep a connection's whole read buffer alive.
    pub fn new(
        facts: Facts,
        fields: impl ExactSizeIterator<Item = (HeaderName, HeaderValue)>,
        status: &Status,
    ) -> Self {
        let (mut headers, mut aside) = (HeaderMap::with_capacity(fields.len() + 2), Vec::new());
        for (name, value) in fields {
            let is_for_purges = is_tag_field(&name) || name == MADE_FROM;
            if is_for_purges || name == CACHE_STATUS {
                aside.push((name.clone(), value.clone()));
            }
            // Trailers are not stored (RFC 9111, 3.1).
            if !is_for_purges && name != TRAILER {
                headers.append(name, value);
            }
        }
        headers.insert(AGE, HeaderValue::from_static("0"));
        fields::extend_list(&mut headers, CACHE_STATUS, status.hit.clone());
        let (unwritten_until, is_made) = (facts.sent.0.into(), aside.iter().any(|(name, _)| name == MADE_FROM));
        Self { facts, headers, aside: aside.into(), unwritten_until, is_made }
    }

    /// The fields as they came.
    pub fn fields(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        let plain = self.headers.iter().filter(|(name, _)| !matches!(name.as_str(), "age" | "cache-status"));
        plain.chain(self.aside.iter().map(|(name, value)| (name, value)))
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.facts.status).unwrap_or_default()
    }

    /// Whether any part of the content can be fetched again, and be known for the same version.
    pub fn can_refetch(&self) -> bool {
        self.status() == StatusCode::OK
            && self.headers.contains_key(CONTENT_LENGTH)
            && fields::lists(&self.headers, &ACCEPT_RANGES, "bytes")
            && strong_validator(&self.headers).is_some()
    }

    #[inline]
    pub fn standing(&self, scope: &Scope, key: &Key, wishes: &Wishes, now: Time) -> Standing {
        match self.purged(scope, key) {
            Purged::Hard => Standing::Void,
            purged => self.facts.terms.standing(wishes, purged == Purged::Soft, now),
        }
    }

    #[inline]
    pub fn stored(&self, reader: Option<Box<Reader>>) -> Stored {
        Stored { content: self.facts.content, terms: Some(self.facts.terms), reader }
    }

    fn words(&self, is_wanted: fn(&HeaderName) -> bool, is_separator: fn(u8) -> bool) -> impl Iterator<Item = &[u8]> {
        let lines = self.aside.iter().filter(move |(name, _)| is_wanted(name));
        lines.flat_map(move |(_, line)| line.as_bytes().split(move |&byte| is_separator(byte)))
    }

    fn made_from(&self) -> impl Iterator<Item = &str> {
        self.words(|name| name == MADE_FROM, |byte| byte == b' ').filter_map(|url| str::from_utf8(url).ok())
    }

    #[inline]
    pub fn purged(&self, scope: &Scope, key: &Key) -> Purged {
        let (writes, until) = (&scope.marks.writes, &self.unwritten_until);
        if writes.are_newer_than(until)
            && (self.is_made || key.is_extended())
            && writes.concern(self.made_from().chain([key.url()]), until)
        {
            return Purged::Hard;
        }
        let (clear_until, newest) = (self.facts.clear_until.load(Relaxed), scope.marks.newest());
        if clear_until >= newest {
            return Purged::No;
        }
        let urls = [key.url()].into_iter().chain(self.made_from()).map(host_and_target);
        let verdict = scope.marks.judge(clear_until, urls, self.words(is_tag_field, Tag::is_separator));
        if verdict == Purged::No {
            self.facts.clear_until.fetch_max(newest, Relaxed);
        }
        verdict
    }

    /// The head for anyone but the client whose request fetched it, with `member` as our `Cache-Status`.
    pub fn respond(&self, member: &HeaderValue, now: Time) -> Response {
        let mut response = Response::default();
        *response.status_mut() = self.status();
        let headers = response.headers_mut();
        headers.clone_from(&self.headers);
        headers.insert(AGE, self.facts.terms.age_in_seconds(now).into());
        headers.remove(CACHE_STATUS);
        headers.extend(self.aside.iter().cloned());
        fields::extend_list(headers, CACHE_STATUS, member.clone());
        response
    }
}

#[derive(Clone)]
pub(crate) enum Content {
    Whole(Bytes),
    /// In slices, of which some may be missing. The spool is there while the fetch goes on.
    Sliced {
        length: Option<u64>,
        spool: Weak<Spool>,
    },
}

#[derive(Clone)]
pub(crate) struct Object {
    pub head: Arc<Head>,
    pub content: Content,
}

impl Object {
    /// For a visitor, if the content is whole.
    #[inline]
    pub fn hit(&self, now: Time) -> Option<Served> {
        let Content::Whole(bytes) = &self.content else { return None };
        let mut response = Response::new(Body::Whole(bytes.clone()));
        *response.status_mut() = self.head.status();
        *response.headers_mut() = self.head.headers.clone();
        if let Some(age) = response.headers_mut().get_mut(AGE) {
            *age = self.head.facts.terms.age_in_seconds(now).into();
        }
        Some(Served::stored(response, Outcome::Hit, self.head.stored(None)))
    }

    pub fn length(&self) -> Option<u64> {
        match &self.content {
            Content::Whole(bytes) => Some(bytes.len() as u64),
            Content::Sliced { length, .. } => *length,
        }
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let fields: usize = self.head.fields().map(|(name, value)| 144 + name.as_str().len() + value.len()).sum();
        let content = if let Content::Whole(bytes) = &self.content { bytes.len() } else { 0 };
        640 + fields + self.head.facts.variant.bytes() + content
    }
}
