//! What may be stored, and when it may be used (RFC 9111, 3 and 4; RFC 5861).

use std::time::{SystemTime, UNIX_EPOCH};

use http::header::{
    AGE, AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, COOKIE, DATE, ETAG, EXPIRES,
    LAST_MODIFIED, SET_COOKIE, VARY,
};
use http::{HeaderMap, HeaderName, StatusCode};
use selvedge_model::rule::{CacheRule, Shared};
use selvedge_net::fields;
use serde::{Deserialize, Serialize};

use crate::directives::{Directives, seconds};
use crate::video::Lifetime;

/// The longest that a response is taken to be fresh only because it has not changed for long.
const MAX_GUESS_MS: u64 = 24 * 3600 * 1000;

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    #[inline]
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// A field with one valid date, in any of the three forms and any letter case (4.2).
    pub fn of_field(headers: &HeaderMap, name: &HeaderName) -> Option<Self> {
        let mut lines = headers.get_all(name).iter();
        let text = lines.next().filter(|_| lines.next().is_none())?.to_str().ok()?;
        let capitalised = || {
            let starts_word = [true].into_iter().chain(text.bytes().map(|byte| !byte.is_ascii_alphabetic()));
            let recased = |(letter, first): (char, bool)| {
                if first { letter.to_ascii_uppercase() } else { letter.to_ascii_lowercase() }
            };
            text.chars().zip(starts_word).map(recased).collect::<String>().replace("Gmt", "GMT")
        };
        httpdate::parse_http_date(text).or_else(|_| httpdate::parse_http_date(&capitalised())).ok().map(Self::from)
    }

    pub(crate) fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let elapsed = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(elapsed.as_secs() * 1000 + u64::from(elapsed.subsec_millis()))
    }
}

/// A GET and its answer.
pub struct Exchange<'a> {
    pub request: &'a HeaderMap,
    pub status: StatusCode,
    pub response: &'a HeaderMap,
    pub sent: Time,
    pub received: Time,
}

/// Why a response is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unstorable {
    #[error("its status is about this request alone, or is unknown")]
    Status,
    #[error("it or its request says no-store")]
    NoStore,
    #[error("it is private")]
    Private,
    #[error("it sets a cookie")]
    Cookie,
    #[error("its request has credentials, and it is not marked public")]
    Credentials,
    #[error("it varies on everything")]
    Vary,
    #[error("it states no lifetime, and none can be assumed")]
    NoLifetime,
    #[error("it is stale already, and has no validator")]
    Stale,
    #[error("it was made from something that is not stored, or is incomplete")]
    Source,
}

/// The conditions on which a stored response may be reused. Periods are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// When the origin made it, by our clock.
    born: Time,
    lifetime: u64,
    while_revalidating: u64,
    if_error: u64,
    /// Whether a client may ask to have it stale (4.2.4).
    may_be_stale: bool,
    /// Whether it may answer a request that has credentials (3.5).
    for_authorized: bool,
    /// Its lifetime is a guess, which is never made for a request that may be personal.
    guessed: bool,
}

/// What a request's `Cache-Control` asks for (5.2.1).
#[derive(Default)]
pub struct Wishes(pub(crate) Option<Box<Directives>>);

impl Wishes {
    #[inline]
    pub fn of(rule: &CacheRule, request: &HeaderMap) -> Self {
        Self(
            (request.contains_key(CACHE_CONTROL) && !rule.ignore_request_directives)
                .then(|| Box::new(Directives::of(request))),
        )
    }

    pub(crate) fn has(&self, wish: impl FnOnce(&Directives) -> bool) -> bool {
        self.0.as_deref().is_some_and(wish)
    }

    /// Whether a response that was fetched for somebody else, or before the request came, may not do.
    pub(crate) fn are_particular(&self) -> bool {
        self.has(|says| says.no_cache || says.no_store || says.max_age.is_some() || says.min_fresh.is_some())
    }
}

/// What a stored response is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Usable,
    /// It may be used while it is revalidated for later requests.
    Lapsed,
    /// It must be revalidated first.
    Stale,
    /// It is fresh, but not as fresh as the request wants.
    Unwanted,
    /// It must be fetched again.
    Void,
}

