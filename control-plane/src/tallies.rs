//! What each run of each edge has served during a trial. It still counts when that edge has died or restarted.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use selvedge_model::rollout::{Tally, TrialReport};
use selvedge_model::{Name, Report, SiteId};

const KEPT: Duration = Duration::from_secs(3600);

struct Counted {
    trial: u64,
    last_heard: Instant,
    by_run: BTreeMap<(Name, u32), Tally>,
}

#[derive(Default)]
pub(crate) struct Tallies(Mutex<BTreeMap<SiteId, Counted>>);

impl Tallies {
    pub fn hear(&self, node: &Name, report: &Report) {
        for TrialReport { site, trial, tally } in &report.trials {
            let mut all = self.0.lock();
            if all.get(site).is_none_or(|known| known.trial < *trial) {
                all.retain(|_, old| old.last_heard.elapsed() < KEPT);
                all.insert(
                    site.clone(),
                    Counted { trial: *trial, last_heard: Instant::now(), by_run: BTreeMap::new() },
                );
            }
            if let Some(counted) = all.get_mut(site).filter(|known| known.trial == *trial) {
                counted.last_heard = Instant::now();
                counted.by_run.insert((node.clone(), report.session), *tally);
            }
        }
    }

    pub fn of(&self, site: &SiteId, trial: u64) -> Tally {
        let all = self.0.lock();
        all.get(site)
            .filter(|known| known.trial == trial)
            .into_iter()
            .flat_map(|known| known.by_run.values().copied())
            .fold(Tally::default(), Tally::plus)
    }
}
