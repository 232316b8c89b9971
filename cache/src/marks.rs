//! Purge marks. A purge touches no object: it leaves a mark, which each object is compared with when it is next used.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use ahash::{HashMap, RandomState};
use parking_lot::RwLock;
use selvedge_model::{Purge, canonical_target};

use crate::writes::Writes;

/// When a site has this many exact marks, the older half is folded into as many slots.
const EXACT_MARKS: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purged {
    No,
    /// It must be revalidated.
    Soft,
    /// It must be fetched again.
    Hard,
}

/// The marks of one site in one epoch.
#[derive(Default)]
pub struct Marks {
    newest: AtomicU64,
    table: RwLock<Table>,
    pub(crate) writes: Writes,
}

#[derive(Default)]
struct Table {
    hasher: RandomState,
    all: Mark,
    exact: HashMap<u64, Mark>,
    /// Marks that share a slot purge each other's objects too, but none is ever lost.
    folded: Vec<Mark>,
    prefix_lengths: BTreeSet<usize>,
}

#[derive(Hash)]
enum Subject<'a> {
    Url { host: Option<&'a str>, target: &'a [u8] },
    Prefix(&'a [u8]),
    Tag(Vec<u8>),
}

/// The numbers of the newest purges of a subject.
#[derive(Clone, Copy, Default)]
struct Mark {
    hard: u64,
    soft: u64,
}

impl Mark {
    fn max(self, other: Self) -> Self {
        Self { hard: self.hard.max(other.hard), soft: self.soft.max(other.soft) }
    }

    fn newest(self) -> u64 {
        self.hard.max(self.soft)
    }
}

impl Marks {
    /// The number of the last purge applied.
    #[inline]
    pub fn newest(&self) -> u64 {
        self.newest.load(Ordering::Acquire)
    }

    /// If numbers were skipped, nobody knows what they purged, so everything older goes.
    pub fn apply(&self, number: u64, purge: &Purge) {
        let mut table = self.table.write();
        if number <= self.newest() {
            return;
        }
        if number > self.newest() + 1 {
            table.all.hard = number - 1;
        }
        let mark = if purge.soft { Mark { hard: 0, soft: number } } else { Mark { hard: number, soft: 0 } };
        if purge.all {
            table.all = table.all.max(mark);
        }
        for url in &purge.urls {
            let host = url.host.as_ref().map(|host| host.as_str());
            table.set(&Subject::Url { host, target: &canonical_target(&url.target) }, mark);
        }
        for tag in &purge.tags {
            table.set(&Subject::Tag(tag.as_str().as_bytes().to_ascii_lowercase()), mark);
        }
        for prefix in &purge.prefixes {
            let prefix = canonical_target(prefix.as_str());
            table.prefix_lengths.insert(prefix.len());
            table.set(&Subject::Prefix(&prefix), mark);
        }
        self.newest.store(number, Ordering::Release);
    }

    /// What the purges after number `since` mean for an object with these hosts and targets, and these tags.
    pub fn judge<'a>(
        &self,
        since: u64,
        urls: impl Iterator<Item = (&'a str, &'a str)>,
        tags: impl Iterator<Item = &'a [u8]>,
    ) -> Purged {
        let table = self.table.read();
        let of_url = |(host, target)| {
            let target = canonical_target(target);
            let urls = [None, Some(host)].into_iter().map(|host| Subject::Url { host, target: &target });
            let lengths = table.prefix_lengths.range(..=target.len());
            let subjects = urls.chain(lengths.map(|&length| Subject::Prefix(&target[..length])));
            subjects.map(|subject| table.get(&subject)).fold(Mark::default(), Mark::max)
        };
        let of_tags = tags.map(|tag| table.get(&Subject::Tag(tag.to_ascii_lowercase())));
        let mark = urls.map(of_url).chain(of_tags).fold(table.all, Mark::max);
        match mark {
            Mark { hard, .. } if hard > since => Purged::Hard,
            Mark { soft, .. } if soft > since => Purged::Soft,
            _ => Purged::No,
        }
    }
}

impl Table {
    fn get(&self, subject: &Subject<'_>) -> Mark {
        let hash = self.hasher.hash_one(subject);
        let exact = self.exact.get(&hash).copied().unwrap_or_default();
        exact.max(self.folded.get(hash as usize % EXACT_MARKS).copied().unwrap_or_default())
    }

    fn set(&mut self, subject: &Subject<'_>, mark: Mark) {
        if self.exact.len() >= EXACT_MARKS {
            self.fold_older_half();
        }
        let known = self.exact.entry(self.hasher.hash_one(subject)).or_default();
        *known = known.max(mark);
    }

    fn fold_older_half(&mut self) {
        let mut numbers: Vec<u64> = self.exact.values().map(|mark| mark.newest()).collect();
        let median = *numbers.select_nth_unstable(EXACT_MARKS / 2).1;
        self.folded.resize(EXACT_MARKS, Mark::default());
        for (hash, mark) in self.exact.extract_if(|_, mark| mark.newest() <= median) {
            let slot = &mut self.folded[hash as usize % EXACT_MARKS];
            *slot = slot.max(mark);
        }
    }
}
