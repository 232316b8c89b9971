//! Keeping secondary zones fresh. The control plane fetches each once, and DNS nodes get it like any other zone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use selvedge_model::api::ZoneChanged;
use selvedge_model::dns::Zone;
use selvedge_model::{Host, Item, Name, now};
use selvedge_zone::{Records, Soa, name, transfer};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::state::Transaction;
use crate::zones::{Edit, most_records};

const LONGEST_TRANSFER: Duration = Duration::from_secs(300);
const AT_ONCE: usize = 16;

#[derive(Default)]
pub(crate) struct Refreshes(Mutex<BTreeMap<Host, Refresh>>);

#[derive(Default)]
struct Refresh {
    /// In seconds since 1970.
    due: i64,
    is_running: bool,
    /// A notification has come while it ran.
    is_wanted_again: bool,
}

impl ControlPlane {
    /// `None` if the first primary that answers has nothing newer. Only with `takes_older` may the serial go back.
    async fn fetch(&self, zone: &Zone, have: Option<&Records>, takes_older: bool) -> Result<Option<Records>> {
        let (guard, apex, most) =
            (self.mirror.view().guard.clone(), name::of(&zone.name), most_records(&self.tenant(&zone.tenant)?));
        let mut outcome = Err(anyhow!("the zone has no primaries"));
        for primary in &zone.settings.primaries {
            let fetching = async {
                guard.check(&zone.tenant, primary.0)?;
                let fetched = tokio::time::timeout(
                    LONGEST_TRANSFER,
                    transfer::fetch(primary.0, &apex, zone.transfer_key.as_ref(), have, most),
                )
                .await??;
                match fetched.as_ref().map(Records::soa).zip(have.map(|have| have.soa().serial)) {
                    Some((theirs, ours)) if !takes_older && !theirs.is_newer_than(ours) => Err(anyhow!(
                        "its serial {} is lower than {ours}: `selvedge zone refresh` takes it even so",
                        theirs.serial
                    )),
                    _ => Ok(fetched),
                }
            };
            outcome = fetching.await.map_err(|why| anyhow!("{primary}: {why:#}"));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Returns the seconds until the next.
    async fn refresh_zone(&self, zone: &Zone, takes_older: bool) -> Outcome<u32> {
        let (have, name, tenant) = (self.records_of(zone).await.ok().flatten(), &zone.name, self.tenant(&zone.tenant)?);
        // A stranger's SOA record does not decide how often the state is written.
        let shortest = if tenant.name.is_operator() { 1 } else { 60 };
        let ends = |soa: Soa| now() + i64::from(soa.expire.max(soa.refresh.max(shortest) + soa.retry.max(shortest)));
        let refreshing = async {
            let fetched = self.fetch(zone, have.as_ref(), takes_older).await?;
            let soa = fetched.as_ref().or(have.as_ref()).ok_or_else(|| anyhow!("the primary has sent no zone"))?.soa();
            if fetched.is_none() {
                return self.extend(zone, ends(soa)).await.map(|()| soa);
            }
            let edit = |current: Zone| {
                let is_newer = current.content == zone.content
                    || current.content.as_ref().is_none_or(|content| soa.is_newer_than(content.serial));
                let (records, what) =
                    (fetched.clone().filter(|_| is_newer), format!("fetched serial {} of", soa.serial));
                let is_secondary = !current.settings.primaries.is_empty();
                std::future::ready(
                    is_secondary
                        .then(|| Edit { zone: Zone { expires: Some(ends(soa)), ..current }, records, what })
                        .ok_or_else(|| Error::conflict("it is a primary now")),
                )
            };
            Ok(self.change_zone(&Actor::system(&tenant), name, false, edit).await.map(|_| soa)?)
        };
        let (outcome, key) = (refreshing.await, records::zone_problem(name));
        let problem = outcome.as_ref().err().map(|why| format!("{:.500}", format!("{why:#}")));
        if self.records.get(&key).await?.value != problem {
            problem.iter().for_each(|problem| tracing::warn!("cannot refresh the zone {name}: {problem:?}"));
            self.records
                .commit(problem.map_or_else(
                    || Ok(Transaction::default().delete(records::zone_problem(name))),
                    |why| Transaction::default().put(&key, &why),
                )?)
                .await?;
        }
        Ok(outcome.map_or_else(|_| have.map_or(60, |have| have.soa().retry), |soa| soa.refresh).clamp(shortest, 86_400))
    }

    /// Moves its end, once that is a tenth of its life behind.
    async fn extend(&self, zone: &Zone, until: i64) -> Result<()> {
        let key = records::item(&Item::zone_key(zone.name.as_str()));
        let mut read = self.records.get(&key).await?;
        if let Some(Item::Zone(mut sealed)) = read.value.take()
            && !sealed.settings.primaries.is_empty()
            && sealed.expires.replace(until).is_none_or(|old| old.abs_diff(until) as i64 > (until - now()) / 10)
        {
            let revision = self
                .records
                .commit(Transaction::default().unless_changed(&read).put(&key, &Item::Zone(sealed))?)
                .await?;
            self.mirror.reach(revision.unwrap_or_default()).await?;
        }
        Ok(())
    }

    pub(crate) async fn refresh_now(&self, tenant: &Name, name: &Host) -> Outcome<ZoneChanged> {
        let zone = self.zone(tenant, name)?;
        if zone.settings.primaries.is_empty() {
            return Err(Error::conflict("the zone is no secondary"));
        }
        self.refresh_zone(&zone, true).await?;
        let receipt = self
            .receipt(crate::presence::Goal {
                zone: Some(name),
                ..crate::presence::Goal::loading(self.catch_up().await?, &[])
            })
            .await;
        Ok(ZoneChanged { zone: self.zone_status(self.zone(tenant, name)?).await?, receipt })
    }

    /// One at a time for each zone, and then at most one a second.
    pub(crate) async fn refresh_soon(self: Arc<Self>, name: Host) {
        let find =
            || self.mirror.view().fleet.zone(name.as_str()).filter(|zone| !zone.settings.primaries.is_empty()).cloned();
        let with = |work: &dyn Fn(&mut Refresh) -> bool| work(self.refreshes.0.lock().entry(name.clone()).or_default());
        if find().is_none() || with(&|it| (std::mem::replace(&mut it.is_running, true), it.is_wanted_again = true).0) {
            return;
        }
        while with(&|it| (it.is_running = std::mem::take(&mut it.is_wanted_again), it.is_running).1) {
            let wait = if let Some(zone) = find() { self.refresh_zone(&zone, false).await.unwrap_or(10) } else { 0 };
            with(&|it| (it.due = now() + i64::from(wait), true).1);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Runs for as long as this node leads.
    pub(crate) async fn keep_secondaries(self: &Arc<Self>) {
        let due = || {
            let (view, mut refreshes) = (self.mirror.view(), self.refreshes.0.lock());
            refreshes.retain(|name, it| it.is_running || view.fleet.zone(name.as_str()).is_some());
            let is_due = |zone: &&Zone| {
                !zone.settings.primaries.is_empty()
                    && refreshes.get(&zone.name).is_none_or(|it| !it.is_running && it.due <= now())
            };
            view.fleet.zones().filter(is_due).map(|zone| zone.name.clone()).collect::<Vec<_>>()
        };
        let rounds = stream::repeat(()).then(|()| tokio::time::sleep(Duration::from_secs(1)));
        // Each is a task of its own, so that it ends well even if this node no longer leads.
        let refresh = |name| {
            let task = tokio::spawn(self.clone().refresh_soon(name));
            async { _ = task.await }
        };
        rounds.flat_map(|()| stream::iter(due())).for_each_concurrent(AT_ONCE, refresh).await;
    }
}
