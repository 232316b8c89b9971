//! The fleet's configuration in memory, kept current by a watch, with the recent changes that nodes may still need.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use selvedge_link::calls::Cursor;
use selvedge_model::{Change, Deployment, Fleet, Host, Role, Roles, SiteId, Update};
use tokio::sync::watch;

use crate::records::{FLEET, FleetKey, LiveSite, Records};
use crate::state::Revision;
use crate::trust::Trust;

/// A node that is further behind than this many transactions is sent the whole fleet.
const REMEMBERED: usize = 4096;

pub(crate) struct Mirror {
    pub history: u64,
    records: Records,
    trust: Arc<Trust>,
    view: watch::Sender<View>,
}

#[derive(Default)]
pub(crate) struct View {
    pub revision: Revision,
    pub fleet: Fleet,
    pub owners: BTreeMap<Host, SiteId>,
    /// Every change after the revision `before`.
    recent: VecDeque<(Revision, Vec<Change>)>,
    before: Revision,
}

impl View {
    fn advance(&mut self, revision: Revision, changes: Vec<Change>) {
        // A site in a new epoch is another site.
        let reborn = changes.iter().filter_map(|change| match change {
            Change::Site(new) => self.fleet.sites.get(&new.site.id()).filter(|old| old.site.epoch != new.site.epoch),
            _ => None,
        });
        let changes: Vec<_> =
            reborn.map(|old| Change::SiteRemoved(old.site.id())).chain(changes.iter().cloned()).collect();
        for change in &changes {
            let site = match change {
                Change::Site(deployment) => Some(deployment.site.id()),
                Change::SiteRemoved(site) => Some(site.clone()),
                _ => None,
            };
            let old = site.as_ref().and_then(|site| self.fleet.sites.get(site));
            for host in old.iter().flat_map(|old| &old.site.spec.hosts) {
                if self.owners.get(host) == site.as_ref() {
                    self.owners.remove(host);
                }
            }
            if let Change::Site(new) = change {
                self.owners.extend(new.site.spec.hosts.iter().map(|host| (host.clone(), new.site.id())));
            }
            self.fleet.apply(change.clone());
        }
        self.revision = revision;
        self.recent.push_back((revision, changes));
        if self.recent.len() > REMEMBERED {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        self.before = self.recent.pop_front().map_or(self.before, |(revision, _)| revision);
    }
}

impl Mirror {
    pub async fn start(records: Records, trust: Arc<Trust>, history: u64) -> Result<Arc<Self>> {
        let mirror = Arc::new(Self { history, records, trust, view: watch::Sender::default() });
        mirror.reload().await?;
        mirror.view.send_modify(View::forget_oldest);
        let follower = mirror.clone();
        tokio::spawn(async move {
            loop {
                if let Err(error) = follower.follow().await {
                    tracing::warn!("reading the control state anew: {error:#}");
                }
                while follower.reload().await.is_err() {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            }
        });
        Ok(mirror)
    }

    async fn reload(&self) -> Result<()> {
        let (revision, entries) = self.records.0.range(FLEET).await?;
        let mut whole = Fleet::default();
        for entry in entries {
            self.change(&entry.key, Some(entry.value))?.into_iter().for_each(|change| whole.apply(change));
        }
        self.view.send_modify(|view| view.advance(revision, view.fleet.changes_to(&whole)));
        Ok(())
    }

    async fn follow(&self) -> Result<()> {
        let mut batches = self.records.0.watch(FLEET, self.view().revision);
        while let Some(batch) = batches.next().await.transpose()? {
            let changes = batch.changes.into_iter().filter_map(|(key, value)| self.change(&key, value).transpose());
            let changes = changes.collect::<Result<_>>()?;
            self.view.send_modify(|view| view.advance(batch.revision, changes));
        }
        Ok(())
    }

    fn change(&self, key: &str, value: Option<Bytes>) -> Result<Option<Change>> {
        Ok(Some(match (FleetKey::parse(key), value) {
            (Some(FleetKey::Settings), Some(json)) => Change::Settings(serde_json::from_slice(&json)?),
            (Some(FleetKey::Node), Some(json)) => Change::Node(serde_json::from_slice(&json)?),
            (Some(FleetKey::Site(site)), Some(json)) => {
                let LiveSite { version, certificate } = serde_json::from_slice(&json)?;
                let version = Arc::new(self.trust.open_secrets(Arc::unwrap_or_clone(version))?);
                Change::Site(Deployment { site: version, certificate: Some(self.trust.open_site(&site, certificate)?) })
            }
            (Some(FleetKey::Site(site)), None) => Change::SiteRemoved(site),
            (Some(FleetKey::Purge(site, number)), Some(json)) => {
                Change::Purge { site, number, purge: serde_json::from_slice(&json)? }
            }
            _ => return Ok(None),
        }))
    }

    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    /// Returns once the mirror has the change to `fleet/` that was made at `revision`.
    pub async fn reach(&self, revision: Revision) {
        _ = self.view.subscribe().wait_for(|view| view.revision >= revision).await;
    }

    /// What a node with these roles lacks.
    pub fn update(&self, has: Option<Cursor>, roles: &Roles) -> Update {
        let (view, history) = (self.view(), self.history);
        let has = has.filter(|has| has.history == history && (view.before..=view.revision).contains(&has.revision));
        let mut changes = match has {
            Some(has) => {
                let first = view.recent.partition_point(|(revision, _)| *revision <= has.revision);
                view.recent.range(first..).flat_map(|(_, changes)| changes).cloned().collect()
            }
            None => view.fleet.describe(),
        };
        changes.retain_mut(|change| {
            if let (Change::Site(deployment), false) = (&mut *change, roles.has(Role::Edge)) {
                deployment.certificate = None;
                let site = &deployment.site;
                deployment.site = Arc::new(if roles.has(Role::Shield) {
                    site.without_plugin_secrets()
                } else {
                    site.without_secrets()
                });
            }
            !matches!(change, Change::Purge { .. }) || roles.has(Role::Edge) || roles.has(Role::Shield)
        });
        Update { history, revision: view.revision, whole: has.is_none(), changes }
    }
}
