//! What nodes have last reported. It lives in memory only, because they say it again twice a second.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use selvedge_link::calls::SILENCE;
use selvedge_model::api::{NodeFailure, Receipt};
use selvedge_model::{Fleet, Host, LoadFailure, Name, Node, Report, SiteId};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::state::Revision;
use crate::tallies::Tallies;

/// Silence sends no signal, so waits look again this often.
const RECHECK: Duration = Duration::from_millis(50);

pub(crate) struct Presence {
    heard: watch::Sender<BTreeMap<Name, Heard>>,
    /// Nodes get two seconds to find a control node that has just started.
    started: Instant,
    /// How many reports this control node has been sent itself.
    serial: AtomicU64,
    pub tallies: Tallies,
}

/// A node, the age of its report in microseconds, and the report.
pub(crate) type Relayed = (Name, u64, Report);

struct Heard {
    at: Instant,
    report: Report,
    /// 0 for one that another control node has passed on.
    serial: u64,
}

/// What a node must have done for a change to be in force on it.
pub(crate) struct Goal<'a> {
    pub revision: Revision,
    /// Sites, each with the version of it that must be loaded.
    pub loads: &'a [(&'a SiteId, u64)],
    /// A zone that must be loaded.
    pub zone: Option<&'a Host>,
    pub patience: Duration,
}

impl<'a> Goal<'a> {
    /// A node may have much to download and compile.
    pub fn loading(revision: Revision, loads: &'a [(&'a SiteId, u64)]) -> Self {
        Self { revision, loads, zone: None, patience: Duration::from_secs(300) }
    }
}

enum Progress {
    Done,
    Pending,
    Silent,
    Failed(String),
}

impl Presence {
    pub fn new() -> Self {
        Self {
            heard: watch::Sender::default(),
            started: Instant::now(),
            serial: AtomicU64::new(0),
            tallies: Tallies::default(),
        }
    }

    pub fn hear(&self, node: Name, report: Report) {
        self.tallies.hear(&node, &report);
        let serial = self.serial.fetch_add(1, Relaxed) + 1;
        self.heard.send_modify(|heard| drop(heard.insert(node, Heard { at: Instant::now(), report, serial })));
    }

    pub fn hear_of(&self, reports: Vec<Relayed>) {
        self.heard.send_if_modified(|heard| {
            let is_news = !reports.is_empty();
            for (node, age, report) in reports {
                let at = Instant::now().checked_sub(Duration::from_micros(age));
                if let Some(at) = at.filter(|at| heard.get(&node).is_none_or(|known| known.at < *at)) {
                    self.tallies.hear(&node, &report);
                    heard.insert(node, Heard { at, report, serial: 0 });
                }
            }
            is_news
        });
    }

    pub fn serial(&self) -> u64 {
        self.serial.load(Relaxed)
    }

    /// The reports that this control node has been sent after `serial`, which is then moved on.
    pub fn heard_since(&self, serial: &mut u64) -> Vec<Relayed> {
        let (before, all) = (std::mem::replace(serial, self.serial()), self.heard.borrow());
        let new = all.iter().filter(|(_, heard)| heard.serial > before);
        new.map(|(node, heard)| (node.clone(), heard.at.elapsed().as_micros() as u64, heard.report.clone())).collect()
    }

    pub fn forget(&self, node: &Name) {
        self.heard.send_modify(|heard| drop(heard.remove(node)));
    }

    /// Of the nodes that are not silent.
    pub fn each_report(&self, mut visit: impl FnMut(&Name, &Report)) {
        let all = self.heard.borrow();
        all.iter()
            .filter(|(_, heard)| !self.is_silent(Some(heard)))
            .for_each(|(node, heard)| visit(node, &heard.report));
    }

    /// Whether every living node has had the time to be heard.
    pub fn has_settled(&self) -> bool {
        self.started.elapsed() > 2 * SILENCE
    }

    /// `None` while the node is silent.
    pub fn report(&self, node: &Name) -> Option<Report> {
        self.heard.borrow().get(node).filter(|heard| heard.at.elapsed() < SILENCE).map(|heard| heard.report.clone())
    }

    pub fn silence(&self, node: &Name) -> Duration {
        self.heard.borrow().get(node).map_or(self.started, |heard| heard.at).elapsed()
    }

