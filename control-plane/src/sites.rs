//! Deploying, purging and deleting sites. Each is one transaction, followed by a wait for the nodes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use selvedge_model::api::{Deployed, Purged, Receipt};
use selvedge_model::{Fault, Fleet, Member, Name, Position, Purge, Server, SiteId, SiteSpec, SiteVersion};
use selvedge_upstream::{Forbidden, Guard, Tls};

use crate::ControlPlane;
use crate::presence::Goal;
use crate::problem::{Error, Outcome};
use crate::records::{self, LiveSite, Read};
use crate::state::{Revision, Transaction};

/// A node may have large plugins to download and compile.
const LOAD_PATIENCE: Duration = Duration::from_secs(100);
const APPLY_PATIENCE: Duration = Duration::from_secs(10);
const RENEW_WITHIN_SECONDS: i64 = 90 * 86_400;

fn is_due(site: &LiveSite) -> bool {
    site.certificate.expires < crate::now() + RENEW_WITHIN_SECONDS
}

impl ControlPlane {
    pub(crate) async fn deploy(&self, tenant: &Name, spec: SiteSpec) -> Outcome<Deployed> {
        spec.check()?;
        self.check_origins(tenant, &spec)?;
        self.check_plugins(tenant, &spec).await?;
        let id = SiteId { tenant: tenant.clone(), name: spec.name.clone() };
        let (revision, version) = {
            let _writing = self.writing.lock().await;
            loop {
                let (transaction, version) = self.next_version(&id, spec.clone()).await?;
                if let Some(revision) = self.records.commit(transaction).await? {
                    break (revision, version);
                }
            }
        };
        let goal = Goal { revision, loads: Some((&id, version)), patience: LOAD_PATIENCE };
        Ok(Deployed { version, receipt: self.receipt(goal).await })
    }

    /// Nodes check every address as they connect. This only tells the owner sooner.
    fn check_origins(&self, tenant: &Name, spec: &SiteSpec) -> Result<(), Fault> {
        let guard = Guard::new(&self.mirror.view().fleet);
        let check = |server: &Server, pointer: String| match server
            .address()
            .map(|address| guard.check(tenant, (address, server.port).into()))
        {
            Some(Err(forbidden @ Forbidden::Private(_))) => {
                Err(Fault::at(pointer, forbidden.to_string()).help("the control plane's --allow-private opens a range"))
            }
            Some(Err(forbidden)) => Err(Fault::at(pointer, forbidden.to_string())),
            _ => Ok(()),
        };
        for (name, origin) in &spec.origins {
            Tls::new(origin)
                .map_err(|fault| Fault { pointer: format!("/origins/{name}{}", fault.pointer), ..fault })?;
            for (index, Member { url, .. }) in origin.servers.iter().enumerate() {
                check(url, format!("/origins/{name}/servers/{index}"))?;
            }
        }
        for (name, plugin) in &spec.plugins {
            for (index, host) in plugin.hosts.iter().enumerate() {
                check(&host.0, format!("/plugins/{name}/hosts/{index}"))?;
            }
        }
        Ok(())
    }

