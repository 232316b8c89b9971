//! What may be stored, and for how long (RFC 9111, 3 and 4.2).

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use http::header::{AGE, AUTHORIZATION, CONTENT_LENGTH, DATE, ETAG, EXPIRES, LAST_MODIFIED, SET_COOKIE, VARY};
use http::{HeaderMap, HeaderName, StatusCode};
use selvedge_model::Shared;
use selvedge_net::fields;

use crate::directives::{Directives, seconds};

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    #[inline]
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub(crate) fn of_field(headers: &HeaderMap, name: &HeaderName) -> Option<Self> {
        httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok().map(Self::from)
    }

    fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let elapsed = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(elapsed.as_secs() * 1000 + u64::from(elapsed.subsec_millis()))
    }
}

/// What a route shares beyond what the standard allows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sharing {
    pub authorized: bool,
    pub private: bool,
    pub set_cookie: bool,
}

impl From<&BTreeSet<Shared>> for Sharing {
    fn from(shared: &BTreeSet<Shared>) -> Self {
        Self {
            authorized: shared.contains(&Shared::Authorized),
            private: shared.contains(&Shared::Private),
            set_cookie: shared.contains(&Shared::SetCookie),
        }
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

/// The conditions on which a stored response may be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// When the origin made it, by our clock.
    born: Time,
    expires: Time,
    /// Whether it may answer a request that has credentials (3.5).
    pub for_authorized: bool,
}

impl Terms {
    pub fn is_fresh(&self, now: Time) -> bool {
        now < self.expires
    }

    pub fn age_in_seconds(&self, now: Time) -> u64 {
        now.since(self.born) / 1000
    }
}

impl Exchange<'_> {
    /// `None` if the response must not be stored, or could never be used if it were.
    pub fn terms(&self, sharing: Sharing) -> Option<Terms> {
        let says = Directives::of(self.response);
        let for_authorized = says.public || says.s_maxage.is_some() || says.must_revalidate || sharing.authorized;
        let forbidden = says.no_store
            || matches!(self.status.as_u16(), ..200 | 206 | 304 | 412 | 416)
            || (says.private && !sharing.private)
            || (self.response.contains_key(SET_COOKIE) && !sharing.set_cookie)
            || (self.request.contains_key(AUTHORIZATION) && !for_authorized)
            || fields::list(self.response, &VARY).any(|name| HeaderName::from_bytes(name).is_err() || name == b"*")
            || Directives::of(self.request).no_store;
        if forbidden {
            return None;
        }
        let born = Time(self.received.0.saturating_sub(self.initial_age()));
        let lifetime = if says.no_cache { 0 } else { self.lifetime(says)? };
        let terms = Terms { born, expires: Time(born.0 + lifetime), for_authorized };
        let can_revalidate = self.response.contains_key(ETAG) || self.response.contains_key(LAST_MODIFIED);
        (terms.is_fresh(self.received) || (can_revalidate && self.status == StatusCode::OK)).then_some(terms)
    }

    /// 4.2.1. A response that states none is not stored.
    fn lifetime(&self, says: Directives) -> Option<u64> {
        if let Some(seconds) = says.s_maxage.or(says.max_age) {
            return Some(seconds * 1000);
        }
        self.response.get(EXPIRES)?;
        let date = Time::of_field(self.response, &DATE).unwrap_or(self.received);
        Some(Time::of_field(self.response, &EXPIRES).map_or(0, |expires| expires.since(date)))
    }

    /// 4.2.3. Without an `Age` the response is first-hand, so the time that it took to make does not age it.
    fn initial_age(&self) -> u64 {
        let apparent = Time::of_field(self.response, &DATE).map_or(0, |date| self.received.since(date) / 1000 * 1000);
        let stated = fields::list(self.response, &AGE).next().and_then(seconds);
        apparent.max(stated.map_or(0, |age| age * 1000 + self.received.since(self.sent)))
    }
}

/// Brings stored header fields up to date with those of a 304 (3.2).
pub fn freshen(stored: &mut HeaderMap, mut confirmation: HeaderMap) {
    confirmation.remove(CONTENT_LENGTH);
    stored.remove(AGE);
    stored.remove(DATE);
    stored.extend(confirmation);
}
