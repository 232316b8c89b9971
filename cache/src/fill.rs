//! Asks the source, and stores its answer if that may be shared.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, IF_MODIFIED_SINCE,
    IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use selvedge_model::Digest;
use selvedge_net::{Body, Refusal, Response, Trace, fields};

use crate::compress::Accepted;
use crate::deliver::{Outcome, Served, Stored, mark_partial};
use crate::directives::Directives;
use crate::fetch::Found;
use crate::flights::{Landing, Pilot};
use crate::object::{Content, EXPIRED, Facts, Head, Object};
use crate::range::{SLICE, Wanted, content_range, slice};
use crate::reader::{Reader, read_slice};
use crate::rules::{
    Exchange, Standing, Time, Unstorable, Wishes, confirms, freshen, has_validator, may_be_personal, strong_validator,
};
use crate::spool::Spool;
use crate::status::{CACHE_STATUS, Then};
use crate::store::Keep;
use crate::vary::Variant;
use crate::{Fetch, Lineage, Purged, Tier};

/// The last purge and the time, just before a request was sent.
pub(crate) type Began = (u64, Time);

pub(crate) struct Fill {
    pub fetch: Fetch,
    pub found: Found,
    pub pilot: Option<Pilot>,
    /// The answer is unlikely to be shared, so the request goes as it came, and past the parents.
    pub direct: bool,
    /// Other requests for the URL would get the same kind of answer.
    pub typical: bool,
}

/// The request without the client's own conditions, which could bring a 304 that fills nothing.
pub(crate) fn as_fill(request: &Parts) -> Parts {
    let mut ours = request.clone();
    for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE, RANGE] {
        ours.headers.remove(name);
    }
    normalise_encoding(&mut ours.headers);
    ours
}

/// The origin must see what the variant's key has.
fn normalise_encoding(request: &mut HeaderMap) {
    match Accepted::of(request).field() {
        Some(field) => request.insert(ACCEPT_ENCODING, HeaderValue::from_static(field)),
        None => request.remove(ACCEPT_ENCODING),
    };
}

pub(crate) fn ask_for_slice(request: &mut Parts, index: u64) {
    let range = slice(index, u64::MAX);
    fields::set(&mut request.headers, RANGE, format!("bytes={}-{}", range.start, range.end - 1).try_into().ok());
}

impl Fill {
    pub async fn run(mut self, request: &Parts) -> Result<Served, Refusal> {
        loop {
            let revalidating = self.found.object.as_ref().map(|(stale, _)| stale.clone());
            let revalidating = revalidating
                .filter(|stale| stale.head.status() == StatusCode::OK && has_validator(&stale.head.headers));
            let (ours, slice) = self.outgoing(request, revalidating.as_ref());
            let began = (self.fetch.scope.marks.newest(), self.found.now());
            let fill = Some(&self.fetch).filter(|_| !self.direct);
            let answer = self.fetch.source.fetch(ours.as_ref().unwrap_or(request), Body::empty(), fill).await;

            if answer.as_ref().map_or(true, |response| matches!(response.status().as_u16(), 500 | 502..=504)) {
                let timed_out =
                    answer.as_ref().err().filter(|refusal| refusal.status == StatusCode::GATEWAY_TIMEOUT).cloned();
                let stale = self.fetch.instead_of_error(request, &self.found).await;
                if let Some(pilot) = self.pilot.take_if(|_| stale.is_some() || answer.is_err()) {
                    pilot.land(Landing::Failed(timed_out));
                }
                if let Some(stale) = stale {
                    return Ok(stale);
                }
            }
            let mut response = answer.map_err(|refusal| self.unconfirmed(refusal))?;
            match (response.status(), revalidating, slice) {
                (StatusCode::NOT_MODIFIED, Some(stale), _) if confirms(&stale.head.headers, response.headers()) => {
                    return self.confirmed(request, &stale, response, began).await;
                }
                // It confirms a version that we do not have (RFC 9111, 4.3.4).
                (StatusCode::NOT_MODIFIED, Some(_), _) => self.found.object = None,
                (StatusCode::PARTIAL_CONTENT, _, Some(index)) => {
                    match self.partial(request, response, index, began).await? {
                        Some(served) => return Ok(served),
                        None => (self.direct, self.pilot, self.found.object) = (true, None, None),
                    }
                }
                // Our request did not have the condition, which may call for the whole content.
                (StatusCode::RANGE_NOT_SATISFIABLE, _, Some(_)) if request.headers.contains_key(IF_RANGE) => {
                    (self.direct, self.pilot, self.found.object) = (true, None, None);
                }
                _ => {
                    // A source that has just ignored a range cannot be relied on for slices, whatever it claims.
                    if slice.is_some() && response.body().length() > Some(SLICE) {
                        response.headers_mut().remove(ACCEPT_RANGES);
                    }
                    return Ok(self.whole(request, ours.is_some(), response, began));
                }
            }
        }
    }

