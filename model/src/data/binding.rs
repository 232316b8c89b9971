//! How a site names the data that it uses.

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::names::{Invalid, Name};
use crate::values::{Abbreviated, Either, is_default, one_or_many};

/// A bucket, table or index that a plugin may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub write: bool,
    /// For a table: how long an edge may keep a row that it has read. A write ends that sooner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache_seconds: u32,
}

impl Abbreviated for Binding {
    const EXPECTED: &str = "a name in quotes, or a table with `name` and `write`";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Ok(Self { name: text.parse()?, write: false, cache_seconds: 0 })
    }
}

pub(crate) fn bindings<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Binding>, D::Error> {
    Ok(one_or_many(deserializer)?.into_iter().map(|Either(binding)| binding).collect())
}

/// A bucket in the place of an origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BucketRoute {
    pub name: Name,
    /// It goes before the path to make an object's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: String,
    /// What a path that ends in a slash stands for.
    #[serde(default = "index")]
    #[schema(default = "index.html")]
    pub index: String,
    /// The object to send with a 404.
    #[serde(default = "error_page")]
    #[schema(default = "404.html")]
    pub error_page: String,
    /// For a single-page application: the object to send with a 200 for a missing path that has no file extension.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallback: Option<String>,
    /// Serves the bucket as this snapshot has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: Option<Name>,
}

fn index() -> String {
    "index.html".to_owned()
}

fn error_page() -> String {
    "404.html".to_owned()
}

impl Abbreviated for BucketRoute {
    const EXPECTED: &str = "a bucket's name in quotes, or a table with `name`";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        let (prefix, fallback, snapshot) = Default::default();
        Ok(Self { name: text.parse()?, prefix, index: index(), error_page: error_page(), fallback, snapshot })
    }
}

pub(crate) fn bucket_route<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<BucketRoute>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(|Either(route)| route))
}