pub(crate) fn may_be_personal(rule: &CacheRule, request: &HeaderMap) -> bool {
    (request.contains_key(COOKIE) && rule.key.cookies.is_none())
        || (request.contains_key(AUTHORIZATION) && !rule.share.contains(&Shared::Authorized))
}

impl Terms {
    /// With their freshness ended, if it had not yet.
    #[must_use]
    pub fn expired(self, now: Time) -> Self {
        Self { lifetime: self.lifetime.min(now.since(self.born)), ..self }
    }

    /// For content that is of use only as long as `other` is.
    #[must_use]
    pub(crate) fn within_those_of(self, other: Self) -> Self {
        Self {
            lifetime: self.lifetime.min(Time(other.born.0 + other.lifetime).since(self.born)),
            while_revalidating: self.while_revalidating.min(other.while_revalidating),
            if_error: self.if_error.min(other.if_error),
            may_be_stale: self.may_be_stale && other.may_be_stale,
            ..self
        }
    }

    pub(crate) fn seconds_left(&self, now: Time) -> u64 {
        Time(self.born.0 + self.lifetime).since(now) / 1000
    }

    pub fn must_be_revalidated(&self) -> bool {
        !self.may_be_stale
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        now.since(self.born) < self.lifetime
    }

    pub fn age_in_seconds(&self, now: Time) -> u64 {
        now.since(self.born) / 1000
    }

    pub fn lifetime_in_seconds(&self) -> u64 {
        self.lifetime / 1000
    }

    #[inline]
    pub fn allow(&self, rule: &CacheRule, request: &HeaderMap) -> bool {
        (self.for_authorized || !request.contains_key(AUTHORIZATION))
            && !(self.guessed && may_be_personal(rule, request))
    }

    /// `expired` says that a soft purge has ended its freshness early.
    #[inline]
    pub fn standing(&self, wishes: &Wishes, expired: bool, now: Time) -> Standing {
        let (age, fresh) = (now.since(self.born), !expired && self.is_fresh(now));
        let unwanted = wishes.has(|says| {
            says.no_cache
                || says.max_age.is_some_and(|most| age > most * 1000 || most == 0)
                || says.min_fresh.is_some_and(|least| age + least * 1000 > self.lifetime)
        });
        let tolerated = wishes.has(|says| says.max_stale.is_some_and(|most| age <= self.lifetime + most * 1000));
        let wants_fresh = wishes.has(|says| says.max_age.is_some());
        match (fresh, unwanted) {
            (true, false) => Standing::Usable,
            (true, true) => Standing::Unwanted,
            (false, false) if tolerated && self.may_be_stale && !expired => Standing::Usable,
            (false, false) if !wants_fresh && self.within(self.while_revalidating, now) => Standing::Lapsed,
            (false, _) => Standing::Stale,
        }
    }

    /// Whether it may stand in for an error (RFC 5861, 4).
    pub fn covers_error(&self, wishes: &Wishes, now: Time) -> bool {
        let asked = wishes.0.as_ref().and_then(|says| says.stale_if_error).filter(|_| self.may_be_stale);
        self.within(self.if_error.max(asked.unwrap_or(0) * 1000), now)
    }

    fn within(&self, grace: u64, now: Time) -> bool {
        grace > 0 && now.since(self.born) < self.lifetime + grace
    }
}

