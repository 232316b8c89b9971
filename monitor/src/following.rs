//! How the fleet's configuration reaches the monitor.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use async_trait::async_trait;
use selvedge_link::{Downloads, Subscriber, Switch};
use selvedge_model::report::{Account, MonitorSpec};
use selvedge_model::{Deployment, Fleet, Item, Name, Report, Role, SiteId};
use selvedge_telemetry::Meter;
use selvedge_upstream::Guard;
use tokio::task::JoinSet;

use crate::Monitor;
use crate::delivery::Outlets;

/// A site that has logs, traces or monitors.
pub(crate) struct Watched {
    pub outlets: Arc<Outlets>,
    agents: (std::collections::BTreeMap<Name, MonitorSpec>, JoinSet<()>),
}

pub(crate) struct Standing {
    pub id: u64,
    pub is_suspended: bool,
}

struct Following(Arc<Monitor>);

impl Monitor {
    pub fn subscriber(self: &Arc<Self>) -> Arc<dyn Subscriber> {
        Arc::new(Following(self.clone()))
    }

    fn forget(&self, account: &Account) -> Option<Watched> {
        self.sites.lock().remove(account).inspect(|old| old.outlets.meter.delivers_one_in.store(0, Relaxed))
    }
}

#[async_trait]
impl Subscriber for Following {
    fn fleet_changed(&self, fleet: &Fleet) {
        self.0.outside.guard.store(Arc::new(Guard::new(fleet)));
        let mut pops = self.0.pops.lock();
        pops.clear();
        for node in fleet.nodes.values().filter(|node| !node.settings.drained) {
            pops.entry(node.pop.clone()).or_default().push(node.clone());
        }
    }

    async fn prepare(&self, Deployment { site, .. }: &Deployment, _: &Downloads) -> Result<Switch> {
        let (monitor, account, spec) = (self.0.clone(), Account::from(&site.id()), &site.spec);
        if site.branch.is_some() {
            return Ok(Box::new(|| {}));
        } else if spec.logs.is_none() && spec.traces.is_none() && spec.monitors.is_empty() {
            return Ok(Box::new(move || drop(monitor.forget(&account))));
        }
        // Only edges have the collector's keys.
        let (is_edge, meter) = (monitor.peers.me().roles.has(Role::Edge), Meter::of(account.clone()));
        let room = monitor
            .sites
            .lock()
            .range(Account::from(&site.tenant)..)
            .next()
            .filter(|(other, _)| other.tenant == site.tenant)
            .map(|(_, other)| other.outlets.room.clone());
        let (outlets, monitors) =
            (Arc::new(Outlets::new(meter.clone(), site, &monitor.outside, is_edge, room)?), spec.monitors.clone());
        Ok(Box::new(move || {
            let one_in = outlets.logs.as_ref().map_or(0, |logs| logs.one_in);
            let running =
                monitor.sites.lock().remove(&account).map(|old| old.agents).filter(|(old, _)| *old == monitors);
            let start = |(name, spec): (&Name, &MonitorSpec)| {
                monitor.clone().keep_testing(meter.clone(), name.clone(), spec.clone())
            };
            let agents = running.unwrap_or_else(|| (monitors.clone(), monitors.iter().map(start).collect()));
            meter.delivers_one_in.store(one_in, Relaxed);
            monitor.sites.lock().insert(account, Watched { outlets, agents });
        }))
    }

    fn item_changed(&self, item: &Item, _is_gone: bool) {
        let Item::Tenant(tenant) = item else { return };
        if self.0.tenants.lock().get(&tenant.name).is_some_and(|known| known.id != tenant.id) {
            // What is there so far is an earlier tenant's.
            self.0.harvest(selvedge_model::now());
            selvedge_telemetry::forget_lines(&tenant.name);
        }
        let standing = Standing { id: tenant.id, is_suspended: tenant.settings.suspended };
        self.0.tenants.lock().insert(tenant.name.clone(), standing);
    }

    fn remove(&self, site: &SiteId) {
        site.branch.is_none().then(|| self.0.forget(&site.into()));
    }

    fn report(&self, report: &mut Report) {
        for (tenant, bytes) in std::mem::take(&mut *self.0.transfer.lock()) {
            *report.transfer.entry(tenant).or_default() += bytes;
        }
    }
}
