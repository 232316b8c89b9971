//! Tells the control plane how a node is: at once when that changes, and otherwise twice a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use selvedge_model::{Counts, Load, Report};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::calls::HEARTBEAT;
use crate::loader::Subscribers;
use crate::{Control, Peers};

struct Sample {
    at: Instant,
    cpu: Duration,
    requests: u64,
}

impl Sample {
    fn take(counts: &Counts) -> Self {
        let cpu = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
        Self { at: Instant::now(), cpu, requests: counts.requests + counts.dns_queries }
    }

    fn load_since(&self, earlier: &Self) -> Load {
        let (seconds, cores) =
            ((self.at - earlier.at).as_secs_f64(), std::thread::available_parallelism().map_or(1, usize::from));
        Load {
            cpu_percent: (self.cpu.saturating_sub(earlier.cpu).as_secs_f64() * 100.0 / seconds / cores as f64) as u32,
            requests_per_second: (self.requests.saturating_sub(earlier.requests) as f64 / seconds).round() as u64,
        }
    }
}

pub(crate) async fn send_reports(
    control: Arc<Control>,
    peers: Arc<Peers>,
    roles: Subscribers,
    mut state: watch::Receiver<Report>,
) {
    let (mut health, mut sample, mut unsent) = (peers.changes(), Sample::take(&Counts::default()), Default::default());
    loop {
        let mut report = state.borrow_and_update().clone();
        report.transfer = std::mem::take(&mut unsent);
        roles.iter().for_each(|role| role.report(&mut report));
        if sample.at.elapsed() >= Duration::from_secs(1) {
            let earlier = std::mem::replace(&mut sample, Sample::take(&report.counts));
            *peers.load.lock() = sample.load_since(&earlier);
        }
        if control.is_connected() {
            let load = *peers.load.lock();
            // The report may have counted even if it fails, so its transfer is not sent again.
            _ = control.report(&Report { unreachable: peers.unreachable(), load, ..report }).await;
        } else {
            unsent = report.transfer;
        }
        tokio::select! {
            changed = state.changed() => if changed.is_err() { return },
            _ = health.changed() => {}
            () = control.connects() => {}
            () = sleep(HEARTBEAT) => {}
        }
    }
}
