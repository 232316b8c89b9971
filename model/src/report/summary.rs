//! Summaries, which add up to the same in any order. They are stored, so variants and fields keep their places.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Name, SiteId};

/// Whom something is counted for: a site with its canary and previews, or else a tenant's zones and data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub tenant: Name,
    pub site: Option<Name>,
}

impl From<&SiteId> for Account {
    fn from(site: &SiteId) -> Self {
        Self { tenant: site.tenant.clone(), site: Some(site.name.clone()) }
    }
}

impl From<&Name> for Account {
    fn from(tenant: &Name) -> Self {
        Self { tenant: tenant.clone(), site: None }
    }
}

/// An account, with the id that tells its tenant from an earlier one of the same name.
pub type Payer = (Account, u64);

macro_rules! metrics {
    ($($metric:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        pub enum Metric { $(#[serde(rename = $name)] $metric,)* }

        impl Metric {
            pub const ALL: &[Self] = &[$(Self::$metric,)*];
        }
    };
}

metrics! {
    Requests "requests",
    Bytes "bytes",
    Status1xx "status_1xx",
    Status2xx "status_2xx",
    Status3xx "status_3xx",
    Status4xx "status_4xx",
    Status5xx "status_5xx",
    Hits "hits",
    Misses "misses",
    Passes "passes",
    OwnerHits "owner_hits",
    OwnerMisses "owner_misses",
    ShieldHits "shield_hits",
    ShieldMisses "shield_misses",
    OriginRequests "origin_requests",
    OriginErrors "origin_errors",
    PluginNanoseconds "plugin_nanoseconds",
    Traps "traps",
    DnsQueries "dns_queries",
    StoredKibSeconds "stored_kib_seconds",
    DroppedLines "dropped_lines",
    DroppedSpans "dropped_spans",
    TcpConnections "tcp_connections",
    TcpBytes "tcp_bytes",
    Prefetches "prefetches",
}

fn add<K: Ord + Clone>(sums: &mut BTreeMap<K, u64>, more: &BTreeMap<K, u64>) {
    for (key, amount) in more {
        match sums.get_mut(key) {
            Some(sum) => *sum = sum.saturating_add(*amount),
            None => drop(sums.insert(key.clone(), *amount)),
        }
    }
}

/// Of microseconds, with four steps to each doubling.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    steps: BTreeMap<u8, u64>,
    pub sum: u64,
}

impl Histogram {
    pub fn add(&mut self, microseconds: u64, weight: u64) {
        let value = microseconds.max(4);
        let power = value.ilog2();
        *self.steps.entry((power * 4) as u8 | ((value >> (power - 2)) as u8 & 3)).or_default() += weight;
        self.sum = self.sum.saturating_add(microseconds.saturating_mul(weight));
    }

    /// How many were below two to this power.
    pub fn below(&self, power: u8) -> u64 {
        self.steps.range(..power.saturating_mul(4)).map(|(_, count)| count).sum()
    }

    /// It is off by an eighth at most.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let (wanted, mut seen) = (self.steps.values().sum::<u64>() as f64 * share, 0);
        let (step, _) = self.steps.iter().find(|(_, count)| {
            seen += **count;
            seen as f64 >= wanted
        })?;
        Some((f64::from(step % 4) + 4.5) * f64::from(step / 4).exp2() / 4.0)
    }

    fn merge(&mut self, other: &Self) {
        add(&mut self.steps, &other.steps);
        self.sum = self.sum.saturating_add(other.sum);
    }
}

/// The most frequent of some texts. Rare ones are forgotten, so a count may be too low.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Top(BTreeMap<String, u64>);

impl Top {
    const KEPT: usize = 100;

    pub fn add(&mut self, text: &str, weight: u64) {
        let text = &text[..text.floor_char_boundary(200)];
        match self.0.get_mut(text) {
            Some(sum) => *sum += weight,
            None => drop(self.0.insert(text.to_owned(), weight)),
        }
    }

    pub fn ranked(&self) -> Vec<(&str, u64)> {
        let mut all: Vec<_> = self.0.iter().map(|(text, count)| (text.as_str(), *count)).collect();
        all.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        all
    }

    fn merge(&mut self, other: &Self) {
        add(&mut self.0, &other.0);
        if self.0.len() > 2 * Self::KEPT {
            self.0 = self.ranked().into_iter().take(Self::KEPT).map(|(text, count)| (text.to_owned(), count)).collect();
        }
    }
}

/// The runs of one monitor from one PoP.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Runs {
    pub monitor: String,
    pub pop: String,
    pub runs: u64,
    pub failures: u64,
    /// Sums over the runs that have passed.
    pub sums: Measures,
    pub last: LastRun,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct LastRun {
    /// Seconds since 1970.
    pub time: i64,
    /// How many in a row have failed.
    pub streak: u32,
    pub problem: Option<String>,
}

/// Times are in microseconds. Those from `startup` on are a stream's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Measures {
    pub dns: u64,
    pub connect: u64,
    pub tls: u64,
    pub first_byte: u64,
    pub total: u64,
    pub startup: u64,
    pub stalls: u64,
    pub stalled: u64,
    /// Of what was played, over the time that playing it took.
    pub bits_per_second: u64,
}

