//! What happens when there is no hit: join a fetch, lead one, or go alone.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{
    AGE, AUTHORIZATION, DATE, ETAG, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, LAST_MODIFIED,
    RANGE,
};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use http_body::Body as _;
use selvedge_net::{Body, Refusal, Response};

use crate::flights::{Content, FlightKey, Landing, Pilot, Seat};
use crate::memory::Entry;
use crate::object::{Head, Object};
use crate::rules::{Exchange, Time};
use crate::spool::Spool;
use crate::status::{Then, Why};
use crate::{Cache, Key, Outcome, Purged, Scope, Tier};

/// How many fetches of others a request waits for before it goes alone.
const MAX_WAITS: usize = 3;

/// Where the cache gets a response from: a parent, an origin or a handler.
pub trait Source: Send + Sync + 'static {
    /// `fill` is set if the response might be stored, and then there is no body.
    fn fetch(
        &self,
        request: &Parts,
        body: Body,
        fill: Option<(&Key, Tier)>,
    ) -> impl Future<Output = Result<Response, Refusal>> + Send;
}

/// One request's way through the cache.
pub struct Fetch<S> {
    pub cache: Arc<Cache>,
    pub scope: Arc<Scope>,
    pub source: Arc<S>,
    pub key: Key,
    pub tier: Tier,
}

type Fetched = Result<(Response, Outcome), Refusal>;

/// What the cache has for a request, short of a hit.
struct Miss {
    entry: Option<Arc<Entry>>,
    /// A copy that the source may confirm.
    stale: Option<Arc<Object>>,
    why: Why,
}

/// Why the cache has nothing to do with a request, if so. A body could change the answer, and is not in the key.
#[inline]
pub(crate) fn bypass(request: &Parts, body: &Body) -> Option<Why> {
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return Some(Why::Method);
    }
    let for_the_origin = request.headers.keys().any(|name| matches!(*name, IF_MATCH | IF_UNMODIFIED_SINCE));
    (for_the_origin || !body.is_empty()).then_some(Why::Bypass)
}

impl<S: Source> Fetch<S> {
    /// `request` is as the source will get it.
    pub async fn run(self, request: &Parts, body: Body) -> Fetched {
        if let Some(why) = bypass(request, &body) {
            return self.pass(request, body, why).await;
        }
        let has = |name| request.headers.contains_key(name);
        // Nobody should wait for an answer that is likely to be partial or personal.
        let collapses = !has(RANGE) && (!has(AUTHORIZATION) || self.scope.sharing.authorized);
        let (mut variant, mut waits) = (None, 0);
        loop {
            let miss = match self.look(request) {
                Ok(hit) => return Ok((hit, Outcome::Hit)),
                Err(miss) if request.method == Method::HEAD => return self.pass(request, body, miss.why).await,
                Err(miss) => miss,
            };
            let entry = miss.entry.as_deref();
            if !collapses || waits >= MAX_WAITS || entry.is_some_and(|entry| entry.is_unshared(Time::now())) {
                return self.ask(request, miss, None, collapses).await;
            }
            let stored = entry.and_then(|entry| entry.variants.first());
            let expected = variant.take().or_else(|| Some(stored?.head.variant.sibling(&request.headers)));
            let key = FlightKey { tier: self.tier, key: self.key.clone(), variant: expected.unwrap_or_default() };
            let mut flight = match self.cache.flights.board(key.clone()) {
                Seat::Pilot(pilot) => return self.lead(request, pilot).await,
                Seat::Passenger(flight) => flight,
            };
            waits += 1;
            match flight.landing().await {
                Landing::TimedOut(refusal) => return Err(refusal),
                Landing::Unshared => waits = MAX_WAITS,
                Landing::Shared(head, _) if !head.suits(&request.headers) => {
                    variant = Some(head.variant.sibling(&request.headers));
                }
                Landing::Shared(head, content) => match self.share(&head, &content, miss.why) {
                    Some(response) => return Ok((response, Outcome::Filled)),
                    None => self.cache.flights.close(&key, &flight),
                },
            }
        }
    }

    fn look(&self, request: &Parts) -> Result<Response, Miss> {
        let (entry, now) = (self.cache.memory.get(&self.key), Time::now());
        let stored = entry.as_ref().and_then(|entry| entry.select(&request.headers));
        let (stale, why) = match stored {
            Some(object) if object.head.is_usable(&self.scope, &self.key, now) => {
                return Ok(object.respond(self.tier, now));
            }
            Some(object) if object.head.purged(&self.scope, &self.key) < Purged::Hard => {
                (Some(object.clone()), Why::Stale)
            }
            None if entry.as_ref().is_some_and(|entry| !entry.variants.is_empty()) => (None, Why::VaryMiss),
            _ => (None, Why::UriMiss),
        };
        Err(Miss { entry, stale, why })
    }

    async fn pass(&self, request: &Parts, body: Body, why: Why) -> Fetched {
        let mut response = self.source.fetch(request, body, None).await?;
        // RFC 9111, 4.4.
        if !request.method.is_safe() && response.status().as_u16() < 400 {
            self.cache.memory.remove(&self.key);
        }
        self.cache.status.note(response.headers_mut(), why, Then::Passed);
        Ok((response, Outcome::Passed))
    }

