//! How a URL's variants lie on disk. A change here needs a new `FORMAT` in `disk.rs`.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::object::{Content, Facts, Head, Object};
use crate::status::Status;

#[derive(Serialize, Deserialize)]
struct Variant<'a, F> {
    facts: F,
    #[serde(borrow)]
    fields: Vec<(&'a str, Raw<'a>)>,
    /// The content, or the length of content that is in slices.
    content: Result<Raw<'a>, u64>,
}

/// Serde would otherwise write bytes one at a time.
#[derive(Deserialize)]
struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

/// As many of the newest variants as fit into `limit` bytes.
pub(super) fn encode(objects: &[Object], mut limit: usize) -> Bytes {
    let fitting =
        objects.iter().take_while(|object| limit.checked_sub(object.bytes()).map(|left| limit = left).is_some());
    let variants = fitting.map(|object| Variant {
        facts: &object.head.facts,
        fields: object.head.fields().map(|(name, value)| (name.as_str(), Raw(value.as_bytes()))).collect(),
        content: match &object.content {
            Content::Whole(bytes) => Ok(Raw(bytes)),
            Content::Sliced { length, .. } => Err(length.unwrap_or_default()),
        },
    });
    postcard::to_allocvec(&variants.collect::<Vec<_>>()).unwrap_or_default().into()
}

/// Fields and content stay slices of `record`.
pub(super) fn decode(record: Bytes, status: &Status) -> Option<SmallVec<[Object; 1]>> {
    let object = |Variant { facts, fields, content }: Variant<'_, Facts>| {
        let field = |(name, Raw(value)): (&str, Raw<'_>)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::from_maybe_shared(record.slice_ref(value)).ok()?))
        };
        let fields = fields.into_iter().map(field).collect::<Option<Vec<_>>>()?;
        let content = match content {
            Ok(Raw(bytes)) => Content::Whole(record.slice_ref(bytes)),
            Err(length) => Content::Sliced { length: Some(length), spool: Weak::new() },
        };
        Some(Object { head: Arc::new(Head::new(facts, fields.into_iter(), status)), content })
    };
    postcard::from_bytes::<Vec<_>>(&record).ok()?.into_iter().map(object).collect()
}
