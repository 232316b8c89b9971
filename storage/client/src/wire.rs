//! What is asked of a store node, and what it answers. Both travel as postcard.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderName, StatusCode};
pub use selvedge_cache::range::Wanted;
use selvedge_model::data::{BucketChange, Hit, IndexSpec, ObjectInfo, Page, Query, RowChange, Span};
use selvedge_model::{Digest, Name, SiteId};
use selvedge_net::Refusal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Outcome;
use crate::tree::Branch;

/// It has the answer when the body has an object's content.
pub const ANSWER: HeaderName = HeaderName::from_static("selvedge-answer");
pub const MAX_MESSAGE_BYTES: usize = 96 << 20;
/// A page ends once it has so much.
pub const PAGE_BYTES: usize = 4 << 20;

fn garbled(error: postcard::Error) -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, format!("a store node's message cannot be read: {error}"))
}

pub fn encode(value: &impl Serialize) -> Outcome<Bytes> {
    postcard::to_allocvec(value).map(Into::into).map_err(garbled)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Outcome<T> {
    postcard::from_bytes(bytes).map_err(garbled)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub dataset: u64,
    pub part: u32,
    /// Of the assignment that the caller knows.
    pub number: u64,
    /// A site may cache what it makes of the answer.
    pub is_for_site: bool,
    pub ask: Ask,
}

/// Each says what it is answered with.
#[derive(Clone, Serialize, Deserialize)]
pub enum Ask {
    /// Usage.
    Usage,
    /// An optional row for each key.
    Rows(Vec<String>),
    /// A row's cells.
    History(String),
    /// A page of rows.
    Scan(Span, u32),
    /// A [`Listing`].
    List(Span, u32, Option<Name>),
    /// Snapshots.
    Snapshots,
    /// An optional [`Found`], and its content.
    Fetch(Fetch),
    /// The chunk's digest.
    Chunk(Bytes),
    /// One that is repeated with the same ID gets the first's outcome.
    Write(u128, Write),
    /// A [`Fed`].
    Feed(Box<Feed>),
    /// A [`Gathered`](crate::tree::Gathered).
    Gather(Box<Gather>),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Write {
    /// An outcome for each.
    Rows(Vec<RowChange>),
    /// The bucket's new version.
    Objects(BucketChange),
    /// The record's offset.
    Append {
        name: String,
        content_type: Option<String>,
        record: Bytes,
    },
    /// Those that are missing. The others are kept for a while, even if no object has them.
    Keep(Vec<Digest>),
    /// The snapshot.
    Snapshot(Name),
    DeleteSnapshot(Name),
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub page: Page<ObjectInfo>,
    /// The bucket's, from before it was read.
    pub version: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fetch {
    /// The first that exists is sent.
    pub names: Vec<String>,
    pub snapshot: Option<Name>,
    /// This and the conditions are for the first `plain` names only.
    pub range: Option<Wanted>,
    pub plain: usize,
    pub if_range: Option<String>,
    pub if_none_match: Vec<String>,
    pub is_head: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Found {
    /// Among the names.
    pub place: usize,
    pub info: ObjectInfo,
    pub portion: Portion,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Portion {
    Whole,
    /// It is empty if no byte is in the range.
    Part(std::ops::Range<u64>),
    Unchanged,
}

/// How far a shard has read one tablet of its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cursor {
    #[default]
    Start,
    /// It has the keys up to this one, as of that entry of the tablet's log or later.
    Scanning(u64, String),
    /// It has all entries up to this one, and so many keys of the next.
    Following(u64, usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Feed {
    pub index: IndexSpec,
    pub shard: u32,
    pub cursor: Cursor,
    /// If there is nothing new, the answer waits a while for it.
    pub waits: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Fed {
    /// The shard must drop all that it has from this tablet.
    pub is_anew: bool,
    /// Each key, with what is there now.
    pub documents: Vec<(String, Option<Document>)>,
    pub cursor: Cursor,
    pub is_current: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Document {
    pub title: String,
    pub text: String,
    pub facets: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gather {
    pub task: Task,
    pub branch: Branch<Name>,
    pub microseconds: u64,
}

/// What is done with each partition. Each says what its partial result is.
#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// [`Statistics`].
    Count(String),
    /// [`Ranked`]. Without statistics, the shard uses its own.
    Rank(Query, Option<Statistics>),
    /// A hit for each of the documents with these hashes.
    Show(String, Vec<u64>),
    /// Whatever the plugin makes of the partition.
    Plugin(PluginTask),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PluginTask {
    pub site: SiteId,
    /// Of the plugin's component and settings.
    pub plugin: Digest,
    pub query: Bytes,
    pub selection: Selection,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Selection {
    Rows(Span),
    /// Each shard's best.
    Hits(Query),
}

/// What BM25 needs, of the documents that have not been deleted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Statistics {
    pub documents: u64,
    /// By field.
    pub tokens: BTreeMap<u32, u64>,
    /// By field and word: how many documents have it.
    pub frequencies: BTreeMap<(u32, String), u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ranked {
    pub total: u64,
    /// The best first. Each is a score and the hash of a key, which also breaks ties.
    pub best: Vec<(f32, u64)>,
    /// By facet and value.
    pub counts: BTreeMap<(String, String), u64>,
    /// If there is only one shard, it shows the winners at once.
    pub shown: Vec<Hit>,
}

impl Ranked {
    pub fn keep_best(&mut self, count: usize) {
        self.best.sort_unstable_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
        self.best.truncate(count);
    }
}
