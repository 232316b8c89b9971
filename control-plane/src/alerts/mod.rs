//! Alerts: each begins once, ends once all has been well for a while, and has a notice for both.

mod findings;
mod webhook;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use selvedge_model::report::{Alert, AlertSettings, AlertsSet};
use selvedge_model::{Digest, now};
use serde_json::Value;

use crate::ControlPlane;
use crate::actor::{Actor, folder};
use crate::patch::patched;
use crate::problem::{Error, Outcome};
use crate::records::{self, StoredAlert, StoredAlertSettings};
use crate::state::Transaction;

/// For the fleet. More begin when others have ended.
const MAX_OPEN: usize = 10_000;
const MAX_OPEN_FOR_A_TENANT: usize = 500;
const KEPT_FOR_A_TENANT: usize = 200;

#[derive(Default)]
pub(crate) struct Alerting {
    /// When each open alert's cause was last seen, or first missed.
    seen: Mutex<BTreeMap<String, Instant>>,
}

/// What makes two the same.
fn cause(alert: &Alert) -> String {
    format!(
        "{:.16}",
        Digest::of(format!(
            "{} {:?} {:?} {}",
            alert.tenant,
            alert.kind,
            alert.site.as_ref().map(ToString::to_string),
            alert.subject
        ))
    )
}

impl ControlPlane {
    async fn replace_alert(&self, name: &str, old: &StoredAlert, new: StoredAlert) -> Result<()> {
        let (key, folder) = (records::open_alerts("").key(name), name.split('/').next().unwrap_or_default());
        let read = self.records.get(&key).await?;
        let mut transaction = Transaction::default().unless_changed(&read);
        if read.value.as_ref() != Some(old) {
            return Ok(());
        } else if new.told < 2 {
            return self.records.commit(transaction.put(&key, &new)?).await.map(drop);
        }
        let past = records::past_alerts(folder);
        for (oldest, _) in
            self.records.page(&past, None, KEPT_FOR_A_TENANT + 20).await?.into_iter().skip(KEPT_FOR_A_TENANT)
        {
            transaction = transaction.delete(past.key(oldest));
        }
        self.records
            .commit(transaction.delete(key).put(&past.key(&name[folder.len() + 1..]), &new.alert)?)
            .await
            .map(drop)
    }

    pub(crate) async fn judge_alerts(&self) -> Result<()> {
        if !self.presence.has_settled() {
            return Ok(());
        }
        let stored: BTreeMap<_, _> =
            self.records.page(&records::alert_settings(), None, 100_000).await?.into_iter().collect();
        let own = |tenant: &_| self.tenant(tenant).ok().map(|it| folder(&it.name, it.id));
        let settings =
            |tenant: &_| own(tenant).and_then(|own| stored.get(&own)).map(|it| it.settings.clone()).unwrap_or_default();
        let mut open = self.records.page(&records::open_alerts(""), None, MAX_OPEN).await?;
        let room = MAX_OPEN - open.len();
        open.retain(|(_, it)| it.alert.ended.is_none());
        let found = self.findings(&settings, open.iter().map(|(_, it)| &it.alert)).await?.into_iter();
        let mut found: BTreeMap<_, _> =
            found.filter(|it| !settings(&it.tenant).muted.contains(&it.kind)).map(|it| (cause(&it), it)).collect();
        let (before, mut counts) = (std::mem::take(&mut *self.alerting.seen.lock()), BTreeMap::<_, usize>::new());
        for (name, old) in &open {
            *counts.entry(old.alert.tenant.clone()).or_default() += 1;
            let is_well = found.remove(&cause(&old.alert)).is_none();
            let seen = before.get(name).copied().filter(|_| is_well).unwrap_or_else(Instant::now);
            self.alerting.seen.lock().insert(name.clone(), seen);
            let AlertSettings { quiet_seconds, muted, .. } = settings(&old.alert.tenant);
            if is_well && seen.elapsed().as_secs() >= quiet_seconds.into() {
                // A muted one may well go on, so nobody is told that it is over.
                let told = if muted.contains(&old.alert.kind) { 2 } else { old.told };
                self.replace_alert(
                    name,
                    old,
                    StoredAlert { alert: Alert { ended: Some(now()), ..old.alert.clone() }, told, ..old.clone() },
                )
                .await?;
            }
        }
        for (cause, alert) in found.into_iter().take(room) {
            let count = counts.entry(alert.tenant.clone()).or_default();
            let Some(folder) = own(&alert.tenant).filter(|_| *count < MAX_OPEN_FOR_A_TENANT) else { continue };
            *count += 1;
            // Names fall with time, so that the newest comes first.
            let key = records::open_alerts("").key(format_args!("{folder}/{:x}-{cause}", (1 << 40) - alert.began));
            let new = StoredAlert { alert, told: 0, failures: 0, next_try: 0 };
            self.records.commit(Transaction::default().unless_there(&key).put(&key, &new)?).await?;
        }
        Ok(())
    }

    /// Those that go on first, and then the newest first.
    pub(crate) async fn alerts(&self, actor: &Actor) -> Result<Vec<Alert>> {
        let open = self.records.page(&records::open_alerts(&(actor.folder() + "/")), None, MAX_OPEN).await?;
        let past = self.records.page(&records::past_alerts(&actor.folder()), None, KEPT_FOR_A_TENANT).await?;
        let mut all: Vec<_> =
            open.into_iter().map(|(_, it)| it.alert).chain(past.into_iter().map(|(_, it)| it)).collect();
        all.retain(|alert| alert.site.as_ref().map_or(actor.rights.sites.is_none(), |site| actor.may_touch(site)));
        all.sort_by_key(|alert| (alert.ended.is_some(), -alert.began));
        Ok(all)
    }

    pub(crate) async fn alert_settings(&self, actor: &Actor) -> Result<AlertSettings> {
        Ok(self.records.get(&records::alert_settings().key(actor.folder())).await?.value.unwrap_or_default().settings)
    }

    pub(crate) async fn patch_alert_settings(&self, actor: &Actor, patch: &Value) -> Outcome<AlertsSet> {
        let plan = || async {
            let key = records::alert_settings().key(actor.folder());
            let read = self.records.get(&key).await?;
            let old = read.value.clone().unwrap_or_default();
            let settings: AlertSettings = patched(&old.settings, patch)?;
            settings.check().map_err(Error::invalid)?;
            let (mut sealed, mut secret) = (old.secret, None);
            if let Some(url) = settings.webhook.as_ref().filter(|_| settings.webhook != old.settings.webhook) {
                self.check_webhook(&actor.tenant, url)?;
                let made = secret.insert(format!("whsec_{}", BASE64_STANDARD.encode(crate::random::<32>()?)));
                sealed = Some(self.trust.master.seal(&key.0, made)?);
            }
            let transaction = Transaction::default()
                .unless_changed(&read)
                .put(&key, &StoredAlertSettings { settings: settings.clone(), secret: sealed })?;
            // A webhook's URL is often a secret itself.
            transaction.doing("changed the settings of alerts".to_owned(), AlertsSet { settings, secret })
        };
        Ok(self.change(actor, plan).await?.1)
    }
}
