//! A node's private listener: Prometheus's metrics, and whether it is alive and ready. No label comes from a tenant.

use std::fmt::Write;
use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use rustix::time::{ClockId, clock_gettime};
use selvedge_model::report::{Histogram, Metric};
use selvedge_net::{Interim, Refusal, Request, Response, Service};

use crate::Monitor;

/// A name, its help, and its series with their labels.
type Family = (&'static str, &'static str, &'static [(&'static str, Metric)]);

const COUNTERS: &[Family] = &[
    (
        "requests",
        "Visitors' requests.",
        &[
            (r#"{status="1xx"}"#, Metric::Status1xx),
            (r#"{status="2xx"}"#, Metric::Status2xx),
            (r#"{status="3xx"}"#, Metric::Status3xx),
            (r#"{status="4xx"}"#, Metric::Status4xx),
            (r#"{status="5xx"}"#, Metric::Status5xx),
        ],
    ),
    ("response_bytes", "Bodies that visitors were sent.", &[("", Metric::Bytes)]),
    (
        "cache_results",
        "Requests by the tier that this node was for them.",
        &[
            (r#"{tier="edge",result="hit"}"#, Metric::Hits),
            (r#"{tier="edge",result="miss"}"#, Metric::Misses),
            (r#"{tier="edge",result="pass"}"#, Metric::Passes),
            (r#"{tier="owner",result="hit"}"#, Metric::OwnerHits),
            (r#"{tier="owner",result="miss"}"#, Metric::OwnerMisses),
            (r#"{tier="shield",result="hit"}"#, Metric::ShieldHits),
            (r#"{tier="shield",result="miss"}"#, Metric::ShieldMisses),
        ],
    ),
    ("origin_requests", "Requests to origins.", &[("", Metric::OriginRequests)]),
    ("origin_errors", "Those with a 5xx status or no answer.", &[("", Metric::OriginErrors)]),
    ("plugin_traps", "Calls to plugins that have failed.", &[("", Metric::Traps)]),
    ("dns_answers", "Queries for sites and zones.", &[("", Metric::DnsQueries)]),
    ("tcp_connections", "Connections to TCP services.", &[("", Metric::TcpConnections)]),
    ("tcp_bytes", "What those have carried.", &[("", Metric::TcpBytes)]),
    ("prefetches", "Requests that the edge has made ahead of visitors.", &[("", Metric::Prefetches)]),
    (
        "undelivered",
        "What could not be delivered for sites.",
        &[(r#"{kind="line"}"#, Metric::DroppedLines), (r#"{kind="span"}"#, Metric::DroppedSpans)],
    ),
];

#[derive(Default)]
struct Page(String);

impl Page {
    fn family<L: AsRef<str>>(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, f64)>,
    ) {
        _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        series.into_iter().for_each(|(labels, value)| _ = writeln!(self.0, "{name}{} {value}", labels.as_ref()));
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help, [("", value)]);
    }

    fn histogram(&mut self, name: &str, help: &str, times: &Histogram) {
        let bucket =
            |power| (format!("_bucket{{le=\"{}\"}}", (1_u64 << power) as f64 / 1e6), times.below(power) as f64);
        let all = times.below(u8::MAX) as f64;
        let rest = [("_bucket{le=\"+Inf\"}", all), ("_sum", times.sum as f64 / 1e6), ("_count", all)];
        self.family(
            name,
            "histogram",
            help,
            (6..=24).step_by(2).map(bucket).chain(rest.map(|(end, value)| (end.to_owned(), value))),
        );
    }
}

#[derive(Clone)]
pub struct Metrics(pub Arc<Monitor>);

impl Metrics {
    fn is_ready(&self) -> bool {
        self.0.peers.own.borrow().is_some() && !self.0.peers.me().settings.drained && !selvedge_net::is_starved()
    }

    fn page(&self) -> String {
        let (monitor, totals, mut page) = (&self.0, self.0.totals.lock().clone(), Page::default());
        for (name, help, series) in COUNTERS {
            let series = series.iter().map(|(labels, metric)| (labels, totals.count(*metric) as f64));
            page.family(&format!("selvedge_{name}_total"), "counter", help, series);
        }
        let seconds = totals.count(Metric::PluginNanoseconds) as f64 / 1e9;
        page.one("selvedge_plugin_cpu_seconds_total", "The time that plugins have run.", seconds);
        page.histogram("selvedge_request_duration_seconds", "Until a response's head, from a sample.", &totals.latency);
        page.histogram("selvedge_origin_duration_seconds", "Until an origin's head.", &totals.origin_latency);
        let (waiting, dropped) = {
            let spool = monitor.spool.lock();
            (spool.waiting(), spool.dropped())
        };
        page.one("selvedge_spool_batches", "Summaries that the control plane has not stored yet.", waiting as f64);
        page.one("selvedge_spool_dropped_batches_total", "Those for which the spool had no room.", dropped as f64);
        page.one("selvedge_ready", "Whether the node takes visitors.", self.is_ready().into());
        page.one(
            "selvedge_unreachable_peers",
            "Nodes that fail this one's probes.",
            monitor.peers.unreachable().len() as f64,
        );
        let (me, version) = (monitor.peers.me(), env!("CARGO_PKG_VERSION"));
        let labels = format!(r#"{{node="{}",pop="{}",roles="{}",version="{version}"}}"#, me.name, me.pop, me.roles);
        page.family("selvedge_node_info", "gauge", "Always 1.", [(labels, 1.0)]);
        let cpu = std::time::Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        page.one("process_cpu_seconds_total", "User and system time.", cpu.as_secs_f64());
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        if let Some(kib) =
            status.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok())
        {
            page.one("process_resident_memory_bytes", "Resident memory.", kib * 1024.0);
        }
        page.0
    }
}

impl Service for Metrics {
    async fn respond(&self, request: Request, _: &Interim) -> Response {
        let (status, text) = match request.uri().path() {
            "/metrics" => {
                let mut response = Response::new(self.page().into());
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4"));
                return response;
            }
            "/healthz" => (StatusCode::OK, "alive"),
            "/readyz" if self.is_ready() => (StatusCode::OK, "ready"),
            "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping"),
            _ => (StatusCode::NOT_FOUND, "There are /metrics, /healthz and /readyz."),
        };
        Refusal::new(status, text).into()
    }
}
