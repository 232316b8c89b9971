//! Noticing that the control state has been put back to an older copy.
//!
//! Each run of the control plane has a random name, and the state records where each earlier run ended. A node that
//! has seen more than that has purges which this state will number again, so all sites start a new epoch.

use std::sync::Arc;

use anyhow::Result;
use selvedge_link::calls::Cursor;
use selvedge_model::{SiteId, SiteVersion};

use crate::ControlPlane;
use crate::records::{self, LiveSite, Records};
use crate::state::{Revision, Transaction};

pub(crate) async fn begin(records: &Records) -> Result<u64> {
    let (history, previous) = (crate::random_number()?, records.get(&records::current_history()).await?.value);
    let ended = records.commit(Transaction::default().put(&records::current_history(), &history)?).await?;
    if let Some((previous, ended)) = previous.zip(ended) {
        records.commit(Transaction::default().put(&records::history_end(previous), &(ended - 1))?).await?;
    }
    Ok(history)
}

impl ControlPlane {
    /// Returns once it is safe to send the fleet to a node that has seen `seen`.
    pub(crate) async fn reconcile(&self, seen: Cursor) -> Result<()> {
        let _writing = self.writing.lock().await;
        let end = records::history_end(seen.history);
        if seen.history == self.mirror.history || self.records.get(&end).await?.value >= Some(seen.revision) {
            return Ok(());
        }
        tracing::warn!("a node has seen changes that this state lacks, as after a restore, so all caches start empty");
        let sites: Vec<_> = self.mirror.view().fleet.sites.keys().cloned().collect();
        for site in sites {
            self.mirror.reach(self.start_new_epoch(&site).await?).await;
        }
        self.records.commit(Transaction::default().put(&end, &Revision::MAX)?).await.map(drop)
    }

    async fn start_new_epoch(&self, site: &SiteId) -> Result<Revision> {
        loop {
            let mut live = self.records.get(&records::site(site)).await?;
            let Some(LiveSite { version, certificate }) = live.value.take() else { return Ok(0) };
            let version = Arc::new(SiteVersion { epoch: crate::random_number()?, ..Arc::unwrap_or_clone(version) });
            let transaction = (Transaction::default().unless_changed(&live))
                .put(&records::site(site), &LiveSite { version, certificate })?
                .delete(records::last_purge(site))
                .delete_prefix(records::purges(site));
            if let Some(revision) = self.records.commit(transaction).await? {
                return Ok(revision);
            }
        }
    }
}
