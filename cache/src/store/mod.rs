//! Where objects are kept: in memory, with a disk behind it. Both are bounded in bytes.

mod disk;
mod fairness;
mod record;

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use selvedge_model::rule::CacheRule;
use smallvec::SmallVec;

use self::disk::Disk;
use crate::object::Object;
use crate::rules::Time;
use crate::status::Status;
use crate::{Key, Sizes};

const MAX_VARIANTS: usize = 32;
/// How long requests for a URL do not queue behind each other, after an answer that they could not have shared.
const UNSHARED_MS: u64 = 10_000;
/// An object of another edge's that is asked for twice within this time is hot.
const HOT_MS: u64 = 60_000;

/// What is known about one URL.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    /// Newest first.
    pub variants: SmallVec<[Object; 1]>,
    unshared_until: Time,
    borrowed: Time,
    /// A fetch that began before this may have the content from before a write.
    pub invalidated: Time,
}

impl Entry {
    #[inline]
    pub fn select(&self, rule: &CacheRule, request: &HeaderMap) -> Option<&Object> {
        let suits = |object: &&Object| {
            object.head.facts.variant.matches(request) && object.head.facts.terms.allow(rule, request)
        };
        self.variants.iter().find(suits)
    }

    pub fn is_unshared(&self, now: Time) -> bool {
        now < self.unshared_until
    }

    pub fn was_borrowed(&self) -> bool {
        self.borrowed != Time::default()
    }

    pub fn is_hot(&self, now: Time) -> bool {
        !self.variants.is_empty() || now.since(self.borrowed) < HOT_MS
    }
}

#[derive(Clone)]
enum Kept {
    Entry(Arc<Entry>),
    Blob(Bytes),
}

/// Where something new goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    Everywhere,
    /// A copy of what another edge owns.
    InMemory,
    /// A part of something too large for memory, unless there is no disk.
    OnDisk,
    Nowhere,
}

pub(crate) struct Store {
    memory: moka::sync::Cache<Key, Kept, ahash::RandomState>,
    disk: Option<Arc<Disk>>,
    pub memory_bytes: u64,
}

impl Store {
    pub async fn open(sizes: Sizes) -> Self {
        let weigh = |key: &Key, kept: &Kept| {
            let bytes = match kept {
                Kept::Entry(entry) => entry.variants.iter().map(Object::bytes).sum(),
                Kept::Blob(bytes) => bytes.len(),
            };
            u32::try_from(384 + key.as_str().len() + bytes).unwrap_or(u32::MAX)
        };
        let memory = moka::sync::Cache::builder().max_capacity(sizes.memory).weigher(weigh);
        let mut disk = None;
        if let Some((folder, bytes)) = sizes.disk {
            let opened = Disk::open(&folder, bytes).await;
            disk = opened
                .inspect_err(|error| {
                    tracing::warn!("caching in memory alone: cannot use {}: {error:#}", folder.display())
                })
                .ok();
        }
        Self { memory: memory.build_with_hasher(Default::default()), disk, memory_bytes: sizes.memory }
    }

    pub async fn close(&self) {
        if let Some(disk) = &self.disk {
            disk.flushed().await;
        }
    }

    fn writable_disk(&self) -> Option<&Arc<Disk>> {
        self.disk.as_ref().filter(|disk| disk.has_room())
    }

    /// The most that is worth storing of something that is of use only whole.
    pub fn largest(&self, keep: Keep) -> u64 {
        match self.writable_disk().filter(|_| keep != Keep::InMemory) {
            _ if keep == Keep::Nowhere => 0,
            Some(disk) => disk.capacity / 4,
            None => self.memory_bytes / 4,
        }
    }

    #[inline]
    pub fn in_memory(&self, key: &Key) -> Option<Arc<Entry>> {
        if let Kept::Entry(entry) = self.memory.get(key)? { Some(entry) } else { None }
    }

    /// Also brings it back into memory.
    pub async fn on_disk(&self, key: &Key, status: &Status) -> Option<Arc<Entry>> {
        let variants = record::decode(self.disk.as_ref()?.get(key).await?, status)?;
        let entry = Kept::Entry(Arc::new(Entry { variants, ..Entry::default() }));
        if let Kept::Entry(entry) = self.memory.entry_by_ref(key).or_insert(entry).into_value() {
            Some(entry)
        } else {
            None
        }
    }

