//! A route whose content comes from an origin.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use selvedge_cache::{Key, Scope, Source, Tier};
use selvedge_model::{Name, Position, Producer, SiteVersion};
use selvedge_net::{Body, Refusal, Response, Throttle, causes};
use selvedge_upstream::Origin;

use crate::Tiers;
use crate::fill::Fill;
use crate::parents::Parents;

pub struct OriginRoute {
    pub scope: Arc<Scope>,
    site: Arc<SiteVersion>,
    index: usize,
    name: Name,
    origin: Arc<Origin>,
    parents: Arc<Parents>,
    patience: Duration,
    warnings: Throttle,
}

impl Tiers {
    /// One for each of the site's routes, or `None` where a handler answers.
    pub fn routes(&self, site: &Arc<SiteVersion>) -> Vec<Option<Arc<OriginRoute>>> {
        let (marks, mut origins) = (self.marks(&site.id()), BTreeMap::new());
        let routes = site.spec.routes.iter().enumerate().map(|(index, route)| {
            let Ok(Producer::Origin(name, spec)) = site.spec.producer(index) else { return None };
            let origin = || Arc::new(Origin::new(spec, site.tenant.clone(), self.guard.clone()));
            let producer = format!("origin {name} {}", site.origins_since.get(name).unwrap_or(&0));
            Some(Arc::new(OriginRoute {
                scope: Arc::new(Scope::new(site, &producer, (&route.share).into(), marks.clone())),
                site: site.clone(),
                index,
                name: name.clone(),
                origin: origins.entry(name).or_insert_with(origin).clone(),
                parents: self.parents.clone(),
                patience: Duration::from_millis(spec.timeout_ms.into()),
                warnings: Throttle::default(),
            }))
        });
        routes.collect()
    }
}

impl OriginRoute {
    async fn through_parent(&self, key: &Key, request: &Parts) -> Option<Response> {
        let parent = self.parents.choose(key)?;
        let position = Position { epoch: self.site.epoch, number: self.scope.marks.newest() };
        let fill = Fill { site: self.site.id(), version: self.site.number, route: self.index, position };
        Box::pin(parent.ask(&fill, key, request, self.patience)).await
    }
}

impl Source for OriginRoute {
    async fn fetch(&self, request: &Parts, body: Body, fill: Option<(&Key, Tier)>) -> Result<Response, Refusal> {
        if let Some((key, Tier::Edge)) = fill
            && let Some(response) = self.through_parent(key, request).await
        {
            return Ok(response);
        }
        self.origin.send(request, body).await.map_err(|error| {
            if self.warnings.allows() {
                let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
                tracing::warn!("origin {} of site {} failed: {cause:?}", self.name, self.site.id());
            }
            error.into()
        })
    }
}
