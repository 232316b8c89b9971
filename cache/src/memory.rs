//! Objects in memory, bounded in bytes.

use std::sync::Arc;

use http::HeaderMap;
use smallvec::SmallVec;

use crate::Key;
use crate::object::Object;
use crate::rules::Time;

const MAX_VARIANTS: usize = 32;
/// How long requests for a URL do not queue behind each other, after an answer that they could not have shared.
const UNSHARED_MS: u64 = 10_000;

/// What is known about one URL.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    /// Newest first.
    pub variants: SmallVec<[Arc<Object>; 1]>,
    unshared_until: u64,
}

impl Entry {
    #[inline]
    pub fn select(&self, request: &HeaderMap) -> Option<&Arc<Object>> {
        self.variants.iter().find(|object| object.head.suits(request))
    }

    pub fn is_unshared(&self, now: Time) -> bool {
        now.0 < self.unshared_until
    }
}

pub(crate) struct Memory(moka::sync::Cache<Key, Arc<Entry>, ahash::RandomState>);

impl Memory {
    pub fn new(capacity: u64) -> Self {
        let weigh = |key: &Key, entry: &Arc<Entry>| {
            let bytes = 384 + key.as_str().len() + entry.variants.iter().map(|object| object.bytes()).sum::<usize>();
            u32::try_from(bytes).unwrap_or(u32::MAX)
        };
        Self(moka::sync::Cache::builder().max_capacity(capacity).weigher(weigh).build_with_hasher(Default::default()))
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.0.get(key)
    }

    pub fn remove(&self, key: &Key) {
        self.0.invalidate(key);
    }

    fn change(&self, key: &Key, change: impl FnOnce(&mut Entry)) {
        self.0.entry_by_ref(key).and_upsert_with(|known| {
            let mut entry = known.map(|known| Entry::clone(known.value())).unwrap_or_default();
            change(&mut entry);
            Arc::new(entry)
        });
    }

    /// Replaces the same variant, unless that came from a later fetch, and all that vary on other fields.
    pub fn put(&self, key: &Key, object: Object) {
        self.change(key, |entry| {
            let new = &object.head;
            if entry.variants.iter().any(|old| old.head.variant == new.variant && old.head.sent > new.sent) {
                return;
            }
            if new.terms.is_fresh(Time::now()) {
                entry.unshared_until = 0;
            }
            entry.variants.retain(|old| old.head.variant != new.variant && old.head.variant.varies_like(&new.variant));
            entry.variants.truncate(MAX_VARIANTS - 1);
            entry.variants.insert(0, Arc::new(object));
        });
    }

    pub fn mark_unshared(&self, key: &Key, known: Option<&Entry>, now: Time) {
        if known.is_none_or(|entry| entry.unshared_until < now.0 + UNSHARED_MS / 2) {
            self.change(key, |entry| entry.unshared_until = now.0 + UNSHARED_MS);
        }
    }
}
