//! Switches a node to new versions of zones: each is built aside, and the old one stays if that fails.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use selvedge_model::dns::Zone;
use selvedge_model::{Fleet, Host};
use tokio::task::{AbortHandle, JoinSet};

use crate::loader::Subscribers;
use crate::{Downloads, Switch};

pub(crate) struct ZoneLoader {
    subscribers: Subscribers,
    downloads: Arc<Downloads>,
    tasks: JoinSet<Result<Vec<Option<Switch>>>>,
    pub loading: BTreeMap<Host, AbortHandle>,
    pub failed: BTreeMap<Host, String>,
}

impl ZoneLoader {
    pub fn new(subscribers: Subscribers, downloads: Arc<Downloads>) -> Self {
        Self { subscribers, downloads, tasks: JoinSet::new(), loading: BTreeMap::new(), failed: BTreeMap::new() }
    }

    pub fn forget(&mut self, zone: &Host) {
        self.loading.remove(zone).inspect(|task| task.abort());
        self.failed.remove(zone);
    }

    pub fn load(&mut self, zone: Zone) {
        let (name, subscribers, downloads) = (zone.name.clone(), self.subscribers.clone(), self.downloads.clone());
        let task = self.tasks.spawn(async move {
            try_join_all(subscribers.iter().map(|role| role.prepare_zone(&zone, &downloads)).collect::<Vec<_>>()).await
        });
        self.loading.insert(name, task).inspect(|superseded| superseded.abort());
    }

    pub fn retry_failed(&mut self, fleet: &Fleet) {
        let idle = self.failed.keys().filter(|zone| !self.loading.contains_key(*zone));
        idle.filter_map(|zone| fleet.zone(zone.as_str()).cloned())
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|zone| self.load(zone));
    }

    /// Waits for a load to end, and switches to it if it has succeeded.
    pub async fn advance(&mut self) {
        let Some(ended) = self.tasks.join_next_with_id().await else { return std::future::pending().await };
        let task = ended.as_ref().map_or_else(tokio::task::JoinError::id, |(task, _)| *task);
        let Some(zone) = self.loading.iter().find(|(_, current)| current.id() == task).map(|(zone, _)| zone.clone())
        else {
            return;
        };
        self.forget(&zone);
        match ended.map_err(Into::into).and_then(|(_, outcome)| outcome) {
            Ok(switches) => switches.into_iter().flatten().for_each(|switch| switch()),
            Err(error) => {
                tracing::warn!("cannot load the zone {zone}: {error:#}");
                self.failed.insert(zone, format!("{error:#}"));
            }
        }
    }
}
