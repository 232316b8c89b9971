//! One replica of one shard of an index.

pub mod documents;
mod follow;
mod query;
mod rank;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use parking_lot::RwLock;
use selvedge_model::data::{Hit, IndexSpec, Query, Usage, hash};
use selvedge_store_client::wire::{Document, Ranked, Statistics, Task, encode};
use tantivy::directory::MmapDirectory;
use tantivy::index::SegmentId;
use tantivy::schema::{
    FAST, Field, INDEXED, IndexRecordOption, STORED, STRING, Schema, TextFieldIndexing, TextOptions, Value,
};
use tantivy::snippet::SnippetGenerator;
use tantivy::tokenizer::{AsciiFoldingFilter, LowerCaser, RemoveLongFilter, SimpleTokenizer, Stemmer, TextAnalyzer};
use tantivy::{DocAddress, DocSet, Index, IndexReader, ReloadPolicy, Searcher, TERMINATED, TantivyDocument, Term};

/// In the order of the schema.
const KEY: Field = Field::from_field_id(0);
const HASH: Field = Field::from_field_id(1);
const TABLET: Field = Field::from_field_id(2);
const TITLE: Field = Field::from_field_id(3);
const TEXT: Field = Field::from_field_id(4);
/// Each is a facet's name, a NUL and a value.
const FACETS: Field = Field::from_field_id(5);
const SNIPPET_CHARACTERS: usize = 200;

pub struct Shard {
    index: Index,
    reader: IndexReader,
    words: TextAnalyzer,
    is_alone: bool,
    view: RwLock<Arc<View>>,
}

/// The shard as of one commit.
struct View {
    searcher: Searcher,
    /// By segment and its number of deleted documents: the lengths of the others' titles and texts.
    lengths: HashMap<(SegmentId, u32), [u64; 2]>,
    bytes: u64,
}

fn schema() -> Schema {
    let (mut schema, indexing) = (Schema::builder(), TextFieldIndexing::default().set_tokenizer("words"));
    let words = TextOptions::default()
        .set_stored()
        .set_indexing_options(indexing.set_index_option(IndexRecordOption::WithFreqsAndPositions));
    schema.add_text_field("key", STRING | STORED);
    schema.add_u64_field("hash", INDEXED | FAST);
    schema.add_u64_field("tablet", INDEXED);
    schema.add_text_field("title", words.clone());
    schema.add_text_field("text", words);
    schema.add_text_field("facets", STRING | STORED | FAST);
    schema.build()
}

fn analyzer(language: Option<&str>) -> Result<TextAnalyzer> {
    let plain = TextAnalyzer::builder(SimpleTokenizer::default())
        .filter(RemoveLongFilter::limit(80))
        .filter(LowerCaser)
        .filter(AsciiFoldingFilter);
    let Some(language) = language else { return Ok(plain.build()) };
    let language = serde_json::from_value((language[..1].to_ascii_uppercase() + &language[1..]).into())?;
    Ok(plain.filter(Stemmer::new(language)).build())
}

/// A letter and its accent may come as two characters, between which a word would be split.
fn composed(text: &str) -> String {
    icu_normalizer::ComposingNormalizer::new_nfc().normalize(text).into_owned()
}

fn document(key: &str, tablet: usize, Document { title, text, facets }: Document) -> TantivyDocument {
    let mut document = tantivy::doc!(KEY => key, HASH => hash(key), TABLET => tablet as u64, TITLE => composed(&title), TEXT => composed(&text));
    facets.iter().for_each(|(name, value)| document.add_text(FACETS, format!("{name}\0{value}")));
    document
}

impl View {
    fn new(searcher: Searcher, before: Option<&Self>) -> Result<Self> {
        let mut lengths = HashMap::new();
        for segment in searcher.segment_readers() {
            let id = (segment.segment_id(), segment.num_deleted_docs());
            let length = |field| {
                segment
                    .get_fieldnorms_reader(field)
                    .map(|norms| segment.doc_ids_alive().map(|doc| u64::from(norms.fieldnorm(doc))).sum())
            };
            let known = before.and_then(|before| before.lengths.get(&id).copied());
            lengths.insert(id, if let Some(known) = known { known } else { [length(TITLE)?, length(TEXT)?] });
        }
        Ok(Self { bytes: searcher.space_usage()?.total().get_bytes(), searcher, lengths })
    }

