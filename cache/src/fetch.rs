//! What happens short of a plain hit: use what is stored, join a fetch, lead one, or go alone.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::OptionFuture;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_LOCATION, LOCATION, RANGE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use selvedge_model::rule::Shared;
use selvedge_net::{Body, Refusal, Response, Trace};

use crate::deliver::{Outcome, Served};
use crate::fill::Fill;
use crate::flights::{FlightKey, Landing, Missing, Pilot, Seat, failed};
use crate::object::{Content, EXPIRED, Object};
use crate::range::{SLICE, Wanted, is_unmodified};
use crate::reader::Reader;
use crate::rules::{Standing, Time, Wishes, describes, has_validator};
use crate::spool::Spool;
use crate::status::{Then, Why};
use crate::store::{Entry, Keep};
use crate::vary::Variant;
use crate::{Cache, Key, Policy, Purged, Scope, Tier};

/// How often a request tries what others have fetched before it goes alone.
const MAX_TRIES: usize = 3;

/// Where the cache gets a response from: a parent, an origin or a handler.
#[async_trait]
pub trait Source: Send + Sync {
    /// `fill` is set if the response is likely to be stored, and then there is no body.
    async fn fetch(&self, request: &Parts, body: Body, fill: Option<&Fetch>) -> Result<Response, Refusal>;

    /// The tier that this node is for `key`, which is at least the one that the request came for.
    fn tier(&self, _key: &Key, _at_least: Tier) -> Tier {
        Tier::Shield
    }

    /// Whether a fetch is stopped when all its clients have left. Otherwise it goes on, to fill the cache.
    fn needs_clients(&self) -> bool {
        false
    }

    /// Whether the request may wait for another's fetch. Not if that could in turn be waiting for this request.
    fn may_wait(&self) -> bool {
        true
    }

    /// Tells other caches that a write has changed the fetch's key. `was_stored` says that this one had it.
    async fn invalidate(&self, _fetch: &Fetch, _was_stored: bool) {}
}

/// One request's way through the cache.
#[derive(Clone)]
pub struct Fetch {
    pub cache: Arc<Cache>,
    pub scope: Arc<Scope>,
    pub policy: Arc<Policy>,
    pub source: Arc<dyn Source>,
    pub key: Key,
    pub tier: Tier,
}

/// What the cache has for a request.
pub(crate) struct Found {
    pub entry: Option<Arc<Entry>>,
    /// The variant for the request, unless that is void.
    pub object: Option<(Object, Standing)>,
    pub why: Why,
}

/// Why the cache has nothing to do with a request, if so. A body or another method could change the answer, and they
/// are not in the key.
#[inline]
pub(crate) fn bypass(policy: &Policy, request: &Parts, body: &Body) -> Option<Why> {
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return Some(Why::Method);
    }
    let for_the_origin = |name: &http::HeaderName| {
        matches!(
            name.as_str(),
            "if-match" | "if-unmodified-since" | "x-http-method" | "x-http-method-override" | "x-method-override"
        )
    };
    (policy.rule.bypass || !body.is_empty() || request.headers.keys().any(for_the_origin)).then_some(Why::Bypass)
}

impl Fetch {
    /// `request` is as the source will get it.
    pub async fn run(mut self, request: &Parts, body: Body) -> Result<Served, Refusal> {
        if let Some(why) = bypass(&self.policy, request, &body) {
            Trace::note(request, || "cache: bypassed, for the request's method or fields or by a rule".to_owned());
            return self.pass(request, body, why).await;
        }
        let (wishes, mut expected) = (Wishes::of(&self.policy.rule, &request.headers), None);
        let at_least = self.tier;
        for tries in 0.. {
            let mut found = self.find(request, &wishes).await;
            let unshared = found.entry.as_ref().is_some_and(|entry| entry.is_unshared(Time::now()));
            let is_whole_hit =
                matches!(found.object, Some((Object { content: Content::Whole(_), .. }, Standing::Usable)));
            if !is_whole_hit {
                self.tier = self.source.tier(&self.key, at_least);
            }
            if let Some(served) = self.reuse(request, &mut found).await? {
                return Ok(served);
            } else if wishes.has(|says| says.only_if_cached) {
                return Err(Refusal::new(StatusCode::GATEWAY_TIMEOUT, "The content is not cached."));
            } else if request.method == Method::HEAD {
                return self.head(request, found).await;
            }
            // Nobody should wait for an answer that is likely to be personal, and no parent be asked for one.
            let personal =
                request.headers.contains_key(AUTHORIZATION) && !self.policy.rule.share.contains(&Shared::Authorized);
            let (direct, typical) = (unshared || personal, !personal && wishes.0.is_none());
            let Some(key) = self
                .flight(request, &found, expected.take())
                .filter(|_| !direct && !wishes.are_particular() && tries < MAX_TRIES)
            else {
                return Fill { fetch: self, found, pilot: None, direct, typical }.run(request).await;
            };
            let mut flight = match self.cache.flights.board(key.clone()) {
                Seat::Pilot(pilot, _waiting) => match self.lead(request, &wishes, pilot, &found, true) {
                    Some(task) => return task.await.unwrap_or_else(|_| Err(failed())),
                    None => continue,
                },
                Seat::Passenger(flight) if self.source.may_wait() => flight,
                Seat::Passenger(_) => {
                    return Fill { fetch: self, found, pilot: None, direct, typical }.run(request).await;
                }
            };
            Trace::note(request, || "cache: waiting for another request's fetch".to_owned());
            match flight.landing().await {
                Landing::Shared(object, spool) => match self.share(request, &wishes, &found, &object, spool).await? {
                    Ok(served) => return Ok(served),
                    Err(Some(variant)) => expected = Some(variant),
                    Err(None) => self.cache.flights.close(&key, &flight),
                },
                Landing::Failed(_) if let Some(stale) = self.instead_of_error(request, &found).await => {
                    return Ok(stale);
                }
                Landing::Failed(Some(refusal)) => return Err(refusal),
                landing => {
                    let direct = !matches!(landing, Landing::AtOwner);
                    return Fill { fetch: self, found, pilot: None, direct, typical }.run(request).await;
                }
            }
        }
        unreachable!("the last try goes alone")
    }