    fn is_silent(&self, heard: Option<&Heard>) -> bool {
        heard.map_or(self.started, |heard| heard.at).elapsed() >= SILENCE
    }

    /// Calls `done` after each report until it says yes or the time is up.
    pub async fn wait(&self, patience: Duration, mut done: impl FnMut() -> bool) {
        let (mut reports, deadline) = (self.heard.subscribe(), Instant::now() + patience);
        while !done() && Instant::now() < deadline {
            _ = timeout(RECHECK, reports.changed()).await;
        }
    }

    /// Waits for each node to reach the goal, fail it, or fall silent.
    pub async fn receipt(&self, mut nodes: Vec<Name>, goal: Goal<'_>) -> Receipt {
        let mut receipt = Receipt::default();
        let settle = || {
            nodes.retain(|node| {
                match self.progress(node, &goal) {
                    Progress::Pending => return true,
                    Progress::Done => receipt.applied.push(node.clone()),
                    Progress::Silent => receipt.unreachable.push(node.clone()),
                    Progress::Failed(reason) => receipt.failed.push(NodeFailure { node: node.clone(), reason }),
                }
                false
            });
            nodes.is_empty()
        };
        self.wait(goal.patience, settle).await;
        let reason = format!("it has not finished within {} seconds", goal.patience.as_secs());
        receipt.failed.extend(nodes.into_iter().map(|node| NodeFailure { node, reason: reason.clone() }));
        receipt.applied.sort();
        receipt
    }

    fn progress(&self, node: &Name, goal: &Goal<'_>) -> Progress {
        let all = self.heard.borrow();
        let heard = all.get(node);
        let waiting = if self.is_silent(heard) { Progress::Silent } else { Progress::Pending };
        let Some(Heard { report, .. }) = heard.filter(|heard| heard.report.revision >= goal.revision) else {
            return waiting;
        };
        let is_its = |failure: &&LoadFailure| {
            goal.loads.iter().any(|(site, version)| failure.site == **site && failure.version >= *version)
        };
        match report.failed.iter().find(is_its) {
            Some(failure) => Progress::Failed(failure.reason.clone()),
            None if goal.loads.iter().any(|(site, _)| report.loading.contains(site)) => waiting,
            None if goal.zone.is_some_and(|zone| report.loading_zones.contains(zone)) => waiting,
            None => goal
                .zone
                .and_then(|zone| report.failed_zones.get(zone).cloned())
                .map_or(Progress::Done, Progress::Failed),
        }
    }

    /// For each node, why it is not yet healthy, at `revision` and known to its peers. Reports from before `since` do
    /// not count: they may be from a process that has ended.
    pub fn unready(
        &self,
        fleet: &Fleet,
        nodes: &[&Node],
        revision: Revision,
        since: Option<Instant>,
    ) -> Vec<Option<String>> {
        let all = self.heard.borrow();
        let current = |node| all.get(node).filter(|heard| Some(heard.at) >= since && !self.is_silent(Some(heard)));
        let (mut behind, mut missed_by) = (None, BTreeMap::new());
        for peer in fleet.nodes.keys().filter(|peer| !self.is_silent(all.get(*peer))) {
            match current(peer).filter(|heard| heard.report.revision >= revision) {
                None => behind = behind.or(Some(peer)),
                Some(heard) => missed_by.extend(heard.report.unreachable.iter().map(|node| (node, peer))),
            }
        }
        let reason = |name| match current(name).map(|heard| &heard.report) {
            None => Some("it is silent".to_owned()),
            Some(Report { failed, .. }) if let Some(failure) = failed.first() => {
                Some(format!("it cannot load site {}: {}", failure.site.name, failure.reason))
            }
            Some(report) if let Some((zone, why)) = report.failed_zones.first_key_value() => {
                Some(format!("it cannot load zone {zone}: {why}"))
            }
            Some(report) if !report.serving => Some("it is starting".to_owned()),
            Some(report)
                if report.revision < revision || !report.loading.is_empty() || !report.loading_zones.is_empty() =>
            {
                Some("it is catching up".to_owned())
            }
            Some(_) => (missed_by.get(name).map(|peer| format!("{peer} cannot reach it")))
                .or(behind.map(|peer| format!("{peer} is catching up"))),
        };
        nodes.iter().map(|node| reason(&node.name)).collect()
    }
}
