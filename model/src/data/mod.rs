//! Customers' data: buckets, tables and search indexes, and the store nodes that each is assigned to.

mod binding;
mod bucket;
mod search;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::binding::{Binding, BucketRoute};
pub(crate) use self::binding::{bindings, bucket_route};
pub use self::bucket::*;
pub use self::search::*;
pub use self::table::*;
use crate::names::{Digest, Invalid, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Bucket,
    Table,
    Index,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ["bucket", "table", "index"][*self as usize].fmt(f)
    }
}

impl Kind {
    pub fn named(self, name: &Name) -> DataName {
        DataName { kind: self, name: name.clone() }
    }
}

/// It is unique within a tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DataName {
    pub kind: Kind,
    pub name: Name,
}

impl fmt::Display for DataName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Which part of a dataset a response was made from, or a write has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    /// Every response has this, for changes too large to list.
    All,
    /// Every change has this, for scans and searches.
    Any,
    /// The hash of a row's key or an object's name.
    Key(u64),
}

impl Subject {
    pub fn key(key: &str) -> Self {
        Self::Key(hash(key))
    }
}

/// The same in every release.
pub fn hash(key: &str) -> u64 {
    Digest::of(key).0[..8].iter().fold(0, |hash, byte| (hash << 8) | u64::from(*byte))
}

impl DataName {
    /// The cache tag.
    pub fn tag(&self, subject: Subject) -> String {
        let Self { kind, name } = self;
        match subject {
            Subject::All => format!("@{kind}/{name}"),
            Subject::Any => format!("@{kind}/{name}/any"),
            Subject::Key(hash) => format!("@{kind}/{name}/{hash:x}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spec {
    Bucket,
    Table(TableSpec),
    Index(IndexSpec),
}

impl Spec {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Bucket => Kind::Bucket,
            Self::Table(_) => Kind::Table,
            Self::Index(_) => Kind::Index,
        }
    }

    /// How many tablets or shards it has, and on how many nodes each should be.
    pub fn shape(&self) -> (usize, usize) {
        match self {
            Self::Bucket => (1, 1),
            Self::Table(table) => (table.splits.len() + 1, 1),
            Self::Index(index) => (index.shards as usize, index.replicas as usize),
        }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        match self {
            Self::Bucket => Ok(()),
            Self::Table(table) => table.check(),
            Self::Index(index) => index.check(),
        }
    }
}

pub const MAX_PARTS: usize = 512;

/// A tablet's owner, or a shard's replicas. It never expires, and each new one has a higher number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub number: u64,
    pub nodes: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dataset {
    pub tenant: Name,
    pub name: Name,
    /// Tells it from an earlier one of the same name.
    pub id: u64,
    /// The [`Home`] that has its content.
    pub home: u64,
    pub spec: Spec,
    pub parts: Vec<Assignment>,
    /// It is kept until its content has been erased.
    pub is_deleted: bool,
}

impl Dataset {
    pub fn data_name(&self) -> DataName {
        self.spec.kind().named(&self.name)
    }
}

/// The object store that a store node uses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    /// From a mark in it.
    pub id: u64,
    /// Its addresses on the operator's network, which no site may reach.
    pub closed: Vec<SocketAddr>,
}

/// What a store node adds to its report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreReport {
    /// By tenant.
    pub bytes: BTreeMap<Name, u64>,
    /// The numbers of its assignments for which it has found a newer one in the object store, as after a restore.
    pub outnumbered: BTreeSet<u64>,
    /// Deleted datasets whose content is gone.
    pub erased: BTreeSet<u64>,
}

/// From a store node to the control plane, for the sites that bind the dataset.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Changed {
    pub tenant: Name,
    pub name: DataName,
    pub subjects: BTreeSet<Subject>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DatasetStatus {
    pub name: Name,
    pub table: Option<TableSpec>,
    pub index: Option<IndexSpec>,
    /// Its tablets or shards.
    pub parts: Vec<PartStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PartStatus {
    pub nodes: Vec<Name>,
    /// Absent in lists, and while it is moving or being built.
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// Objects, rows or documents.
    pub count: u64,
    pub bytes: u64,
}

/// How partial results travel to the node that has asked for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// Flat for few nodes, and an adaptive tree for many.
    #[default]
    Auto,
    Flat,
    FixedTree,
    AdaptiveTree,
}

/// How many of `sources` must contribute. A tenth is not exact in binary, so a hair less than the share will do.
pub fn needed(quality: f64, sources: usize) -> usize {
    (quality * sources as f64 - 1e-9).ceil() as usize
}

/// The share that has contributed, rounded down to thousandths.
pub fn quality(contributed: usize, sources: usize) -> f64 {
    (contributed * 1000).checked_div(sources).unwrap_or(1000) as f64 / 1000.0
}

/// Which rows or objects to read, in the order of their keys' bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub prefix: String,
    /// The first key that may be in it.
    pub start: String,
    /// The first key that is beyond it.
    pub end: Option<String>,
}

impl Span {
    /// Leaves out `key` and all before it.
    #[must_use]
    pub fn after(self, key: Option<&str>) -> Self {
        Self { start: key.map(|key| format!("{key}\0")).unwrap_or_default().max(self.start), ..self }
    }

    /// Its lowest key, and the first beyond it. No text has a byte 0xff.
    pub fn bounds(&self) -> std::ops::Range<Vec<u8>> {
        let past = [self.prefix.as_bytes(), &[0xff]].concat();
        let end = self.end.as_ref().map_or(past.clone(), |end| past.min(end.clone().into()));
        self.start.as_str().max(&self.prefix).into()..end
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// If there may be more, the key that they come after.
    pub next: Option<String>,
}

pub(crate) fn ensure(holds: bool, why: impl FnOnce() -> String) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(why())) }
}
