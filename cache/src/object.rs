//! A stored response.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http::header::{AGE, AUTHORIZATION, CONTENT_LENGTH, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use selvedge_model::Tag;
use selvedge_net::{Body, Response};

use crate::rules::{Exchange, Terms, Time};
use crate::status::{CACHE_STATUS, Status};
use crate::vary::Variant;
use crate::{Key, Purged, Scope, Tier};

/// Whether a field lists purge tags. Those are for caches, and visitors do not get them.
pub fn is_tag_field(name: &HeaderName) -> bool {
    matches!(name.as_str(), "surrogate-key" | "cache-tag")
}

/// All that is known of a response before its body has arrived.
pub(crate) struct Head {
    pub status: StatusCode,
    /// Without the tag fields.
    pub headers: HeaderMap,
    tags: Box<[(HeaderName, HeaderValue)]>,
    pub terms: Terms,
    pub variant: Variant,
    pub sent: Time,
    /// No purge up to this number concerns it. At first, that is the last one before its fetch began.
    clear_until: AtomicU64,
}

impl Head {
    pub fn new(exchange: &Exchange<'_>, terms: Terms, last_purge: u64) -> Self {
        // Values are copied, because as parsed they keep a connection's whole read buffer alive.
        let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
        let (tags, headers): (Vec<_>, Vec<_>) = (exchange.response.iter())
            .filter(|(name, _)| *name != SET_COOKIE)
            .map(|(name, value)| (name.clone(), copy(value)))
            .partition(|(name, _)| is_tag_field(name));
        Self {
            status: exchange.status,
            headers: headers.into_iter().collect(),
            tags: tags.into(),
            terms,
            variant: Variant::of(exchange.request, exchange.response),
            sent: exchange.sent,
            clear_until: last_purge.into(),
        }
    }

    #[inline]
    pub fn suits(&self, request: &HeaderMap) -> bool {
        self.variant.matches(request) && (self.terms.for_authorized || !request.contains_key(AUTHORIZATION))
    }

    #[inline]
    pub fn is_usable(&self, scope: &Scope, key: &Key, now: Time) -> bool {
        self.terms.is_fresh(now) && self.purged(scope, key) == Purged::No
    }

    #[inline]
    pub fn purged(&self, scope: &Scope, key: &Key) -> Purged {
        let (clear_until, newest) = (self.clear_until.load(Relaxed), scope.marks.newest());
        if clear_until >= newest {
            return Purged::No;
        }
        let (host, target) = key.host_and_target();
        let tags = self.tags.iter().flat_map(|(_, line)| line.as_bytes().split(|&byte| Tag::is_separator(byte)));
        let verdict = scope.marks.judge(clear_until, host, target, tags);
        if verdict == Purged::No {
            self.clear_until.fetch_max(newest, Relaxed);
        }
        verdict
    }

    #[inline]
    pub fn respond(&self, headers: &HeaderMap, tier: Tier, body: Body) -> Response {
        let mut response = Response::new(body);
        *response.status_mut() = self.status;
        *response.headers_mut() = headers.clone();
        if tier != Tier::Edge {
            response.headers_mut().extend(self.tags.iter().cloned());
        }
        response
    }
}

pub(crate) struct Object {
    pub head: Arc<Head>,
    /// The head's fields as a hit sends them, so that a hit adds none.
    ready: HeaderMap,
    pub body: Bytes,
}

impl Object {
    pub fn new(head: Arc<Head>, body: Bytes, status: &Status) -> Self {
        let mut ready = head.headers.clone();
        if head.status != StatusCode::NO_CONTENT {
            ready.insert(CONTENT_LENGTH, body.len().into());
        }
        ready.insert(AGE, HeaderValue::from_static("0"));
        status.note_hit(&mut ready);
        Self { head, ready, body }
    }

    #[inline]
    pub fn respond(&self, tier: Tier, now: Time) -> Response {
        let mut response = self.head.respond(&self.ready, tier, Body::Whole(self.body.clone()));
        if let Some(age) = response.headers_mut().get_mut(AGE) {
            *age = self.head.terms.age_in_seconds(now).into();
        }
        response
    }

    /// The response as the origin would now send it whole, given the fields of its 304.
    pub fn confirmed(&self, confirmation: HeaderMap) -> Response {
        let mut response = self.head.respond(&self.head.headers, Tier::Shield, Body::Whole(self.body.clone()));
        response.headers_mut().remove(CACHE_STATUS);
        crate::rules::freshen(response.headers_mut(), confirmation);
        response
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let fields = self.ready.iter().chain(self.head.tags.iter().map(|(name, value)| (name, value)));
        let fields: usize = fields.map(|(name, value)| 256 + name.as_str().len() + value.len()).sum();
        512 + fields + self.head.variant.bytes() + self.body.len()
    }
}
