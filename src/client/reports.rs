//! Reports, usage and alerts, and the way into the portal.

use anyhow::Result;
use http::Method;
use selvedge_model::report::{Alert, AlertSettings, AlertsSet, Metric, Quantiles, Runs, SiteReport, UsageRow};

use super::Client;
use super::output::{table, text, time};
use super::patch::{patch, say_settings};
use crate::arguments::{AlertCommand, ReportArguments, UsageArguments};
use crate::diagnostic::say;

fn monitor_row(Runs { monitor, pop, runs, failures, sums, last }: &Runs) -> [String; 9] {
    let mean = |sum: u64| text(sum.checked_div(runs - failures).map(|mean| format!("{:.1}", mean as f64 / 1000.0)));
    let stream = (sums.bits_per_second > 0).then(|| {
        format!("starts in {} ms, {} stalls, {} kbit/s", mean(sums.startup), sums.stalls, mean(sums.bits_per_second))
    });
    [
        monitor.clone(),
        pop.clone(),
        format!("{}/{runs}", runs - failures),
        mean(sums.dns),
        mean(sums.connect),
        mean(sums.tls),
        mean(sums.first_byte),
        mean(sums.total),
        text(last.problem.clone().or(stream)),
    ]
}

fn say_report(SiteReport { total, urls, countries, devices, plugins, monitors, .. }: &SiteReport) {
    say(format!("Since {}:", time(total.time)));
    let name = |metric: &Metric| serde_json::json!(metric).as_str().unwrap_or_default().replace('_', " ");
    table(["WHAT", "COUNT"], total.counts.iter().map(|(metric, count)| [name(metric), count.to_string()]));
    for (what, times) in [("Responses", &total.latency_ms), ("Origins", &total.origin_ms)] {
        times.as_ref().inspect(|Quantiles { p50, p90, p99 }| {
            say(format!("{what}: median {p50} ms, p90 {p90} ms, p99 {p99} ms."))
        });
    }
    for (what, unit, top, divisor) in [
        ("PATH", "REQUESTS", urls, 1),
        ("COUNTRY", "REQUESTS", countries, 1),
        ("DEVICE", "REQUESTS", devices, 1),
        ("PLUGIN", "CPU MS", plugins, 1_000_000),
    ] {
        if !top.is_empty() {
            say("");
            table([what, unit], top.iter().take(10).map(|it| [it.name.clone(), (it.count / divisor).to_string()]));
        }
    }
    if !monitors.is_empty() {
        say("");
        table(
            ["MONITOR", "POP", "PASSED", "DNS", "CONNECT", "TLS", "FIRST BYTE", "TOTAL MS", "NOTE"],
            monitors.iter().map(monitor_row),
        );
    }
}

impl Client {
    pub(super) async fn report(&self, ReportArguments { site, last }: ReportArguments) -> Result<()> {
        let report = self.api.get(format_args!("sites/{site}/report?seconds={last}")).await?;
        self.out.show(&report, || say_report(&report))
    }

    pub(super) async fn usage(&self, UsageArguments { month, all, csv }: UsageArguments) -> Result<()> {
        let call =
            self.api.call(Method::GET, "usage").query("month", month).query("all", Some(all)).query("csv", Some(csv));
        if csv {
            return call.print().await;
        }
        let row = |it: &UsageRow| {
            let [requests, bytes, cpu, queries, tcp] =
                [it.requests, it.bytes, it.plugin_cpu_ms, it.dns_queries, it.tcp_bytes].map(|it| it.to_string());
            [
                it.tenant.to_string(),
                text(it.site.as_ref()),
                requests,
                bytes,
                cpu,
                it.storage_mib_hours.to_string(),
                queries,
                tcp,
            ]
        };
        self.out.table(
            &call.send::<Vec<_>>().await?,
            ["TENANT", "SITE", "REQUESTS", "BYTES", "CPU MS", "MIB HOURS", "QUERIES", "TCP BYTES"],
            row,
        )
    }

    pub(super) async fn alert(&self, command: AlertCommand) -> Result<()> {
        match command {
            AlertCommand::List => {
                let problem =
                    |it: &Alert| text(it.problem.as_ref().map(|why| format!(" (The webhook has failed: {why}.)")));
                let row =
                    |it: &Alert| [time(it.began), text(it.ended.map(time)), format!("{}{}", it.message, problem(it))];
                self.out.table(&self.api.get::<Vec<_>>("alerts").await?, ["BEGAN", "ENDED", "WHAT"], row)
            }
            AlertCommand::Settings => {
                let settings: AlertSettings = self.api.get("alert-settings").await?;
                self.out.show(&settings, || say_settings(&settings))
            }
            AlertCommand::Set { settings } => {
                let set: AlertsSet =
                    self.api.call(Method::PATCH, "alert-settings").json(&patch(&settings)?)?.send().await?;
                self.out.show(&set, || {
                    say_settings(&set.settings);
                    set.secret.as_ref().inspect(|secret| {
                        say(format!("\nNotices are signed with this, which is shown only now: {secret}"))
                    });
                })
            }
        }
    }

    pub(super) async fn portal(&self) -> Result<()> {
        let url = self.api.sign_in_link().await?;
        self.out.line(&serde_json::json!({ "url": url }), &url)
    }
}
