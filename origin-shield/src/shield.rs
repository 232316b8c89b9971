//! The shield role: a parent cache that answers edges' misses.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use selvedge_cache::{Fetch, Outcome, Tier, deliver};
use selvedge_link::{Directory, Plugins, Subscriber, Switch};
use selvedge_model::{Counts, Deployment, SiteId, SiteVersion};
use selvedge_net::{Body, Refusal, Request, Response};

use crate::fill::{Fill, SERVED};
use crate::{Counters, OriginRoute, Tiers};

pub struct Shield {
    tiers: Arc<Tiers>,
    sites: Arc<Directory<Site>>,
    counters: Counters,
}

struct Site {
    version: Arc<SiteVersion>,
    routes: Vec<Option<Arc<OriginRoute>>>,
}

impl Shield {
    pub fn new(tiers: Arc<Tiers>) -> Arc<Self> {
        Arc::new(Self { tiers, sites: Arc::default(), counters: Counters::default() })
    }

    pub async fn fill(&self, request: Request) -> Response {
        let (mut request, _) = request.into_parts();
        let Some(fetch) = self.admit(&mut request) else {
            return Refusal::new(StatusCode::MISDIRECTED_REQUEST, "this shield is not in step with the edge").into();
        };
        let (mut response, outcome) = match fetch.run(&request, Body::empty()).await {
            Ok(fetched) => fetched,
            Err(refusal) => (refusal.into(), Outcome::Passed),
        };
        if outcome != Outcome::Passed {
            deliver(&request, &mut response);
        }
        self.counters.count(outcome, response.status());
        response.headers_mut().insert(SERVED, HeaderValue::from_static("1"));
        response
    }

    /// Only with the child's site version, and every purge that the child has.
    fn admit(&self, request: &mut Parts) -> Option<Fetch<OriginRoute>> {
        let (fill, childs_key, url) = Fill::take(request)?;
        let site = self.sites.get(&fill.site)?;
        let route = site.routes.get(fill.route)?.clone()?;
        let https = url.scheme_str() == Some("https");
        let key = route.scope.key(https, url.authority()?.as_str(), url.path_and_query()?.as_str());
        let in_step = (site.version.epoch, site.version.number) == (fill.position.epoch, fill.version)
            && route.scope.marks.newest() >= fill.position.number
            && childs_key == key.as_str();
        let (cache, scope) = (self.tiers.cache.clone(), route.scope.clone());
        in_step.then_some(Fetch { cache, scope, source: route, key, tier: Tier::Shield })
    }
}

#[async_trait]
impl Subscriber for Shield {
    async fn prepare(&self, deployment: &Deployment, _: &Plugins) -> Result<Switch> {
        let site = Site { version: deployment.site.clone(), routes: self.tiers.routes(&deployment.site) };
        let sites = self.sites.clone();
        Ok(Box::new(move || sites.insert(site.version.id(), &[], site)))
    }

    fn remove(&self, site: &SiteId) {
        self.sites.remove(site);
    }

    fn count(&self, counts: &mut Counts) {
        self.counters.add_to(counts);
    }
}
