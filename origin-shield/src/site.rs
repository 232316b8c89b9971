//! A site version's origins and cache policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use selvedge_cache::{Marks, Policy, Scope};
use selvedge_model::{Name, Producer, SiteVersion};
use selvedge_upstream::Origin;
use tokio::task::JoinSet;

use crate::Tiers;
use crate::relay::Reach;
use crate::route::OriginRoute;

pub struct Upstreams {
    pub version: Arc<SiteVersion>,
    pub marks: Arc<Marks>,
    /// One for each route, or `None` where a handler answers.
    pub routes: Vec<Option<Arc<OriginRoute>>>,
    pub default_policy: Arc<Policy>,
    /// One for each rule that has a `cache` table.
    pub policies: Vec<Option<Arc<Policy>>>,
    pub(crate) origins: BTreeMap<Name, Arc<Reach>>,
}

impl Tiers {
    /// An origin that a deploy has not changed keeps its connections and what is known of its servers' health.
    pub fn upstreams(&self, version: &Arc<SiteVersion>) -> Result<Arc<Upstreams>> {
        let (id, mut lasting) = (version.id(), self.lasting.lock());
        let lasting = lasting.entry(id.clone()).or_default();
        if let Some(prepared) = lasting.prepared.upgrade().filter(|prepared| Arc::ptr_eq(&prepared.version, version)) {
            return Ok(prepared);
        }
        let (running, mut origins) = (self.sites.get(&id), BTreeMap::new());
        for (name, spec) in &version.spec.origins {
            let reach = match running
                .as_ref()
                .and_then(|running| running.origins.get(name))
                .filter(|old| old.origin.spec == *spec)
            {
                Some(unchanged) => unchanged.clone(),
                None => Arc::new(Reach::new(
                    id.clone(),
                    name.clone(),
                    Origin::new(spec, id.tenant.clone(), self.outside.clone())?,
                    self.parents.clone(),
                )),
            };
            origins.insert(name.clone(), reach);
        }
        let route = |index| {
            let Ok(Producer::Origin(name, spec)) = version.spec.producer(index) else { return None };
            let producer = format!("origin {name} {}", version.origins_since.get(name).unwrap_or(&0));
            Some(Arc::new(OriginRoute {
                scope: Arc::new(Scope::new(version, &producer, lasting.marks.clone())),
                site: version.clone(),
                index,
                origin: origins.get(name)?.clone(),
                backup: spec.backup.as_ref().and_then(|backup| origins.get(backup)).cloned(),
                parents: self.parents.clone(),
                invalidating: Arc::default(),
            }))
        };
        let policies = version
            .spec
            .rules
            .iter()
            .enumerate()
            .map(|(index, rule)| Some(Arc::new(Policy::new(index, rule.cache.as_ref()?))));
        let upstreams = Arc::new(Upstreams {
            version: version.clone(),
            marks: lasting.marks.clone(),
            routes: (0..version.spec.routes.len()).map(route).collect(),
            default_policy: Arc::default(),
            policies: policies.collect(),
            origins,
        });
        lasting.prepared = Arc::downgrade(&upstreams);
        Ok(upstreams)
    }
}

impl Upstreams {
    /// They run until the set is dropped.
    pub(crate) fn start_probes(&self) -> JoinSet<()> {
        let hosts = &self.version.spec.hosts;
        let host = hosts
            .iter()
            .map(|host| host.as_str())
            .find(|host| !host.starts_with('*'))
            .or(hosts.first().map(|host| host.as_str()));
        let host = host.unwrap_or_default().replace('*', "health-check");
        let probed =
            self.origins.values().filter(|reach| reach.origin.spec.health.is_some() && reach.relay_pop().is_none());
        probed.map(|reach| reach.origin.clone().probe(host.clone(), reach.to_string())).collect()
    }
}
