//! A route whose content comes from an origin or a bucket, by way of the caches above this one.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use futures_util::stream::FuturesUnordered;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED};
use http::request::Parts;
use parking_lot::Mutex;
use selvedge_cache::{Fetch, Key, Scope, Source, Tier};
use selvedge_link::Health;
use selvedge_link::calls::{Call, SILENCE};
use selvedge_model::{Position, SiteVersion};
use selvedge_net::{Body, Refusal, Response, Trace};
use selvedge_store_client::BucketSource;

use crate::parents::{Parent, Parents};
use crate::relay::Reach;
use crate::resume::resumable;
use crate::wire::{self, Fill};

/// Writes that the cache above has not yet confirmed hearing of.
type Invalidating = Mutex<HashMap<Key, Shared<BoxFuture<'static, ()>>>>;

#[derive(Clone)]
pub struct OriginRoute {
    pub scope: Arc<Scope>,
    pub(crate) site: Arc<SiteVersion>,
    pub(crate) index: usize,
    pub(crate) end: End,
    pub(crate) parents: Arc<Parents>,
    pub(crate) invalidating: Arc<Invalidating>,
}

#[derive(Clone)]
pub(crate) enum End {
    /// With its backup.
    Origin(Arc<Reach>, Option<Arc<Reach>>),
    Bucket(Arc<BucketSource>),
}

impl OriginRoute {
    fn describe(&self, fetch: &Fetch, tier: Tier) -> Fill {
        Fill {
            site: self.site.id(),
            version: self.site.number,
            route: self.index,
            policy: fetch.policy.index,
            position: Position { epoch: self.site.epoch, number: self.scope.marks.newest() },
            tier,
            key: fetch.key.as_str().to_owned(),
        }
    }

    /// From the first cache above `tier` that is alive and in step, or else from the origin.
    async fn climb(&self, request: &Parts, fetch: &Fetch, mut tier: Tier) -> Result<Response, Refusal> {
        let unconfirmed = self.invalidating.lock().get(&fetch.key).cloned();
        if let Some(unconfirmed) = unconfirmed {
            unconfirmed.await;
        }
        while let Some((parent, next)) = self.parents.above(&fetch.key, tier) {
            let role = if next == Tier::Shield { "shield" } else { "object's owner" };
            Trace::note(request, || format!("asking the {role}, {}", parent.node.name));
            tier = next;
            let races = next == Tier::Shield && self.site.spec.routes.get(self.index).is_some_and(|route| route.race);
            let rival = races.then(|| self.parents.rival(&fetch.key, &parent)).flatten();
            rival.as_ref().inspect(|rival| Trace::note(request, || format!("asking {} too", rival.node.name)));
            match self.first_answer([parent].into_iter().chain(rival), fetch, next, request).await {
                Some((parent, Ok(response))) => return Ok(self.insure(response, parent, request, fetch, next)),
                Some((_, Err(refusal))) => return Err(refusal),
                None => Trace::note(request, || format!("going around the {role}: it is dead, slow or not in step")),
            }
        }
        self.directly(request, Body::empty()).await
    }

    /// An error counts only if no other parent does better.
    async fn first_answer(
        &self,
        parents: impl Iterator<Item = Arc<Parent>>,
        fetch: &Fetch,
        tier: Tier,
        request: &Parts,
    ) -> Option<(Arc<Parent>, Result<Response, Refusal>)> {
        let ask = |parent: Arc<Parent>| async move {
            Some((parent.clone(), self.ask(&parent, self.describe(fetch, tier), request).await?))
        };
        let (mut answers, mut last) = (parents.map(ask).collect::<FuturesUnordered<_>>(), None);
        while let Some(answer) = answers.next().await {
            last = answer.or(last);
            if last
                .as_ref()
                .is_some_and(|(_, answer)| answer.as_ref().is_ok_and(|response| response.status().as_u16() < 400))
            {
                break;
            }
        }
        last
    }

    /// The parent is judged by probes alone: a long wait may be the origin's fault.
    async fn ask(&self, parent: &Parent, fill: Fill, request: &Parts) -> Option<Result<Response, Refusal>> {
        let asking = async {
            let response = parent.channel().send(wire::wrap(Call::Fill, fill, request, Body::empty())?).await.ok()?;
            let patience = if let End::Origin(origin, _) = &self.end { origin.patience() } else { SILENCE * 40 };
            wire::receive(request, response, patience).await
        };
        tokio::select! {
            outcome = asking => outcome,
            () = parent.falls_to(Health::Slow) => None,
        }
    }

