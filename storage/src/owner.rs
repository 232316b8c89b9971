//! Owning a tablet: opening it, which fences the writer before, and giving way to a newer assignment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use selvedge_net::Throttle;
use slatedb::Db;
use slatedb::config::{
    CompactionWorkerOptions, CompactorOptions, FlushOptions, FlushType, GarbageCollectorDirectoryOptions,
    GarbageCollectorOptions, Settings,
};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::following::{Held, Part};
use crate::tablet::{Job, QUEUE, Tablet};
use crate::{ROOT, Store};

/// A new owner reads each commit since the last checkpoint, which this bounds.
const COMMITS_PER_CHECKPOINT: u32 = 500;
/// SlateDB's fence is a file in its log, and old ones are cleared away. A node that has stood still for long looks again.
const TRUSTED: Duration = Duration::from_secs(60);

/// Commits are flushed by the one who makes them. A folder cannot overwrite a file on a condition.
pub fn settings(is_folder: bool) -> Settings {
    let (poll, hour) = (
        Duration::from_secs(2),
        Some(GarbageCollectorDirectoryOptions { min_age: Duration::from_secs(3600), ..Default::default() }),
    );
    let worker = CompactionWorkerOptions {
        compactions_poll_interval: poll,
        max_sst_size: 64 << 20,
        max_concurrent_compactions: 2,
        ..Default::default()
    };
    let compactor = CompactorOptions {
        poll_interval: poll,
        commit_compacted_interval: poll,
        worker: Some(worker),
        ..Default::default()
    };
    let collector = GarbageCollectorOptions {
        boundary_files_enabled: !is_folder,
        manifest_options: hour,
        compactions_options: hour,
        ..Default::default()
    };
    Settings {
        flush_interval: None,
        manifest_poll_interval: poll,
        l0_sst_size_bytes: 16 << 20,
        max_unflushed_bytes: 256 << 20,
        l0_max_ssts: 64,
        l0_max_ssts_per_key: 64,
        min_filter_keys: 100,
        compactor_options: Some(compactor),
        garbage_collector_options: Some(collector),
        ..Settings::default()
    }
}

#[derive(Debug)]
struct Outnumbered;

impl std::error::Error for Outnumbered {}

impl std::fmt::Display for Outnumbered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it has a newer assignment")
    }
}

impl Held {
    fn path(&self, rest: &str) -> Path {
        format!("{ROOT}/{:x}/{}/{rest}", self.dataset().id, self.part).into()
    }
}

impl Store {
    /// Runs until the assignment ends.
    pub(crate) async fn own(self: Arc<Self>, held: Arc<Held>) {
        let warnings = Throttle::default();
        while !held.ended.is_cancelled() {
            let outcome = self.serve(&held).await;
            match outcome.err().filter(|_| !held.ended.is_cancelled()) {
                Some(error) if error.is::<Outnumbered>() => {
                    self.report.lock().outnumbered.insert(held.number);
                    held.ended.cancelled().await;
                    self.report.lock().outnumbered.remove(&held.number);
                }
                Some(error) => {
                    if warnings.allows() {
                        tracing::warn!("{held} is opened anew, because: {error:#}");
                    }
                    sleep(Duration::from_millis(250)).await;
                }
                None => {}
            }
        }
    }

    /// Each owner leaves its number in the object store. Returns the older ones.
    async fn check_owner(&self, held: &Held) -> Result<Vec<Path>> {
        let marks: Vec<_> =
            self.objects.store.list(Some(&held.path("owners"))).map_ok(|mark| mark.location).try_collect().await?;
        let number = |mark: &Path| mark.filename().and_then(|name| name.parse().ok()).unwrap_or(0_u64);
        if marks.iter().any(|mark| number(mark) > held.number) {
            bail!(Outnumbered);
        }
        Ok(marks.into_iter().filter(|mark| number(mark) < held.number).collect())
    }

    async fn serve(self: &Arc<Self>, held: &Arc<Held>) -> Result<()> {
        let objects = &self.objects.store;
        self.check_owner(held).await?;
        objects.put(&held.path(&format!("owners/{}", held.number)), "".into()).await?;
        let builder = Db::builder(held.path("db"), objects.clone()).with_settings(settings(self.objects.is_folder));
        let db = builder.with_db_cache(self.blocks.clone(), fastrand::u64(..)).build().await?;
        let working = async {
            // If a newer owner has opened it first, this node has fenced that one, which then opens it again.
            for older in self.check_owner(held).await? {
                objects.delete(&older).await?;
            }
            let (tablet, queue) = Tablet::new(self.clone(), held.clone(), db.clone()).await?;
            held.open.send_replace(Some(Part::Tablet(tablet.clone())));
            let mut status = db.subscribe();
            let closes = async {
                status.wait_for(|status| status.close_reason.is_some()).await.map(|status| status.close_reason)
            };
            tokio::select! {
                failed = self.write(&tablet, queue) => failed,
                () = tablet.keep_timers() => Ok(()),
                () = tablet.forward_changes() => Ok(()),
                reason = closes => bail!("its database has closed: {:?}", reason?),
            }
        };
        let outcome = held.ended.run_until_cancelled(working).await;
        held.open.send_replace(None);
        _ = timeout(Duration::from_secs(10), db.close()).await;
        outcome.unwrap_or(Ok(()))
    }

    async fn write(&self, tablet: &Tablet, mut queue: mpsc::Receiver<Job>) -> Result<()> {
        let (mut jobs, mut checked, mut commits) = (Vec::new(), Instant::now(), 0_u32);
        while queue.recv_many(&mut jobs, QUEUE).await > 0 {
            if checked.elapsed() > TRUSTED {
                checked = Instant::now();
                self.check_owner(&tablet.held).await?;
            }
            tablet.commit(jobs.drain(..)).await?;
            commits = commits.wrapping_add(1);
            if commits.is_multiple_of(COMMITS_PER_CHECKPOINT) {
                let db = tablet.db.clone();
                tokio::spawn(
                    async move { db.flush_with_options(FlushOptions { flush_type: FlushType::MemTable }).await },
                );
            }
        }
        Ok(())
    }

    /// Of a deleted dataset, once its owners have had time to close it.
    pub(crate) async fn erase(self: Arc<Self>, id: u64) {
        let (objects, folder) = (&self.objects.store, Path::from(format!("{ROOT}/{id:x}")));
        loop {
            sleep(Duration::from_secs(2)).await;
            let paths = Box::pin(objects.list(Some(&folder)).map_ok(|object| object.location));
            match objects.delete_stream(paths).try_fold(0, async |count, _| Ok(count + 1)).await {
                Ok(0) => break,
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => tracing::warn!("cannot erase deleted data: {error}"),
            }
        }
        self.report.lock().erased.insert(id);
    }
}
