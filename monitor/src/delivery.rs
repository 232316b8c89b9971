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
use tokio::sync::{Mutex, Semaphore};

use crate::Monitor;
use crate::otlp::Collector;

/// How much may wait, for all sites and for one.
pub(crate) const NODE_BYTES: usize = 512 << 20;
const SITE_BYTES: usize = 128 << 20;
/// What a span counts for.
const SPAN_BYTES: usize = 400;

pub(crate) struct Outlets {
    pub meter: Arc<Meter>,
    pub logs: Option<Logs>,
    collector: Option<Collector>,
    room: Arc<Semaphore>,
    /// So that lines arrive in order.
    turn: Mutex<()>,
    warnings: Throttle,
}

impl Outlets {
    pub fn new(meter: Arc<Meter>, site: &SiteVersion, outside: &Arc<Outside>, delivers: bool) -> Result<Self> {
        let collector =
            site.spec.otlp.as_ref().filter(|_| delivers).map(|otlp| Collector::new(otlp, site, outside)).transpose()?;
        let (logs, room) = (site.spec.logs.clone().filter(|_| delivers), Arc::new(Semaphore::new(SITE_BYTES)));
        Ok(Self { meter, logs, collector, room, turn: Mutex::default(), warnings: Throttle::default() })
    }

    fn conclude(&self, outcome: Result<(), BoxError>, metric: Metric, count: impl FnOnce() -> usize) {
        let (Err(why), account) = (outcome, &self.meter.account) else { return };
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
        let take = |room: &Arc<Semaphore>| room.clone().try_acquire_many_owned(u32::try_from(bytes).ok()?).ok();
        let Some(room) = take(&outlets.room).zip(take(&self.room)) else {
            outlets.meter.add(Metric::DroppedSpans, spans.len() as u64);
            return outlets.meter.add(Metric::DroppedLines, lines.iter().map(|lines| count(lines) as u64).sum());
        };
        let monitor = self.clone();
        let delivering = async move {
            let (_room, _turn) = (room, outlets.turn.lock().await);
            for (logs, lines) in outlets.logs.iter().cycle().zip(lines.into_iter().map(Bytes::from)) {
                let stored = monitor.store(&outlets.meter, logs, lines.clone()).await;
                outlets.conclude(stored, Metric::DroppedLines, || count(&lines));
                if let Some(collector) = outlets.collector.as_ref().filter(|_| logs.otlp) {
                    for piece in pieces(lines) {
                        outlets.conclude(collector.send_lines(piece.clone()).await, Metric::DroppedLines, || {
                            count(&piece)
                        });
                    }
                }
            }
            for (collector, spans) in outlets.collector.iter().cycle().zip(spans.chunks(1000)) {
                outlets.conclude(collector.send_spans(spans).await, Metric::DroppedSpans, || spans.len());
            }
        };
        (bytes > 0).then(|| tokio::spawn(delivering));
    }

    /// Few lines are appended to the node's object for the hour, and many make an object of their own beside it.
    async fn store(&self, meter: &Meter, logs: &Logs, lines: Bytes) -> Result<(), BoxError> {
        let (Some(bucket), Some(site)) = (&logs.bucket, &meter.account.site) else { return Ok(()) };
        let bucket = self.stores.open(&meter.account.tenant, &Kind::Bucket.named(bucket))?;
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let name = format!("{}{site}/{}/{}/{}", logs.prefix, &now[..10], &now[11..13], self.peers.me().name);
        if lines.len() <= MAX_RECORD_BYTES {
            bucket.append(name + ".jsonl", None, lines).await?;
        } else {
            let name = format!("{name}.{}.jsonl", now[14..26].replace([':', '.'], ""));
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