impl Exchange<'_> {
    /// Also returns the fields that must be left out of the stored copy.
    pub fn terms(&self, rule: &CacheRule) -> Result<(Terms, Vec<HeaderName>), Unstorable> {
        self.terms_with(rule, None, None)
    }

    /// For a response that was made from `original`, whose lifetime it has unless it states a shorter one.
    pub(crate) fn terms_after(
        &self,
        rule: &CacheRule,
        original: Option<Terms>,
    ) -> Result<(Terms, Vec<HeaderName>), Unstorable> {
        self.terms_with(rule, original, None)
    }

    /// A rule's own `ttl` wins over a video's.
    pub(crate) fn terms_with(
        &self,
        rule: &CacheRule,
        original: Option<Terms>,
        video: Option<Lifetime>,
    ) -> Result<(Terms, Vec<HeaderName>), Unstorable> {
        let mut says = Directives::of_response(self.response);
        let shares = |kind| rule.share.contains(&kind);
        if shares(Shared::SetCookie) {
            says.withheld.push(SET_COOKIE);
        }
        let for_authorized =
            says.public || says.s_maxage.is_some() || says.must_revalidate || shares(Shared::Authorized);
        let status = self.status.as_u16();
        let refusals = [
            (
                matches!(status, ..200 | 206 | 304 | 408 | 411..=413 | 416 | 417 | 421 | 425 | 428 | 429 | 431 | 511),
                Unstorable::Status,
            ),
            (says.must_understand && self.status.canonical_reason().is_none(), Unstorable::Status),
            ((says.no_store && !says.must_understand) || Directives::of(self.request).no_store, Unstorable::NoStore),
            (says.private && !shares(Shared::Private), Unstorable::Private),
            (self.response.contains_key(SET_COOKIE) && !says.withheld.contains(&SET_COOKIE), Unstorable::Cookie),
            (self.request.contains_key(AUTHORIZATION) && !for_authorized, Unstorable::Credentials),
            (
                fields::list(self.response, &VARY).any(|name| name == b"*" || HeaderName::from_bytes(name).is_err()),
                Unstorable::Vary,
            ),
        ];
        if let Some((_, why)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(why);
        }

        let overridden = rule.ttl.filter(|_| is_lasting(status)).map(|ttl| u64::from(ttl) * 1000);
        let is_fleeting = overridden.is_none() && matches!(video, Some(Lifetime::Exactly(_)));
        let video = video.filter(|_| overridden.is_none()).and_then(|lifetime| match lifetime {
            Lifetime::AtLeast(least) if self.stated_lifetime(&says) > Some(least + self.initial_age()) => None,
            Lifetime::Exactly(milliseconds) | Lifetime::AtLeast(milliseconds) => Some(milliseconds),
        });
        let overridden = overridden.or(video);
        let stated = overridden.or_else(|| self.stated_lifetime(&says));
        let lifetime = stated
            .or(original.map(|original| original.lifetime))
            .or_else(|| self.guessed_lifetime(rule, &says))
            .ok_or(Unstorable::NoLifetime)?;
        // `s-maxage` forbids serving stale too, but not against an extension in the same response that asks for it.
        let strict = says.must_revalidate || says.proxy_revalidate || (says.no_cache && overridden.is_none());
        let grace = |stated: Option<u64>, ours: Option<u32>| {
            stated.or(ours.map(u64::from)).filter(|_| !strict).unwrap_or(0) * 1000
        };
        let terms = Terms {
            born: Time(self.received.0.saturating_sub(if video.is_some() { 0 } else { self.initial_age() })),
            lifetime,
            while_revalidating: if is_fleeting {
                0
            } else {
                grace(says.stale_while_revalidate, rule.stale_while_revalidate)
            },
            if_error: grace(says.stale_if_error, rule.stale_if_error),
            may_be_stale: !strict && says.s_maxage.is_none(),
            for_authorized: for_authorized && original.is_none_or(|original| original.for_authorized),
            guessed: original.map_or(stated.is_none(), |original| original.guessed),
        };
        let terms = original.map_or(terms, |original| terms.within_those_of(original));
        let of_use = terms.is_fresh(self.received)
            || terms.within(terms.while_revalidating.max(terms.if_error), self.received)
            || (has_validator(self.response) && self.status == StatusCode::OK);
        if of_use { Ok((terms, says.withheld)) } else { Err(Unstorable::Stale) }
    }

    /// Whether a message that adds to a stored response, such as a 304 or a slice, may itself be shared. It need not
    /// repeat the lifetime.
    pub fn may_be_added(rule: &CacheRule, request: &HeaderMap, response: &HeaderMap) -> bool {
        let now = Time::now();
        let verdict = Exchange { request, status: StatusCode::OK, response, sent: now, received: now }.terms(rule);
        matches!(verdict, Ok(_) | Err(Unstorable::NoLifetime | Unstorable::Stale))
    }

    fn date(&self) -> Time {
        Time::of_field(self.response, &DATE).unwrap_or(self.received)
    }

    /// 4.2.1. A date that cannot be read is in the past (5.3).
    fn stated_lifetime(&self, says: &Directives) -> Option<u64> {
        if says.no_cache {
            return Some(0);
        } else if let Some(seconds) = says.s_maxage.or(says.max_age) {
            return Some(seconds * 1000);
        }
        self.response.get(EXPIRES).filter(|_| !says.targeted)?;
        Some(Time::of_field(self.response, &EXPIRES).map_or(0, |expires| expires.since(self.date())))
    }

    /// 4.2.2. With nothing to go by, a response that can be revalidated is kept, but never fresh.
    fn guessed_lifetime(&self, rule: &CacheRule, says: &Directives) -> Option<u64> {
        let status = self.status.as_u16();
        let by_default = is_lasting(status) || matches!(status, 404 | 405 | 410 | 414 | 501);
        if !(by_default || says.public) || may_be_personal(rule, self.request) {
            return None;
        }
        let ours = if matches!(status, 404 | 410) {
            rule.negative_ttl
        } else {
            rule.default_ttl.filter(|_| is_lasting(status))
        };
        let unchanged_for =
            || Time::of_field(self.response, &LAST_MODIFIED).map(|modified| self.date().since(modified));
        let guess = ours.map(|ttl| u64::from(ttl) * 1000).or_else(|| Some((unchanged_for()? / 10).min(MAX_GUESS_MS)));
        guess.or_else(|| has_validator(self.response).then_some(0))
    }

    /// 4.2.3. Without an `Age` the response is first-hand, so the time that it took to make does not age it.
    pub(crate) fn initial_age(&self) -> u64 {
        let apparent = self.received.since(self.date()) / 1000 * 1000;
        let stated = fields::list(self.response, &AGE).next().and_then(seconds);
        apparent.max(stated.map_or(0, |age| age * 1000 + self.received.since(self.sent)))
    }
}

