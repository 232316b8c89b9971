//! The small values of a site file. Each is checked when it is read.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use http::{HeaderName, HeaderValue, Method};
use ipnet::IpNet;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::glob::Glob;
use crate::names::{Invalid, written_as_text};

/// A list, which may be written as its only member.
pub fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct Members<T>(std::marker::PhantomData<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for Members<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string or a list in square brackets")
        }

        fn visit_str<E: serde::de::Error>(self, only: &str) -> Result<Vec<T>, E> {
            T::deserialize(only.into_deserializer()).map(|only| vec![only])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, members: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(members))
        }
    }
    deserializer.deserialize_any(Members(std::marker::PhantomData))
}

/// A table that may be written as the text of its main key.
pub(crate) trait Abbreviated: Sized {
    const EXPECTED: &str;

    fn from_text(text: &str) -> Result<Self, Invalid>;
}

/// Reads either form.
pub(crate) struct Either<T>(pub T);

impl<'de, T: Abbreviated + Deserialize<'de>> Deserialize<'de> for Either<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms<T>(std::marker::PhantomData<T>);
        impl<'de, T: Abbreviated + Deserialize<'de>> Visitor<'de> for Forms<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(T::EXPECTED)
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
                T::from_text(text).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(table))
            }
        }
        deserializer.deserialize_any(Forms(std::marker::PhantomData)).map(Self)
    }
}

/// A wrapper that is written as its content displays itself.
macro_rules! text_value {
    ($name:ident($inner:ty), $description:literal, $parse:expr, $show:expr) => {
        #[doc = $description]
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name(pub $inner);
        written_as_text!($name, $description);

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let parse: fn(&str) -> Option<$inner> = $parse;
                parse(text.trim())
                    .map(Self)
                    .ok_or_else(|| Invalid(format!("{text:?} is not valid here. {}", $description)))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let show: fn(&$inner) -> Cow<'_, str> = $show;
                show(&self.0).fmt(f)
            }
        }
    };
}

text_value!(
    Network(IpNet),
    "An address, or a range like 192.0.2.0/24.",
    |text| text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)),
    |network| network.to_string().into()
);
text_value!(MethodName(Method), "An HTTP method, like GET.", |text| text.to_ascii_uppercase().parse().ok(), |method| {
    method.as_str().into()
});
text_value!(FieldName(HeaderName), "A header's name, like X-Team.", |text| text.parse().ok(), |name| name
    .as_str()
    .into());
text_value!(FieldValue(HeaderValue), "A header's value, on one line.", |text| text.parse().ok(), |value| {
    String::from_utf8_lossy(value.as_bytes())
});

text_value!(
    MediaPattern(String),
    "A media type like text/html, or a family like image/*.",
    |text| {
        let (family, kind) = text.split_once('/')?;
        let is_word = |word: &str| word.parse::<HeaderName>().is_ok() && !word.contains('*');
        (is_word(family) && (kind == "*" || is_word(kind))).then(|| text.to_ascii_lowercase())
    },
    |pattern| pattern.into()
);

text_value!(
    Label(String),
    "Up to 200 characters on one line.",
    |text| Some(text.to_owned()).filter(|text| text.chars().count() <= 200 && !text.contains(char::is_control)),
    |label| label.into()
);

text_value!(
    WebUrl(url::Url),
    "A URL that starts with http:// or https://, without a user or a password.",
    |text| {
        let url: url::Url = text.parse().ok().filter(|_| text.len() <= 2048)?;
        (matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none())
            .then_some(url)
    },
    |url| url.as_str().into()
);

impl MediaPattern {
    /// `media_type` is in lower case and has no parameters.
    pub fn matches(&self, media_type: &[u8]) -> bool {
        self.0
            .strip_suffix('*')
            .map_or(self.0.as_bytes() == media_type, |family| media_type.starts_with(family.as_bytes()))
    }
}

impl PartialOrd for FieldName {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for FieldName {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.as_str().cmp(other.0.as_str())
    }
}

/// `NAME` or `NAME=VALUE`, for a query parameter, a header or a cookie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PairPattern {
    text: String,
    name: Glob,
    lower_name: Glob,
    value: Glob,
}
written_as_text!(PairPattern, "NAME, or NAME=VALUE. In both, * stands for any run of characters.");

impl PairPattern {
    pub fn matches(&self, name: &[u8], value: &[u8]) -> bool {
        self.name.matches(name) && self.value.matches(value)
    }

    pub fn matches_field(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        self.lower_name.matches(name.as_ref()) && self.value.matches(value.as_bytes())
    }
}

impl FromStr for PairPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, value) =
            text.split_once('=').map_or((text.trim(), "*"), |(name, value)| (name.trim(), value.trim()));
        if name.is_empty() || name.contains(": ") {
            return Err(Invalid(format!("{text:?} is not a pattern: write NAME or NAME=VALUE")));
        }
        let lower_name = Glob::new(&name.to_ascii_lowercase());
        Ok(Self { text: text.to_owned(), name: Glob::new(name), lower_name, value: Glob::new(value) })
    }
}

impl fmt::Display for PairPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// What tells one client from another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ClientKey {
    #[default]
    Address,
    Header(HeaderName),
    Cookie(String),
}
written_as_text!(ClientKey, "address, header:NAME or cookie:NAME");

impl FromStr for ClientKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (kind, name) = text.split_once(':').map_or((text, ""), |(kind, name)| (kind, name.trim()));
        match (kind.trim().to_ascii_lowercase().as_str(), name.parse()) {
            ("address", _) if name.is_empty() => Ok(Self::Address),
            ("header", Ok(name)) => Ok(Self::Header(name)),
            ("cookie", _) if !name.is_empty() => Ok(Self::Cookie(name.to_owned())),
            _ => Err(Invalid(format!("{text:?} is not \"address\", \"header:NAME\" or \"cookie:NAME\""))),
        }
    }
}

impl fmt::Display for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address => f.write_str("address"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
        }
    }
}

/// A key. In a site file it is the path of a file, and in the API that file's text. The API returns it empty.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// For a list that, left out, stands for everything: an empty one would seem to stand for nothing.
pub(crate) fn at_least_one<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    let list = Some(one_or_many(from)?).filter(|list| !list.is_empty());
    list.ok_or_else(|| serde::de::Error::custom("this list needs at least one member"))
}

// Serde takes a default only as the path of a function.
pub(crate) fn number<const VALUE: u32>() -> u32 {
    VALUE
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