    /// Lets the body go on from the tiers above `tier`, should `parent` die.
    fn insure(&self, response: Response, parent: Arc<Parent>, request: &Parts, fetch: &Fetch, tier: Tier) -> Response {
        let identity = |response: &Response| {
            let fields = [CONTENT_LENGTH, CONTENT_RANGE, CONTENT_ENCODING, ETAG, LAST_MODIFIED];
            (response.status(), fields.map(|name| response.headers().get(name).cloned()))
        };
        if response.body().is_empty() {
            return response;
        }
        let (route, request, fetch, expected) = (self.clone(), request.clone(), fetch.clone(), identity(&response));
        let again = async move {
            let response = route.climb_again(request, fetch, tier).await.ok()?;
            (identity(&response) == expected).then(|| response.into_body())
        };
        response.map(|body| resumable(body, parent, again.boxed()))
    }

    fn climb_again(self, request: Parts, fetch: Fetch, tier: Tier) -> BoxFuture<'static, Result<Response, Refusal>> {
        Box::pin(async move { self.climb(&request, &fetch, tier).await })
    }

    /// Tells another node of a write.
    fn tell(&self, other: Arc<Parent>, fetch: &Fetch, tier: Tier) -> BoxFuture<'static, ()> {
        let (visitor, ()) = http::Request::new(()).into_parts();
        let request = wire::wrap(Call::Invalidate, self.describe(fetch, tier), &visitor, Body::empty());
        Box::pin(async move {
            if let Some(request) = request {
                _ = tokio::time::timeout(SILENCE, other.channel().send(request)).await;
            }
        })
    }

    async fn tell_above(&self, fetch: &Fetch) {
        let Some((parent, tier)) = self.parents.above(&fetch.key, fetch.tier) else { return };
        let telling = self.tell(parent, fetch, tier).shared();
        if tier == Tier::Owner {
            return telling.await;
        }
        let (invalidating, key) = (self.invalidating.clone(), fetch.key.clone());
        invalidating.lock().insert(key.clone(), telling.clone());
        tokio::spawn(async move {
            telling.await;
            let mut invalidating = invalidating.lock();
            if invalidating.get(&key).is_some_and(|newest| newest.peek().is_some()) {
                invalidating.remove(&key);
            }
        });
    }

    async fn directly(&self, request: &Parts, body: Body) -> Result<Response, Refusal> {
        let (origin, backup) = match &self.end {
            End::Origin(origin, None) => return origin.send(request, body).await.0,
            End::Origin(origin, Some(backup)) => (origin, backup),
            End::Bucket(bucket) => return bucket.fetch(request, body, None).await,
        };
        let body = if origin.origin.is_healthy() || !backup.origin.is_healthy() {
            match origin.send(request, body).await {
                (_, Some(body)) => body,
                (outcome, None) => return outcome,
            }
        } else {
            body
        };
        Trace::note(request, || format!("turning to the backup, {backup}"));
        Box::pin(backup.send(request, body)).await.0
    }
}

#[async_trait]
impl Source for OriginRoute {
    async fn fetch(&self, request: &Parts, body: Body, fill: Option<&Fetch>) -> Result<Response, Refusal> {
        match fill.filter(|fetch| fetch.tier < Tier::Shield) {
            Some(fetch) => Box::pin(self.climb(request, fetch, fetch.tier)).await,
            None => self.directly(request, body).await,
        }
    }

    fn tier(&self, key: &Key, at_least: Tier) -> Tier {
        match self.parents.above(key, at_least) {
            Some((_, Tier::Owner)) => Tier::Edge,
            Some(_) => Tier::Owner,
            None => Tier::Shield,
        }
    }

    /// A write waits for its PoP, whose owner tells the edges that may have a hot copy. It does not wait for the
    /// shield, but later fills of its key do.
    async fn invalidate(&self, fetch: &Fetch, was_stored: bool) {
        self.tell_above(fetch).await;
        if was_stored && fetch.tier > Tier::Edge {
            join_all(self.parents.neighbours().into_iter().map(|edge| self.tell(edge, fetch, Tier::Edge))).await;
        }
    }
}
