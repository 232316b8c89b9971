//! A store node's part in an aggregation: the map step on its own partitions, and reducing what is below it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use selvedge_model::Name;
use selvedge_plugin_host::Plugin;
use selvedge_store_client::tree::Gathered;
use selvedge_store_client::wire::{Gather, PluginTask, Selection, Task};
use selvedge_store_client::{Gathering, Handle, Reducer, SearchReducer};

use crate::following::Part;
use crate::tablet::Closed;
use crate::{Store, aside};

/// How many rows a plugin maps at once, at most.
const PAGE_ROWS: u32 = 1000;

struct Steps<'a> {
    store: &'a Store,
    handle: &'a Handle,
    task: &'a Task,
    plugin: Option<(Arc<Plugin>, &'a PluginTask)>,
}

impl Store {
    pub(crate) async fn gather(
        &self,
        dataset: u64,
        is_for_site: bool,
        Gather { task, branch, microseconds }: Gather,
    ) -> Result<Gathered<Name>> {
        let handle = &Handle { is_for_site, ..self.stores.handle(self.stores.by_id(dataset).ok_or(Closed)?) };
        let find = |task: &PluginTask| {
            self.sites.lock().get(&task.site)?.plugins.iter().find_map(|all| all.get(&task.plugin)).cloned()
        };
        let plugin = if let Task::Plugin(task) = &task { Some((find(task).ok_or(Closed)?, task)) } else { None };
        let steps = Steps { store: self, handle, task: &task, plugin };
        Ok(Gathering { handle, task: &task, reducer: &steps }.serve(&branch, Duration::from_micros(microseconds)).await)
    }
}

impl Steps<'_> {
    async fn run(&self, part: u32) -> Result<Option<Bytes>> {
        let number = self.handle.dataset.parts.get(part as usize).ok_or(Closed)?.number;
        let (open, task) =
            (self.store.part(self.handle.dataset.id, part, number, self.handle.is_for_site).await?, self.task.clone());
        let (tablet, plugin, query, mut span) = match (open, &self.plugin) {
            (Part::Shard(shard), None) => return aside(move || shard.perform(&task)).await.map(Some),
            (Part::Shard(shard), Some((plugin, PluginTask { selection: Selection::Hits(search), query, .. }))) => {
                let search = search.clone();
                let hits = aside(move || Ok(serde_json::to_vec(&shard.best(&search)?)?)).await?;
                return Ok(plugin.fold(query, None, part, hits).await);
            }
            (Part::Tablet(tablet), Some((plugin, PluginTask { selection: Selection::Rows(span), query, .. }))) => {
                (tablet, plugin, query, span.clone())
            }
            _ => return Ok(None),
        };
        let mut total = None;
        loop {
            let page = tablet.scan_rows(&span, PAGE_ROWS).await?;
            total = plugin.fold(query, total, part, serde_json::to_vec(&page.items)?).await;
            if total.is_none() || page.next.is_none() {
                return Ok(total);
            }
            span = span.after(page.next.as_deref());
        }
    }
}

#[async_trait]
impl Reducer for Steps<'_> {
    async fn map(&self, part: u32) -> Option<Bytes> {
        let warn = |error: &anyhow::Error| {
            _ = (!error.is::<Closed>()).then(|| tracing::warn!("cannot read a partition: {error:#}"))
        };
        self.run(part).await.inspect_err(warn).ok()?
    }

    async fn reduce(&self, one: Bytes, other: Bytes) -> Option<Bytes> {
        match &self.plugin {
            Some((plugin, task)) => plugin.combine(&task.query, one, other).await,
            None => SearchReducer(self.task).reduce(one, other).await,
        }
    }
}
