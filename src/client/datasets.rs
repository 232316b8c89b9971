//! What buckets, tables and indexes have in common, and searching.

use std::time::Duration;

use anyhow::Result;
use http::Method;
use indicatif::HumanBytes;
use selvedge_model::Name;
use selvedge_model::data::{DatasetStatus, IndexSpec, Kind, Query, Results};

use super::output::{count, list, table, text, waiting};
use super::{Api, Client};
use crate::arguments::{DatasetCommand, IndexArguments, IndexCommand, SearchArguments};
use crate::diagnostic::say;

/// Its path, and the words for a partition and for an item.
fn words(kind: Kind) -> (&'static str, &'static str, &'static str) {
    [("buckets", "TABLET", "object"), ("tables", "TABLET", "row"), ("indexes", "SHARD", "document")][kind as usize]
}

impl Api {
    /// Returns when it answers.
    pub async fn create_index(&self, name: &Name, spec: &IndexSpec) -> Result<DatasetStatus> {
        let mut status: DatasetStatus =
            self.call(Method::PUT, format_args!("indexes/{name}")).json(spec)?.send().await?;
        for tries in 1.. {
            if status.parts.iter().all(|part| part.usage.is_some()) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(u64::min(tries * 20, 1000))).await;
            status = self.get(format_args!("indexes/{name}")).await?;
        }
        Ok(status)
    }
}

impl Client {
    pub(super) async fn dataset(&self, kind: Kind, command: DatasetCommand) -> Result<()> {
        let path = words(kind).0;
        match command {
            DatasetCommand::List => {
                let row = |it: &DatasetStatus| {
                    [
                        it.name.to_string(),
                        it.parts.len().to_string(),
                        text(it.index.as_ref().and_then(IndexSpec::source)),
                    ]
                };
                self.out.table(
                    &self.api.list(path, usize::MAX).await?,
                    ["NAME", "PARTITIONS", if kind == Kind::Index { "FOLLOWS" } else { "" }],
                    row,
                )
            }
            DatasetCommand::Show { name } => {
                self.show_dataset(kind, &self.api.get(format_args!("{path}/{name}")).await?)
            }
            DatasetCommand::Delete { name } => {
                let status: DatasetStatus = self.api.delete(format_args!("{path}/{name}")).await?;
                self.out.line(&status, format!("Deleted the {kind} {name}."))
            }
        }
    }

    fn show_dataset(&self, kind: Kind, status: &DatasetStatus) -> Result<()> {
        let ((_, part, item), usages) = (words(kind), || status.parts.iter().filter_map(|part| part.usage));
        self.out.show(status, || {
            let (items, bytes) = (usages().map(|it| it.count as usize).sum(), usages().map(|it| it.bytes).sum());
            say(format!("The {kind} {} has {}, in {}.", status.name, count(items, item), HumanBytes(bytes)));
            for (name, family) in status.table.iter().flat_map(|table| &table.families) {
                let ttl = text(family.ttl_seconds.map(|ttl| format!(",ttl={ttl}")));
                say(format!(
                    "Family: {name},versions={}{ttl}{}",
                    family.versions,
                    if family.compress { ",compress" } else { "" }
                ));
            }
            let start = |at: usize| text(status.table.as_ref().and_then(|table| table.splits.get(at.checked_sub(1)?)));
            let rows = status.parts.iter().enumerate().map(|(at, it)| {
                [
                    at.to_string(),
                    list(&it.nodes),
                    it.usage.map_or("not ready".to_owned(), |it| it.count.to_string()),
                    start(at),
                ]
            });
            table([part, "NODES", "COUNT", if kind == Kind::Table { "FROM" } else { "" }], rows);
        })
    }

    pub(super) async fn index(&self, command: IndexCommand) -> Result<()> {
        let IndexArguments { name, bucket, table, prefix, title, text, facets, language, shards, replicas } =
            match command {
                IndexCommand::Create(arguments) => arguments,
                IndexCommand::Any(command) => return self.dataset(Kind::Index, command).await,
            };
        let (prefix, language) = (prefix.unwrap_or_default(), language.map(|name| name.to_lowercase()));
        let spec = IndexSpec { bucket, table, prefix, title, text, facets, language, shards, replicas };
        self.show_dataset(Kind::Index, &waiting("Building the index", self.api.create_index(&name, &spec)).await?)
    }

    pub(super) async fn search(&self, arguments: SearchArguments) -> Result<()> {
        let SearchArguments { index, text, filter, facets, offset, limit, quality, deadline_ms } = arguments;
        let mut query = Query { text: text.join(" "), facets, offset, limit, quality, deadline_ms, ..Query::default() };
        filter.into_iter().for_each(|(facet, value)| query.filters.entry(facet).or_default().push(value));
        let results: Results =
            self.api.call(Method::POST, format_args!("indexes/{index}/searches")).json(&query)?.send().await?;
        self.out.show(&results, || {
            let partial = if results.quality < 1.0 {
                format!(", from {:.0}% of the shards", results.quality * 100.0)
            } else {
                String::new()
            };
            say(format!("{}{partial}.", count(results.total as usize, "result")));
            table(
                ["SCORE", "KEY", "TITLE"],
                results.hits.iter().map(|hit| [format!("{:.2}", hit.score), hit.key.clone(), hit.title.clone()]),
            );
            for (facet, values) in &results.facets {
                say(format!("{facet}: {}", list(values.iter().map(|it| format!("{} ({})", it.value, it.count)))));
            }
        })
    }
}
