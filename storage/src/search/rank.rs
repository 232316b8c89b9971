//! Scoring a shard's documents by statistics that it is given, and counting them and their facets.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use anyhow::Result;
use selvedge_model::data::Query;
use selvedge_store_client::wire::{Ranked, Statistics};
use tantivy::query::{Bm25StatisticsProvider, EnableScoring};
use tantivy::schema::Field;
use tantivy::{Searcher, Term};

/// Of each facet, a shard passes on only its most frequent values.
const MAX_VALUES: usize = 1000;
/// The order of a sum depends on the shard, and its last bits on that order.
const SIGNIFICANT: u32 = !0xff;

struct Given<'a>(&'a Statistics);

pub fn name_of(term: &Term) -> (u32, String) {
    (term.field().field_id(), term.value().as_str().unwrap_or_default().to_owned())
}

impl Bm25StatisticsProvider for Given<'_> {
    fn total_num_tokens(&self, field: Field) -> tantivy::Result<u64> {
        Ok(self.0.tokens.get(&field.field_id()).copied().unwrap_or(0).max(1))
    }

    fn total_num_docs(&self) -> tantivy::Result<u64> {
        Ok(self.0.documents.max(1))
    }

    fn doc_freq(&self, term: &Term) -> tantivy::Result<u64> {
        Ok(self.0.frequencies.get(&name_of(term)).copied().unwrap_or(0).min(self.0.documents))
    }
}

pub fn rank(
    searcher: &Searcher,
    query: &dyn tantivy::query::Query,
    asked: &Query,
    statistics: &Statistics,
) -> Result<Ranked> {
    let weight = query.weight(EnableScoring::enabled_from_statistics_provider(&Given(statistics), searcher))?;
    let (wanted, mut ranked) = ((asked.offset + asked.limit) as usize, Ranked::default());
    // The worst is on top.
    let (mut best, mut counts) =
        (BinaryHeap::<(Reverse<u32>, u64)>::with_capacity(wanted + 1), HashMap::<String, u64>::new());
    for segment in searcher.segment_readers() {
        let (hashes, alive) = (segment.fast_fields().u64("hash")?, segment.alive_bitset());
        let facets = if asked.facets.is_empty() { None } else { segment.fast_fields().str("facets")? };
        let (mut by_ordinal, mut least) = (vec![0_u64; facets.as_ref().map_or(0, |column| column.num_terms())], 0);
        weight.for_each(segment, &mut |doc, score| {
            if alive.is_some_and(|alive| alive.is_deleted(doc)) {
                return;
            }
            ranked.total += 1;
            facets
                .iter()
                .flat_map(|column| column.term_ords(doc))
                .for_each(|ordinal| by_ordinal[ordinal as usize] += 1);
            let score = score.max(0.0).to_bits() & SIGNIFICANT;
            if score >= least {
                best.push((Reverse(score), hashes.first(doc).unwrap_or(0)));
                if best.len() > wanted {
                    least = best.pop().map_or(0, |(Reverse(worst), _)| worst);
                }
            }
        })?;
        for (column, name) in facets.iter().flat_map(|column| asked.facets.iter().map(move |name| (column, name))) {
            let mut values = column.dictionary().prefix_range(format!("{name}\0")).into_stream()?;
            while values.advance() {
                let count = std::mem::take(&mut by_ordinal[values.term_ord() as usize]);
                (count > 0)
                    .then(|| *counts.entry(String::from_utf8_lossy(values.key()).into_owned()).or_default() += count);
            }
        }
    }
    for name in &asked.facets {
        let own = counts
            .iter()
            .filter_map(|(key, count)| Some((Reverse(*count), key.strip_prefix(name)?.strip_prefix('\0')?)));
        let mut own: Vec<_> = own.collect();
        own.sort_unstable();
        ranked.counts.extend(
            own.into_iter().take(MAX_VALUES).map(|(Reverse(count), value)| ((name.clone(), value.to_owned()), count)),
        );
    }
    ranked.best = best.into_iter().map(|(Reverse(score), hash)| (f32::from_bits(score), hash)).collect();
    ranked.keep_best(wanted);
    Ok(ranked)
}
