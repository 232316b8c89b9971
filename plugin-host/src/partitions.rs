//! An aggregator whose sources are the tablets of a table or the shards of an index, and whose steps run beside them.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use selvedge_model::Digest;
use selvedge_model::api::LogLevel;
use selvedge_model::data::{Kind, Query, Span, needed};
use selvedge_store_client::wire::{PluginTask, Selection, Task};
use selvedge_store_client::{Gathering, Reducer};
use tokio::time::Instant;
use url::Url;

use crate::aggregator::{Collected, Steps, call};
use crate::bindings::exports::selvedge::plugin::aggregator::{self, Part};
use crate::plugin::{Instance, Instantiated};
use crate::{Failure, Plugin};

const MAX_DEADLINE: Duration = Duration::from_secs(60);
const MAX_PARTIAL_BYTES: usize = 16 << 20;

/// For a source like `table:NAME?prefix=P` or `index:NAME?q=WORDS`.
pub(crate) fn kind_of(source: &str) -> Option<Kind> {
    [Kind::Table, Kind::Index].into_iter().find(|kind| source.split(':').next() == Some(&kind.to_string()))
}

fn selection(kind: Kind, url: &Url) -> Result<Selection, String> {
    let (mut span, mut query) = (Span::default(), Query::default());
    for (name, value) in url.query_pairs().into_owned() {
        match (kind, name.as_str()) {
            (Kind::Table, "prefix") => span.prefix = value,
            (Kind::Table, "start") => span.start = value,
            (Kind::Table, "end") => span.end = Some(value),
            (Kind::Index, "q") => query.text = value,
            (Kind::Index, "limit") => query.limit = value.parse().map_err(|_| "its limit is no number")?,
            (Kind::Index, "filter") if let Some((facet, value)) = value.split_once(':') => {
                query.filters.entry(facet.to_owned()).or_default().push(value.to_owned())
            }
            _ => return Err(format!("its parameter {name:.40} is not known or not valid")),
        }
    }
    Ok(if kind == Kind::Table { Selection::Rows(span) } else { Selection::Hits(query) })
}

/// At the root of the tree, the instance that has made the plan reduces.
struct Root<'a>(&'a Steps, &'a [u8], tokio::sync::Mutex<(&'a mut Instantiated, Option<Failure>)>);

#[async_trait]
impl Reducer for Root<'_> {
    async fn reduce(&self, one: Bytes, other: Bytes) -> Option<Bytes> {
        let (instance, failure) = &mut *self.2.lock().await;
        // A call that is dropped halfway leaves the instance unfit.
        failure.replace(Failure::Time).map_or(Some(()), |earlier| failure.replace(earlier).and(None))?;
        let outcome = call(&self.0.reduce, instance, (self.1.to_vec(), one.into(), other.into())).await;
        *failure = None;
        outcome.map_err(|new| *failure = Some(new)).ok().map(|(total,)| total.into())
    }
}

impl Plugin {
    /// The same on every node that has the same component with the same settings.
    pub fn identity(&self) -> Digest {
        let spec = &self.setup.spec;
        Digest::of(format!("{} {} {:?}", self.setup.name, spec.wasm, spec.config))
    }

    pub(crate) async fn over_partitions(
        &self,
        instance: &mut Instantiated,
        kind: Kind,
        plan: &aggregator::Gathering,
        deadline: Instant,
    ) -> Result<Collected, Failure> {
        let (steps, [source]) = (self.steps()?, &plan.sources[..]) else {
            return Err(Failure::Reported("a table or an index is the only source of its plan".to_owned()));
        };
        let unusable = |why: String| Failure::Reported(format!("the source of its plan cannot be used: {why}"));
        let url = Url::parse(&source.url).map_err(|why| unusable(why.to_string()))?;
        let access =
            instance.store.data_mut().call.access(kind, url.path(), false).map_err(|why| unusable(why.to_string()))?;
        let (handle, selection) = (&access.handle, selection(kind, &url).map_err(unusable)?);
        let parts = match &selection {
            Selection::Rows(span) => handle.tablets(span),
            Selection::Hits(query) => handle
                .index()
                .and_then(|index| query.check(index).map_err(selvedge_store_client::invalid))
                .map(|()| 0..handle.dataset.parts.len()),
        };
        let (parts, site) = (parts.map_err(|why| unusable(why.to_string()))?, self.setup.share.id.clone());
        let task =
            Task::Plugin(PluginTask { site, plugin: self.identity(), query: plan.query.clone().into(), selection });
        let (root, budget) =
            (Root(steps, &plan.query, (instance, None).into()), (deadline - Instant::now()).min(MAX_DEADLINE));
        let gathered = Gathering { handle, task: &task, reducer: &root }.run(parts.clone(), budget).await;
        let (count, got) = (parts.len(), gathered.parts.len());
        match root.2.into_inner().1 {
            Some(failure) => Err(failure),
            None if got >= needed(plan.quality, count) => {
                access.note_quality(1.0);
                Ok(Collected {
                    total: gathered.total.map(Into::into),
                    sources: count,
                    contributed: gathered.parts.iter().map(|part| part - parts.start as u32).collect(),
                })
            }
            None if deadline - Instant::now() > budget / 2 => Err(Failure::Sources(count - got, count)),
            None => Err(Failure::Late(got, count)),
        }
    }

    /// On a store node: maps one page of a partition, and adds that to the pages before. Failures go to the log.
    pub async fn fold(&self, query: &[u8], before: Option<Bytes>, source: u32, content: Vec<u8>) -> Option<Bytes> {
        let mut slot = None;
        let folding =
            async {
                let (steps, instance) = (self.steps()?, self.instance(&mut slot, None).await?);
                let partial =
                    match call(&steps.map, instance, (query.to_vec(), Part { source, content })).await?.0 {
                        Ok(partial) => partial,
                        Err(why) => {
                            instance.store.data_mut().call.pen().lock().write(
                                LogLevel::Warning,
                                format_args!("partition {source} does not contribute: {why}"),
                            );
                            return Ok(None);
                        }
                    };
                let Some(before) = before else { return Ok(Some(partial)) };
                Ok(Some(call(&steps.reduce, instance, (query.to_vec(), before.into(), partial)).await?.0))
            };
        let outcome = self.metered(std::pin::pin!(folding)).await;
        self.end_step(outcome, slot)
    }

    pub async fn combine(&self, query: &[u8], one: Bytes, other: Bytes) -> Option<Bytes> {
        let mut slot = None;
        let reducing = async {
            let (steps, instance) = (self.steps()?, self.instance(&mut slot, None).await?);
            Ok(Some(call(&steps.reduce, instance, (query.to_vec(), one.into(), other.into())).await?.0))
        };
        let outcome = self.metered(std::pin::pin!(reducing)).await;
        self.end_step(outcome, slot)
    }

    fn end_step(&self, outcome: Result<Option<Vec<u8>>, Failure>, instance: Option<Instance>) -> Option<Bytes> {
        let bounded = |partial: Option<Vec<u8>>| match partial {
            Some(bytes) if bytes.len() > MAX_PARTIAL_BYTES => {
                Err(Failure::Reported("a partial result has more than 16 MiB".to_owned()))
            }
            partial => Ok(partial),
        };
        self.conclude(outcome.and_then(bounded), instance).ok()?.map(Into::into)
    }
}
