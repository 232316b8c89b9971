//! The round-trip times of visitors' connections, which DNS nodes steer by.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use selvedge_net::Pace;

use crate::Edge;

const PER_SECOND: u32 = 500;
const KEPT: usize = 2000;

#[derive(Default)]
pub(crate) struct Samples {
    pace: Pace,
    /// How many there have been, and the last of them.
    recent: Mutex<(u64, VecDeque<(IpAddr, u32)>)>,
}

impl Edge {
    /// A proxy's distance says nothing of its clients'.
    pub(crate) fn sample(&self, round_trip: impl FnOnce() -> Option<u32>, client: IpAddr) {
        let is_wanted = !self.trusted_proxies.load().iter().any(|proxy| proxy.contains(&client));
        // In short periods, so that a busy edge does not sample only the start of each second.
        if is_wanted
            && self.samples.pace.take(PER_SECOND / 10, Duration::from_millis(100)).is_ok()
            && let Some(microseconds) = round_trip()
        {
            let (count, recent) = &mut *self.samples.recent.lock();
            recent.drain(..recent.len().saturating_sub(KEPT - 1));
            recent.push_back((selvedge_net::network_of(client).addr(), microseconds));
            *count += 1;
        }
    }

    /// Those from the number `first` on, and the number of the next.
    pub fn samples(&self, first: u64) -> (Vec<(IpAddr, u32)>, u64) {
        let (count, recent) = &*self.samples.recent.lock();
        // After a restart, the numbers begin anew.
        let new = count.checked_sub(first).unwrap_or(*count).min(recent.len() as u64) as usize;
        (recent.range(recent.len() - new..).copied().collect(), *count)
    }
}
