//! Which host's turn it is, within the authority's limits.
//!
//! Let's Encrypt allows an account 300 orders in three hours, and a host five failures in one. Both the pace and each
//! host's failures are in the state, so that a new leader goes on where the old one was.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use instant_acme::Account;
use selvedge_model::{Certificate, Holder, Host, Item, Name, now};
use selvedge_net::Pace;

use super::PURPOSE;
use super::transport::Transport;
use crate::ControlPlane;
use crate::actor::Actor;
use crate::change::Plan;
use crate::records::{self, AcmeAttempt, StoredAcme};
use crate::state::{Revision, Transaction};
use crate::view::View;

const AT_ONCE: usize = 8;
const TICK: Duration = Duration::from_secs(1);

/// After the first failure a minute, and then four times as long each time, up to a day.
fn backoff(failures: u32) -> i64 {
    (60 << (2 * failures.saturating_sub(1).min(8))).min(86_400)
}

fn tenant_of(holder: &Holder) -> Name {
    if let Holder::Site(site) = holder { site.tenant.clone() } else { Name::operator() }
}

struct Want {
    holder: Holder,
    host: Host,
    /// When it needs a certificate, which for one that has none is 0.
    due: i64,
}

/// Every host that ACME could serve, and the keys of the certificates that no host needs any more.
fn survey(view: &View) -> (Vec<Want>, Vec<String>) {
    let is_served = |tenant: &Name| view.fleet.tenant(tenant).is_none_or(|tenant| !tenant.settings.suspended);
    let sites =
        view.fleet.sites.keys().filter(|id| id.branch.is_none() && is_served(&id.tenant)).cloned().map(Holder::Site);
    let (mut wants, mut unneeded) = (Vec::new(), Vec::new());
    for holder in sites.chain([Holder::Api, Holder::Previews, Holder::NameServers]) {
        let (hosts, held) =
            (view.hosts_of(&holder).unwrap_or_default(), view.certificates_of(&holder).collect::<Vec<_>>());
        // It is kept for as long as it lasts, for a host that comes back.
        let is_needed = |it: &Certificate| {
            it.is_uploaded || it.expires > now() || hosts.iter().any(|host| host.as_str() == it.label)
        };
        unneeded.extend(
            held.iter()
                .filter(|it| !is_needed(it))
                .map(|it| records::item(&(Item::certificates_of(&holder) + &it.label)).0),
        );
        for host in hosts.into_iter().filter(|host| host.and_parents().last() != Some("localhost")) {
            let covering =
                held.iter().filter(|it| it.begins <= now() + 3600 && it.names.iter().any(|name| name.covers(&host)));
            wants.push(Want { due: covering.map(|it| it.due()).max().unwrap_or(0), holder: holder.clone(), host });
        }
    }
    (wants, unneeded)
}

struct Schedule {
    account: Account,
    transport: Transport,
    orders_per_hour: u32,
    /// When the account's record was written.
    revision: Revision,
    attempts: BTreeMap<String, AcmeAttempt>,
    /// The mirror's revision when `wants` was made.
    surveyed: Revision,
    wants: Vec<Want>,
    /// When each tenant last had an order, in nanoseconds since 1970.
    served: BTreeMap<Name, u64>,
}

impl Schedule {
    /// Renewals come first. Tenants take turns, each with the host that has failed least.
    fn next(&mut self) -> Option<(Want, AcmeAttempt)> {
        let attempt = |want: &Want| self.attempts.get(want.host.as_str());
        let ready = self
            .wants
            .iter()
            .enumerate()
            .filter(|(_, want)| want.due <= now() && attempt(want).is_none_or(|it| it.next_try <= now()));
        let rank = |want: &Want| {
            (
                want.due == 0,
                self.served.get(&tenant_of(&want.holder)).copied(),
                attempt(want).map_or(0, |it| it.failures),
            )
        };
        let (at, want) = ready.min_by_key(|(_, want)| rank(want))?;
        let (failures, earliest) = attempt(want).map_or((1, 0), |earlier| (earlier.failures + 1, earlier.earliest));
        let want = self.wants.swap_remove(at);
        // It counts as failed until it has succeeded, so that not even crashes make us ask too often.
        let attempt = AcmeAttempt {
            holder: want.holder.clone(),
            failures,
            next_try: now() + backoff(failures).max(300),
            earliest,
            problem: None,
        };
        Some((want, attempt))
    }
}

