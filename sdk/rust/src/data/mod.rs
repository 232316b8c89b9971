//! The tables, buckets and indexes that the plugin lists in the site file.
//!
//! Each call counts as a subrequest. Cached output is purged when what was read for it changes.

mod bucket;
mod index;
mod table;

use std::fmt;

pub use self::bucket::{Bucket, Condition, Object, ObjectInfo};
pub use self::index::{FacetCount, Hit, Index, Query, Results};
pub use self::table::{Cell, Change, Outcome, Row, Table};
use crate::bindings::selvedge::plugin::data as host;

/// Each has a sentence that says more.
#[derive(Clone, Debug)]
pub enum DataError {
    /// The plugin does not list it or may not write to it, or a quota is used up.
    Denied(String),
    Missing(String),
    /// An object is not as a condition says.
    Conflict(String),
    Invalid(String),
    /// A write may or may not have been made.
    Unavailable(String),
}

impl From<host::Error> for DataError {
    fn from(error: host::Error) -> Self {
        match error {
            host::Error::Denied(why) => Self::Denied(why),
            host::Error::Missing(why) => Self::Missing(why),
            host::Error::Conflict(why) => Self::Conflict(why),
            host::Error::Invalid(why) => Self::Invalid(why),
            host::Error::Unavailable(why) => Self::Unavailable(why),
        }
    }
}

impl fmt::Display for DataError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Denied(why)
        | Self::Missing(why)
        | Self::Conflict(why)
        | Self::Invalid(why)
        | Self::Unavailable(why)) = self;
        why.fmt(f)
    }
}

impl std::error::Error for DataError {}

type Result<T> = std::result::Result<T, DataError>;

/// Which rows or objects to read, in the order of their keys' bytes. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Span {
    pub prefix: String,
    /// The first key that may be in it.
    pub start: String,
    /// The first key that is beyond it.
    pub end: Option<String>,
}

impl Span {
    pub fn prefix(prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..Self::default() }
    }

    /// Reads a page of up to `limit` whenever the last is used up. It ends after an error.
    fn pages<T>(
        self,
        limit: u32,
        read: impl Fn(&host::Span) -> Result<(Vec<T>, Option<String>)>,
    ) -> impl Iterator<Item = Result<T>> {
        let mut next = Some(host::Span { prefix: self.prefix, start: self.start, end: self.end, after: None, limit });
        let pages = std::iter::from_fn(move || {
            let span = next.take()?;
            Some(match read(&span) {
                Ok((items, after)) => {
                    next = after.is_some().then_some(host::Span { after, ..span });
                    items.into_iter().map(Ok).collect()
                }
                Err(error) => vec![Err(error)],
            })
        });
        pages.flatten()
    }
}
