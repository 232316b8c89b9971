//! The URLs that writes have changed, for the objects that were made from them but are stored under other keys.

use std::sync::atomic::{AtomicU64, Ordering};

use ahash::HashMap;
use parking_lot::RwLock;

use crate::rules::Time;

const MAX_URLS: usize = 8192;

/// Those of one site, on this node.
#[derive(Default)]
pub(crate) struct Writes {
    newest: AtomicU64,
    table: RwLock<Table>,
}

#[derive(Default)]
struct Table {
    /// By the URL's hash: the time, and whether anything was cached for it.
    by_url: HashMap<u64, (u64, bool)>,
    /// Every URL counts as written at this time.
    all: u64,
}

impl Writes {
    #[inline]
    pub fn are_newer_than(&self, time: &AtomicU64) -> bool {
        self.newest.load(Ordering::Acquire) > time.load(Ordering::Relaxed)
    }

    /// A write to a URL for which nothing was cached matters only to fetches in flight, so it is the first to be
    /// forgotten.
    pub fn note(&self, url: &str, was_cached: bool) {
        let table = &mut *self.table.write();
        // Later than any fetch that has begun, and than any time that an object has been cleared up to.
        let now = (Time::now().0 + 1).max(self.newest.load(Ordering::Relaxed));
        if table.by_url.len() >= MAX_URLS {
            table.by_url.retain(|_, (_, was_cached)| *was_cached);
            if table.by_url.len() >= MAX_URLS / 2 {
                let mut times: Vec<_> = table.by_url.values().map(|(time, _)| *time).collect();
                let median = *times.select_nth_unstable(table.by_url.len() / 2).1;
                table.by_url.retain(|_, (time, _)| *time > median);
                table.all = median;
            }
        }
        let known = table.by_url.entry(table.by_url.hasher().hash_one(url)).or_default();
        *known = (now, known.1 || was_cached);
        self.newest.store(now, Ordering::Release);
    }

    /// Whether any of `urls` was written after the time `clear_until`. If not, that time is moved on.
    #[inline]
    pub fn concern<'a>(&self, mut urls: impl Iterator<Item = &'a str>, clear_until: &AtomicU64) -> bool {
        let since = clear_until.load(Ordering::Relaxed);
        if self.newest.load(Ordering::Acquire) <= since {
            return false;
        }
        let table = self.table.read();
        let written = |url| table.by_url.get(&table.by_url.hasher().hash_one(url)).map_or(0, |(time, _)| *time);
        let concerned = table.all > since || urls.any(|url| written(url) > since);
        if !concerned {
            clear_until.fetch_max(Time::now().0, Ordering::Relaxed);
        }
        concerned
    }
}
