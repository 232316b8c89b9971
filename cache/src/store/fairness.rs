//! Keeps one site from pushing all of another's objects off the disk.
//!
//! The disk is a ring: what was written longest ago goes first. An eighth of it is divided equally among the sites,
//! and each site's newest records, up to its share, are written again before the ring comes round to them.

use std::collections::{BTreeMap, VecDeque};

use crate::Key;

/// Bounds the memory of the ledger when a site's records are small and the disk is large.
const MAX_RECORDS: usize = 16 * 1024;

pub(super) struct Ledger {
    capacity: u64,
    /// All bytes ever written.
    clock: u64,
    next_look: u64,
    sites: BTreeMap<String, Site>,
}

#[derive(Default)]
struct Site {
    /// Oldest first: the key, its bytes and the clock when it was written.
    records: VecDeque<(Key, u64, u64)>,
    bytes: u64,
}

impl Site {
    fn pop(&mut self) -> Option<Key> {
        let (key, bytes, _) = self.records.pop_front()?;
        self.bytes -= bytes;
        Some(key)
    }

    fn trim(&mut self, share: u64) {
        while self.bytes > share || self.records.len() > MAX_RECORDS {
            self.pop();
        }
    }
}

impl Ledger {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, clock: 0, next_look: 0, sites: BTreeMap::new() }
    }

    fn share(&self) -> u64 {
        self.capacity / 8 / self.sites.len().max(1) as u64
    }

    /// Returns the records that should now be written again.
    pub fn wrote(&mut self, key: &Key, bytes: u64) -> Vec<Key> {
        self.clock += bytes;
        let share = self.share();
        let site = self.sites.entry(key.site().to_owned()).or_default();
        site.records.push_back((key.clone(), bytes, self.clock));
        site.bytes += bytes;
        site.trim(share);
        if self.clock < self.next_look {
            return Vec::new();
        }
        self.next_look = self.clock + self.capacity / 32;
        let (too_old, mut due) = (self.clock.saturating_sub(self.capacity / 2), Vec::new());
        self.sites.retain(|_, site| !site.records.is_empty());
        for site in self.sites.values_mut() {
            site.trim(share);
            while site.records.front().is_some_and(|&(_, _, written)| written < too_old) {
                due.extend(site.pop());
            }
        }
        due
    }
}