impl ControlPlane {
    /// Runs for as long as this node leads, or until the state fails.
    pub(crate) async fn run_acme(&self) -> Result<()> {
        let leftovers: Vec<_> =
            self.mirror.view().fleet.items_under(Item::CHALLENGES).map(|item| records::item(&item.key()).0).collect();
        self.records.delete_all(leftovers).await?;
        let (mut schedule, mut orders, mut ticks) =
            (None::<Schedule>, FuturesUnordered::new(), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut looked = None;
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                Some(ended) = orders.next() => {
                    let (host, attempt): (Host, Option<AcmeAttempt>) = ended?;
                    if let Some(schedule) = &mut schedule {
                        schedule.attempts.remove(host.as_str());
                        schedule.attempts.extend(attempt.map(|attempt| (host.to_string(), attempt)));
                        schedule.surveyed = 0;
                    }
                    continue;
                }
            }
            let revision = self.mirror.view().revision;
            if looked.replace(revision) != Some(revision) {
                schedule = self.refresh(schedule).await?;
            }
            let Some(schedule) = &mut schedule else { continue };
            if std::mem::replace(&mut schedule.surveyed, revision) != revision {
                let unneeded;
                (schedule.wants, unneeded) = survey(&self.mirror.view());
                self.records.delete_all(unneeded).await?;
            }
            while orders.len() < AT_ONCE
                && let Some((want, attempt)) = schedule.next()
            {
                if !self.take_turn(schedule.orders_per_hour, &want.host, &attempt).await? {
                    schedule.wants.push(want);
                    break;
                }
                schedule.served.insert(tenant_of(&want.holder), crate::nanoseconds());
                schedule.attempts.insert(want.host.to_string(), attempt.clone());
                orders.push(self.attempt(schedule.account.clone(), schedule.transport.clone(), want, attempt));
            }
        }
    }

    async fn refresh(&self, old: Option<Schedule>) -> Result<Option<Schedule>> {
        let read = self.records.get(&records::acme()).await?;
        let Some(StoredAcme { account: settings, credentials }) = read.value else { return Ok(None) };
        if old.as_ref().is_some_and(|old| old.revision == read.revision) {
            return Ok(old);
        }
        let (transport, credentials) =
            (Transport::new(&settings)?, serde_json::from_str(&self.trust.master.open(PURPOSE, &credentials)?)?);
        let account = Account::builder_with_http(Box::new(transport.clone())).from_credentials(credentials).await;
        let attempts = self.records.page(&records::acme_attempts(), None, 1 << 30).await?.into_iter().collect();
        Ok(Some(Schedule {
            account: account.context("cannot reach the ACME authority")?,
            transport,
            orders_per_hour: settings.orders_per_hour,
            revision: read.revision,
            attempts,
            surveyed: 0,
            wants: Vec::new(),
            served: old.map(|old| old.served).unwrap_or_default(),
        }))
    }

    async fn take_turn(&self, orders_per_hour: u32, host: &Host, attempt: &AcmeAttempt) -> Result<bool> {
        let pace = self.records.get(&records::acme_pace()).await?;
        let Ok(next) =
            Pace::step(pace.value.unwrap_or(0), crate::nanoseconds(), orders_per_hour, Duration::from_secs(3600))
        else {
            return Ok(false);
        };
        let transaction = Transaction::default().unless_changed(&pace).put(&records::acme_pace(), &next)?;
        Ok(self.records.commit(transaction.put(&records::acme_attempts().key(host), attempt)?).await?.is_some())
    }

    /// Returns the attempt if it has failed.
    async fn attempt(
        &self,
        account: Account,
        transport: Transport,
        want: Want,
        mut attempt: AcmeAttempt,
    ) -> Result<(Host, Option<AcmeAttempt>)> {
        let (Want { holder, host, .. }, key) = (&want, || records::acme_attempts().key(&want.host));
        let why = match self.order(&account, holder, host).await {
            Ok(certificate) => {
                let plan = || async {
                    // The site may have been deleted meanwhile.
                    let Ok((transaction, _)) = self.for_holder(holder).await else { return Plan::nothing(()) };
                    self.put_item(transaction.delete(key()), Item::Certificate(certificate.clone()))?
                        .doing(format!("got a certificate for {host}"), ())
                };
                if let Ok(tenant) = self.tenant(&tenant_of(holder)) {
                    self.change(&Actor::system(&tenant), plan).await?;
                }
                return Ok((want.host, None));
            }
            Err(why) => why,
        };
        let is_limited = |error: &instant_acme::Error| matches!(error, instant_acme::Error::Api(it) if matches!(it.status, Some(429 | 503)));
        let waited_for =
            if why.downcast_ref().is_some_and(is_limited) { transport.retry_after.load(Relaxed) } else { 0 };
        attempt.earliest = attempt.earliest.max(waited_for);
        (attempt.next_try, attempt.problem) =
            ((now() + backoff(attempt.failures)).max(waited_for), Some(format!("{:.900}", format!("{why:#}"))));
        tracing::warn!("cannot get a certificate for {host}: {:?}", format!("{why:#}"));
        self.records.commit(Transaction::default().put(&key(), &attempt)?).await?;
        Ok((want.host, Some(attempt)))
    }
}
