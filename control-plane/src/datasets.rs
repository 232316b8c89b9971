//! Making and deleting buckets, tables and indexes. Their content is the store nodes' business.

use std::sync::Arc;

use selvedge_model::data::{Assignment, DataName, Dataset, DatasetStatus, IndexSpec, PartStatus, Spec, Subject};
use selvedge_model::{Digest, Item, Name, Role, Tenant};
use selvedge_store_client::{Handle, Stores};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::admission::over_quota;
use crate::assignments::Placing;
use crate::change::Plan;
use crate::problem::{Error, Outcome};
use crate::records::{self, Key};
use crate::state::Transaction;

pub(crate) fn key(tenant: &Name, name: &DataName) -> Key<Item> {
    records::item(&Item::dataset_key(tenant, name))
}

pub(crate) fn status(dataset: &Dataset) -> DatasetStatus {
    DatasetStatus {
        name: dataset.name.clone(),
        table: if let Spec::Table(table) = &dataset.spec { Some(table.clone()) } else { None },
        index: if let Spec::Index(index) = &dataset.spec { Some(index.clone()) } else { None },
        parts: dataset.parts.iter().map(|part| PartStatus { nodes: part.nodes.clone(), usage: None }).collect(),
    }
}

/// What is there may only gain families, or have their settings or its replicas changed.
fn check_change(old: &Spec, new: &Spec) -> Outcome<()> {
    match (old, new) {
        (Spec::Table(old), Spec::Table(new)) if old.splits != new.splits => {
            Err(Error::conflict("the table is there, and its splits cannot be changed"))
        }
        (Spec::Table(old), Spec::Table(new)) if old.families.keys().any(|name| !new.families.contains_key(name)) => {
            Err(Error::conflict("the table is there, and its families cannot be removed: list them all"))
        }
        (Spec::Index(old), Spec::Index(new)) if (IndexSpec { replicas: new.replicas, ..old.clone() }) != *new => {
            Err(Error::conflict("the index is there, and only its replicas can be changed: make one with another name"))
        }
        _ => Ok(()),
    }
}

impl ControlPlane {
    pub fn use_stores(&self, stores: Arc<Stores>) {
        _ = self.stores.set(stores);
    }

    pub(crate) fn dataset(&self, actor: &Actor, name: &DataName) -> Outcome<Handle> {
        let dataset =
            self.mirror.view().fleet.dataset(&actor.tenant, name).cloned().ok_or_else(|| Error::not_found(name))?;
        let retry =
            actor.retry.and_then(|retry| Digest::of([retry.key.0, retry.request.0].concat()).0.first_chunk().copied());
        Ok(Handle { retry: retry.map(u128::from_be_bytes), ..self.stores.wait().handle(dataset) })
    }

    fn check_source(&self, tenant: &Name, spec: &Spec) -> Outcome<()> {
        let Spec::Index(index) = spec else { return Ok(()) };
        let (view, name) = (self.mirror.view(), index.source().ok_or_else(|| Error::invalid("it has no source"))?);
        match &view.fleet.dataset(tenant, &name).ok_or_else(|| Error::invalid(format!("there is no {name}")))?.spec {
            Spec::Table(table) => {
                index.columns().try_for_each(|column| table.family(column).map(drop)).map_err(Error::invalid)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn new_dataset(&self, tenant: &Tenant, name: &Name, spec: Spec) -> Outcome<Dataset> {
        self.check_source(&tenant.name, &spec)?;
        let (serving, view) = (self.serving(Role::Store), self.mirror.view());
        let home = serving
            .iter()
            .find_map(|node| node.home.as_ref())
            .ok_or_else(|| Error::conflict("the fleet has no store node that is serving"))?
            .id;
        let count = |(parts, replicas): (usize, usize)| parts * replicas;
        let others: usize =
            view.fleet.datasets_of(&tenant.name).filter(|it| !it.is_deleted).map(|it| count(it.spec.shape())).sum();
        if let Some(most) =
            tenant.settings.quotas.partitions.filter(|&most| others + count(spec.shape()) > most as usize)
        {
            return Err(over_quota(format_args!(
                "{most} partitions, which are buckets, tablets and replicas of shards"
            )));
        }
        let ((parts, replicas), mut placing) = (spec.shape(), Placing::new(&view.fleet, &serving));
        let parts = (0..parts).map(|_| placing.fill(&Assignment::default(), replicas)).collect();
        Ok(Dataset {
            tenant: tenant.name.clone(),
            name: name.clone(),
            id: crate::random_number()?,
            home,
            spec,
            parts,
            is_deleted: false,
        })
    }

    /// It does nothing to one that is there as asked.
    pub(crate) async fn put_dataset(&self, actor: &Actor, name: &Name, spec: Spec) -> Outcome<DatasetStatus> {
        spec.check().map_err(Error::invalid)?;
        let whole = spec.kind().named(name);
        let plan = || async {
            let ((tenant, transaction), read) =
                (self.read_tenant(&actor.tenant).await?, self.records.get(&key(&actor.tenant, &whole)).await?);
            let transaction = self.claiming(transaction).await?.unless_changed(&read);
            let (dataset, what) = match &read.value {
                Some(Item::Dataset(same)) if same.spec == spec => return Plan::nothing(status(same)),
                Some(Item::Dataset(old)) => {
                    check_change(&old.spec, &spec)?;
                    let more = spec.shape().1.saturating_sub(old.spec.shape().1) as u32;
                    if let (Spec::Index(index), 1..) = (&spec, more) {
                        self.new_dataset(&tenant, name, Spec::Index(IndexSpec { replicas: more, ..index.clone() }))?;
                    }
                    (Dataset { spec: spec.clone(), ..Dataset::clone(old) }, "changed")
                }
                _ => (self.new_dataset(&tenant, name, spec.clone())?, "created"),
            };
            self.put_item(transaction, Item::Dataset(dataset.clone().into()))?
                .doing(format!("{what} {whole}"), status(&dataset))
        };
        let (revision, status) = self.change(actor, plan).await?;
        self.applied(revision).await;
        Ok(status)
    }

    pub(crate) async fn delete_dataset(&self, actor: &Actor, name: &DataName) -> Outcome<DatasetStatus> {
        let plan = || async {
            let read = self.records.get(&key(&actor.tenant, name)).await?;
            let Some(Item::Dataset(old)) = &read.value else { return Err(Error::not_found(name)) };
            let transaction =
                self.claiming(Transaction::default().unless_changed(&read)).await?.delete(key(&actor.tenant, name));
            let follows = |it: &&Arc<Dataset>| {
                !it.is_deleted && matches!(&it.spec, Spec::Index(index) if index.source().as_ref() == Some(name))
            };
            if let Some(index) = self.mirror.view().fleet.datasets_of(&actor.tenant).find(follows) {
                return Err(Error::conflict(format!("the index {} follows it: delete that first", index.name)));
            }
            let remains = Dataset { is_deleted: true, parts: old.parts[..1].into(), ..Dataset::clone(old) };
            self.put_item(transaction, Item::Dataset(remains.into()))?.doing(format!("deleted {name}"), status(old))
        };
        let (_, status) = self.change(actor, plan).await?;
        self.purge_data(&actor.tenant, name, [Subject::All].into()).await?;
        self.applied(self.catch_up().await?).await;
        Ok(status)
    }
}
