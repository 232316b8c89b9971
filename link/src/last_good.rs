//! A node's copy of the configuration, from which it restarts when no control node answers.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use redb::{ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use selvedge_model::{Change, Deployment, Fleet, Item, Name, NodeSettings, SiteId};

use crate::Identity;
use crate::calls::Cursor;
use crate::storage::{Damaged, Db};

const FILE: &str = "node.redb";
const FORMAT: u64 = 1;
const CURSOR: TableDefinition<(), (u64, u64)> = TableDefinition::new("cursor");
/// The changes that make up the fleet, as JSON, by kind, name and number.
const FLEET: TableDefinition<(&str, &str, u64), &[u8]> = TableDefinition::new("fleet");
/// The newest deployment of each site that this node could load.
const RUNNING: TableDefinition<&str, &[u8]> = TableDefinition::new("running");

pub struct LastGood(Db);

#[derive(Default)]
pub(crate) struct Saved {
    pub cursor: Option<Cursor>,
    pub fleet: Fleet,
    pub running: BTreeMap<SiteId, Deployment>,
}

impl LastGood {
    /// Also locks the folder against a second process. A damaged copy is set aside: the control plane has another.
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        let copy = Self(match Db::open(&path, FORMAT) {
            Err(error) if error.is::<Damaged>() => {
                tracing::warn!("{error}, so the configuration is fetched anew");
                std::fs::rename(&path, path.with_extension("damaged"))?;
                Db::open(&path, FORMAT)?
            }
            opened => opened?,
        });
        copy.write(|transaction| {
            drop((transaction.open_table(CURSOR)?, transaction.open_table(FLEET)?, transaction.open_table(RUNNING)?));
            Ok(())
        })?;
        Ok(copy)
    }

    /// What the operator had set for a node when this was last written.
    pub fn settings_of(&self, node: &Name) -> Result<NodeSettings> {
        let fleet = self.0.with(|database| Ok(database.begin_read()?))?.open_table(FLEET)?;
        Ok(match fleet.get(("node", node.as_str(), 0))?.map(|row| serde_json::from_slice(row.value())).transpose()? {
            Some(Change::Node(node)) => node.settings,
            _ => NodeSettings::default(),
        })
    }

    /// Erases what a node knows of a fleet that it is no longer part of.
    pub fn erase(dir: &Path) -> Result<()> {
        for folder in crate::downloads::FOLDERS.into_iter().chain(["compiled", "cache"]) {
            _ = std::fs::remove_dir_all(dir.join(folder));
        }
        Ok([FILE, Identity::FILE].into_iter().try_for_each(|file| std::fs::remove_file(dir.join(file)))?)
    }

    pub(crate) fn load(&self) -> Result<Saved> {
        let (transaction, mut saved) = (self.0.with(|database| Ok(database.begin_read()?))?, Saved::default());
        let cursor = transaction.open_table(CURSOR)?.get(())?.map(|cursor| cursor.value());
        saved.cursor = cursor.map(|(history, revision)| Cursor { history, revision });
        for row in transaction.open_table(FLEET)?.iter()? {
            saved.fleet.apply(serde_json::from_slice(row?.1.value())?);
        }
        for row in transaction.open_table(RUNNING)?.iter()? {
            let deployment: Deployment = serde_json::from_slice(row?.1.value())?;
            saved.running.insert(deployment.site.id(), deployment);
        }
        Ok(saved)
    }

    /// Returns once the changes are on disk.
    pub(crate) fn record(&self, cursor: Cursor, changes: &[Change]) -> Result<()> {
        self.write(|transaction| {
            transaction.open_table(CURSOR)?.insert((), (cursor.history, cursor.revision))?;
            let mut fleet = transaction.open_table(FLEET)?;
            for change in changes {
                let (kind, name, number) = match change {
                    Change::Settings(_) => ("settings", String::new(), 0),
                    Change::Node(node) => ("node", node.name.to_string(), 0),
                    // A stolen disk should open no recorded TLS session.
                    Change::Item(item) if matches!(**item, Item::Tickets(_)) => continue,
                    Change::Item(item) => ("item", item.key(), 0),
                    Change::ItemRemoved(key) => {
                        fleet.remove(("item", key.as_str(), 0))?;
                        continue;
                    }
                    Change::NodeRemoved(name) => {
                        fleet.remove(("node", name.as_str(), 0))?;
                        continue;
                    }
                    Change::Site(deployment) => ("site", deployment.site.id().to_string(), 0),
                    Change::Purge { site, number, .. } => ("purge", site.to_string(), *number),
                    Change::SiteRemoved(site) => {
                        let site = site.to_string();
                        let site = site.as_str();
                        fleet.remove(("site", site, 0))?;
                        fleet.retain_in(("purge", site, 0)..=("purge", site, u64::MAX), |_, _| false)?;
                        transaction.open_table(RUNNING)?.remove(site)?;
                        continue;
                    }
                };
                let name = name.as_str();
                fleet.insert((kind, name, number), serde_json::to_vec(change)?.as_slice())?;
                if let Some(expired) = number.checked_sub(Fleet::RETAINED_PURGES) {
                    fleet.retain_in((kind, name, 0)..=(kind, name, expired), |_, _| false)?;
                }
            }
            Ok(())
        })
    }

    pub(crate) fn record_running(&self, deployments: &[Deployment]) -> Result<()> {
        self.write(|transaction| {
            let mut running = transaction.open_table(RUNNING)?;
            for deployment in deployments {
                running
                    .insert(deployment.site.id().to_string().as_str(), serde_json::to_vec(deployment)?.as_slice())?;
            }
            Ok(())
        })
    }

    fn write(&self, write: impl FnOnce(&WriteTransaction) -> Result<()>) -> Result<()> {
        self.0.with(|database| {
            let transaction = database.begin_write()?;
            write(&transaction)?;
            Ok(transaction.commit()?)
        })
    }
}
