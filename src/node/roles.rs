//! Makes a node's serving roles.

use std::sync::Arc;

use anyhow::Result;
use selvedge_cache::{Cache, Sizes};
use selvedge_dns::{Dns, Fleetward};
use selvedge_edge::{Edge, Place};
use selvedge_link::{Objects, Subscriber};
use selvedge_model::Role;
use selvedge_monitor::Monitor;
use selvedge_net::Geo;
use selvedge_origin_shield::Tiers;
use selvedge_storage::Store;
use selvedge_store_client::Stores;

use super::link::Link;
use super::{Plan, ports};

/// Adds them to `link`. Also returns them in the order in which they must hear of changes.
pub async fn assemble(
    plan: &Plan,
    mut link: Link,
    geo: Arc<Geo>,
    objects: Option<Objects>,
) -> Result<(Arc<Link>, Arc<Monitor>, Vec<Arc<dyn Subscriber>>)> {
    let (peers, tls, has) = (link.peers.clone(), link.tls.clone(), |role| plan.roles.has(role));
    let stores = Stores::new(peers.clone(), tls.clone());
    link.control.as_ref().inspect(|control| control.use_stores(stores.clone()));
    let monitor = Monitor::new(&plan.dir, peers.clone(), stores.clone(), plan.name_servers.clone())?;
    let mut roles: Vec<Arc<dyn Subscriber>> = vec![stores.clone(), monitor.subscriber()];
    if has(Role::Edge) || has(Role::Shield) {
        let disk = Some((plan.dir.join("cache"), plan.disk_bytes)).filter(|&(_, bytes)| bytes > 0);
        let cache = Cache::open(&peers.me().name, Sizes { memory: plan.cache_bytes, disk }).await;
        let tiers = link.tiers.insert(Tiers::new(
            cache.clone(),
            plan.name_servers.clone(),
            peers.clone(),
            tls.clone(),
            stores.clone(),
        ));
        roles.push(tiers.clone());
        if has(Role::Edge) {
            let place = Place { pop: plan.pop.clone(), ports: ports(plan), geo: geo.clone() };
            roles.push(
                link.edge
                    .insert(Edge::new(cache, Some(stores.clone()), link.plugins.clone(), place)?)
                    .subscriber(tiers.clone()),
            );
        }
    }
    if has(Role::Dns) {
        roles.push(
            link.dns
                .insert(Dns::new(geo, plan.name_servers.clone(), plan.listen.clone())?)
                .subscriber(Fleetward { peers, tls }),
        );
    }
    if let Some(objects) = objects {
        let store = Store::start(
            objects,
            plan.dir.join("indexes"),
            plan.workers.get(),
            plan.cache_bytes,
            stores,
            link.plugins.clone(),
        )?;
        roles.push(link.store.insert(store).subscriber());
    }
    Ok((Arc::new(link), monitor, roles))
}