impl Runs {
    fn merge(&mut self, Self { runs, failures, sums: more, last, .. }: &Self) {
        (self.runs, self.failures, self.last) =
            (self.runs + runs, self.failures + failures, last.max(&self.last).clone());
        macro_rules! sum {
            ($($field:ident)*) => {$(self.sums.$field += more.$field;)*};
        }
        sum!(dns connect tls first_byte total startup stalls stalled bits_per_second);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub counts: BTreeMap<Metric, u64>,
    /// Until a response's head.
    pub latency: Histogram,
    pub origin_latency: Histogram,
    pub urls: Top,
    pub countries: Top,
    pub devices: Top,
    /// In nanoseconds of CPU time.
    pub plugins: Top,
    /// By origin: the last second in which it was found to have a server that is not healthy.
    pub sick: BTreeMap<String, i64>,
    /// In order.
    pub runs: Vec<Runs>,
}

const MAX_RUNS: usize = 700;
const MAX_SICK: usize = 250;

/// If there are too many times, the earliest to keep.
fn cut_off(times: impl ExactSizeIterator<Item = i64>, most: usize) -> Option<i64> {
    let surplus = times.len().checked_sub(most).filter(|surplus| *surplus > 0)?;
    Some(*times.collect::<Vec<_>>().select_nth_unstable(surplus).1)
}

impl Summary {
    pub fn count(&self, metric: Metric) -> u64 {
        self.counts.get(&metric).copied().unwrap_or(0)
    }

    pub fn merge_counts(&mut self, other: &Self) {
        add(&mut self.counts, &other.counts);
    }

    /// The counts and the times, whose size does not depend on what visitors ask for.
    pub fn merge_figures(&mut self, other: &Self) {
        self.merge_counts(other);
        self.latency.merge(&other.latency);
        self.origin_latency.merge(&other.origin_latency);
    }

    pub fn merge_health(&mut self, other: &Self) {
        for (origin, &time) in &other.sick {
            self.sick.entry(origin.clone()).and_modify(|own| *own = time.max(*own)).or_insert(time);
        }
        for runs in &other.runs {
            match self.runs.binary_search_by_key(&(&runs.monitor, &runs.pop), |own| (&own.monitor, &own.pop)) {
                Ok(at) => self.runs[at].merge(runs),
                Err(at) => self.runs.insert(at, runs.clone()),
            }
        }
        // Each deploy can bring new names, and a summary must fit a row. The oldest go.
        if let Some(cut) = cut_off(self.runs.iter().map(|runs| runs.last.time), MAX_RUNS) {
            self.runs.retain(|runs| runs.last.time >= cut);
            self.runs.truncate(MAX_RUNS);
        }
        if let Some(cut) = cut_off(self.sick.values().copied(), MAX_SICK) {
            self.sick =
                std::mem::take(&mut self.sick).into_iter().filter(|(_, time)| *time >= cut).take(MAX_SICK).collect();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.merge_figures(other);
        self.merge_health(other);
        self.urls.merge(&other.urls);
        self.countries.merge(&other.countries);
        self.devices.merge(&other.devices);
        self.plugins.merge(&other.plugins);
    }
}

/// What one node has counted in a second, or in longer if it was cut off.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// Batches are numbered from 1 in each run of a node.
    pub number: u64,
    /// Since 1970.
    pub second: i64,
    /// Each [`Payer`] with its summary, as postcard.
    pub content: bytes::Bytes,
}

/// From a node to a control node.
#[derive(Serialize, Deserialize)]
pub struct Shipment {
    pub run: u64,
    /// The node no longer has the batches up to this one.
    pub settled: u64,
    /// Those up to this one have been sent before.
    pub offered: u64,
    pub batches: Vec<Batch>,
}

/// How far a control node has got with a run's batches.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Intake {
    pub received: u64,
    pub durable: u64,
}
