//! Keeps a node in step with the control plane, and tells it what the node runs.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use http::StatusCode;
use selvedge_model::{Change, Fleet, Item, Report, Update};
use selvedge_net::Refusal;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, Interval, interval_at, sleep, timeout};

use crate::calls::{Cursor, Follow, HEARTBEAT, SILENCE};
use crate::loader::{Loader, Subscribers};
use crate::reporter::send_reports;
use crate::zone_loader::ZoneLoader;
use crate::{Control, Downloads, Identity, LastGood, LinkTls, Peers, Subscriber};

const CHORES: Duration = Duration::from_secs(15);

pub struct Follower {
    fleet: Fleet,
    cursor: Option<Cursor>,
    disk: Arc<LastGood>,
    /// Changes that the disk refused. While there are any, the node acknowledges nothing newer.
    unsaved: Vec<Change>,
    control: Arc<Control>,
    peers: Arc<Peers>,
    subscribers: Subscribers,
    loader: Loader,
    zones: ZoneLoader,
    updates: mpsc::Receiver<Update>,
    report: watch::Sender<Report>,
    chores: Interval,
    /// How long a node's certificate should last.
    certificate_seconds: watch::Sender<u32>,
}

/// The control plane has said so.
#[derive(Debug, thiserror::Error)]
#[error(
    "this node has been removed from the fleet, and has erased what it knew of it: to return, it needs a new --join"
)]
pub struct Removed;

impl Follower {
    /// Returns when the roles are ready to serve: up to date or, if no control node answers within two seconds, as
    /// they were when the node stopped.
    pub async fn start(
        dir: &Path,
        disk: LastGood,
        identity: Identity,
        tls: LinkTls,
        peers: Arc<Peers>,
        roles: Vec<Arc<dyn Subscriber>>,
    ) -> Result<Self> {
        let control = Arc::new(Control::new(tls, identity.controls.clone()));
        let (saved, subscribers) = (disk.load()?, Subscribers::from(roles));
        let (sender, updates) = mpsc::channel(64);
        let report = watch::Sender::new(Report {
            software: env!("CARGO_PKG_VERSION").to_owned(),
            session: fastrand::u32(..),
            ..Report::default()
        });
        let downloads = Arc::new(Downloads::new(dir, control.clone()));
        let mut follower = Self {
            zones: ZoneLoader::new(subscribers.clone(), downloads.clone()),
            loader: Loader::new(subscribers.clone(), downloads, saved.running),
            fleet: Fleet::default(),
            cursor: saved.cursor,
            disk: Arc::new(disk),
            unsaved: Vec::new(),
            control,
            peers,
            subscribers,
            updates,
            report,
            chores: interval_at(Instant::now() + CHORES, CHORES),
            certificate_seconds: watch::Sender::new(saved.fleet.settings.node_certificate_seconds),
        };
        follower.control.learn_from(&saved.fleet);
        let Self { control, peers, subscribers, report, .. } = &follower;
        // What a node is sent depends on its roles, so with other roles it needs everything anew.
        let me = peers.me().clone();
        let whole = saved.fleet.nodes.get(&me.name).is_none_or(|was| was.roles != me.roles);
        let request = Follow { node: me, session: fastrand::u64(..), since: saved.cursor, whole };
        tokio::spawn(receive(control.clone(), request, sender));
        tokio::spawn(send_reports(control.clone(), peers.clone(), subscribers.clone(), report.subscribe()));

        let patience = if saved.cursor.is_some() { SILENCE } else { Duration::MAX };
        let first =
            timeout(patience, follower.updates.recv()).await.ok().map(|first| first.ok_or(Removed)).transpose()?;
        follower.apply(saved.fleet.describe());
        match first {
            Some(update) => follower.take(update).await,
            None => tracing::warn!("no control node answers, so this node starts from its last good configuration"),
        }
        while !follower.loader.loading.is_empty() || !follower.zones.loading.is_empty() {
            follower.step().await?;
        }
        let life = follower.certificate_seconds.subscribe();
        tokio::spawn(crate::renewal::keep_renewing(dir.to_owned(), identity, follower.control.clone(), life));
        follower.peers.first_round().await;
        Ok(follower)
    }

    pub fn control(&self) -> Arc<Control> {
        self.control.clone()
    }

    /// Tells the control plane that the node is serving, and follows it from then on.
    pub async fn run(mut self) -> Removed {
        self.report.send_modify(|report| report.serving = true);
        self.peers.own.send_replace(Some(self.loader.unserved()));
        loop {
            if let Err(removed) = self.step().await {
                return removed;
            }
        }
    }

    async fn step(&mut self) -> Result<(), Removed> {
        tokio::select! {
            update = self.updates.recv() => self.take(update.ok_or(Removed)?).await,
            loaded = self.loader.advance(&self.fleet) => {
                if !loaded.is_empty() {
                    self.save(move |disk| disk.record_running(&loaded)).await;
                }
                self.publish();
            }
            () = self.zones.advance() => self.publish(),
            _ = self.chores.tick() => {
                self.chores.reset();
                self.loader.drop_unused_downloads(&self.fleet);
                self.zones.retry_failed(&self.fleet);
                self.loader.retry_failed(&self.fleet);
            }
        }
        Ok(())
    }

