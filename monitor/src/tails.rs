//! A node's part in following a site's log.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body::Frame;
use selvedge_model::report::{Account, LogFilter};
use selvedge_net::{Body, Drain};
use selvedge_telemetry::Meter;

const BETWEEN_READS: Duration = Duration::from_millis(250);

/// Lines of JSON, each an array of records. It ends when the node begins to stop.
pub fn tail(account: Account, filter: LogFilter, drain: Drain) -> Body {
    let reads = stream::unfold(Meter::of(account).tail(filter), async |tail| {
        tokio::time::sleep(BETWEEN_READS).await;
        let line = serde_json::to_string(&tail.read()).map(|line| Frame::data((line + "\n").into()));
        Some((line.map_err(Into::into), tail))
    });
    Body::frames(reads.take_until(async move { drain.begins().await }), None)
}