    async fn check_plugins(&self, tenant: &Name, spec: &SiteSpec) -> Outcome<()> {
        let limits = self.plugin_limits();
        for (name, plugin) in &spec.plugins {
            match self.plugins.program(tenant, plugin.wasm, &limits).await {
                Ok(program) => program.check_use(spec, name, plugin, &limits)?,
                Err(Error::Refused(_, why)) => return Err(Fault::at(format!("/plugins/{name}/wasm"), why).into()),
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    async fn next_version(&self, id: &SiteId, spec: SiteSpec) -> Outcome<(Transaction, u64)> {
        let live = self.records.get(&records::site(id)).await?;
        let mut transaction = Transaction::default().unless_changed(&live);
        let same_hosts = live.value.as_ref().filter(|live| live.version.spec.hosts == spec.hosts);
        if same_hosts.is_none() {
            transaction = self.claim_hosts(id, &spec, transaction).await?;
        }
        let certificate = match same_hosts.filter(|live| !is_due(live)) {
            Some(live) => live.certificate.clone(),
            None => self.trust.issue_site(id, &spec)?,
        };
        let version = Arc::new(self.trust.seal_secrets(match &live.value {
            Some(live) => live.version.next(spec),
            None => SiteVersion::first(id.tenant.clone(), crate::random_number()?, spec),
        })?);
        let number = version.number;
        let transaction = transaction.put(&records::version(id, number), &version)?;
        Ok((transaction.put(&records::site(id), &LiveSite { version, certificate })?, number))
    }

    async fn claim_hosts(&self, id: &SiteId, spec: &SiteSpec, transaction: Transaction) -> Outcome<Transaction> {
        let claims = self.records.get(&records::host_claims()).await?;
        self.mirror.reach(claims.revision).await;
        let view = self.mirror.view();
        for (index, host) in spec.hosts.iter().enumerate() {
            if let Some(owner) = view.owners.get(host).filter(|owner| *owner != id) {
                let whose = if owner.tenant == id.tenant {
                    format!("the site {}", owner.name)
                } else {
                    "another site".to_owned()
                };
                let fault = Fault::at(format!("/hosts/{index}"), format!("{host} belongs to {whose}"));
                return Err(Error::Site(StatusCode::CONFLICT, fault.help("remove it there first")));
            }
        }
        Ok(transaction.unless_changed(&claims).put(&records::host_claims(), &())?)
    }

    pub(crate) async fn live_site(&self, id: &SiteId) -> Outcome<(Read<LiveSite>, Arc<SiteVersion>)> {
        let live = self.records.get(&records::site(id)).await?;
        let version = live.value.as_ref().map(|live| live.version.clone());
        Ok((live, version.ok_or_else(|| Error::not_found(format_args!("site named {}", id.name)))?))
    }

    pub(crate) async fn purge(&self, id: &SiteId, purge: Purge) -> Outcome<Purged> {
        let (revision, position) = {
            let _writing = self.writing.lock().await;
            loop {
                let (live, version) = self.live_site(id).await?;
                purge.check(&version.spec.hosts).map_err(Error::invalid)?;
                let mut purge = purge.clone();
                purge.follow(&version.spec.rules);
                let last = self.records.get(&records::last_purge(id)).await?;
                let number = last.value.unwrap_or(0) + 1;
                let transaction = (Transaction::default().unless_changed(&live).unless_changed(&last))
                    .put(&records::last_purge(id), &number)?
                    .put(&records::purge(id, number), &purge)?
                    .delete(records::purge(id, number.saturating_sub(Fleet::RETAINED_PURGES)));
                if let Some(revision) = self.records.commit(transaction).await? {
                    break (revision, Position { epoch: version.epoch, number });
                }
            }
        };
        Ok(Purged { position, receipt: self.applied(revision).await })
    }

    pub(crate) async fn delete_site(&self, id: &SiteId) -> Outcome<Receipt> {
        loop {
            let (live, _) = self.live_site(id).await?;
            let transaction = (Transaction::default().unless_changed(&live))
                .delete(records::site(id))
                .delete(records::last_purge(id))
                .delete_prefix(records::purges(id))
                .delete_prefix(records::versions(id))
                .put(&records::host_claims(), &())?;
            if let Some(revision) = self.records.commit(transaction).await? {
                return Ok(self.applied(revision).await);
            }
        }
    }

    async fn applied(&self, revision: Revision) -> Receipt {
        self.receipt(Goal { revision, loads: None, patience: APPLY_PATIENCE }).await
    }

    async fn receipt(&self, goal: Goal<'_>) -> Receipt {
        self.mirror.reach(goal.revision).await;
        let nodes = self.mirror.view().fleet.nodes.keys().cloned().collect();
        self.presence.receipt(nodes, goal).await
    }

    /// Looks at every site once a day.
    pub(crate) async fn renew_certificates(self: Arc<Self>) {
        loop {
            let sites: Vec<_> = self.mirror.view().fleet.sites.keys().cloned().collect();
            for site in sites {
                if let Err(error) = self.renew_certificate(&site).await {
                    tracing::error!("cannot renew the certificate of site {site}: {error:#}");
                }
            }
            tokio::time::sleep(Duration::from_secs(86_400)).await;
        }
    }

    async fn renew_certificate(&self, id: &SiteId) -> Result<()> {
        let live = self.records.get(&records::site(id)).await?;
        if let Some(LiveSite { version, .. }) = live.value.as_ref().filter(|live| is_due(live)) {
            let renewed = LiveSite { version: version.clone(), certificate: self.trust.issue_site(id, &version.spec)? };
            self.records
                .commit(Transaction::default().unless_changed(&live).put(&records::site(id), &renewed)?)
                .await?;
        }
        Ok(())
    }
}
