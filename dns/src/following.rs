//! How the fleet's configuration reaches a DNS node.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use async_trait::async_trait;
use selvedge_link::{Downloads, Subscriber, Switch};
use selvedge_model::rendezvous::Point;
use selvedge_model::{Deployment, Fleet, Item, Name, Report, Role, SiteId, SiteVersion, dns};
use selvedge_telemetry::Meter;
use selvedge_upstream::{Guard, Origin};
use selvedge_zone::{Records, name};
use tokio_util::task::AbortOnDropHandle;

use crate::Dns;
use crate::catalog::{Claim, Hosted, Platform, Site};
use crate::pools::Pool;
use crate::watch::Watch;
use crate::zone::Zone;

pub(crate) struct Following {
    pub dns: Arc<Dns>,
    pub watch: Arc<Watch>,
}

/// The DNS nodes are dealt out to the name servers.
fn platform(fleet: &Fleet) -> Platform {
    let (apex, name_servers) = (
        fleet.settings.platform_domain.as_ref().map(name::of),
        fleet.settings.name_servers.iter().map(name::of).collect::<Vec<_>>(),
    );
    let inside: Vec<_> =
        name_servers.iter().filter(|server| apex.as_ref().is_some_and(|apex| name::is_within(server, apex))).collect();
    let nodes: Vec<_> = fleet.nodes.values().filter(|node| node.roles.has(Role::Dns)).collect();
    let bytes = |address: &IpAddr| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let pairs = inside.iter().cycle().zip(nodes.iter().cycle()).take(inside.len().max(nodes.len()));
    let glue =
        pairs.flat_map(|(server, node)| node.public.iter().map(|address| (server.to_vec(), bytes(address)))).collect();
    Platform { apex, name_servers, glue }
}

impl Following {
    /// One that a deploy has not changed keeps what is known of its servers.
    fn pool(&self, site: &SiteVersion, name: &Name, backup: Option<Arc<Pool>>) -> Result<Arc<Pool>> {
        let (id, spec, mut pools) = (site.id(), &site.spec.origins[name], self.watch.pools.lock());
        let is_same = |old: &Arc<Pool>| {
            (&old.site, &old.name, &old.origin.spec) == (&id, name, spec)
                && old.backup.as_ref().map(Arc::as_ptr) == backup.as_ref().map(Arc::as_ptr)
        };
        if let Some(same) = pools.iter().filter_map(std::sync::Weak::upgrade).find(is_same) {
            return Ok(same);
        }
        let origin = Arc::new(Origin::new(spec, id.tenant.clone(), self.dns.outside.clone())?);
        let _probes = AbortOnDropHandle::new(tokio::spawn(
            origin.clone().probe(site.spec.a_host(), format!("origin {name} of {id}")),
        ));
        let pool = Arc::new(Pool {
            meter: Meter::of(&id),
            site: id,
            name: name.clone(),
            origin,
            backup,
            ttl: spec.dns_ttl(),
            times: Default::default(),
            _probes,
        });
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }
}

#[async_trait]
impl Subscriber for Following {
    fn fleet_changed(&self, fleet: &Fleet) {
        self.dns.outside.guard.store(Arc::new(Guard::new(fleet)));
        self.dns.rate.limit.store(fleet.settings.dns_rate_limit, Relaxed);
        self.dns.announces_http3.store(fleet.settings.announce_http3, Relaxed);
        self.dns.catalog.set_platform(platform(fleet));
        self.watch.fleet_changed(fleet);
    }

    fn item_changed(&self, item: &Item, is_gone: bool) {
        let catalog = &self.dns.catalog;
        match item {
            Item::DnsChallenge { names, text } => {
                let claim = |host: &String| {
                    (name::of(host.as_str()), Claim::Text([&[text.len() as u8], text.as_bytes()].concat()))
                };
                catalog.claim(&item.key(), names.iter().filter(|_| !is_gone).map(claim).collect());
            }
            Item::Zone(zone) if is_gone => catalog.set_zone(name::of(&zone.name), None),
            // Until it is loaded, resolvers should ask another server, and not hear that its names do not exist.
            Item::Zone(zone) if catalog.source(&name::of(&zone.name)).is_none() => {
                catalog.set_zone(name::of(&zone.name), Hosted::new(None, Some(zone.clone())).ok())
            }
            Item::Certificate(certificate) => self.dns.certificates.update(certificate, is_gone),
            _ => {}
        }
    }

    async fn prepare(&self, deployment: &Deployment, _: &Downloads) -> Result<Switch> {
        let (version, dns) = (&deployment.site, self.dns.clone());
        let (id, is_live) = (version.id(), version.branch.is_none());
        let site = Claim::Site(Arc::new(Site {
            point: Point::of(id.name.as_str()),
            is_https_only: version.spec.https_redirect,
            meter: Meter::of(&id),
            id: id.clone(),
        }));
        let label = name::child(id.name.as_str().as_bytes(), &[]).filter(|_| is_live && !version.spec.hosts.is_empty());
        let mut claims: Vec<_> =
            version.hosts().iter().map(name::of).chain(label).map(|name| (name, site.clone())).collect();
        for (own, origin) in version.spec.origins.iter().filter(|(_, origin)| is_live && !origin.names.is_empty()) {
            let pool = self.pool(
                version,
                own,
                origin.backup.as_ref().map(|backup| self.pool(version, backup, None)).transpose()?,
            )?;
            claims.extend(origin.names.iter().map(|host| (name::of(host), Claim::Pool(pool.clone()))));
        }
        Ok(Box::new(move || dns.catalog.claim(&id.to_string(), claims)))
    }

    async fn prepare_zone(&self, about: &dns::Zone, downloads: &Downloads) -> Result<Option<Switch>> {
        let (dns, apex) = (self.dns.clone(), name::of(&about.name));
        _ = dns.transfers.control.set(downloads.control());
        let digest = |about: &dns::Zone| about.content.as_ref().map(|content| content.digest);
        let loaded = dns
            .catalog
            .source(&apex)
            .filter(|old| old.about.as_ref().and_then(digest) == digest(about))
            .and_then(|old| old.zone.clone());
        let (is_new, mut zone) = (loaded.is_none(), loaded);
        if let Some(content) = about.content.as_ref().filter(|_| is_new) {
            let records = Records::from_stored(downloads.zone(&about.name, content).await?)?;
            zone = Some(Arc::new(tokio::task::spawn_blocking(|| Zone::new(records)).await?));
        }
        let (hosted, about) = (Hosted::new(zone.clone(), Some(about.clone()))?, about.clone());
        Ok(Some(Box::new(move || {
            let before =
                dns.catalog.source(&apex).and_then(|old| Some(old.about.as_ref()?.settings.secondaries.clone()));
            dns.catalog.set_zone(apex, Some(hosted));
            if let Some(zone) = zone.filter(|_| is_new || before.as_ref() != Some(&about.settings.secondaries)) {
                dns.notify_secondaries(&about, zone.records.clone());
            }
        })))
    }

    fn remove(&self, site: &SiteId) {
        self.dns.catalog.claim(&site.to_string(), Vec::new());
    }

    fn report(&self, report: &mut Report) {
        report.counts.dns_queries += self.dns.queries.load(Relaxed);
    }
}