    /// `change` runs under the key's lock, so that memory and disk see changes in the same order.
    fn change(&self, key: &Key, change: impl FnOnce(&mut Entry)) {
        self.memory.entry_by_ref(key).and_upsert_with(|known| {
            let mut entry = match known.map(moka::Entry::into_value) {
                Some(Kept::Entry(entry)) => Entry::clone(&entry),
                _ => Entry::default(),
            };
            change(&mut entry);
            Kept::Entry(Arc::new(entry))
        });
    }

    fn save(&self, key: &Key, entry: &Entry, keep: Keep) {
        let Some(disk) = &self.disk else { return };
        if keep == Keep::InMemory
            || entry.variants.is_empty()
            || !disk.put(key, record::encode(&entry.variants, disk.largest_record))
        {
            disk.remove(key);
        }
    }

    /// Replaces the same variant, unless that came from a later fetch, and all that vary on other fields.
    pub fn put(&self, key: &Key, object: Object, keep: Keep) {
        if keep == Keep::Nowhere {
            return self.change(key, |entry| (entry.borrowed, entry.unshared_until) = (Time::now(), Time::default()));
        }
        self.change(key, |entry| {
            let new = &object.head.facts;
            let is_later = |old: &Object| old.head.facts.variant == new.variant && old.head.facts.sent > new.sent;
            if new.sent < entry.invalidated || entry.variants.iter().any(is_later) {
                return;
            }
            if new.terms.is_fresh(Time::now()) {
                entry.unshared_until = Time::default();
            }
            entry.variants.retain(|old| {
                old.head.facts.variant != new.variant && old.head.facts.variant.names().eq(new.variant.names())
            });
            // All variants share one place in memory, which must stay small enough to be admitted.
            let mut room = (self.memory_bytes / 8).min(16 << 20) as usize;
            entry.variants.retain(|old| room.checked_sub(old.bytes()).map(|left| room = left).is_some());
            entry.variants.truncate(MAX_VARIANTS - 1);
            entry.variants.insert(0, object);
            self.save(key, entry, keep);
        });
    }

    /// Drops one variant.
    pub fn forget(&self, key: &Key, content: u128) {
        self.change(key, |entry| {
            entry.variants.retain(|object| object.head.facts.content != content);
            self.save(key, entry, Keep::Everywhere);
        });
    }

    /// Says whether anything was stored.
    pub fn invalidate(&self, key: &Key) -> bool {
        let mut was_stored = self.disk.as_ref().is_some_and(|disk| disk.has(key));
        self.change(key, |entry| {
            was_stored |= !entry.variants.is_empty();
            // The clock cannot tell which of two things in one millisecond came first, so see `Found::now`.
            (entry.invalidated, entry.variants) = (Time(Time::now().0 + 1), SmallVec::new());
            self.save(key, entry, Keep::Everywhere);
        });
        was_stored
    }

    pub fn mark_unshared(&self, key: &Key, known: Option<&Entry>, now: Time) {
        if known.is_none_or(|entry| entry.unshared_until.since(now) < UNSHARED_MS / 2) {
            self.change(key, |entry| entry.unshared_until = Time(now.0 + UNSHARED_MS));
        }
    }

    pub fn has_blob(&self, key: &Key) -> bool {
        self.memory.contains_key(key) || self.disk.as_ref().is_some_and(|disk| disk.has(key))
    }

    pub fn blob_in_memory(&self, key: &Key) -> Option<Bytes> {
        if let Kept::Blob(bytes) = self.memory.get(key)? { Some(bytes) } else { None }
    }

    pub async fn blob(&self, key: &Key, keep: Keep) -> Option<Bytes> {
        if let Some(bytes) = self.blob_in_memory(key) {
            return Some(bytes);
        }
        let bytes = self.disk.as_ref()?.get(key).await?;
        if keep != Keep::OnDisk {
            self.memory.insert(key.clone(), Kept::Blob(bytes.clone()));
        }
        Some(bytes)
    }

    /// Waits a little for a busy disk. True if it is on the disk, where it can be counted on for a while.
    pub async fn put_blob(&self, key: &Key, bytes: Bytes, keep: Keep) -> bool {
        let disk = self.writable_disk().filter(|_| matches!(keep, Keep::Everywhere | Keep::OnDisk));
        if keep != Keep::Nowhere && (keep != Keep::OnDisk || disk.is_none()) {
            self.memory.insert(key.clone(), Kept::Blob(bytes.clone()));
        }
        match disk {
            Some(disk) => disk.put_patiently(key, bytes).await,
            None => false,
        }
    }
}
