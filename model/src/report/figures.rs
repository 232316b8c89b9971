//! Reports and usage, as the API has them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Histogram, Metric, Runs, Summary, Top};
use crate::names::Name;
use crate::rollout::Trial;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Quantiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Figures {
    /// When its period begins, in seconds since 1970.
    pub time: i64,
    /// One that is absent is 0.
    pub counts: BTreeMap<Metric, u64>,
    /// Until the response's head.
    pub latency_ms: Option<Quantiles>,
    pub origin_ms: Option<Quantiles>,
}

impl Figures {
    pub fn of(time: i64, summary: &Summary) -> Self {
        let quantiles = |times: &Histogram| {
            let at = |share| times.quantile(share).map(|microseconds| microseconds.round() / 1000.0);
            Some(Quantiles { p50: at(0.5)?, p90: at(0.9)?, p99: at(0.99)? })
        };
        let (latency_ms, origin_ms) = (quantiles(&summary.latency), quantiles(&summary.origin_latency));
        Self { time, counts: summary.counts.clone(), latency_ms, origin_ms }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Ranked {
    pub name: String,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SiteReport {
    /// The seconds that each point covers.
    pub step: i64,
    /// The oldest first, with no gaps.
    pub points: Vec<Figures>,
    pub total: Figures,
    /// These three are estimates from a sample of the requests. A report by the second has none, and no plugins.
    pub urls: Vec<Ranked>,
    pub countries: Vec<Ranked>,
    pub devices: Vec<Ranked>,
    /// In nanoseconds of CPU time.
    pub plugins: Vec<Ranked>,
    pub monitors: Vec<Runs>,
}

impl SiteReport {
    /// `summaries` are by the second in which their step begins.
    pub fn of(span: std::ops::Range<i64>, step: i64, summaries: &BTreeMap<i64, Summary>) -> Self {
        let (nothing, mut total) = (Summary::default(), Summary::default());
        summaries.range(span.clone()).for_each(|(_, summary)| total.merge(summary));
        let ranked = |top: &Top| {
            top.ranked().into_iter().take(50).map(|(name, count)| Ranked { name: name.to_owned(), count }).collect()
        };
        Self {
            step,
            total: Figures::of(span.start, &total),
            points: span
                .step_by(step as usize)
                .map(|time| Figures::of(time, summaries.get(&time).unwrap_or(&nothing)))
                .collect(),
            urls: ranked(&total.urls),
            countries: ranked(&total.countries),
            devices: ranked(&total.devices),
            plugins: ranked(&total.plugins),
            monitors: total.runs,
        }
    }
}

/// In one calendar month (UTC).
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    /// As in 2027-01.
    pub month: String,
    pub tenant: Name,
    /// Absent for its zones and its data.
    pub site: Option<Name>,
    pub requests: u64,
    /// Of the bodies that visitors were sent.
    pub bytes: u64,
    pub plugin_cpu_ms: u64,
    pub storage_mib_hours: f64,
    pub dns_queries: u64,
    pub tcp_connections: u64,
    /// In both directions.
    pub tcp_bytes: u64,
}

impl UsageRow {
    pub fn of(month: String, tenant: Name, site: Option<Name>, summary: &Summary) -> Self {
        let count = |metric| summary.count(metric);
        Self {
            month,
            tenant,
            site,
            requests: count(Metric::Requests),
            bytes: count(Metric::Bytes),
            plugin_cpu_ms: count(Metric::PluginNanoseconds) / 1_000_000,
            storage_mib_hours: (count(Metric::StoredKibSeconds) as f64 / 1024.0 / 3.6).round() / 1000.0,
            dns_queries: count(Metric::DnsQueries),
            tcp_connections: count(Metric::TcpConnections),
            tcp_bytes: count(Metric::TcpBytes),
        }
    }
}

/// One of the client networks that send the most requests.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SteeredNetwork {
    pub network: String,
    pub requests_per_second: f32,
    /// Its best.
    pub pop: Name,
    /// Absent if a rule of the operator's decides.
    pub milliseconds: Option<f32>,
    /// The share of its answers that a busy PoP passes on.
    pub spilled: f32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RunningCanary {
    pub tenant: Name,
    pub site: Name,
    pub trial: Trial,
}
