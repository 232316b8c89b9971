//! A site version's origins and cache policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use selvedge_cache::{Marks, Policy, Scope};
use selvedge_model::{Destination, OriginSpec, SiteVersion};
use selvedge_store_client::BucketSource;
use selvedge_telemetry::Meter;
use selvedge_upstream::Origin;
use tokio::task::JoinSet;

use crate::Tiers;
use crate::relay::Reach;
use crate::route::{End, OriginRoute};

pub struct Upstreams {
    pub version: Arc<SiteVersion>,
    pub marks: Arc<Marks>,
    pub meter: Arc<Meter>,
    /// One for each of the site's destinations.
    pub routes: Vec<Option<Arc<OriginRoute>>>,
    pub default_policy: Arc<Policy>,
    /// One for each rule that has a `cache` table.
    pub policies: Vec<Option<Arc<Policy>>>,
    /// By name, or by URL for a host that a plugin lists.
    pub(crate) origins: BTreeMap<String, Arc<Reach>>,
}

impl Tiers {
    /// An origin that a deploy has not changed keeps its connections and what is known of its servers' health.
    pub fn upstreams(&self, version: &Arc<SiteVersion>) -> Result<Arc<Upstreams>> {
        let (id, mut lasting) = (version.id(), self.lasting.lock());
        let lasting = lasting.entry(id.clone()).or_default();
        if let Some(prepared) = lasting.prepared.upgrade().filter(|prepared| Arc::ptr_eq(&prepared.version, version)) {
            return Ok(prepared);
        }
        let (running, mut upstreams) = (self.sites.get(&id), Upstreams::detached(version, lasting.marks.clone()));
        for (index, destination) in version.spec.destinations().into_iter().enumerate() {
            let mut reach = |destination: Destination<'_>| {
                let (label, spec) = match destination {
                    Destination::Origin(name) => {
                        (name.to_string(), version.spec.origins.get(name).cloned().context("an origin is missing")?)
                    }
                    Destination::Listed(server) => (server.to_string(), OriginSpec::of(server)),
                    Destination::Bucket(_) => anyhow::bail!("a bucket is no origin"),
                };
                let known = [Some(&upstreams), running.as_ref().map(|running| &***running)].into_iter().flatten();
                let reach = match known.filter_map(|site| site.origins.get(&label)).find(|old| old.origin.spec == spec)
                {
                    Some(unchanged) => unchanged.clone(),
                    None => {
                        let origin = Origin::new(&spec, id.tenant.clone(), self.outside.clone())?;
                        Arc::new(Reach::new(id.clone(), label.clone(), origin, self.parents.clone()))
                    }
                };
                upstreams.origins.insert(label, reach.clone());
                anyhow::Ok(reach)
            };
            let Some(destination) = destination else {
                upstreams.routes.push(None);
                continue;
            };
            let end = if let Destination::Bucket(route) = destination {
                End::Bucket(Arc::new(BucketSource {
                    stores: self.stores.clone(),
                    tenant: id.tenant.clone(),
                    route: route.clone(),
                    is_live: version.spec.routes[index].video == Some(selvedge_model::Video::Live),
                }))
            } else {
                let origin = reach(destination)?;
                let backup =
                    origin.origin.spec.backup.as_ref().map(|name| reach(Destination::Origin(name))).transpose()?;
                End::Origin(origin, backup)
            };
            let (scope, site, parents) = (upstreams.scope(index, destination), version.clone(), self.parents.clone());
            let route = OriginRoute { scope, site, index, end, parents, invalidating: Arc::default() };
            upstreams.routes.push(Some(Arc::new(route)));
        }
        let upstreams = Arc::new(upstreams);
        lasting.prepared = Arc::downgrade(&upstreams);
        Ok(upstreams)
    }
}

impl Upstreams {
    /// With no way to any server.
    pub fn detached(version: &Arc<SiteVersion>, marks: Arc<Marks>) -> Self {
        let rules = version.spec.rules.iter().enumerate();
        let policies = rules.map(|(index, rule)| Some(Arc::new(Policy::new(index, rule.cache.as_ref()?)))).collect();
        let (routes, origins, default_policy) = Default::default();
        Self {
            version: version.clone(),
            marks,
            meter: Meter::of(&version.id()),
            routes,
            default_policy,
            policies,
            origins,
        }
    }

    /// The part of the cache for what comes from one of the site's destinations.
    pub fn scope(&self, index: usize, destination: Destination<'_>) -> Arc<Scope> {
        let producer = match destination {
            Destination::Origin(name) => {
                format!("origin {name} {}", self.version.origins_since.get(name).unwrap_or(&0))
            }
            Destination::Listed(server) => format!("host {server}"),
            Destination::Bucket(route) => format!("bucket {} {}", serde_json::json!(route), self.version.data_since),
        };
        let video = self.version.spec.routes.get(index).and_then(|route| route.video);
        let mut scope = Scope::new(
            &self.version,
            &(producer + &video.map(|video| format!(" {video:?}")).unwrap_or_default()),
            self.marks.clone(),
        );
        scope.video = video;
        Arc::new(scope)
    }

    /// They run until the set is dropped.
    pub(crate) fn start_probes(&self) -> JoinSet<()> {
        let host = self.version.spec.a_host();
        let probed =
            self.origins.values().filter(|reach| reach.origin.spec.health.is_some() && reach.relay_pop().is_none());
        probed.map(|reach| reach.clone().probe(host.clone())).collect()
    }
}
