//! Adding to a site's purge log, and to those of its canary and its previews.

use std::time::Duration;

use selvedge_model::api::Purged;
use selvedge_model::{Fleet, Position, Purge, SiteId, SiteVersion, Tenant};
use selvedge_net::Pace;

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::state::Transaction;

/// For the audit log, without a thousand URLs.
fn describe(purge: &Purge) -> String {
    let urls = purge.urls.iter().map(ToString::to_string);
    let others = purge
        .tags
        .iter()
        .map(|tag| format!("tag {tag}"))
        .chain(purge.prefixes.iter().map(|prefix| format!("{prefix}*")));
    let all: Vec<_> = purge.all.then(|| "everything".to_owned()).into_iter().chain(urls).chain(others).collect();
    let more = if all.len() > 3 { format!(" and {} more", all.len() - 3) } else { String::new() };
    crate::listed(all.iter().take(3).map(|target| format!("{target:.200}"))) + &more
}

impl ControlPlane {
    pub(crate) async fn purge(&self, actor: &Actor, id: &SiteId, purge: Purge) -> Outcome<Purged> {
        let plan = || async {
            let (read, live) = self.live_site(id).await?;
            purge.check(&live.version.spec.hosts).map_err(Error::invalid)?;
            let transaction =
                self.pace_purges(&self.tenant(&id.tenant)?, Transaction::default().unless_changed(&read)).await?;
            let (mut transaction, number) = self.append(transaction, &live.version, &purge).await?;
            self.mirror.reach(read.revision).await?;
            let branches: Vec<_> = self.mirror.view().fleet.branches_of(id).map(|(branch, _)| branch.clone()).collect();
            for branch in branches {
                let read = self.records.get(&records::site(&branch)).await?;
                if let Some(live) = &read.value {
                    transaction = self.append(transaction.unless_changed(&read), &live.version, &purge).await?.0;
                }
            }
            let what = format!("purged {} of site {}", describe(&purge), id.name);
            transaction.doing(what, Position { epoch: live.version.epoch, number })
        };
        let (revision, position) = self.change(actor, plan).await?;
        Ok(Purged { position, receipt: self.applied(revision).await })
    }

    pub(crate) async fn append(
        &self,
        transaction: Transaction,
        version: &SiteVersion,
        purge: &Purge,
    ) -> Outcome<(Transaction, u64)> {
        let (id, mut purge) = (version.id(), purge.clone());
        purge.follow(&version.spec.rules);
        let last = self.records.get(&records::last_purge(&id)).await?;
        let number = last.value.unwrap_or(0) + 1;
        let transaction = (transaction.unless_changed(&last).put(&records::last_purge(&id), &number)?)
            .put(&records::purge(&id, number), &purge)?
            .delete(records::purge(&id, number.saturating_sub(Fleet::RETAINED_PURGES)));
        Ok((transaction, number))
    }

    /// In the state, so that the quota holds across control nodes.
    async fn pace_purges(&self, tenant: &Tenant, transaction: Transaction) -> Outcome<Transaction> {
        let Some(quota) = tenant.settings.quotas.purges_per_minute else { return Ok(transaction) };
        let read = self.records.get(&records::purge_pace(&tenant.name)).await?;
        let paid_off = read.value.filter(|(then, _)| *then == quota).map_or(0, |(_, paid_off)| paid_off);
        let next = Pace::step(paid_off, crate::nanoseconds(), quota, Duration::from_secs(60));
        let next = next
            .map_err(|wait| Error::TooOften(wait, format!("that would pass your quota of {quota} purges a minute")))?;
        Ok(transaction.unless_changed(&read).put(&records::purge_pace(&tenant.name), &(quota, next))?)
    }
}