    /// What is stored for the request, if it can be used without asking the source.
    pub async fn fresh(&self, request: &Parts) -> Result<Option<Served>, Refusal> {
        if bypass(&self.policy, request, &Body::empty()).is_some() {
            return Ok(None);
        }
        let mut found = self.find(request, &Wishes::of(&self.policy.rule, &request.headers)).await;
        found.object.take_if(|(_, standing)| *standing != Standing::Usable);
        self.reuse(request, &mut found).await
    }

    async fn find(&self, request: &Parts, wishes: &Wishes) -> Found {
        let (entry, place) = match self.cache.store.in_memory(&self.key) {
            Some(entry) => (Some(entry), "memory"),
            None => (self.cache.store.on_disk(&self.key, &self.cache.status).await, "disk"),
        };
        let now = Time::now();
        let object = entry.as_ref().and_then(|entry| entry.select(&self.policy.rule, &request.headers));
        let object = object.map(|object| (object.clone(), object.head.standing(&self.scope, &self.key, wishes, now)));
        let (why, verdict) = match object.as_ref().map(|(_, standing)| standing) {
            Some(Standing::Usable) => (Why::Partial, "hit"),
            Some(Standing::Lapsed) => (Why::Stale, "stale, but usable while it is revalidated"),
            Some(Standing::Stale) => (Why::Stale, "stale"),
            Some(Standing::Unwanted) => (Why::Request, "fresh, but the request's Cache-Control wants a newer copy"),
            Some(Standing::Void) => (Why::UriMiss, "miss, because it was purged"),
            None if entry.as_ref().is_some_and(|entry| !entry.variants.is_empty()) => {
                (Why::VaryMiss, "miss: what is stored is for other request headers")
            }
            None => (Why::UriMiss, "miss: nothing is stored"),
        };
        Trace::note(request, || match object.as_ref().map(|(object, _)| object.head.facts.terms) {
            Some(terms) => format!(
                "cache: {verdict} (in {place}, {} s old, fresh for {} s)",
                terms.age_in_seconds(now),
                terms.lifetime_in_seconds()
            ),
            None => format!("cache: {verdict}"),
        });
        Found { entry, object: object.filter(|(_, standing)| *standing != Standing::Void), why }
    }

    /// Serves what was found, if that may be used without asking first.
    async fn reuse(&self, request: &Parts, found: &mut Found) -> Result<Option<Served>, Refusal> {
        let Some((object, standing @ (Standing::Usable | Standing::Lapsed))) = &found.object else { return Ok(None) };
        let member = if *standing == Standing::Lapsed { &self.cache.status.lapsed_hit } else { &self.cache.status.hit };
        let Some(served) = self.serve(request, object, None, member, Outcome::Hit).await? else {
            (found.object, found.why) = (None, Why::Partial);
            return Ok(None);
        };
        if *standing == Standing::Lapsed
            && let Some(key) = self.flight(request, found, None)
            && let Seat::Pilot(pilot, _) = self.cache.flights.board(key)
        {
            let mut refresh = request.clone();
            (refresh.method, refresh.extensions) = (Method::GET, http::Extensions::new());
            self.lead(&refresh, &Wishes::default(), pilot, found, false);
        }
        Ok(Some(served))
    }

