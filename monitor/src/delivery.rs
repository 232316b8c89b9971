//! Taking a site's lines and spans to its bucket and its collector. What has no room or is not taken is counted.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use bytes::Bytes;
use selvedge_model::SiteVersion;
use selvedge_model::data::{Kind, MAX_RECORD_BYTES, ObjectChange};
use selvedge_model::report::{Logs, Metric};
use selvedge_net::{BoxError, Span, Throttle};
use selvedge_telemetry::Meter;
use selvedge_upstream::Outside;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::Monitor;
use crate::otlp::Collector;

/// How much may wait, for all tenants and for one.
pub(crate) const NODE_BYTES: usize = 512 << 20;
const TENANT_BYTES: usize = 128 << 20;
/// What a span counts for.
const SPAN_BYTES: usize = 400;

pub(crate) struct Outlets {
    pub meter: Arc<Meter>,
    pub logs: Option<Logs>,
    collector: Option<Collector>,
    /// Its tenant's.
    pub room: Arc<Semaphore>,
    /// So that lines arrive in order. Neither outlet waits for the other.
    buckets_turn: Mutex<()>,
    collectors_turn: Mutex<()>,
    for_collector: parking_lot::Mutex<Vec<Arc<Parcel>>>,
    warnings: Throttle,
}

/// One harvest.
struct Parcel {
    time: SystemTime,
    lines: Vec<Bytes>,
    spans: Vec<Span>,
    _room: (OwnedSemaphorePermit, OwnedSemaphorePermit),
}

impl Outlets {
    pub fn new(
        meter: Arc<Meter>,
        site: &SiteVersion,
        outside: &Arc<Outside>,
        has_keys: bool,
        room: Option<Arc<Semaphore>>,
    ) -> Result<Self> {
        let collector =
            site.spec.otlp.as_ref().filter(|_| has_keys).map(|otlp| Collector::new(otlp, site, outside)).transpose()?;
        let (logs, room) = (site.spec.logs.clone(), room.unwrap_or_else(|| Arc::new(Semaphore::new(TENANT_BYTES))));
        let (buckets_turn, collectors_turn, for_collector, warnings) = Default::default();
        Ok(Self { meter, logs, collector, room, buckets_turn, collectors_turn, for_collector, warnings })
    }

    /// All that waits goes together, so a slow collector catches up.
    async fn send_to_collector(self: Arc<Self>) -> Option<()> {
        let (collector, _turn) = (self.collector.as_ref()?, self.collectors_turn.lock().await);
        let parcels = std::mem::take(&mut *self.for_collector.lock());
        let wanted = parcels.iter().filter(|_| self.logs.as_ref().is_some_and(|logs| logs.otlp));
        let lines: Vec<&[u8]> = wanted.flat_map(|parcel| &parcel.lines).map(|lines| &**lines).collect();
        for piece in pieces(lines.concat().into()) {
            self.conclude(collector.send_lines(piece.clone()).await, Metric::DroppedLines, || count(&piece));
        }
        let spans: Vec<_> = parcels.iter().flat_map(|parcel| &parcel.spans).collect();
        for spans in spans.chunks(1000) {
            self.conclude(collector.send_spans(spans).await, Metric::DroppedSpans, || spans.len());
        }
        Some(())
    }

    /// The outcome has how many were rejected.
    fn conclude(&self, outcome: Result<u64, BoxError>, metric: Metric, count: impl FnOnce() -> usize) {
        let account = &self.meter.account;
        let why = match outcome {
            Ok(0) => return,
            Ok(rejected) => return self.meter.add(metric, rejected.min(count() as u64)),
            Err(why) => why,
        };
        self.meter.add(metric, count() as u64);
        if let Some(site) = account.site.as_ref().filter(|_| self.warnings.allows()) {
            tracing::warn!(
                "cannot deliver the logs or traces of site {}/{site}: {:?}",
                account.tenant,
                why.to_string()
            );
        }
    }
}

fn count(lines: &[u8]) -> usize {
    lines.iter().filter(|byte| **byte == b'\n').count()
}

impl Monitor {
    pub(crate) fn deliver(self: &Arc<Self>, outlets: Arc<Outlets>, lines: Vec<Vec<u8>>, spans: Vec<Span>) {
        let bytes = lines.iter().map(Vec::len).sum::<usize>() + spans.len() * SPAN_BYTES;
        if bytes == 0 {
            return;
        }
        let take = |room: &Arc<Semaphore>| room.clone().try_acquire_many_owned(u32::try_from(bytes).ok()?).ok();
        let Some(room) = take(&outlets.room).zip(take(&self.room)) else {
            outlets.meter.add(Metric::DroppedSpans, spans.len() as u64);
            return outlets.meter.add(Metric::DroppedLines, lines.iter().map(|lines| count(lines) as u64).sum());
        };
        let lines = lines.into_iter().map(Bytes::from).collect();
        let (monitor, parcel) = (self.clone(), Arc::new(Parcel { time: SystemTime::now(), lines, spans, _room: room }));
        if outlets.collector.is_some() {
            outlets.for_collector.lock().push(parcel.clone());
            tokio::spawn(outlets.clone().send_to_collector());
        }
        tokio::spawn(async move {
            let _turn = outlets.buckets_turn.lock().await;
            for (logs, lines) in outlets.logs.iter().cycle().zip(&parcel.lines) {
                let stored = monitor.store(&outlets.meter, logs, parcel.time, lines.clone()).await;
                outlets.conclude(stored.map(|()| 0), Metric::DroppedLines, || count(lines));
            }
        });
    }

    /// Few lines are appended to the node's object for the hour, and many make an object of their own beside it.
    async fn store(&self, meter: &Meter, logs: &Logs, time: SystemTime, lines: Bytes) -> Result<(), BoxError> {
        let (Some(bucket), Some(site)) = (&logs.bucket, &meter.account.site) else { return Ok(()) };
        let bucket = self.stores.open(&meter.account.tenant, &Kind::Bucket.named(bucket))?;
        let now = humantime::format_rfc3339_micros(time).to_string();
        let name = format!("{}{site}/{}/{}/{}", logs.prefix, &now[..10], &now[11..13], self.peers.me().name);
        if lines.len() <= MAX_RECORD_BYTES {
            bucket.append(name + ".jsonl", None, lines).await?;
        } else {
            let name = format!("{name}.{}{:08x}.jsonl", now[14..19].replace(':', ""), fastrand::u32(..));
            bucket.put(ObjectChange { name, ..ObjectChange::default() }, lines.into()).await?;
        }
        Ok(())
    }
}

/// Whole lines, so few that a collector's usual limit of 4 MiB holds for them as OTLP.
fn pieces(mut lines: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let end = lines[..lines.len().min(512 << 10)].iter().rposition(|byte| *byte == b'\n')?;
        Some(lines.split_to(end + 1))
    })
}
