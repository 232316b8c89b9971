//! What nodes have last reported. It lives in memory only, because they say it again twice a second.

use std::collections::BTreeMap;
use std::time::Duration;

use selvedge_link::calls::SILENCE;
use selvedge_model::api::{NodeFailure, Receipt};
use selvedge_model::{Fleet, Name, Report, SiteId};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::state::Revision;

/// Silence sends no signal, so waits look again this often.
const RECHECK: Duration = Duration::from_millis(50);

pub(crate) struct Presence {
    heard: watch::Sender<BTreeMap<Name, Heard>>,
    /// Nodes get two seconds to find a control node that has just started.
    started: Instant,
}

struct Heard {
    at: Instant,
    report: Report,
}

/// What a node must have done for a change to be in force on it.
pub(crate) struct Goal<'a> {
    pub revision: Revision,
    /// A site, and the version of it that must be loaded.
    pub loads: Option<(&'a SiteId, u64)>,
    pub patience: Duration,
}

enum Progress {
    Done,
    Pending,
    Silent,
    Failed(String),
}

impl Presence {
    pub fn new() -> Self {
        Self { heard: watch::Sender::default(), started: Instant::now() }
    }

    pub fn hear(&self, node: Name, report: Report) {
        self.heard.send_modify(|heard| drop(heard.insert(node, Heard { at: Instant::now(), report })));
    }

    /// `None` while the node is silent.
    pub fn report(&self, node: &Name) -> Option<Report> {
        self.heard.borrow().get(node).filter(|heard| heard.at.elapsed() < SILENCE).map(|heard| heard.report.clone())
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
        let Some((site, version)) = goal.loads else { return Progress::Done };
        match report.failed.iter().find(|failure| failure.site == *site && failure.version >= version) {
            Some(failure) => Progress::Failed(failure.reason.clone()),
            None if report.loading.contains(site) => waiting,
            None => Progress::Done,
        }
    }

    /// Why a node is not yet healthy, at `revision` and known to its peers. Reports from before `since` do not count:
    /// they may be from a process that has ended.
    pub fn unready(&self, fleet: &Fleet, node: &Name, revision: Revision, since: Option<Instant>) -> Option<String> {
        let all = self.heard.borrow();
        let current = |node| all.get(node).filter(|heard| Some(heard.at) >= since && !self.is_silent(Some(heard)));
        let Some(Heard { report, .. }) = current(node) else { return Some("it is silent".to_owned()) };
        if let Some(failure) = report.failed.first() {
            return Some(format!("it cannot load site {}: {}", failure.site.name, failure.reason));
        } else if !report.serving {
            return Some("it is starting".to_owned());
        } else if report.revision < revision || !report.loading.is_empty() {
            return Some("it is catching up".to_owned());
        }
        let mut peers = fleet.nodes.keys().filter(|peer| !self.is_silent(all.get(*peer)));
        peers.find_map(|peer| match current(peer).filter(|heard| heard.report.revision >= revision) {
            None => Some(format!("{peer} is catching up")),
            Some(heard) => heard.report.unreachable.contains(node).then(|| format!("{peer} cannot reach it")),
        })
    }
}
