//! Adding up what edges have sent for each tenant, and stopping one that has used up its month.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use selvedge_model::{Name, Tenant};

use crate::ControlPlane;
use crate::actor::{Actor, folder};
use crate::change::Plan;
use crate::problem::Outcome;
use crate::records::{self, Key};
use crate::state::Transaction;

/// A tenant that is about to pass its quota is written at the next tick, and all others every five seconds.
const TICK: Duration = Duration::from_secs(1);
const TICKS_BETWEEN_ALL: u32 = 5;

/// What the nodes that follow this control node have reported and it has yet to write.
#[derive(Default)]
pub(crate) struct Unwritten(Mutex<BTreeMap<Name, u64>>);

impl Unwritten {
    pub fn add(&self, more: impl IntoIterator<Item = (Name, u64)>) {
        let mut all = self.0.lock();
        for (tenant, bytes) in more {
            let sum = all.entry(tenant).or_default();
            *sum = sum.saturating_add(bytes);
        }
    }
}

fn this_month(tenant: &Tenant) -> Key<u64> {
    let today = time::OffsetDateTime::now_utc();
    records::transfer(&folder(&tenant.name, tenant.id), today.year(), today.month().into())
}

fn quota(tenant: &Tenant) -> Option<u64> {
    tenant.settings.quotas.transfer_mb.map(|mebibytes| u64::from(mebibytes) << 20)
}

impl ControlPlane {
    pub(crate) async fn transfer(&self, tenant: &Tenant) -> Result<u64> {
        let written = self.records.get(&this_month(tenant)).await?.value.unwrap_or(0);
        Ok(written.saturating_add(self.unwritten.0.lock().get(&tenant.name).copied().unwrap_or(0)))
    }

    pub(crate) async fn is_exhausted(&self, tenant: &Tenant) -> Result<bool> {
        Ok(quota(tenant).is_some() && Some(self.transfer(tenant).await?) >= quota(tenant))
    }

    pub(crate) async fn keep_writing_transfer(self: Arc<Self>) {
        for tick in (1..=TICKS_BETWEEN_ALL).cycle() {
            tokio::time::sleep(TICK).await;
            _ = self.write_transfer(tick == TICKS_BETWEEN_ALL).await;
        }
    }

    /// Without `all`, only for tenants that have sent a thousandth of their quota.
    pub async fn write_transfer(&self, all: bool) -> Result<()> {
        let pending = self.unwritten.0.lock().clone();
        for (name, bytes) in pending {
            let tenant = self.tenant(&name).ok();
            if !all && tenant.as_ref().is_some_and(|tenant| quota(tenant).is_none_or(|quota| bytes < quota / 1000)) {
                continue;
            }
            // A tenant that is gone has nobody to count it for.
            if let Some(tenant) = &tenant {
                let read = self.records.get(&this_month(tenant)).await?;
                let sum = read.value.unwrap_or(0).saturating_add(bytes);
                if self
                    .records
                    .commit(Transaction::default().unless_changed(&read).put(&this_month(tenant), &sum)?)
                    .await?
                    .is_none()
                {
                    continue;
                }
            }
            let left = self.unwritten.0.lock().remove(&name).unwrap_or(0).saturating_sub(bytes);
            self.unwritten.add((left > 0).then_some((name, left)));
            if let Some(tenant) = tenant.filter(|tenant| quota(tenant).is_some() && !tenant.exhausted) {
                self.reassess(&tenant).await?;
            }
        }
        Ok(())
    }

    /// Stops a tenant that has used up its transfer, or lets one go on in a new month.
    pub(crate) async fn reassess(&self, tenant: &Tenant) -> Outcome<()> {
        let plan = || async {
            let (mut tenant, transaction) = self.read_tenant(&tenant.name).await?;
            let is_exhausted = self.is_exhausted(&tenant).await?;
            if std::mem::replace(&mut tenant.exhausted, is_exhausted) == is_exhausted {
                return Plan::nothing(());
            }
            let what = if is_exhausted {
                "stopped all sites: the month's transfer is used up"
            } else {
                "let the sites go on in a new month"
            };
            self.put_tenant(transaction, &tenant)?.doing(what.to_owned(), ())
        };
        self.change(&Actor::system(tenant), plan).await.map(drop)
    }
}
