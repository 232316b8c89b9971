//! What a site's plugins have logged lately and counted, on this node.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use selvedge_model::Name;
use selvedge_model::api::{LogLevel, LogLine, PluginActivity};
use selvedge_net::PerCore;

const KEPT_BYTES: usize = 64 * 1024;
/// What a kept line costs beyond its text.
pub(crate) const LINE_OVERHEAD: usize = 64;
const MAX_COUNTERS: usize = 1000;
/// How much of a tenant's lines goes to the node's own log in a second.
const BYTES_A_SECOND: usize = 32 * 1024;

type Counters = BTreeMap<Name, BTreeMap<String, u64>>;

#[derive(Default)]
pub(crate) struct Journal {
    lines: Mutex<Lines>,
    counters: PerCore<Mutex<Counters>>,
    /// The most names that one core has.
    names: PerCore<AtomicUsize>,
}

#[derive(Default)]
struct Lines {
    kept: VecDeque<(SystemTime, Name, LogLevel, String)>,
    bytes: usize,
}

impl Journal {
    pub fn keep(&self, plugin: &Name, level: LogLevel, message: String) {
        let lines = &mut *self.lines.lock();
        lines.bytes += message.len() + LINE_OVERHEAD;
        lines.kept.push_back((SystemTime::now(), plugin.clone(), level, message));
        while let Some((.., oldest)) = lines.kept.pop_front_if(|_| lines.bytes > KEPT_BYTES) {
            lines.bytes -= oldest.len() + LINE_OVERHEAD;
        }
    }

    pub fn forget_lines(&self) {
        *self.lines.lock() = Lines::default();
    }

    /// False if that would be a counter too many. The host's own are never refused.
    pub fn count(&self, plugin: &Name, name: &str, amount: u64, is_own: bool) -> bool {
        let mut counters = self.counters.local().lock();
        if let Some(sum) = counters.get_mut(plugin).and_then(|counters| counters.get_mut(name)) {
            *sum = sum.saturating_add(amount);
        } else if is_own || self.names.local().fetch_add(1, Relaxed) < MAX_COUNTERS {
            counters.entry(plugin.clone()).or_default().insert(name.to_owned(), amount);
        } else {
            return false;
        }
        true
    }

    /// Over all the site's plugins.
    pub fn sum(&self, name: &str) -> u64 {
        self.counters
            .iter()
            .map(|core| core.lock().values().filter_map(|counters| counters.get(name)).sum::<u64>())
            .sum()
    }

    pub fn activity(&self, node: &Name) -> PluginActivity {
        let line = |(time, plugin, level, message): (SystemTime, _, _, _)| {
            let milliseconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
            LogLine { milliseconds, node: node.clone(), plugin, level, message }
        };
        let log = self.lines.lock().kept.iter().cloned().map(line).collect();
        let mut activity = PluginActivity { log, ..PluginActivity::default() };
        for core in self.counters.iter() {
            for (plugin, counters) in core.lock().iter() {
                counters.iter().for_each(|(name, amount)| activity.count(plugin, name, *amount));
            }
        }
        activity
    }
}

/// Keeps one tenant from flooding the node's log.
#[derive(Default)]
pub(crate) struct LineRate(Mutex<Option<(Instant, usize)>>);

impl LineRate {
    pub fn allows(&self, message: &str) -> bool {
        let mut window = self.0.lock();
        window.take_if(|(began, _)| began.elapsed() >= Duration::from_secs(1));
        let (_, bytes) = window.get_or_insert_with(|| (Instant::now(), 0));
        *bytes += message.len() + 2 * LINE_OVERHEAD;
        *bytes <= BYTES_A_SECOND
    }
}