    /// `None` for a range whose start is not known before the length is.
    fn flight(&self, request: &Parts, found: &Found, expected: Option<Variant>) -> Option<FlightKey> {
        let slice = match Wanted::of(&request.headers) {
            Some(Wanted::From { first, .. }) => Some(first / SLICE),
            _ if request.headers.contains_key(RANGE) && found.object.is_none() => return None,
            _ => None,
        };
        let stored = || Some(found.entry.as_ref()?.variants.first()?.head.facts.variant.sibling(&request.headers));
        Some(FlightKey {
            tier: self.tier,
            key: self.key.clone(),
            variant: expected.or_else(stored).unwrap_or_default(),
            slice,
        })
    }

    /// Fetches in a task of its own, which goes on for the others if this client leaves. `None` if the previous
    /// flight was stored between our look and our boarding.
    fn lead(
        &self,
        request: &Parts,
        wishes: &Wishes,
        pilot: Pilot,
        found: &Found,
        is_awaited: bool,
    ) -> Option<tokio::task::JoinHandle<Result<Served, Refusal>>> {
        let entry = self.cache.store.in_memory(&self.key);
        let newest = entry.as_ref().and_then(|entry| entry.select(&self.policy.rule, &request.headers));
        let seen = found.entry.as_ref().and_then(|entry| entry.select(&self.policy.rule, &request.headers));
        if newest.is_some_and(|newest| seen.is_none_or(|seen| !Arc::ptr_eq(&seen.head, &newest.head))) {
            return None;
        }
        let found =
            Found { entry: entry.or_else(|| found.entry.clone()), object: found.object.clone(), why: found.why };
        let deserted = (is_awaited && self.source.needs_clients()).then(|| pilot.deserted());
        let fill = Fill { fetch: self.clone(), found, pilot: Some(pilot), direct: false, typical: wishes.0.is_none() };
        let request = request.clone();
        Some(tokio::spawn(async move {
            tokio::select! {
                biased;
                served = fill.run(&request) => served,
                Some(()) = OptionFuture::from(deserted) => Err(failed()),
            }
        }))
    }

    /// The response to another request's fetch. Otherwise the variant to wait for, if that was the trouble.
    async fn share(
        &self,
        request: &Parts,
        wishes: &Wishes,
        found: &Found,
        object: &Object,
        spool: Option<Arc<Spool>>,
    ) -> Result<Result<Served, Option<Variant>>, Refusal> {
        let facts = &object.head.facts;
        if !facts.variant.matches(&request.headers) {
            return Ok(Err(Some(facts.variant.sibling(&request.headers))));
        }
        let usable = facts.terms.allow(&self.policy.rule, &request.headers)
            && matches!(
                object.head.standing(&self.scope, &self.key, wishes, Time::now()),
                Standing::Usable | Standing::Lapsed
            )
            && found.entry.as_ref().is_none_or(|entry| facts.sent >= entry.invalidated);
        if !usable {
            return Ok(Err(None));
        }
        let member = self.cache.status.forwarded(found.why, Then::Collapsed);
        Ok(self.serve(request, object, spool, member, Outcome::Filled).await?.ok_or(None))
    }

    pub(crate) async fn instead_of_error(&self, request: &Parts, found: &Found) -> Option<Served> {
        let (wishes, (stale, _)) = (Wishes::of(&self.policy.rule, &request.headers), found.object.as_ref()?);
        let standing = stale.head.standing(&self.scope, &self.key, &wishes, Time::now());
        (standing != Standing::Void && stale.head.facts.terms.covers_error(&wishes, Time::now())).then_some(())?;
        Trace::note(request, || "cache: the stale copy stands in for the error".to_owned());
        self.serve(request, stale, None, self.cache.status.forwarded(found.why, Then::StaleIfError), Outcome::Hit)
            .await
            .ok()?
    }

    /// Where the content of an object of this length goes.
    pub(crate) fn keep(&self, length: Option<u64>) -> Keep {
        let large = length > Some(self.cache.store.memory_bytes / 16);
        match (self.tier, large) {
            (Tier::Edge, false) => Keep::InMemory,
            (Tier::Edge, true) => Keep::Nowhere,
            (_, false) => Keep::Everywhere,
            (_, true) => Keep::OnDisk,
        }
    }

