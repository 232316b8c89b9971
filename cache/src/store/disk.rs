//! The disk, on foyer, which checksums each record and finds them again after a restart or a kill.
//!
//! foyer drops writes silently when its buffer is full, so a semaphore keeps it from getting that far.

use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use foyer::{
    Age, BlockEngineConfig, Code, DeviceBuilder, FsDeviceBuilder, HybridCache, HybridCachePolicy, Load, RecoverMode,
    Spawner,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use super::fairness::Ledger;
use crate::Key;

/// Part of the folder's name, as is its size. The folder of any other format or size is removed.
const FORMAT: u32 = 1;
const PAGE: usize = 4096;
const BUFFER: usize = 12 << 20;
/// What the node leaves free for its own state, which a purge has to reach.
const HEADROOM: u64 = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(2);

struct Record(Bytes);

impl Code for Record {
    fn encode(&self, writer: &mut impl Write) -> foyer::Result<()> {
        self.0.len().encode(writer)?;
        writer.write_all(&self.0).map_err(foyer::Error::io_error)
    }

    fn decode(reader: &mut impl Read) -> foyer::Result<Self> {
        let mut bytes = Vec::with_capacity(usize::decode(reader)?.min(BUFFER));
        reader.read_to_end(&mut bytes).map_err(foyer::Error::io_error)?;
        Ok(Self(bytes.into()))
    }

    fn estimated_size(&self) -> usize {
        size_of::<usize>() + self.0.len()
    }
}

/// A thread that is woken for a read then lets the serving thread go on, and does the reads that gather in one turn.
fn wait_for_turns() {
    #[cfg(target_os = "linux")]
    {
        use thread_priority::{NormalThreadSchedulePolicy::Batch, ThreadPriority, ThreadSchedulePolicy::Normal};
        let (thread, usual) = (thread_priority::thread_native_id(), ThreadPriority::Os(Default::default()));
        _ = thread_priority::set_thread_priority_and_policy(thread, usual, Normal(Batch));
    }
}

pub(super) struct Disk {
    foyer: HybridCache<String, Record>,
    blocks: PathBuf,
    pub capacity: u64,
    pub largest_record: usize,
    /// Bytes that may still be handed to foyer, and bytes that it has not yet written.
    room: Semaphore,
    unwritten: AtomicUsize,
    work: Notify,
    full: AtomicBool,
    /// Also held while a key's record changes.
    ledger: Mutex<Ledger>,
    /// Count changes by the hash of the key, so that writing a record again cannot undo one.
    changes: Box<[AtomicU32]>,
}

impl Disk {
    pub async fn open(folder: &Path, capacity: u64) -> Result<Arc<Self>> {
        let blocks = folder.join(format!("objects-{FORMAT}-{capacity}"));
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&blocks)?;
        for other in std::fs::read_dir(folder)?.flatten().filter(|other| other.path() != blocks) {
            if other.file_name().to_string_lossy().starts_with("objects-") {
                std::fs::remove_dir_all(other.path())?;
            }
        }
        // Each block is an open file.
        let block =
            (capacity as usize / 16).clamp(2 << 20, 16 << 20).max(capacity as usize / 256).next_multiple_of(PAGE);
        let engine = BlockEngineConfig::new(FsDeviceBuilder::new(&blocks).with_capacity(capacity as usize).build()?)
            .with_block_size(block)
            .with_buffer_pool_size(BUFFER + (1 << 20))
            .with_tombstone_log(true);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .max_blocking_threads(4 * std::thread::available_parallelism()?.get())
            .on_thread_start(wait_for_turns)
            .thread_name("disk")
            .enable_time()
            .build()?;
        let home = runtime.handle().clone();
        // foyer's own memory is given no room: ours is in front.
        let builder =
            HybridCache::builder().with_policy(HybridCachePolicy::WriteOnInsertion).with_flush_on_close(false);
        let builder = builder.memory(1).storage().with_engine_config(engine).with_recover_mode(RecoverMode::Quiet);
        let disk = Arc::new(Self {
            foyer: builder.with_spawner(Spawner::from(runtime)).build().await?,
            blocks,
            capacity,
            largest_record: (block - 64 * PAGE).min(8 << 20),
            room: Semaphore::new(BUFFER),
            unwritten: 0.into(),
            work: Notify::new(),
            full: false.into(),
            ledger: Mutex::new(Ledger::new(capacity)),
            changes: (0..4096).map(|_| 0.into()).collect(),
        });
        disk.look_at_free_space();
        home.spawn(disk.clone().give_back_room());
        Ok(disk)
    }

    async fn give_back_room(self: Arc<Self>) {
        loop {
            _ = timeout(Duration::from_secs(5), self.work.notified()).await;
            let bytes = self.unwritten.swap(0, Relaxed);
            self.foyer.storage().wait().await;
            self.look_at_free_space();
            self.room.add_permits(bytes);
        }
    }

    /// The files are sparse, so they take space until the ring has been round once.
    fn look_at_free_space(&self) {
        let free = rustix::fs::statvfs(&self.blocks).map_or(0, |volume| volume.f_bavail * volume.f_frsize);
        let full = free < HEADROOM && {
            let files = std::fs::read_dir(&self.blocks).into_iter().flatten().flatten();
            let allocated = files.filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum();
            self.capacity.saturating_sub(allocated) > free / 2
        };
        if self.full.swap(full, Relaxed) != full {
            tracing::warn!(
                "the disk {}",
                if full { "is full, so new objects are cached in memory alone" } else { "has room again" }
            );
        }
    }

    pub fn has_room(&self) -> bool {
        !self.full.load(Relaxed)
    }

    pub async fn flushed(&self) {
        _ = timeout(PATIENCE, self.foyer.storage().wait()).await;
    }

    pub fn has(&self, key: &Key) -> bool {
        self.foyer.storage().may_contains(key.as_str())
    }

    fn changes(&self, key: &Key) -> &AtomicU32 {
        &self.changes[self.foyer.memory().hash(key.as_str()) as usize % self.changes.len()]
    }

    /// A record that is damaged or cannot be read is missing. One that is about to go is written again.
    pub async fn get(self: &Arc<Self>, key: &Key) -> Option<Bytes> {
        let (bytes, about_to_go, changes) = self.load(key).await?;
        if let Some(cost) = self.cost(key, &bytes).filter(|_| about_to_go)
            && let Ok(room) = self.room.try_acquire_many(cost)
        {
            self.write(key, bytes.clone(), room, Some(changes));
        }
        Some(bytes)
    }

    async fn load(&self, key: &Key) -> Option<(Bytes, bool, u32)> {
        let changes = self.has(key).then(|| self.changes(key).load(Relaxed))?;
        match self.foyer.storage().load(key.as_str()).await.ok()? {
            Load::Entry { value, populated, .. } => Some((value.0, populated.age == Age::Old, changes)),
            Load::Piece { piece, .. } => Some((piece.value().0.clone(), false, changes)),
            Load::Throttled | Load::Miss => None,
        }
    }

    /// `None` if it cannot be written.
    fn cost(&self, key: &Key, bytes: &Bytes) -> Option<u32> {
        let fits = self.has_room() && bytes.len() <= self.largest_record;
        fits.then(|| (key.as_str().len() + bytes.len() + 64).next_multiple_of(PAGE) as u32)
    }

    /// False if the disk is too busy or too full.
    pub fn put(self: &Arc<Self>, key: &Key, bytes: Bytes) -> bool {
        let room = self.cost(key, &bytes).and_then(|cost| self.room.try_acquire_many(cost).ok());
        room.map(|room| self.write(key, bytes, room, None)).is_some()
    }

    pub async fn put_patiently(self: &Arc<Self>, key: &Key, bytes: Bytes) -> bool {
        self.wait_for_room(key, &bytes).await.map(|room| self.write(key, bytes, room, None)).is_some()
    }

    /// Leaves some room for small records, which do not wait.
    async fn wait_for_room(&self, key: &Key, bytes: &Bytes) -> Option<tokio::sync::SemaphorePermit<'_>> {
        let cost = self.cost(key, bytes)?;
        let waiting = async {
            while self.room.available_permits() < cost as usize + BUFFER / 4 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            self.room.acquire_many(cost).await.ok()
        };
        timeout(PATIENCE, waiting).await.ok()?
    }

    /// With `unchanged_since`, only if the key's count of changes is still that.
    fn write(
        self: &Arc<Self>,
        key: &Key,
        bytes: Bytes,
        room: tokio::sync::SemaphorePermit<'_>,
        unchanged_since: Option<u32>,
    ) {
        let mut ledger = self.ledger.lock();
        match unchanged_since {
            Some(changes) if changes != self.changes(key).load(Relaxed) => return,
            Some(_) => {}
            None => drop(self.changes(key).fetch_add(1, Relaxed)),
        }
        self.foyer.storage_writer(key.as_str().to_owned()).force().insert(Record(bytes));
        let due = ledger.wrote(key, room.num_permits() as u64);
        drop(ledger);
        self.unwritten.fetch_add(room.num_permits(), Relaxed);
        room.forget();
        self.work.notify_one();
        if !due.is_empty() {
            drop(self.foyer.storage().spawner().spawn(self.clone().write_again(due)));
        }
    }

    /// Waiting in the queue for room also stops the writes that would push these out.
    async fn write_again(self: Arc<Self>, keys: Vec<Key>) {
        for key in keys {
            if let Some((bytes, _, changes)) = self.load(&key).await
                && let Some(cost) = self.cost(&key, &bytes)
                && let Ok(room) = self.room.acquire_many(cost).await
            {
                self.write(&key, bytes, room, Some(changes));
            }
        }
    }

    pub fn remove(&self, key: &Key) {
        if self.has(key) {
            let _ledger = self.ledger.lock();
            self.changes(key).fetch_add(1, Relaxed);
            self.foyer.storage().delete(key.as_str());
        }
    }
}
