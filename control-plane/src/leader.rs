//! The jobs that one control node does for the whole fleet, while it holds a lease.
//!
//! Their writes are conditional like all others, so two leaders for a moment do no harm.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use selvedge_model::values::Secret;
use selvedge_model::{Item, TicketKeys, now};
use selvedge_net::{Throttle, Tickets};
use tokio::time::{Instant, sleep, timeout_at};

use crate::state::{Lease, Transaction};
use crate::{ControlPlane, records};

const LEASE: Duration = Duration::from_secs(5);
const SECOND: Duration = Duration::from_secs(1);

/// Runs a job again and again. After a failure it waits longer each time, up to five minutes.
pub(crate) async fn every<F: Future<Output = Result<()>>>(period: Duration, what: &str, job: impl Fn() -> F) {
    let (warnings, mut wait) = (Throttle::default(), period);
    loop {
        let began = Instant::now();
        wait = match job().await {
            Ok(()) => period,
            Err(error) => {
                if warnings.allows() {
                    tracing::warn!("cannot {what}: {error:#}");
                }
                if began.elapsed() > 60 * SECOND {
                    SECOND
                } else {
                    (wait * 2).min(period.max(SECOND) * 30).min(300 * SECOND)
                }
            }
        };
        sleep(wait).await;
    }
}

pub(crate) fn new_ticket_keys(previous: Option<&Secret>) -> Result<Item> {
    let keys = [Secret(hex::encode(crate::random::<32>()?))].into_iter().chain(previous.cloned()).collect();
    Ok(Item::Tickets(TicketKeys { made: now(), keys }))
}

impl ControlPlane {
    pub(crate) async fn lead_when_possible(self: Arc<Self>) {
        while self.records.0.is_shared() {
            if let Ok(Some((lease, since))) = self.stand().await {
                tracing::info!("this control node now runs the fleet's jobs");
                tokio::select! {
                    () = self.lead() => {}
                    Err(why) = self.hold(lease, since) => tracing::warn!("this control node no longer runs the fleet's jobs: {why:#}"),
                }
            }
            sleep(SECOND).await;
        }
        self.lead().await;
    }

    async fn stand(&self) -> Result<Option<(Lease, Instant)>> {
        let (leader, since) = (self.records.get(&records::leader()).await?, Instant::now());
        if leader.value.as_ref().is_some_and(|leader| *leader != self.name) {
            return Ok(None);
        }
        let lease = self.records.0.grant(LEASE).await?;
        let claim =
            Transaction::default().unless_changed(&leader).put_leased(&records::leader(), &self.name, Some(lease))?;
        Ok(self.records.commit(claim).await?.map(|_| (lease, since)))
    }

    /// Fails as soon as the lease may have run out.
    async fn hold(&self, lease: Lease, mut renewed: Instant) -> Result<std::convert::Infallible> {
        loop {
            sleep(SECOND).await;
            let asked = Instant::now();
            ensure!(timeout_at(renewed + LEASE, self.records.0.renew(lease)).await??, "its lease has run out");
            renewed = asked;
        }
    }

    async fn lead(self: &Arc<Self>) {
        tokio::join!(
            self.keep_secondaries(),
            every(SECOND / 4, "judge canaries", || async { Ok(self.judge_canaries().await?) }),
            every(SECOND / 4, "assign partitions", || self.assign(false)),
            every(10 * SECOND, "even out the store nodes", || self.assign(true)),
            every(SECOND, "look at tenants' data", || self.judge_data_quotas()),
            every(SECOND, "clear away previews", || async { Ok(self.clear_expired_previews().await?) }),
            every(3 * SECOND, "look for trouble", || self.judge_alerts()),
            every(SECOND, "send alerts", || self.send_alerts()),
            every(SECOND, "get certificates", || self.run_acme()),
            every(60 * SECOND, "replace the keys for TLS tickets", || self.rotate_ticket_keys()),
            every(60 * SECOND, "look at tenants' transfer", || self.start_new_months()),
            every(3600 * SECOND, "renew the fleet's own certificates", || self.renew_fleet_certificates()),
            every(600 * SECOND, "tidy the state", || self.records.0.tidy()),
        );
    }

    pub(crate) async fn rotate_ticket_keys(&self) -> Result<()> {
        let read = self.records.get(&records::item(Item::TICKETS)).await?;
        let previous = match read.value.clone().map(|item| self.trust.open_item(item)).transpose()? {
            Some(Item::Tickets(old)) if now() < old.made + Tickets::ROTATION_SECONDS => return Ok(()),
            Some(Item::Tickets(old)) => old.keys.into_iter().next(),
            _ => None,
        };
        self.records
            .commit(self.put_item(Transaction::default().unless_changed(&read), new_ticket_keys(previous.as_ref())?)?)
            .await
            .map(drop)
    }

    async fn start_new_months(&self) -> Result<()> {
        let stopped: Vec<_> = self.mirror.view().fleet.tenants().filter(|tenant| tenant.exhausted).cloned().collect();
        for tenant in stopped {
            self.reassess(&tenant).await?;
        }
        Ok(())
    }
}