/// Success, and redirects that are meant to stay.
fn is_lasting(status: u16) -> bool {
    matches!(status, 200 | 203 | 204 | 300 | 301 | 308)
}

pub(crate) fn has_validator(response: &HeaderMap) -> bool {
    response.contains_key(ETAG) || response.contains_key(LAST_MODIFIED)
}

/// What tells this very sequence of bytes from any other for the same URL (RFC 9110, 8.8).
pub(crate) fn strong_validator(response: &HeaderMap) -> Option<&http::HeaderValue> {
    if let Some(tag) = response.get(ETAG) {
        return tag.as_bytes().starts_with(b"\"").then_some(tag);
    }
    let (modified, date) = (Time::of_field(response, &LAST_MODIFIED)?, Time::of_field(response, &DATE)?);
    response.get(LAST_MODIFIED).filter(|_| modified < date)
}

pub(crate) fn opaque_tag(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

/// Whether a 304 is about the stored response (4.3.4).
pub fn confirms(stored: &HeaderMap, confirmation: &HeaderMap) -> bool {
    let both = |name| stored.get(&name).zip(confirmation.get(&name));
    match both(ETAG) {
        Some((old, new)) => opaque_tag(old.as_bytes()) == opaque_tag(new.as_bytes()),
        None => both(LAST_MODIFIED).is_none_or(|(old, new)| old == new),
    }
}

/// The same for the answer to a HEAD, which was not asked about any version, and so has to name it (4.3.5).
pub fn describes(stored: &HeaderMap, answer: &HeaderMap) -> bool {
    let agrees = |name| answer.get(&name).is_none_or(|new| stored.get(&name) == Some(new));
    has_validator(answer) && agrees(ETAG) && agrees(LAST_MODIFIED)
}

/// Brings stored fields up to date with those of a confirmation, except the ones that describe the bytes (3.2).
pub fn freshen(stored: &mut HeaderMap, mut confirmation: HeaderMap) {
    for name in [CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_RANGE] {
        confirmation.remove(name);
    }
    for digest in ["content-digest", "content-md5"] {
        confirmation.remove(digest);
    }
    stored.remove(AGE);
    stored.remove(DATE);
    stored.extend(confirmation);
}
