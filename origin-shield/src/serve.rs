//! What a node does for another as an owner, a shield or a relay. It repeats no rule and no plugin.

use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use selvedge_cache::{Fetch, Outcome, Tier};
use selvedge_link::calls::Call;
use selvedge_model::Role;
use selvedge_model::report::Metric;
use selvedge_net::{Body, Interim, Refusal, Request, Response, fields};
use selvedge_telemetry::Meter;

use crate::Tiers;
use crate::early::Answering;
use crate::relay::{Reach, Reached};
use crate::wire::{self, Fill, Relay};

impl Tiers {
    /// Answers a call that has been admitted.
    pub async fn answer(self: Arc<Self>, call: Call, request: Request) -> Response {
        let ((mut request, body), interim) = (request.into_parts(), Interim::default());
        request.extensions.clear();
        request.extensions.insert(interim.sender());
        Answering { answer: Box::pin(self.serve(call, request, body)), interim }.respond().await
    }

    async fn serve(self: Arc<Self>, call: Call, mut request: Parts, body: Body) -> Response {
        let (outcome, is_unsent) = match call {
            Call::Fill => (self.fill(&mut request).await, false),
            Call::Invalidate => (self.invalidate(&mut request).await, false),
            Call::Relay => match self.relay(&mut request, body).await {
                Some((outcome, body)) => (Some(outcome), body.is_some()),
                None => (None, true),
            },
            _ => (None, false),
        };
        let is_unsent = is_unsent && !matches!(outcome, Some(Ok(_)));
        let mut response = match outcome {
            Some(outcome) => wire::answer(&request, outcome),
            None => Refusal::new(StatusCode::MISDIRECTED_REQUEST, "this node is not in step with the caller").into(),
        };
        fields::set(response.headers_mut(), wire::UNSENT, is_unsent.then(|| 1.into()));
        response
    }

    /// With the site's meter, if this node has the child's site version and every purge that the child has.
    fn admit(&self, request: &mut Parts) -> Option<(Fetch, Option<Arc<Meter>>)> {
        let fill: Fill = wire::unwrap(request, &self.parents.me().name)?;
        let site = self.sites.get(&fill.site)?;
        let route = site.routes.get(fill.route)?.clone()?;
        let policy =
            fill.policy.map_or(Some(site.default_policy.clone()), |index| site.policies.get(index)?.clone())?;
        let in_step = (site.version.epoch, site.version.number) == (fill.position.epoch, fill.version)
            && site.marks.newest() >= fill.position.number;
        request.extensions.insert(fill.tier);
        let (key, tier) = (route.scope.adopt(&policy, &fill.key)?, fill.tier);
        Some((
            Fetch { cache: self.cache.clone(), scope: route.scope.clone(), policy, source: route, key, tier },
            in_step.then(|| site.meter.clone()),
        ))
    }

    async fn fill(&self, request: &mut Parts) -> Option<Result<Response, Refusal>> {
        let (fetch, Some(meter)) = self.admit(request)? else { return None };
        let [hits, misses] = if fetch.tier == Tier::Shield {
            [Metric::ShieldHits, Metric::ShieldMisses]
        } else {
            [Metric::OwnerHits, Metric::OwnerMisses]
        };
        let served = fetch.run(request, Body::empty()).await;
        meter.add(if served.as_ref().is_ok_and(|served| served.outcome == Outcome::Hit) { hits } else { misses }, 1);
        // An edge counts only its visitors, so that adding up the edges counts each request once.
        if !self.parents.me().roles.has(Role::Edge) {
            let (outcome, status) = served.as_ref().map_or_else(
                |refusal| (Outcome::Passed, refusal.status),
                |served| (served.outcome, served.response.status()),
            );
            self.counters.count(outcome, status);
        }
        Some(served.map(|served| served.deliver(request, Some(false)).0))
    }

    async fn invalidate(&self, request: &mut Parts) -> Option<Result<Response, Refusal>> {
        match self.admit(request)?.0 {
            copy if copy.tier == Tier::Edge => _ = copy.invalidate_here(),
            fetch => fetch.invalidate().await,
        }
        Some(Ok(Response::default()))
    }

    async fn relay(&self, request: &mut Parts, body: Body) -> Option<Reached> {
        let reach = self.relayed(&wire::unwrap(request, &self.parents.me().name)?)?;
        Some(reach.directly(request, body).await)
    }

    /// Only an origin that this node has itself been told of. No request is relayed twice.
    fn relayed(&self, asked: &Relay) -> Option<Arc<Reach>> {
        let reach = self.sites.get(&asked.site)?.origins.get(&asked.origin).filter(|it| it.is_meant_by(asked))?.clone();
        let spec = &reach.origin.spec;
        spec.via.as_ref().map_or(spec.overlay != Some(false), |via| *via == self.parents.me().pop).then_some(reach)
    }

    /// How this node would do as a relay.
    pub async fn answer_path(&self, request: Request) -> Option<Response> {
        let reach = self.relayed(&serde_json::from_slice(&request.into_body().read(8192).await.ok()?).ok()?)?;
        Some(Response::new(serde_json::to_vec(&reach.far_half().await).ok()?.into()))
    }
}
