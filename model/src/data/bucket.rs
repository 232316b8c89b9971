//! Objects, and changes to a bucket.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ensure;
use crate::names::{Digest, Invalid, Name};

/// Content is stored in chunks of up to this size.
pub const CHUNK_BYTES: usize = 4 << 20;
pub const MAX_RECORD_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ObjectInfo {
    pub name: String,
    pub size: u64,
    /// The SHA-256 digest of its only chunk, or else that of all its chunks' digests. An append changes it too.
    pub tag: Digest,
    pub content_type: String,
    pub cache_control: Option<String>,
    /// Seconds since 1970.
    pub modified: i64,
}

pub fn tag_of(chunks: &[Digest]) -> Digest {
    if let [only] = chunks { *only } else { Digest::of(chunks.iter().flat_map(|chunk| chunk.0).collect::<Vec<_>>()) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Absent,
    Present,
    Tag(Digest),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ObjectChange {
    pub name: String,
    /// Its content, as chunks that the bucket has. Without them, the object is deleted.
    pub chunks: Option<Vec<Digest>>,
    /// The default goes by the name's extension.
    pub content_type: Option<String>,
    pub cache_control: Option<String>,
    pub only_if: Option<Condition>,
}

/// It is made whole or not at all.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BucketChange {
    pub objects: Vec<ObjectChange>,
    /// The `version` that the bucket must still have.
    pub if_version: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct BucketChanged {
    /// Every change raises it.
    pub version: u64,
    /// The last object that it has written.
    pub last: Option<ObjectInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Appended {
    /// Where in the object the record starts.
    pub offset: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub name: Name,
    pub version: u64,
    /// Seconds since 1970.
    pub made: i64,
}

/// Names are relative paths, so that each can be a URL's path and a file's.
pub fn check_object_name(name: &str) -> Result<(), Invalid> {
    let is_valid = name.len() <= 1024
        && !name.contains(char::is_control)
        && name.split('/').all(|part| !matches!(part, "" | "." | ".."));
    ensure(is_valid, || {
        format!(
            "{:?} is no name for an object: that has up to 1,024 bytes, no control characters, and no empty, . or .. parts",
            format!("{name:.100}")
        )
    })
}

impl ObjectChange {
    pub fn check(&self) -> Result<(), Invalid> {
        check_object_name(&self.name)?;
        let is_field = |text: &String| text.len() <= 256 && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        ensure(self.content_type.iter().chain(&self.cache_control).all(is_field), || {
            "a content type or cache control has up to 256 printable ASCII characters".to_owned()
        })
    }
}
