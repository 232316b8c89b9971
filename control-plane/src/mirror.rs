//! The fleet's configuration in memory, kept current by a watch.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use selvedge_model::{Change, Deployment, Fleet, Node, Role};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::records::{self, FLEET, FleetKey, LiveSite, Records};
use crate::state::{Revision, Unavailable};
use crate::trust::Trust;
use crate::view::{News, View};

const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Mirror {
    records: Records,
    trust: Arc<Trust>,
    view: watch::Sender<View>,
    pub controls: watch::Sender<Vec<Node>>,
}

impl Mirror {
    pub async fn start(records: Records, trust: Arc<Trust>) -> Result<Arc<Self>> {
        let mirror =
            Arc::new(Self { records, trust, view: watch::Sender::default(), controls: watch::Sender::default() });
        let (follower, mut read_at) = (mirror.clone(), mirror.reload().await?);
        tokio::spawn(async move {
            loop {
                if let Err(error) = follower.follow(read_at).await {
                    tracing::warn!("reading the control state anew: {error:#}");
                }
                read_at = loop {
                    match follower.reload().await {
                        Ok(revision) => break revision,
                        Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                    }
                };
            }
        });
        Ok(mirror)
    }

    /// Returns the state's revision, which may be later than the fleet's.
    async fn reload(&self) -> Result<Revision> {
        let ((read_at, entries), mut news, mut whole) =
            (self.records.0.range(FLEET).await?, News::default(), Fleet::default());
        for entry in entries {
            if entry.key == records::changed().0 {
                news.revision = entry.revision;
            }
            self.read(&mut news, &entry.key, Some(entry.value))?;
        }
        news.changes.drain(..).for_each(|change| whole.apply(change));
        news.changes = self.view().fleet.changes_to(&whole);
        self.advance(news);
        Ok(read_at)
    }

    async fn follow(&self, after: Revision) -> Result<()> {
        let mut batches = self.records.0.watch(FLEET, after);
        while let Some(batch) = batches.next().await.transpose()? {
            let mut news = News { revision: batch.revision, ..News::default() };
            batch.changes.into_iter().try_for_each(|(key, value)| self.read(&mut news, &key, value))?;
            self.advance(news);
        }
        Ok(())
    }

    fn advance(&self, news: News) {
        let has_nodes = news.changes.iter().any(|change| matches!(change, Change::Node(_) | Change::NodeRemoved(_)));
        self.view.send_modify(|view| view.advance(news));
        if has_nodes {
            let controls: Vec<_> =
                self.view().fleet.nodes.values().filter(|node| node.roles.has(Role::Control)).cloned().collect();
            self.controls.send_if_modified(|known| std::mem::replace(known, controls) != *known);
        }
    }

    fn read(&self, news: &mut News, key: &str, value: Option<Bytes>) -> Result<()> {
        let change = match (FleetKey::parse(key), value) {
            (Some(FleetKey::History), Some(json)) => {
                news.history = serde_json::from_slice(&json)?;
                return Ok(());
            }
            (Some(FleetKey::Settings), Some(json)) => Change::Settings(serde_json::from_slice(&json)?),
            (Some(FleetKey::Node(_)), Some(json)) => Change::Node(serde_json::from_slice(&json)?),
            (Some(FleetKey::Node(name)), None) => Change::NodeRemoved(name),
            (Some(FleetKey::Item(_)), Some(json)) => {
                Change::Item(Arc::new(self.trust.open_item(serde_json::from_slice(&json)?)?))
            }
            (Some(FleetKey::Item(key)), None) => Change::ItemRemoved(key),
            (Some(FleetKey::Site(id)), Some(json)) => {
                let LiveSite { version, certificate, trial, .. } = serde_json::from_slice(&json)?;
                news.expiries.extend(certificate.as_ref().map(|certificate| (id.clone(), certificate.expires)));
                let site = Arc::new(self.trust.open_secrets(Arc::unwrap_or_clone(version))?);
                Change::Site(Deployment {
                    site,
                    certificate: certificate.map(|it| self.trust.open_site(&id, it)).transpose()?,
                    trial,
                })
            }
            (Some(FleetKey::Site(id)), None) => Change::SiteRemoved(id),
            (Some(FleetKey::Purge(site, number)), Some(json)) => {
                Change::Purge { site, number, purge: serde_json::from_slice(&json)? }
            }
            _ => return Ok(()),
        };
        news.changes.push(change);
        Ok(())
    }

    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    pub async fn until(&self, holds: impl FnMut(&View) -> bool) {
        _ = self.view.subscribe().wait_for(holds).await;
    }

    /// Returns once the mirror has the change to `fleet/` that was made at `revision`.
    pub async fn reach(&self, revision: Revision) -> Result<()> {
        let reached = timeout(PATIENCE, self.until(|view| view.revision >= revision)).await;
        reached.map_err(|_| Unavailable("this control node is behind".to_owned()).into())
    }
}
