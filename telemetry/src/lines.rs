//! Where a line of a site's log goes: to its delivery, to those who follow the log, and among the node's recent lines.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use selvedge_model::report::{Account, LogFilter, LogRecord, Metric};
use selvedge_net::PerCore;

use crate::Meter;

/// For one account on one core, between two harvests.
const MAX_UNDELIVERED_BYTES: usize = 64 << 20;
/// For one reader: a second's worth at once, and a quarter of that more with each read.
const MAX_UNREAD: usize = 1000;
const RECENT_ON_A_CORE: usize = 2000;

#[derive(Default)]
struct Recent {
    by_account: BTreeMap<Account, VecDeque<LogRecord>>,
    count: usize,
}

impl Recent {
    /// A busy account makes room among its own lines, so that a quiet one keeps its few.
    fn push(&mut self, account: &Account, record: LogRecord) {
        let own = self.by_account.entry(account.clone()).or_default();
        own.push_back(record);
        if self.count < RECENT_ON_A_CORE {
            self.count += 1;
        } else if own.len() > RECENT_ON_A_CORE / 10 {
            own.pop_front();
        } else {
            let others = self.by_account.iter_mut().filter(|(other, lines)| *other != account || lines.len() > 1);
            others.map(|(_, lines)| lines).max_by_key(|lines| lines.len()).map(VecDeque::pop_front);
            self.by_account.retain(|_, lines| !lines.is_empty());
        }
    }
}

static RECENT: LazyLock<PerCore<Mutex<Recent>>> = LazyLock::new(PerCore::default);

pub(crate) struct Listener {
    filter: LogFilter,
    room: AtomicUsize,
    /// With how many more there have been.
    unread: Mutex<(Vec<LogRecord>, u64)>,
}

/// It listens until it is dropped.
pub struct Tail(Arc<Meter>, Arc<Listener>);

impl Meter {
    /// Draws whether a request's line is delivered.
    #[inline]
    pub fn draws_for_delivery(&self) -> bool {
        match self.delivers_one_in.load(Relaxed) {
            0 => false,
            one_in => one_in == 1 || fastrand::u32(..one_in) == 0,
        }
    }

    #[inline]
    pub fn is_tailed(&self) -> bool {
        self.is_tailed.load(Relaxed)
    }

    pub fn log(self: &Arc<Self>, record: LogRecord, is_delivered: bool, is_remembered: bool) {
        if is_delivered {
            self.with(|tally| match tally.lines.len() {
                MAX_UNDELIVERED_BYTES.. => tally.add(Metric::DroppedLines, 1),
                _ => _ = serde_json::to_writer(&mut tally.lines, &record).map(|()| tally.lines.push(b'\n')),
            });
        }
        for listener in self.is_tailed().then(|| self.listeners.read()).iter().flat_map(|all| all.iter()) {
            match &mut *listener.unread.lock() {
                _ if !listener.filter.matches(&record) => {}
                (unread, _) if unread.len() < listener.room.load(Relaxed) => unread.push(record.clone()),
                (_, dropped) => *dropped += 1,
            }
        }
        if is_remembered {
            RECENT.local().lock().push(&self.account, record);
        }
    }

    pub fn tail(self: Arc<Self>, filter: LogFilter) -> Tail {
        let (listener, mut listeners) =
            (Arc::new(Listener { filter, room: MAX_UNREAD.into(), unread: Mutex::default() }), self.listeners.write());
        listeners.push(listener.clone());
        self.is_tailed.store(true, Relaxed);
        Tail(self.clone(), listener)
    }
}

impl Tail {
    /// What has come since the last call.
    pub fn read(&self) -> Vec<LogRecord> {
        let (mut unread, lines) = std::mem::take(&mut *self.1.unread.lock());
        let left = self.1.room.load(Relaxed).saturating_sub(unread.len());
        self.1.room.store(MAX_UNREAD.min(left + MAX_UNREAD / 4), Relaxed);
        unread.extend(
            crate::NODE.get().filter(|_| lines > 0).map(|node| LogRecord::Dropped { node: node.clone(), lines }),
        );
        unread
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        let mut listeners = self.0.listeners.write();
        listeners.retain(|other| !Arc::ptr_eq(other, &self.1));
        self.0.is_tailed.store(!listeners.is_empty(), Relaxed);
    }
}

/// The newest that match, of those that were in the sample.
pub fn recent(account: &Account, filter: &LogFilter, most: usize) -> Vec<LogRecord> {
    let of_core = |core: &Mutex<Recent>| {
        let lines = core.lock();
        let matching =
            lines.by_account.get(account).into_iter().flatten().rev().filter(|record| filter.matches(record));
        matching.take(most).cloned().collect::<Vec<_>>().into_iter().rev()
    };
    let mut all: Vec<_> = RECENT.iter().flat_map(of_core).collect();
    all.sort_by_key(LogRecord::milliseconds);
    all.split_off(all.len().saturating_sub(most))
}

pub fn forget_lines(tenant: &selvedge_model::Name) {
    for core in RECENT.iter() {
        let Recent { by_account, count } = &mut *core.lock();
        by_account.retain(|account, _| account.tenant != *tenant);
        *count = by_account.values().map(VecDeque::len).sum();
    }
}