    /// `None` if its content turns out to be gone.
    pub(crate) async fn serve(
        &self,
        request: &Parts,
        object: &Object,
        spool: Option<Arc<Spool>>,
        member: &HeaderValue,
        outcome: Outcome,
    ) -> Result<Option<Served>, Refusal> {
        let head = &object.head;
        let respond = |member, body, outcome, reader| {
            let (now, purged, mut stored) = (Time::now(), head.purged(&self.scope, &self.key), head.stored(reader));
            let mut response = head.respond(member, now).map(|_| body);
            if purged > Purged::No || !head.facts.terms.is_fresh(now) {
                response.headers_mut().insert(EXPIRED, HeaderValue::from_static("1"));
                stored.terms = Some(head.facts.terms.expired(now));
            }
            Ok(Some(Served::stored(response, outcome, stored)))
        };
        let (length, spool) = match &object.content {
            Content::Whole(bytes) => return respond(member, bytes.clone().into(), outcome, None),
            Content::Sliced { length, spool: own } => (*length, spool.or_else(|| own.upgrade())),
        };
        let reader = Reader::new(self, request, head.clone(), length, spool.as_ref(), self.keep(length));
        let Some(mut reader) = reader else { return Ok(None) };
        let wanted = Wanted::given(&request.headers, &head.headers)
            .zip(length)
            .map_or(0..1, |(wanted, length)| wanted.within(length));
        let needs_bytes =
            request.method == Method::GET && !wanted.is_empty() && !is_unmodified(&request.headers, &head.headers);
        let (member, outcome) = match if needs_bytes { reader.prepare(wanted.start).await } else { Ok(false) } {
            Ok(true) if outcome == Outcome::Hit => {
                (self.cache.status.forwarded(Why::Partial, Then::Stored), Outcome::Filled)
            }
            Ok(_) => (member, outcome),
            Err(Missing::Gone) => return Ok(None),
            Err(Missing::Failed(refusal)) => return Err(refusal),
        };
        respond(member, Body::empty(), outcome, Some(Box::new(reader)))
    }

    async fn pass(&self, request: &Parts, body: Body, why: Why) -> Result<Served, Refusal> {
        let mut response = self.source.fetch(request, body, None).await?;
        if !request.method.is_safe() {
            self.written(response.status(), response.headers()).await;
        }
        self.cache.status.note(response.headers_mut(), why, Then::Passed);
        Ok(response.into())
    }

    /// Invalidates what a write with this answer may have changed (RFC 9111, 4.4).
    pub async fn written(&self, status: StatusCode, answer: &HeaderMap) {
        if status.as_u16() < 400 && !self.policy.rule.bypass {
            let named =
                [LOCATION, CONTENT_LOCATION].map(|name| self.key.referring_to(answer.get(name)?.to_str().ok()?));
            for key in [self.key.clone()].into_iter().chain(named.into_iter().flatten()) {
                Self { key, ..self.clone() }.invalidate().await;
            }
        }
    }

    /// Drops the key's objects here, and has the source tell other caches.
    pub async fn invalidate(mut self) {
        let was_stored = self.invalidate_here();
        self.tier = self.source.tier(&self.key, self.tier);
        self.source.invalidate(&self, was_stored).await;
    }

    /// Says whether anything was stored.
    pub fn invalidate_here(&self) -> bool {
        let was_borrowed = self.cache.store.in_memory(&self.key).is_some_and(|entry| entry.was_borrowed());
        let was_stored = self.cache.store.invalidate(&self.key);
        self.scope.marks.writes.note(self.key.url(), was_stored || was_borrowed);
        was_stored
    }

    /// The answer to a HEAD freshens the stored response, or shows it to be out of date (RFC 9111, 4.3.5).
    async fn head(self, request: &Parts, found: Found) -> Result<Served, Refusal> {
        let (last_purge, sent) = (self.scope.marks.newest(), found.now());
        let answer = self.pass(request, Body::empty(), found.why).await;
        if answer.as_ref().map_or(true, |served| served.response.status().is_server_error())
            && let Some(stale) = self.instead_of_error(request, &found).await
        {
            return Ok(stale);
        }
        let served = answer?;
        if let Some((stale, _)) = found.object.clone().filter(|_| served.response.status() == StatusCode::OK) {
            let fields = served.response.headers();
            let same_length =
                fields.get(CONTENT_LENGTH).is_none_or(|length| Some(length) == stale.length().map(Into::into).as_ref());
            if stale.head.status() == StatusCode::OK && same_length && describes(&stale.head.headers, fields) {
                let fill = Fill { fetch: self, found, pilot: None, direct: true, typical: false };
                return fill.confirmed(request, &stale, served.response, (last_purge, sent)).await;
            } else if has_validator(fields) || !same_length {
                self.cache.store.forget(&self.key, stale.head.facts.content);
            }
        }
        Ok(served)
    }
}

impl Found {
    pub fn take(&mut self) -> Self {
        Self { entry: self.entry.take(), object: self.object.take(), why: self.why }
    }

    /// When a fetch that begins now counts as sent: never before a write that this node has already seen.
    pub fn now(&self) -> Time {
        Time::now().max(self.entry.as_ref().map(|entry| entry.invalidated).unwrap_or_default())
    }
}
