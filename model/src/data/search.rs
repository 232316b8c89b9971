//! Search indexes, queries and their results.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DataName, Kind, MAX_PARTS, ensure};
use crate::names::{Invalid, Name};

/// Those whose words are reduced to their stems.
pub const LANGUAGES: &str = "arabic danish dutch english finnish french german greek hungarian italian norwegian \
    portuguese romanian russian spanish swedish tamil turkish";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IndexSpec {
    /// It follows one of these.
    pub bucket: Option<Name>,
    pub table: Option<Name>,
    /// Only the objects or rows whose names start with it.
    pub prefix: String,
    /// For a table: the column that is a result's title, and those that are its text.
    pub title: Option<String>,
    pub text: Vec<String>,
    /// For a table: the columns to filter and count by. A bucket has `type` and `folder`.
    pub facets: Vec<String>,
    /// Such as `english`. Without one, words match only as they are written, apart from case and accents.
    pub language: Option<String>,
    pub shards: u32,
    /// As far as there are store nodes for them.
    pub replicas: u32,
}

impl Default for IndexSpec {
    fn default() -> Self {
        let (bucket, table, prefix, title, text, facets, language) = Default::default();
        Self { bucket, table, prefix, title, text, facets, language, shards: 1, replicas: 2 }
    }
}

impl IndexSpec {
    pub fn source(&self) -> Option<DataName> {
        self.bucket
            .as_ref()
            .map(|name| Kind::Bucket.named(name))
            .xor(self.table.as_ref().map(|name| Kind::Table.named(name)))
    }

    pub fn columns(&self) -> impl Iterator<Item = &String> {
        self.title.iter().chain(&self.text).chain(&self.facets)
    }

    pub fn has_facet(&self, name: &str) -> bool {
        if self.bucket.is_some() {
            ["type", "folder"].contains(&name)
        } else {
            self.facets.iter().any(|own| own == name)
        }
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let faults = [
            (self.source().is_none(), "an index follows either a bucket or a table".to_owned()),
            (
                self.bucket.is_some() && self.columns().next().is_some(),
                "title, text and facets are for an index of a table".to_owned(),
            ),
            (
                self.table.is_some() && self.title.is_none() && self.text.is_empty(),
                "say which columns to search, with title or text".to_owned(),
            ),
            (
                self.columns().count() > 50 || self.prefix.len() > 1024,
                "an index has up to 50 columns, and a prefix of up to 1,024 bytes".to_owned(),
            ),
            (
                !(1..=MAX_PARTS).contains(&(self.shards as usize)) || !(1..=5).contains(&self.replicas),
                format!("an index has 1 to {MAX_PARTS} shards, and 1 to 5 replicas"),
            ),
            (
                self.language.as_ref().is_some_and(|own| !LANGUAGES.split(' ').any(|known| known == own)),
                format!("the languages are {}", LANGUAGES.replace(' ', ", ")),
            ),
        ];
        faults.into_iter().try_for_each(|(applies, why)| ensure(!applies, || why))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    /// Words and "phrases" that must all occur. `OR` between two allows either, and `-` before one forbids it.
    pub text: String,
    /// For each of these facets, a result has one of the values.
    pub filters: BTreeMap<String, Vec<String>>,
    /// Those whose values are counted.
    pub facets: Vec<String>,
    pub offset: u32,
    pub limit: u32,
    /// The share of the shards that must contribute.
    pub quality: f64,
    pub deadline_ms: u32,
}

impl Default for Query {
    fn default() -> Self {
        let (text, filters, facets) = Default::default();
        Self { text, filters, facets, offset: 0, limit: 10, quality: 1.0, deadline_ms: 5000 }
    }
}

impl Query {
    pub fn check(&self, index: &IndexSpec) -> Result<(), Invalid> {
        let unknown = self.filters.keys().chain(&self.facets).find(|name| !index.has_facet(name));
        unknown.map_or(Ok(()), |name| Err(Invalid(format!("the index has no facet {:?}", format!("{name:.100}")))))?;
        let faults = [
            (self.text.len() > 1024, "a query has up to 1,024 bytes"),
            (
                self.filters.values().flatten().count() > 100 || self.facets.len() > 50,
                "a query has up to 100 values in its filters, and 50 facets",
            ),
            (self.limit > 100 || self.offset > 10_000, "the limit is at most 100, and the offset at most 10,000"),
            (
                !(0.0..=1.0).contains(&self.quality) || !(1..=60_000).contains(&self.deadline_ms),
                "the quality is from 0 to 1, and the deadline from 1 to 60,000 ms",
            ),
        ];
        faults.into_iter().try_for_each(|(applies, why)| ensure(!applies, || why.to_owned()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hit {
    /// The row's key or the object's name.
    pub key: String,
    pub score: f32,
    pub title: String,
    /// HTML: escaped text, with `<mark>` around what has matched.
    pub snippet: String,
    pub facets: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FacetCount {
    pub value: String,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Results {
    pub total: u64,
    pub hits: Vec<Hit>,
    /// For each, its 100 most frequent values.
    pub facets: BTreeMap<String, Vec<FacetCount>>,
    /// The share of the shards that have contributed.
    pub quality: f64,
}
