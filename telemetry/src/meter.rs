//! One account's counts since the last harvest.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock};
use selvedge_model::Name;
use selvedge_model::report::{Account, CacheResult, Metric, Summary};
use selvedge_net::{PerCore, Span};

use crate::lines::Listener;

static METERS: Mutex<BTreeMap<Account, Weak<Meter>>> = Mutex::new(BTreeMap::new());
/// Those that have a tally, once for each core.
static USED: Mutex<Vec<Arc<Meter>>> = Mutex::new(Vec::new());
static HARVESTS: AtomicU32 = AtomicU32::new(0);
const MAX_SPANS: usize = 20_000;

thread_local! {
    /// The last harvest that this core has seen, and its requests since.
    static PACE: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

pub struct Meter {
    pub account: Account,
    cores: OnceLock<PerCore<Mutex<Option<Box<Tally>>>>>,
    /// One request in so many is logged for delivery, or with 0 none.
    pub delivers_one_in: AtomicU32,
    pub(crate) is_tailed: AtomicBool,
    pub(crate) listeners: RwLock<Vec<Arc<Listener>>>,
}

#[derive(Default)]
pub struct Tally {
    counts: [u64; Metric::ALL.len()],
    plugins: Vec<(Name, u64)>,
    /// All but those two.
    pub summary: Summary,
    /// Of JSON, each with its line end.
    pub(crate) lines: Vec<u8>,
    spans: Vec<Span>,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, metric: Metric, amount: u64) {
        self.counts[metric as usize] += amount;
    }

    pub fn add_spans(&mut self, spans: Vec<Span>) {
        if self.spans.len() < MAX_SPANS {
            self.spans.extend(spans)
        } else {
            self.add(Metric::DroppedSpans, spans.len() as u64)
        }
    }
}

impl Meter {
    pub fn of(account: impl Into<Account>) -> Arc<Self> {
        let (account, mut all) = (account.into(), METERS.lock());
        all.get(&account).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (cores, delivers_one_in, is_tailed, listeners) = Default::default();
            let made = Arc::new(Self { account: account.clone(), cores, delivers_one_in, is_tailed, listeners });
            if all.insert(account, Arc::downgrade(&made)).is_none() && all.len().is_power_of_two() {
                all.retain(|_, meter| meter.strong_count() > 0);
            }
            made
        })
    }

    /// Only a harvest contends for the lock.
    #[inline]
    pub fn with<T>(self: &Arc<Self>, work: impl FnOnce(&mut Tally) -> T) -> T {
        let mut tally = self.cores.get_or_init(PerCore::default).local().lock();
        work(tally.get_or_insert_with(|| self.begin()))
    }

    #[cold]
    fn begin(self: &Arc<Self>) -> Box<Tally> {
        USED.lock().push(self.clone());
        Box::default()
    }

    #[inline]
    pub fn add(self: &Arc<Self>, metric: Metric, amount: u64) {
        self.with(|tally| tally.add(metric, amount));
    }

    #[inline]
    pub fn add_cpu(self: &Arc<Self>, plugin: &Name, nanoseconds: u64) {
        self.with(|tally| match tally.plugins.iter_mut().find(|(name, _)| name == plugin) {
            Some((_, sum)) => *sum += nanoseconds,
            None => tally.plugins.push((plugin.clone(), nanoseconds)),
        });
    }

    /// Returns how many requests this one stands for in the sample, which for most on a busy core is 0.
    #[inline]
    pub fn count_request(self: &Arc<Self>, status: u16, cache: CacheResult, bytes: u64) -> u64 {
        let own = self.with(|tally| {
            tally.add(Metric::Requests, 1);
            tally.add(Metric::Bytes, bytes);
            tally.counts[Metric::Status1xx as usize + usize::from(status / 100).clamp(1, 5) - 1] += 1;
            tally.counts[Metric::Hits as usize + cache as usize] += 1;
            tally.counts[Metric::Requests as usize]
        });
        let ((seen, count), harvests) = (PACE.get(), HARVESTS.load(Relaxed));
        let count = if seen == harvests { count.saturating_add(1) } else { 0 };
        PACE.set((harvests, count));
        let weight = match count {
            _ if own <= 2 => return 1,
            ..128 => return 1,
            128..4096 => 16,
            _ => 256,
        };
        if fastrand::u32(..).is_multiple_of(weight) { weight.into() } else { 0 }
    }
}

pub struct Harvest {
    pub meter: Arc<Meter>,
    pub summary: Summary,
    /// Of JSON, from each core.
    pub lines: Vec<Vec<u8>>,
    pub spans: Vec<Span>,
}

pub fn harvest() -> Vec<Harvest> {
    HARVESTS.fetch_add(1, Relaxed);
    let (used, mut all) = (std::mem::take(&mut *USED.lock()), Vec::new());
    for meter in used {
        let tallies: Vec<_> =
            meter.cores.get().into_iter().flat_map(PerCore::iter).filter_map(|core| core.lock().take()).collect();
        let (is_new, mut harvest) =
            (!tallies.is_empty(), Harvest { meter, summary: Summary::default(), lines: Vec::new(), spans: Vec::new() });
        for Tally { mut counts, plugins, mut summary, lines, spans } in tallies.into_iter().map(|tally| *tally) {
            for (plugin, nanoseconds) in plugins {
                summary.plugins.add(plugin.as_str(), nanoseconds);
                counts[Metric::PluginNanoseconds as usize] += nanoseconds;
            }
            summary.counts = Metric::ALL.iter().copied().zip(counts).filter(|(_, count)| *count > 0).collect();
            harvest.summary.merge(&summary);
            harvest.lines.extend(Some(lines).filter(|lines| !lines.is_empty()));
            harvest.spans.extend(spans);
        }
        all.extend(is_new.then_some(harvest));
    }
    all
}
