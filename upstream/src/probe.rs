//! Health checks, and what they tell besides health: each server's time, and the load that it reports.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::header::{HOST, USER_AGENT};
use http::request::Parts;
use selvedge_model::HealthCheck;
use selvedge_net::Body;

use crate::Origin;
use crate::member::Member;

/// In the answer to a probe: a number from 0 for idle to 1 for full.
const LOAD: &str = "server-load";

fn average(into: &AtomicU32, new: u32) {
    let old = into.load(Relaxed);
    into.store(if old == 0 { new } else { old.midpoint(new) }, Relaxed);
}

impl Origin {
    /// Probes every server for as long as it is polled, if the origin has a health check.
    pub async fn probe(self: Arc<Self>, host: String, label: String) {
        let Some(check) = &self.spec.health else { return };
        let request = http::Request::get(check.path.as_deref().unwrap_or("/"))
            .header(HOST, host)
            .header(USER_AGENT, "Selvedge health check");
        let Ok((request, ())) = request.body(()).map(http::Request::into_parts) else { return };
        join_all(self.members.iter().map(|member| self.probe_one(member, check, &request, &label))).await;
    }

    /// The load that it reports, if it passes. Probes do not queue behind visitors for a connection.
    async fn ask(&self, member: &Member, check: &HealthCheck, request: &Parts) -> Option<f32> {
        if check.path.is_none() {
            let known = member.addresses.current(&member.server, &self.outside.resolver).await.ok()?;
            return self.connect(&member.server, &known.addresses, false).await.ok().map(|_| 0.0);
        }
        let (head, body) = self.exchange(member, None, request, Body::empty()).await.ok()?.into_parts();
        _ = body.read(64 * 1024).await;
        (head.status.as_u16() < 400)
            .then(|| head.headers.get(LOAD).and_then(|load| load.to_str().ok()?.trim().parse().ok()).unwrap_or(0.0))
    }

    async fn probe_one(&self, member: &Member, check: &HealthCheck, request: &Parts, label: &str) {
        let period = Duration::from_millis(check.interval_ms.into());
        let (mut ticks, mut contrary) = (tokio::time::interval(period), 0);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let began = Instant::now();
            let load = tokio::time::timeout(period, self.ask(member, check, request)).await.ok().flatten();
            if let Some(load) = load {
                average(&member.probe_time, began.elapsed().as_micros() as u32);
                average(&member.load, (load.clamp(0.0, 1.2) * 1000.0) as u32);
            }
            contrary = if load.is_some() == member.fails_probes.load(Relaxed) { contrary + 1 } else { 0 };
            if contrary >= check.threshold {
                contrary = 0;
                member.fails_probes.store(load.is_none(), Relaxed);
                member.note(load.is_some());
                tracing::warn!(
                    "{} of {label} {} its health check",
                    member.server,
                    if load.is_some() { "passes" } else { "fails" }
                );
            }
        }
    }

    /// Whether all its servers are known to have only public addresses.
    pub fn is_public(&self) -> bool {
        self.members.iter().all(|member| member.addresses.are_public())
    }

    /// Whether this core has a connection that the next request could use.
    pub fn is_warm(&self) -> bool {
        self.spec.is_raw() || self.members.iter().any(|member| !member.pool(self.spec.http2).is_empty())
    }

    /// How long the first of its servers takes to accept a connection, which is then reset. Up to three healthy ones are tried.
    pub async fn sound(&self, patience: Duration) -> Option<Duration> {
        let began = Instant::now();
        let healthy = self.members.iter().filter(|member| member.is_healthy() || !self.is_healthy());
        let dials: Vec<_> = healthy.take(3).map(|member| Box::pin(self.dial_member(member))).collect();
        let first = futures_util::future::select_ok(Some(dials).filter(|dials| !dials.is_empty())?);
        let (stream, _) = tokio::time::timeout(patience, first).await.ok()?.ok()?;
        _ = stream.set_zero_linger();
        Some(selvedge_net::round_trip(&stream).map_or(began.elapsed(), |time| Duration::from_micros(time.into())))
    }

    /// In microseconds.
    pub fn probe_times(&self) -> Vec<Option<u32>> {
        self.members.iter().map(Member::probe_time).collect()
    }

    /// A sentence for each server.
    pub fn verdicts(&self) -> impl Iterator<Item = String> {
        self.members.iter().map(|member| match (member.is_healthy(), member.load.load(Relaxed)) {
            (false, _) => format!("{} fails its health check", member.server),
            (true, 0) => format!("{} is healthy", member.server),
            (true, load) => format!("{} is healthy, and reports a load of {}", member.server, f64::from(load) / 1000.0),
        })
    }
}
