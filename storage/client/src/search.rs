//! A search: shared statistics, then each shard's best, then titles and snippets for the winners.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use selvedge_model::Invalid;
use selvedge_model::data::{FacetCount, Hit, IndexSpec, Query, Results, Spec, hash, needed, quality};
use selvedge_net::Refusal;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::wire::{Ranked, Statistics, Task, decode, encode};
use crate::{Gathering, Handle, Outcome, Reducer, invalid};

const FACET_VALUES: usize = 100;

pub struct SearchReducer<'a>(pub &'a Task);

fn combine<T: Serialize + DeserializeOwned>(one: &[u8], other: &[u8], add: impl FnOnce(&mut T, T)) -> Option<Bytes> {
    let mut sum = decode(one).ok()?;
    add(&mut sum, decode(other).ok()?);
    encode(&sum).ok()
}

fn add_counts<K: Ord>(sums: &mut BTreeMap<K, u64>, more: BTreeMap<K, u64>) {
    more.into_iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
}

#[async_trait]
impl Reducer for SearchReducer<'_> {
    async fn reduce(&self, one: Bytes, other: Bytes) -> Option<Bytes> {
        match self.0 {
            Task::Count(_) => combine(&one, &other, |sum: &mut Statistics, more| {
                sum.documents += more.documents;
                add_counts(&mut sum.tokens, more.tokens);
                add_counts(&mut sum.frequencies, more.frequencies);
            }),
            Task::Rank(query, _) => combine(&one, &other, |sum: &mut Ranked, more| {
                sum.total += more.total;
                sum.best.extend(more.best);
                sum.keep_best((query.offset + query.limit) as usize);
                add_counts(&mut sum.counts, more.counts);
            }),
            Task::Show(..) => combine(&one, &other, Vec::<Hit>::extend),
            Task::Plugin(_) => None,
        }
    }
}

impl Handle {
    pub fn index(&self) -> Outcome<&IndexSpec> {
        let Spec::Index(index) = &self.dataset.spec else { return Err(invalid(Invalid("it is no index".to_owned()))) };
        Ok(index)
    }

    pub async fn search(&self, query: Query) -> Outcome<Results> {
        query.check(self.index()?).map_err(invalid)?;
        let (count, end) = (self.dataset.parts.len(), Instant::now() + Duration::from_millis(query.deadline_ms.into()));
        let (mut shards, least): (BTreeSet<_>, _) = ((0..count).collect(), needed(query.quality, count));
        // A shard that misses one round is left out of the others. A round may take most of the time that is left.
        let mut round = async |task: Task, only: Option<BTreeSet<usize>>, share: f32| {
            let (asked, budget) = (only.unwrap_or_else(|| shards.clone()), (end - Instant::now()).mul_f32(share));
            let gathered = Gathering { handle: self, task: &task, reducer: &SearchReducer(&task) }
                .run(asked.clone(), budget)
                .await;
            shards.retain(|shard| !asked.contains(shard) || gathered.parts.binary_search(&(*shard as u32)).is_ok());
            let why = || {
                format!(
                    "only {} of the {count} shards of the index {} have answered: it may still be being built",
                    shards.len(),
                    self.dataset.name
                )
            };
            if shards.len() < least {
                Err(Refusal::new(StatusCode::GATEWAY_TIMEOUT, why()))
            } else {
                Ok(gathered.total)
            }
        };
        let statistics = if count > 1 { round(Task::Count(query.text.clone()), None, 0.5).await? } else { None };
        let task = Task::Rank(query.clone(), statistics.map(|total| decode(&total)).transpose()?);
        let ranked = round(task, None, if count > 1 { 0.8 } else { 1.0 }).await?;
        let Ranked { total, best, counts, mut shown } =
            ranked.map(|total| decode(&total)).transpose()?.unwrap_or_default();
        let winners = best.get(query.offset as usize..).unwrap_or_default();
        if count > 1 && !winners.is_empty() {
            let task = Task::Show(query.text.clone(), winners.iter().map(|(_, hash)| *hash).collect());
            let holders = winners.iter().map(|(_, hash)| (hash % count as u64) as usize).collect();
            shown = round(task, Some(holders), 1.0).await?.map(|total| decode(&total)).transpose()?.unwrap_or_default();
        }
        let mut shown: BTreeMap<_, _> = shown.into_iter().map(|hit| (hash(&hit.key), hit)).collect();
        let hits =
            winners.iter().filter_map(|(score, hash)| Some(Hit { score: *score, ..shown.remove(hash)? })).collect();
        let mut facets: BTreeMap<_, _> = query.facets.iter().map(|name| (name.clone(), Vec::new())).collect();
        counts
            .into_iter()
            .for_each(|((name, value), count)| facets.entry(name).or_default().push(FacetCount { value, count }));
        for values in facets.values_mut() {
            values.sort_by_key(|it| std::cmp::Reverse(it.count));
            values.truncate(FACET_VALUES);
        }
        Ok(Results { total, hits, facets, quality: quality(shards.len(), count) })
    }
}
