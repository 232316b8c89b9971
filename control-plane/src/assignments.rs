//! Which store nodes have each tablet and shard, and what the store nodes report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use selvedge_model::data::{Assignment, Dataset, Kind};
use selvedge_model::{Fleet, Item, Name, Node, Role, Tenant};

use crate::state::Transaction;
use crate::{ControlPlane, records};

/// The nodes that can take partitions, each with how many it has.
pub(crate) struct Placing(BTreeMap<Name, usize>);

impl Placing {
    /// Drained nodes are used only if there are no others.
    pub fn new(fleet: &Fleet, serving: &[Node]) -> Self {
        let all_drained = serving.iter().all(|node| node.settings.drained);
        let mut counts: BTreeMap<_, _> = serving
            .iter()
            .filter(|node| all_drained || !node.settings.drained)
            .map(|node| (node.name.clone(), 0))
            .collect();
        for node in fleet.datasets().flat_map(|dataset| &dataset.parts).flat_map(|part| &part.nodes) {
            counts.entry(node.clone()).and_modify(|count| *count += 1);
        }
        Self(counts)
    }

    /// From the clock, so that numbers go on rising after a restore.
    fn renumbered(old: &Assignment, nodes: Vec<Name>) -> Assignment {
        Assignment { number: (old.number + 1).max(crate::nanoseconds() / 1000), nodes }
    }

    /// It keeps the nodes that can go on, and the others only if none can take their place.
    pub fn fill(&mut self, old: &Assignment, replicas: usize) -> Assignment {
        let (mut nodes, lost): (Vec<_>, Vec<_>) = old.nodes.iter().cloned().partition(|node| self.0.contains_key(node));
        while nodes.len() < replicas
            && let Some((node, count)) =
                self.0.iter_mut().filter(|(node, _)| !nodes.contains(node)).min_by_key(|(_, count)| **count)
        {
            *count += 1;
            nodes.push(node.clone());
        }
        nodes.extend(lost);
        nodes.truncate(replicas);
        if nodes.len() == old.nodes.len() && nodes.iter().all(|node| old.nodes.contains(node)) {
            old.clone()
        } else {
            Self::renumbered(old, nodes)
        }
    }

    /// The tablet on the emptiest node instead, if that evens things out.
    fn moved(&self, old: &Assignment) -> Option<Assignment> {
        let (emptiest, least) = self.0.iter().min_by_key(|(_, count)| **count)?;
        (*self.0.get(old.nodes.first()?)? > least + 1).then(|| Self::renumbered(old, vec![emptiest.clone()]))
    }
}

impl ControlPlane {
    /// `None` deletes it.
    async fn replace_dataset(&self, old: &Arc<Dataset>, new: Option<Dataset>) -> Result<()> {
        let (old, key) = (Item::Dataset(old.clone()), records::item(&Item::Dataset(old.clone()).key()));
        let read = self.records.get(&key).await?;
        if read.value == Some(old) {
            let transaction = Transaction::default().unless_changed(&read);
            let transaction = if let Some(new) = new {
                transaction.put(&key, &Item::Dataset(new.into()))?
            } else {
                transaction.delete(key)
            };
            self.mirror.reach(self.records.commit(transaction).await?.unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// Replaces nodes that are silent or drained. With `may_move`, it also moves one tablet to an emptier node.
    pub(crate) async fn assign(&self, mut may_move: bool) -> Result<()> {
        let (serving, mut outnumbered, mut erased) = (self.serving(Role::Store), BTreeSet::new(), BTreeSet::new());
        if serving.is_empty() || !self.presence.has_settled() {
            return Ok(());
        }
        for report in serving.iter().filter_map(|node| self.presence.report(&node.name)?.store) {
            outnumbered.extend(report.outnumbered);
            erased.extend(report.erased);
        }
        let (mut placing, all): (_, Vec<_>) = {
            let view = self.mirror.view();
            (Placing::new(&view.fleet, &serving), view.fleet.datasets().cloned().collect())
        };
        let mut changes = Vec::new();
        for old in all {
            let replicas = if old.is_deleted { 1 } else { old.spec.shape().1 };
            let mut assign = |part: &Assignment| match placing.fill(part, replicas) {
                same if same == *part && outnumbered.contains(&part.number) => Placing::renumbered(part, same.nodes),
                same if same == *part && may_move && old.spec.kind() != Kind::Index => {
                    placing.moved(part).inspect(|_| may_move = false).unwrap_or(same)
                }
                new => new,
            };
            let parts: Vec<_> = old.parts.iter().map(&mut assign).collect();
            if erased.contains(&old.id) || parts != old.parts {
                changes.push((
                    old.clone(),
                    (!erased.contains(&old.id)).then(|| Dataset { parts, ..Dataset::clone(&old) }),
                ));
            }
        }
        let replace = |(old, new)| async move { self.replace_dataset(&old, new).await };
        stream::iter(changes).map(replace).buffer_unordered(32).try_collect().await
    }

    /// As far as the store nodes have reported.
    pub(crate) fn data_bytes(&self) -> BTreeMap<Name, u64> {
        let mut sums = BTreeMap::new();
        self.presence.each_report(|_, report| {
            report
                .store
                .iter()
                .flat_map(|store| &store.bytes)
                .for_each(|(tenant, bytes)| *sums.entry(tenant.clone()).or_default() += bytes);
        });
        sums
    }

    pub(crate) async fn judge_data_quotas(&self) -> Result<()> {
        let sums = self.data_bytes();
        let is_full = |tenant: &Tenant| {
            tenant
                .settings
                .quotas
                .data_mb
                .is_some_and(|most| sums.get(&tenant.name).unwrap_or(&0) >= &(u64::from(most) << 20))
        };
        let wrong: Vec<_> = self
            .mirror
            .view()
            .fleet
            .tenants()
            .filter(|tenant| tenant.is_full != is_full(tenant))
            .map(|it| it.name.clone())
            .collect();
        for name in wrong.into_iter().filter(|_| self.presence.has_settled()) {
            let (tenant, transaction) = self.read_tenant(&name).await?;
            self.records.commit(self.put_tenant(transaction, &Tenant { is_full: is_full(&tenant), ..tenant })?).await?;
        }
        Ok(())
    }
}
