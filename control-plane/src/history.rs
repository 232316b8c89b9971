//! Noticing that the control state has been put back to an older copy.
//!
//! Each unbroken line of the state has a random name, and the state records where each earlier line ended. A node that
//! has seen more than that has purges which this state will number again, so all sites start a new epoch.

use std::sync::Arc;

use anyhow::Result;
use selvedge_link::calls::Cursor;
use selvedge_model::{SiteId, SiteVersion};

use crate::ControlPlane;
use crate::records::{self, LiveSite, Records};
use crate::state::{Revision, Transaction};

/// Ends the present line if `is_over` says so, and begins one if there is none.
async fn turn(records: &Records, is_over: impl Fn(u64) -> bool) -> Result<()> {
    loop {
        let (present, changed) = (records.get(&records::history()).await?, records.get(&records::changed()).await?);
        let mut transaction = Transaction::default().unless_changed(&present).unless_changed(&changed);
        match present.value {
            Some(present) if is_over(present) => {
                transaction = transaction.put(&records::history_end(present), &changed.revision)?
            }
            Some(_) => return Ok(()),
            None => {}
        }
        if records.commit(transaction.put(&records::history(), &crate::random_number()?)?).await?.is_some() {
            return Ok(());
        }
    }
}

/// A file may have been replaced by a copy while its control node was stopped.
pub(crate) async fn begin(records: &Records) -> Result<()> {
    turn(records, |_| !records.0.is_shared()).await
}

impl ControlPlane {
    /// Returns once it is safe to send the fleet to a node that has seen `seen`.
    pub(crate) async fn reconcile(&self, seen: Cursor) -> Result<()> {
        // Most often, the node has only followed a control node that was a little ahead of this one.
        let _one_at_a_time = self.reconciling.lock().await;
        self.catch_up().await?;
        if self.mirror.view().cursor().covers(seen) {
            return Ok(());
        }
        turn(&self.records, |present| present == seen.history).await?;
        let end = records::history_end(seen.history);
        if self.records.get(&end).await?.value < Some(seen.revision) {
            tracing::warn!(
                "a node has seen changes that this state lacks, as after a restore, so all caches start empty"
            );
            let sites: Vec<_> = self.mirror.view().fleet.sites.keys().cloned().collect();
            for site in sites {
                self.start_new_epoch(&site).await?;
            }
            self.records.commit(Transaction::default().put(&end, &Revision::MAX)?).await?;
        }
        self.catch_up().await.map(drop)
    }

    async fn start_new_epoch(&self, site: &SiteId) -> Result<()> {
        loop {
            let mut read = self.records.get(&records::site(site)).await?;
            let Some(live) = read.value.take() else { return Ok(()) };
            let version = Arc::new(SiteVersion { epoch: crate::random_number()?, ..SiteVersion::clone(&live.version) });
            let transaction = (Transaction::default().unless_changed(&read))
                .put(&records::site(site), &LiveSite { version, ..live })?
                .delete(records::last_purge(site))
                .delete_prefix(records::purges(site));
            if self.records.commit(transaction).await?.is_some() {
                return Ok(());
            }
        }
    }
}