    /// Deleted documents do not count, so that replicas and shards agree however their segments have been merged.
    fn statistics(&self, query: &dyn tantivy::query::Query) -> Result<Statistics> {
        let (mut terms, mut frequencies) = (Vec::new(), BTreeMap::new());
        query.query_terms(&mut |term, _| terms.extend([TITLE, TEXT].contains(&term.field()).then_some(term)));
        for term in terms {
            let of_segment = |segment: &tantivy::SegmentReader| {
                let postings = segment.inverted_index(term.field())?.read_postings(term, IndexRecordOption::Basic)?;
                anyhow::Ok(postings.map_or(0, |it| {
                    segment.alive_bitset().map_or(it.doc_freq(), |alive| it.doc_freq_given_deletes(alive))
                }))
            };
            let count = self
                .searcher
                .segment_readers()
                .iter()
                .map(|segment| of_segment(segment).map(u64::from))
                .sum::<Result<_>>()?;
            frequencies.insert(rank::name_of(term), count);
        }
        let total = |at: usize| self.lengths.values().map(|lengths| lengths[at]).sum();
        Ok(Statistics {
            documents: self.searcher.num_docs(),
            tokens: [(TITLE.field_id(), total(0)), (TEXT.field_id(), total(1))].into(),
            frequencies,
        })
    }

    fn find(&self, hash: u64) -> Result<Option<TantivyDocument>> {
        for (segment, ordinal) in self.searcher.segment_readers().iter().zip(0..) {
            let Some(mut postings) = segment
                .inverted_index(HASH)?
                .read_postings(&Term::from_field_u64(HASH, hash), IndexRecordOption::Basic)?
            else {
                continue;
            };
            while postings.doc() != TERMINATED {
                if !segment.is_deleted(postings.doc()) {
                    return Ok(Some(self.searcher.doc(DocAddress::new(ordinal, postings.doc()))?));
                }
                postings.advance();
            }
        }
        Ok(None)
    }

    fn show(&self, query: &dyn tantivy::query::Query, winners: impl Iterator<Item = (f32, u64)>) -> Result<Vec<Hit>> {
        let (mut snippets, mut hits) = (SnippetGenerator::create(&self.searcher, query, TEXT)?, Vec::new());
        snippets.set_max_num_chars(SNIPPET_CHARACTERS);
        for (score, hash) in winners {
            let Some(document) = self.find(hash)? else { continue };
            let text = |field| document.get_first(field).and_then(|value| value.as_str()).unwrap_or_default();
            let mut snippet = snippets.snippet(text(TEXT));
            snippet.set_snippet_prefix_postfix("<mark>", "</mark>");
            let start = || {
                text(TEXT)
                    .chars()
                    .take(SNIPPET_CHARACTERS)
                    .collect::<String>()
                    .replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('>', "&gt;")
            };
            let facets = document.get_all(FACETS).filter_map(|value| value.as_str()?.split_once('\0'));
            hits.push(Hit {
                key: text(KEY).to_owned(),
                score,
                title: text(TITLE).to_owned(),
                snippet: if snippet.is_empty() { start() } else { snippet.to_html() },
                facets: facets.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            });
        }
        Ok(hits)
    }
}

impl Shard {
    fn open(folder: &Path, spec: &IndexSpec) -> Result<Self> {
        selvedge_link::storage::create_dir(folder)?;
        let (index, words) =
            (Index::open_or_create(MmapDirectory::open(folder)?, schema())?, analyzer(spec.language.as_deref())?);
        index.tokenizers().register("words", words.clone());
        let reader: IndexReader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        let view = RwLock::new(Arc::new(View::new(reader.searcher(), None)?));
        Ok(Self { index, reader, words, is_alone: spec.shards == 1, view })
    }

    fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }

    fn reload(&self) -> Result<()> {
        self.reader.reload()?;
        let view = View::new(self.reader.searcher(), Some(&self.view()))?;
        *self.view.write() = Arc::new(view);
        Ok(())
    }

    pub fn usage(&self) -> Usage {
        let view = self.view();
        Usage { count: view.searcher.num_docs(), bytes: view.bytes }
    }

    fn rank(&self, asked: &Query, shared: Option<&Statistics>, shows: bool) -> Result<Ranked> {
        let (view, query) = (self.view(), query::build(&self.words, &asked.text, &asked.filters));
        let own = if shared.is_none() { view.statistics(&query)? } else { Statistics::default() };
        let mut ranked = rank::rank(&view.searcher, &query, asked, shared.unwrap_or(&own))?;
        if shows {
            ranked.shown = view.show(&query, ranked.best.iter().skip(asked.offset as usize).copied())?;
        }
        Ok(ranked)
    }

    /// By its own statistics.
    pub fn best(&self, asked: &Query) -> Result<Vec<Hit>> {
        Ok(self.rank(asked, None, true)?.shown)
    }

    pub fn perform(&self, task: &Task) -> Result<Bytes> {
        let words = |text| query::build(&self.words, text, &BTreeMap::new());
        Ok(match task {
            Task::Count(text) => encode(&self.view().statistics(&words(text))?)?,
            Task::Rank(asked, shared) => encode(&self.rank(asked, shared.as_ref(), self.is_alone)?)?,
            Task::Show(text, hashes) => {
                encode(&self.view().show(&words(text), hashes.iter().map(|hash| (0.0, *hash)))?)?
            }
            Task::Plugin(_) => bail!("that is a plugin's task"),
        })
    }
}
