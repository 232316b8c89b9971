//! Where a line of a site's log goes: to its delivery, to those who follow the log, and among the node's recent lines.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use selvedge_model::report::{Account, LogFilter, LogRecord, Metric};
use selvedge_net::PerCore;

use crate::Meter;

/// For one account on one core, between two harvests.
const MAX_UNDELIVERED_BYTES: usize = 64 << 20;
/// For one reader, between two reads.
const MAX_UNREAD: usize = 250;
const RECENT_ON_A_CORE: usize = 2000;

type Recent = Mutex<VecDeque<(Account, LogRecord)>>;

static RECENT: LazyLock<PerCore<Recent>> = LazyLock::new(PerCore::default);

pub(crate) struct Listener {
    filter: LogFilter,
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
                (unread, _) if unread.len() < MAX_UNREAD => unread.push(record.clone()),
                (_, dropped) => *dropped += 1,
            }
        }
        if is_remembered {
            let mut recent = RECENT.local().lock();
            (recent.len() == RECENT_ON_A_CORE).then(|| recent.pop_front());
            recent.push_back((self.account.clone(), record));
        }
    }

    pub fn tail(self: Arc<Self>, filter: LogFilter) -> Tail {
        let (listener, mut listeners) =
            (Arc::new(Listener { filter, unread: Mutex::default() }), self.listeners.write());
        listeners.push(listener.clone());
        self.is_tailed.store(true, Relaxed);
        Tail(self.clone(), listener)
    }
}

impl Tail {
    /// What has come since the last call.
    pub fn read(&self) -> Vec<LogRecord> {
        let (mut unread, lines) = std::mem::take(&mut *self.1.unread.lock());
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
    let of_core = |core: &Recent| {
        let lines = core.lock();
        let matching = lines.iter().rev().filter(|(own, record)| own == account && filter.matches(record));
        matching.take(most).map(|(_, record)| record.clone()).collect::<Vec<_>>().into_iter().rev()
    };
    let mut all: Vec<_> = RECENT.iter().flat_map(of_core).collect();
    all.sort_by_key(LogRecord::milliseconds);
    all.split_off(all.len().saturating_sub(most))
}
