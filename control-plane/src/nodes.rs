//! Saying how the nodes are, and changing what the operator sets for them.

use std::time::Duration;

use anyhow::{Result, ensure};
use selvedge_model::api::{NodeStatus, Receipt, Status};
use selvedge_model::{Name, Node};
use serde_json::Value;
use tokio::time::Instant;

use crate::ControlPlane;
use crate::actor::Actor;
use crate::membership::no_node;
use crate::patch::patched;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::state::{Revision, Transaction};
use crate::view::View;

impl ControlPlane {
    fn describe(&self, view: &View, nodes: &[&Node], revision: Revision, since: Option<Instant>) -> Vec<NodeStatus> {
        let reasons = self.presence.unready(&view.fleet, nodes, revision, since);
        let status = |(&node, waiting_for): (&&Node, _)| NodeStatus {
            node: node.clone(),
            waiting_for,
            report: self.presence.report(&node.name),
        };
        nodes.iter().zip(reasons).map(status).collect()
    }

    pub(crate) fn nodes(&self, after: Option<&str>, limit: usize) -> Vec<NodeStatus> {
        let view = self.mirror.view();
        let nodes: Vec<_> =
            view.fleet.nodes.values().skip_while(|node| Some(node.name.as_str()) <= after).take(limit).collect();
        self.describe(&view, &nodes, view.revision, None)
    }

    pub(crate) fn status(&self, outage: Option<String>) -> Status {
        let (nodes, view) = (self.nodes(None, usize::MAX), self.mirror.view());
        Status {
            node: self.name.clone(),
            revision: view.revision,
            sites: view.fleet.sites.len() - view.branches.len(),
            nodes,
            outage,
        }
    }

    /// Returns as soon as the node is ready, or when `patience` has run out.
    pub(crate) async fn node_status(&self, name: &Name, patience: Duration) -> Outcome<NodeStatus> {
        let since = Some(Instant::now()).filter(|_| !patience.is_zero());
        let (mut revision, mut status) = (None, None);
        let is_ready = || {
            let view = self.mirror.view();
            let Some(node) = view.fleet.nodes.get(name) else { return false };
            status = self.describe(&view, &[node], *revision.get_or_insert(view.revision), since).pop();
            status.as_ref().is_some_and(|status| status.waiting_for.is_none())
        };
        self.presence.wait(patience, is_ready).await;
        status.ok_or_else(|| no_node(name))
    }

    pub(crate) async fn patch_node(&self, actor: &Actor, name: &Name, patch: &Value) -> Outcome<Receipt> {
        let plan = || async {
            let read = self.records.get(&records::node(name)).await?;
            let mut node = read.value.clone().ok_or_else(|| no_node(name))?;
            node.settings = patched(&node.settings, patch)?;
            node.settings.check().map_err(Error::invalid)?;
            Transaction::default()
                .unless_changed(&read)
                .put(&records::node(name), &node)?
                .doing(format!("set {patch} for node {name}"), ())
        };
        let (revision, ()) = self.change(actor, plan).await?;
        Ok(self.applied(revision).await)
    }

    /// Returns once this node has reported that its roles are serving.
    pub async fn until_serving(&self) -> Result<()> {
        let is_serving = || self.presence.report(&self.name).is_some_and(|report| report.serving);
        self.presence.wait(Duration::from_secs(60), is_serving).await;
        ensure!(is_serving(), "this node cannot reach its own link");
        Ok(())
    }
}