    async fn take(&mut self, update: Update) {
        let cursor = Cursor { history: update.history, revision: update.revision };
        let mut changes = update.changes;
        if update.whole {
            let mut whole = Fleet::default();
            changes.into_iter().for_each(|change| whole.apply(change));
            changes = self.fleet.changes_to(&whole);
        }
        self.unsaved.extend(changes.iter().cloned());
        self.apply(changes);
        if !self.unsaved.is_empty() || update.whole {
            let unsaved = self.unsaved.clone();
            if !self.save(move |disk| disk.record(cursor, &unsaved)).await {
                return;
            }
            self.unsaved.clear();
        }
        self.cursor = Some(cursor);
        self.publish();
    }

    fn apply(&mut self, changes: Vec<Change>) {
        let mut fleet_changed = false;
        for change in changes {
            match &change {
                Change::Settings(_) | Change::Node(_) | Change::NodeRemoved(_) => fleet_changed = true,
                Change::Item(item) => fleet_changed |= self.tell(item, false),
                Change::ItemRemoved(key) => {
                    fleet_changed |= self.fleet.items.get(key).cloned().is_some_and(|old| self.tell(&old, true))
                }
                Change::Site(deployment) => self.loader.load(deployment.clone()),
                Change::SiteRemoved(site) => self.loader.remove(site),
                Change::Purge { site, number, purge } => {
                    self.subscribers.iter().for_each(|role| role.purged(site, *number, purge));
                }
            }
            self.fleet.apply(change);
        }
        if fleet_changed {
            let seconds = self.fleet.settings.node_certificate_seconds;
            self.certificate_seconds.send_if_modified(|known| std::mem::replace(known, seconds) != seconds);
            self.control.learn_from(&self.fleet);
            self.peers.learn_from(&self.fleet);
            self.subscribers.iter().for_each(|role| role.fleet_changed(&self.fleet));
        }
    }

    /// Says whether it changes what sites may reach.
    fn tell(&mut self, item: &Item, is_gone: bool) -> bool {
        self.subscribers.iter().for_each(|role| role.item_changed(item, is_gone));
        match item {
            Item::Revoked(key) => self.control.tls.revoke(*key, !is_gone),
            Item::Zone(zone) => {
                self.zones.forget(&zone.name);
                (!is_gone).then(|| self.zones.load(zone.clone()));
            }
            Item::Tenant(new) => {
                let tenants = self.fleet.tenant(&new.name).into_iter().chain([new]);
                return tenants.flat_map(|tenant| &tenant.settings.allow_private).next().is_some();
            }
            _ => {}
        }
        false
    }

    async fn save(&mut self, write: impl FnOnce(&LastGood) -> Result<()> + Send + 'static) -> bool {
        let disk = self.disk.clone();
        let outcome = spawn_blocking(move || write(&disk)).await.map_err(Into::into).flatten();
        outcome.inspect_err(|error| tracing::error!("cannot save the configuration: {error:#}")).is_ok()
    }

    fn publish(&self) {
        self.peers.own.send_if_modified(|own| {
            let unserved = own.as_ref().map(|_| self.loader.unserved());
            std::mem::replace(own, unserved) != *own
        });
        self.report.send_if_modified(|report| {
            let new = Report {
                history: self.cursor.map_or(0, |cursor| cursor.history),
                revision: self.cursor.map_or(0, |cursor| cursor.revision),
                loading: self.loader.loading.keys().cloned().collect(),
                loading_zones: self.zones.loading.keys().cloned().collect(),
                failed_zones: self.zones.failed.clone(),
                failed: self.loader.failed.values().cloned().collect(),
                ..report.clone()
            };
            std::mem::replace(report, new) != *report
        });
    }
}

/// Passes on updates from whichever control node answers, until one says that this node has been removed.
async fn receive(control: Arc<Control>, mut request: Follow, updates: mpsc::Sender<Update>) {
    let mut failures = 0_u32;
    while !updates.is_closed() {
        let following = async {
            let mut stream = pin!(control.follow(&request).await?);
            while let Some(update) = stream.next().await.transpose()? {
                if std::mem::take(&mut failures) > 1 {
                    tracing::info!("following the control plane again");
                }
                request.since = Some(Cursor { history: update.history, revision: update.revision });
                request.whole = false;
                updates.send(update).await?;
            }
            anyhow::Ok(())
        };
        let outcome = following.await;
        if outcome
            .as_ref()
            .is_err_and(|error| error.downcast_ref().is_some_and(|it: &Refusal| it.status == StatusCode::GONE))
        {
            return;
        }
        failures += 1;
        if let (Err(error), 2) = (outcome, failures) {
            tracing::warn!("cannot follow the control plane, and will keep trying: {error:#}");
        }
        sleep((Duration::from_millis(50) * failures).min(HEARTBEAT)).await;
    }
}
