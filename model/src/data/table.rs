//! Tables, their rows, and changes to those.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;
use utoipa::openapi::schema::{AnyOfBuilder, ObjectBuilder, Type};

use super::{MAX_PARTS, ensure};
use crate::names::{Invalid, Name};
use crate::values::number;

/// With all its versions. Each change writes it whole.
pub const MAX_ROW_BYTES: usize = 1 << 20;
pub const MAX_BATCH_ROWS: usize = 10_000;
/// The family of the columns whose names have no colon.
pub const MAIN_FAMILY: &str = "main";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TableSpec {
    /// There is always `main`.
    pub families: BTreeMap<Name, Family>,
    /// The row keys at which its tablets after the first begin, in order.
    pub splits: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Family {
    /// How many values each column keeps.
    #[serde(default = "number::<1>")]
    #[schema(default = 1)]
    pub versions: u32,
    /// How long a value lasts after it is written.
    pub ttl_seconds: Option<u32>,
    #[serde(default)]
    pub compress: bool,
}

impl Default for Family {
    fn default() -> Self {
        Self { versions: 1, ttl_seconds: None, compress: false }
    }
}

pub fn check_key(key: &str) -> Result<(), Invalid> {
    ensure((1..=1024).contains(&key.len()), || "a row's key has from 1 to 1,024 bytes".to_owned())
}

impl TableSpec {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        self.splits.iter().try_for_each(|key| check_key(key))?;
        ensure(self.splits.len() < MAX_PARTS && self.splits.is_sorted_by(|one, next| one < next), || {
            format!("splits are up to {} different keys, in order", MAX_PARTS - 1)
        })?;
        let is_valid = |family: &Family| (1..=1000).contains(&family.versions) && family.ttl_seconds != Some(0);
        ensure(self.families.len() <= 100 && self.families.values().all(is_valid), || {
            "a table has up to 100 families, each with 1 to 1,000 versions and a time to live above 0".to_owned()
        })
    }

    pub fn tablet_of(&self, key: &[u8]) -> usize {
        self.splits.partition_point(|start| start.as_bytes() <= key)
    }

    /// Of a column, which is `FAMILY:NAME`, or a name alone in the main family.
    pub fn family(&self, column: &str) -> Result<Family, Invalid> {
        ensure((1..=256).contains(&column.len()) && column != "key", || {
            "a column's name has from 1 to 256 bytes, and is not `key`".to_owned()
        })?;
        let find = |family: &str| self.families.iter().find(|(name, _)| name.as_str() == family).map(|(_, it)| *it);
        match column.split_once(':') {
            None => Ok(find(MAIN_FAMILY).unwrap_or_default()),
            Some((MAIN_FAMILY, name)) => {
                Err(Invalid(format!("write the column {column:?} without its family, as {name:?}")))
            }
            Some((family, _)) => find(family)
                .ok_or_else(|| Invalid(format!("the table has no family {family:?} for the column {column:?}"))),
        }
    }
}

/// Any bytes. JSON has them as text if they are UTF-8, and otherwise as `{"base64": "…"}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Value(pub Bytes);

impl Value {
    pub fn text(text: impl ToString) -> Self {
        Self(text.to_string().into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Encoded {
    base64: String,
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable().then(|| str::from_utf8(&self.0)) {
            None => serializer.serialize_bytes(&self.0),
            Some(Ok(text)) => serializer.serialize_str(text),
            Some(Err(_)) => Encoded { base64: BASE64_STANDARD.encode(&self.0) }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;
        impl<'de> Visitor<'de> for Forms {
            type Value = Value;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string, or an object with `base64`")
            }

            fn visit_str<E>(self, text: &str) -> Result<Value, E> {
                Ok(Value::text(text))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
                Ok(Value(Bytes::copy_from_slice(bytes)))
            }

            fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Value, A::Error> {
                let Encoded { base64 } = Encoded::deserialize(de::value::MapAccessDeserializer::new(object))?;
                BASE64_STANDARD.decode(base64).map(|bytes| Value(bytes.into())).map_err(de::Error::custom)
            }
        }
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(Forms)
        } else {
            deserializer.deserialize_bytes(Forms)
        }
    }
}

impl utoipa::PartialSchema for Value {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        let text = || ObjectBuilder::new().schema_type(Type::String);
        let bytes = ObjectBuilder::new().property("base64", text()).required("base64");
        utoipa::openapi::Schema::AnyOf(AnyOfBuilder::new().item(text()).item(bytes).build()).into()
    }
}

impl ToSchema for Value {}

/// With the newest value of each column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Row {
    pub key: String,
    pub cells: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Cell {
    pub column: String,
    /// Microseconds since 1970.
    pub time: u64,
    pub value: Value,
}

/// It is made whole or not at all, in the order of these fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RowChange {
    #[schema(required)]
    pub key: String,
    /// The values that columns must have, or null for none.
    pub expect: BTreeMap<String, Option<Value>>,
    /// Deletes all that the row has.
    pub clear: bool,
    /// Null deletes a column, with all its versions.
    pub set: BTreeMap<String, Option<Value>>,
    /// Adds to counters, which are decimal text and begin at 0.
    pub add: BTreeMap<String, i64>,
    /// For the values that it sets, in microseconds since 1970. The default makes each the newest.
    pub time: Option<u64>,
}

impl RowChange {
    pub fn check(&self, table: &TableSpec) -> Result<(), Invalid> {
        check_key(&self.key)?;
        self.expect
            .keys()
            .chain(self.set.keys())
            .chain(self.add.keys())
            .try_for_each(|column| table.family(column).map(drop))?;
        let bytes: usize =
            self.set.iter().map(|(column, value)| column.len() + value.as_ref().map_or(0, |it| it.0.len())).sum();
        ensure(bytes <= MAX_ROW_BYTES, || "a row has up to 1 MiB".to_owned())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RowOutcome {
    /// False if a column was not as expected, or there is a problem.
    pub applied: bool,
    /// The new values of those that it has added to.
    pub counters: BTreeMap<String, i64>,
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Imported {
    pub rows: u64,
}