    /// RFC 9111, 5.2.2.2.
    fn unconfirmed(&self, mut refusal: Refusal) -> Refusal {
        if self.found.object.as_ref().is_some_and(|(stale, _)| stale.head.facts.terms.must_be_revalidated()) {
            refusal.status = StatusCode::GATEWAY_TIMEOUT;
        }
        refusal
    }

    /// What to send instead of the request, if anything, and the slice that this asks for.
    fn outgoing(&self, request: &Parts, revalidating: Option<&Object>) -> (Option<Parts>, Option<u64>) {
        let start = match (Wanted::of(&request.headers), revalidating) {
            (Some(Wanted::From { first, .. }), _) => Some(first),
            (Some(wanted), Some(stale)) => stale.length().map(|length| wanted.within(length).start),
            _ => None,
        };
        let start = start.filter(|&start| start < 1 << 60);
        if revalidating.is_none() && (self.direct || (start.is_none() && request.headers.contains_key(RANGE))) {
            return (None, None);
        }
        let (mut ours, slice) = (as_fill(request), start.map(|start| start / SLICE));
        slice.inspect(|&index| ask_for_slice(&mut ours, index));
        for (from, to) in [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)] {
            fields::set(&mut ours.headers, to, revalidating.and_then(|stale| stale.head.headers.get(from).cloned()));
        }
        (Some(ours), slice)
    }

    /// The head to store, unless the response may not be shared. Waiters who cannot use it are let go.
    fn judge(
        &mut self,
        request: &Parts,
        response: &Response,
        content: Option<u128>,
        began: Began,
    ) -> Option<Arc<Head>> {
        let lineage = response.extensions().get::<Lineage>();
        let (last_purge, sent) = lineage.map_or(began, |lineage| lineage.earliest(began));
        let (Fetch { cache, key, policy, .. }, status, received) = (&self.fetch, response.status(), Time::now());
        let exchange = Exchange { request: &request.headers, status, response: response.headers(), sent, received };
        let mut verdict = match lineage {
            Some(lineage) => lineage.terms(&exchange, &policy.rule),
            None => exchange.terms_with(
                &policy.rule,
                None,
                self.fetch.scope.video.and_then(|video| crate::video::lifetime(video, key.url(), &exchange)),
            ),
        };
        if response.headers().contains_key(EXPIRED)
            && let Ok((terms, withheld)) = &mut verdict
        {
            *terms = terms.expired(received);
            withheld.push(EXPIRED);
        }
        Trace::note(request, || match &verdict {
            Ok((terms, _)) => format!(
                "cache: the {} may be stored, and is fresh for {} s",
                status.as_u16(),
                terms.lifetime_in_seconds()
            ),
            Err(why) => format!("cache: the {} is not stored, because {why}", status.as_u16()),
        });
        let standing = verdict.as_ref().map(|(terms, _)| terms.standing(&Wishes::default(), false, received));
        if !matches!(standing, Ok(Standing::Usable | Standing::Lapsed)) {
            self.pilot = None;
            if self.typical && !status.is_server_error() && status != StatusCode::NOT_MODIFIED {
                cache.store.mark_unshared(key, self.found.entry.as_deref(), received);
            }
            if !status.is_server_error() && !matches!(verdict, Ok(_) | Err(Unstorable::Status)) {
                self.supersede(request, status);
            }
        }
        let (terms, withheld) = verdict.ok()?;
        let variant = Variant::of(&request.headers, response.headers());
        let content = content.unwrap_or_else(|| self.name_content(response.headers(), &variant, last_purge));
        let facts = Facts { status: status.as_u16(), terms, variant, sent, content, clear_until: last_purge.into() };
        Some(Arc::new(Head::new(facts, compact(response.headers(), &withheld).into_iter(), &cache.status)))
    }

    /// Drops the stored copy after an answer that cannot replace it, unless that may have been for this client alone.
    fn supersede(&self, request: &Parts, status: StatusCode) {
        let rule = &self.fetch.policy.rule;
        let is_for_all = matches!(status.as_u16(), ..400 | 404 | 410)
            && !may_be_personal(rule, &request.headers)
            && !Directives::of(&request.headers).no_store;
        if let Some((old, _)) = self.found.object.as_ref().filter(|_| self.typical || is_for_all) {
            self.fetch.cache.store.forget(&self.fetch.key, old.head.facts.content);
        }
    }

    /// Fetches of different slices of one version must come to the same name, so that all their slices are of use.
    fn name_content(&self, response: &HeaderMap, variant: &Variant, last_purge: u64) -> u128 {
        let length = response.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
        let Some(validator) = strong_validator(response).filter(|_| length > Some(SLICE)) else {
            return fastrand::u128(..);
        };
        let invalidated = self.found.entry.as_ref().map(|entry| entry.invalidated).unwrap_or_default();
        let digest = Digest::of(format!(
            "{:?} {variant:?} {validator:?} {length:?} {last_purge} {invalidated:?}",
            self.fetch.key
        ));
        digest.0.into_iter().fold(0, |name, byte| (name << 8) | u128::from(byte))
    }

    /// An edge keeps what another owns only once that is hot.
    fn keep(&self, length: Option<u64>) -> Keep {
        let hot = self.found.entry.as_ref().is_some_and(|entry| entry.is_hot(Time::now()));
        if self.fetch.tier == Tier::Edge && !hot { Keep::Nowhere } else { self.fetch.keep(length) }
    }

    pub fn put(&self, object: &Object, keep: Keep) {
        if object.head.purged(&self.fetch.scope, &self.fetch.key) < Purged::Hard {
            self.fetch.cache.store.put(&self.fetch.key, object.clone(), keep);
        }
    }

    fn land(&self, object: &Object, spool: Option<&Arc<Spool>>) {
        self.pilot.as_ref().inspect(|pilot| pilot.land(Landing::Shared(object.clone(), spool.cloned())));
    }

    /// The client whose request it was gets the head as it came, with any fields that others must not see.
    fn own(&self, mut response: Response, then: Then, stored: Option<Stored>) -> Served {
        self.fetch.cache.status.note(response.headers_mut(), self.found.why, then);
        match stored {
            Some(stored) => Served::stored(response, Outcome::Filled, stored),
            None => response.into(),
        }
    }

    /// Gives `response` the content of `object`.
    fn own_with(
        &self,
        request: &Parts,
        mut response: Response,
        object: &Object,
        spool: Option<&Arc<Spool>>,
        keep: Keep,
    ) -> Option<(Response, Stored)> {
        let reader = match &object.content {
            Content::Whole(bytes) => {
                *response.body_mut() = bytes.clone().into();
                None
            }
            Content::Sliced { length, .. } => {
                Some(Box::new(Reader::new(&self.fetch, request, object.head.clone(), *length, spool, keep)?))
            }
        };
        Some((response, object.head.stored(reader)))
    }

    pub async fn confirmed(
        mut self,
        request: &Parts,
        stale: &Object,
        confirmation: Response,
        began: Began,
    ) -> Result<Served, Refusal> {
        let mut response = Response::default();
        *response.headers_mut() = stale
            .head
            .fields()
            .filter(|(name, _)| *name != CACHE_STATUS)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let then = if confirmation.status() == StatusCode::NOT_MODIFIED { Then::Confirmed } else { Then::Stored };
        let http::response::Parts { headers: mut fields, extensions, .. } = confirmation.into_parts().0;
        *response.extensions_mut() = extensions;
        if then == Then::Stored {
            fields.remove(CACHE_STATUS);
        }
        let is_shared = Exchange::may_be_added(&self.fetch.policy.rule, &request.headers, &fields);
        freshen(response.headers_mut(), fields);
        let keep = self.keep(stale.length());
        let Some((response, stored)) = self.own_with(request, response, stale, None, keep) else {
            self.found.object = None;
            return Box::pin(self.run(request)).await;
        };
        let Some(head) = self.judge(request, &response, Some(stored.content), began).filter(|_| is_shared) else {
            return Ok(self.own(response, Then::Passed, Some(Stored { terms: None, ..stored })));
        };
        let stored = head.stored(stored.reader);
        let object = Object { head, content: stale.content.clone() };
        self.put(&object, keep);
        self.land(&object, None);
        Ok(self.own(response, then, Some(stored)))
    }

    /// The answer to our request for one slice. `None` if the client's own request has to be sent after all.
    async fn partial(
        &mut self,
        request: &Parts,
        mut response: Response,
        index: u64,
        began: Began,
    ) -> Result<Option<Served>, Refusal> {
        let Some((got, length)) = content_range(response.headers()) else { return Ok(None) };
        *response.status_mut() = StatusCode::OK;
        response.headers_mut().remove(CONTENT_RANGE);
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        response.headers_mut().insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        if got == (0..length) {
            let fill = Self { fetch: self.fetch.clone(), found: self.found.take(), pilot: self.pilot.take(), ..*self };
            return Ok(Some(fill.whole(request, true, response.map(|body| body.part(0, length)), began)));
        }
        let combinable = got == slice(index, length) && strong_validator(response.headers()).is_some();
        if let Some(head) = combinable.then(|| self.judge(request, &response, None, began)).flatten() {
            let (keep, bytes) = (self.keep(Some(length)), read_slice(std::mem::take(response.body_mut()), got).await?);
            self.fetch.cache.store.put_blob(&self.fetch.key.blob(head.facts.content, index), bytes.clone(), keep).await;
            // Those who share it get the slice from here, in case it was not kept.
            let spool = Arc::new(Spool::holding(index * SLICE, bytes));
            let object = Object { head, content: Content::Sliced { length: Some(length), spool: Weak::new() } };
            self.put(&object, keep);
            self.land(&object, Some(&spool));
            let own = self.own_with(request, response, &object, Some(&spool), keep);
            return Ok(own.map(|(response, stored)| self.own(response, then(keep), Some(stored))));
        }
        self.fetch.cache.store.mark_unshared(&self.fetch.key, self.found.entry.as_deref(), Time::now());
        let wanted = Wanted::given(&request.headers, response.headers()).map(|wanted| wanted.within(length));
        Ok(wanted.filter(|wanted| !wanted.is_empty() && got.start <= wanted.start && wanted.end <= got.end).map(
            |wanted| {
                let mut response = response.map(|body| body.part(wanted.start - got.start, wanted.end - wanted.start));
                mark_partial(&mut response, &wanted, length);
                self.own(response, Then::Passed, None)
            },
        ))
    }

    /// `normalised` says that the source got our form of the request's `Accept-Encoding`.
    fn whole(mut self, request: &Parts, normalised: bool, mut response: Response, began: Began) -> Served {
        let in_key = Accepted::of(&request.headers).field().unwrap_or_default().as_bytes();
        let is_keyed = |coding: &[u8]| coding == b"identity" || fields::members(in_key).any(|keyed| keyed == coding);
        let foreign = !normalised && !fields::list(response.headers(), &CONTENT_ENCODING).all(is_keyed);
        let Some(head) = self.judge(request, &response, None, began).filter(|_| !foreign) else {
            return self.own(response, Then::Passed, None);
        };
        let length = response.body().length();
        let keep = self.keep(length);
        let (body, spool) = (std::mem::take(response.body_mut()), Arc::new(Spool::default()));
        let content = match &body {
            // A copy, since they may be a small part of a connection's buffer.
            Body::Whole(bytes) if bytes.len() as u64 <= SLICE => Content::Whole(bytes.to_vec().into()),
            _ => Content::Sliced { length, spool: Arc::downgrade(&spool) },
        };
        let object = Object { head, content };
        let (response, stored) =
            self.own_with(request, response, &object, Some(&spool), keep).expect("a new spool has its start");
        let served = self.own(response, then(keep), Some(stored));
        let is_only_in_spool =
            keep == Keep::Nowhere && length.is_none_or(|length| length > 2 * SLICE) && !object.head.can_refetch();
        match self.pilot.take_if(|_| is_only_in_spool) {
            Some(pilot) => pilot.land(Landing::AtOwner),
            None => self.land(&object, Some(&spool)),
        }
        match object.content {
            Content::Whole(_) => self.put(&object, keep),
            Content::Sliced { .. } => drop(tokio::spawn(self.pump(object, body, spool, keep))),
        }
        served
    }
}

fn then(keep: Keep) -> Then {
    if keep == Keep::Nowhere { Then::Borrowed } else { Then::Stored }
}

/// The fields to store, with their values in one buffer, and with a `Date` (RFC 9110, 6.6.1).
fn compact(headers: &HeaderMap, withheld: &[HeaderName]) -> Vec<(HeaderName, HeaderValue)> {
    let date = (!headers.contains_key(DATE)).then(selvedge_net::fields::date_now);
    let kept = || {
        headers
            .iter()
            .filter(|(name, _)| !withheld.contains(name))
            .chain(date.iter().map(|date| (const { &DATE }, date)))
    };
    let mut buffer = Bytes::from(kept().map(|(_, value)| value.as_bytes()).collect::<Vec<_>>().concat());
    kept()
        .filter_map(|(name, value)| {
            Some((name.clone(), HeaderValue::from_maybe_shared(buffer.split_to(value.len())).ok()?))
        })
        .collect()
}
