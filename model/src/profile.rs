//! A site's profile: the few things about a visitor that plugins may customise their output by.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Invalid, Name, written_as_text};
use crate::values::{Abbreviated, ClientKey, one_or_many};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileField {
    pub from: Fact,
    /// The only values that plugins see, which bounds the cached copies. Any other counts as none.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub values: Vec<String>,
    /// For a field from a table: the cookie or header that has the key of the visitor's row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<ClientKey>,
}

impl Abbreviated for ProfileField {
    const EXPECTED: &str = "a fact in quotes, or a table with `from` and `values`";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Ok(Self { from: text.parse()?, values: Vec::new(), key: None })
    }
}

/// Where a profile field gets its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    Device,
    Country,
    Language,
    Formats,
    SaveData,
    Cookie(String),
    Header(HeaderName),
    /// A table, and a column.
    Cell(Name, String),
}
written_as_text!(Fact, "device, country, language, formats, save-data, cookie:NAME, header:NAME or table:NAME/COLUMN");

impl Fact {
    /// Every site has a field for each of these, under this name.
    pub const BUILT_IN: [(&str, Fact); 5] = [
        ("device", Fact::Device),
        ("country", Fact::Country),
        ("language", Fact::Language),
        ("formats", Fact::Formats),
        ("save-data", Fact::SaveData),
    ];
}

impl FromStr for Fact {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (kind, name) = text.split_once(':').map_or((text, ""), |(kind, name)| (kind, name.trim()));
        let fact = match (kind.trim().to_ascii_lowercase().as_str(), name) {
            (kind, "") => Self::BUILT_IN.into_iter().find(|(known, _)| *known == kind).map(|(_, fact)| fact),
            ("cookie", name) => Some(Self::Cookie(name.to_owned())),
            ("header", name) => name.parse().ok().map(Self::Header),
            ("table", cell) => cell
                .split_once('/')
                .and_then(|(table, column)| Some(Self::Cell(table.parse().ok()?, column.to_owned()))),
            _ => None,
        };
        let known = Self::BUILT_IN.map(|(name, _)| name).join(", ");
        fact.ok_or_else(|| {
            Invalid(format!("{text:?} is not one of {known}, cookie:NAME, header:NAME and table:NAME/COLUMN"))
        })
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cell(table, column) => write!(f, "table:{table}/{column}"),
            own => Self::BUILT_IN.iter().filter(|(_, fact)| fact == own).try_for_each(|(name, _)| name.fmt(f)),
        }
    }
}