    /// The response to another request's fetch, unless it was purged or went stale meanwhile.
    fn share(&self, head: &Head, content: &Content, why: Why) -> Option<Response> {
        let now = Time::now();
        let body = head.is_usable(&self.scope, &self.key, now).then(|| content.body())??;
        let mut response = head.respond(&head.headers, self.tier, body);
        response.headers_mut().insert(AGE, head.terms.age_in_seconds(now).into());
        self.cache.status.note(response.headers_mut(), why, Then::Collapsed);
        Some(response)
    }

    /// Fetches in a task of its own, which goes on for the others if this client leaves.
    async fn lead(self, request: &Parts, pilot: Pilot) -> Fetched {
        // The previous flight may have been stored between our look and our boarding.
        let miss = match self.look(request) {
            Ok(hit) => return Ok((hit, Outcome::Hit)),
            Err(miss) => miss,
        };
        let request = request.clone();
        let task = tokio::spawn(async move { self.ask(&request, miss, Some(pilot), true).await });
        task.await.unwrap_or_else(|_| Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "The fetch failed.")))
    }

    /// `typical` says that other requests for the URL would get the same kind of answer.
    async fn ask(self, request: &Parts, miss: Miss, pilot: Option<Pilot>, typical: bool) -> Fetched {
        let (last_purge, sent) = (self.scope.marks.newest(), Time::now());
        let (mut response, why) = self.exchange(request, &miss, pilot.is_some()).await.inspect_err(|refusal| {
            if let Some(pilot) = pilot.as_ref().filter(|_| refusal.status == StatusCode::GATEWAY_TIMEOUT) {
                pilot.land(Landing::TimedOut(refusal.clone()));
            }
        })?;
        let (status, received, length) = (response.status(), Time::now(), response.body().size_hint().exact());
        let exchange = Exchange { request: &request.headers, status, response: response.headers(), sent, received };
        let fits = length.is_none_or(|length| length <= self.cache.budget.per_object as u64);
        let terms = exchange.terms(self.scope.sharing).filter(|_| fits);
        let shared = terms.is_some_and(|terms| terms.is_fresh(received));
        if !shared && typical && status != StatusCode::NOT_MODIFIED {
            self.cache.memory.mark_unshared(&self.key, miss.entry.as_deref(), received);
        }
        let pilot = pilot.filter(|_| shared);
        let Some(terms) = terms else {
            self.cache.status.note(response.headers_mut(), why, Then::Passed);
            return Ok((response, Outcome::Passed));
        };
        let mut head = Head::new(&exchange, terms, last_purge);
        // RFC 9110, 6.6.1.
        if let Ok(date) = HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now())) {
            head.headers.entry(DATE).or_insert(date);
        }
        let mut answer = head.respond(&head.headers, self.tier, Body::empty());
        self.cache.status.note(answer.headers_mut(), why, Then::Stored);
        *answer.body_mut() = self.store(Arc::new(head), response.into_body(), pilot);
        Ok((answer, Outcome::Filled))
    }

    /// Asks the source, and turns its confirmation of our stale copy into a whole response.
    async fn exchange(&self, request: &Parts, miss: &Miss, for_others: bool) -> Result<(Response, Why), Refusal> {
        let validators = miss.stale.iter().filter(|stale| stale.head.status == StatusCode::OK).flat_map(|stale| {
            let pairs = [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)];
            pairs.into_iter().filter_map(|(from, to)| Some((to, stale.head.headers.get(from)?.clone())))
        });
        let validators: Vec<_> = validators.collect();
        let revalidating = miss.stale.as_ref().filter(|_| !validators.is_empty());
        // The client's own conditions could bring a 304, which would fill nothing.
        let ours = (for_others || revalidating.is_some()).then(|| {
            let mut ours = request.clone();
            ours.headers.remove(IF_NONE_MATCH);
            ours.headers.remove(IF_MODIFIED_SINCE);
            ours.headers.extend(validators);
            ours
        });
        let fill = Some((&self.key, self.tier));
        let response = self.source.fetch(ours.as_ref().unwrap_or(request), Body::empty(), fill).await?;
        Ok(match revalidating.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            Some(stale) => (stale.confirmed(response.into_parts().0.headers), Why::Revalidated),
            None => (response, miss.why),
        })
    }

    /// Starts storing `body`, and returns a copy of it that can be read as it arrives.
    fn store(self, head: Arc<Head>, body: Body, pilot: Option<Pilot>) -> Body {
        let content = match &body {
            Body::Whole(bytes) => Content::Whole(bytes.clone()),
            Body::Stream(_) => Content::Arriving(Spool::new(body.size_hint().exact())),
        };
        let copy = content.body().expect("a new spool has its start");
        if let Some(pilot) = &pilot {
            pilot.land(Landing::Shared(head.clone(), content.clone()));
        }
        let budget = self.cache.budget.clone();
        let settle = move |bytes: Option<Bytes>| {
            if let Some(bytes) = bytes.filter(|_| head.purged(&self.scope, &self.key) < Purged::Hard) {
                self.cache.memory.put(&self.key, Object::new(head, bytes, &self.cache.status));
            }
            drop(pilot);
        };
        match content {
            Content::Whole(bytes) => settle(Some(bytes)),
            Content::Arriving(spool) => drop(tokio::spawn(async move { spool.fill(body, &budget, settle).await })),
        }
        copy
    }
}
