//! Names that are checked once, when they are parsed.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a piece of text is not a valid value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Serde and OpenAPI support for a type that is written as a string, through its `FromStr` and `Display`.
macro_rules! written_as_text {
    ($type:ty, $description:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::names::Parsing(std::marker::PhantomData))
            }
        }

        impl utoipa::PartialSchema for $type {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::String);
                text.description(Some($description)).into()
            }
        }

        impl utoipa::ToSchema for $type {}
    };
}
pub(crate) use written_as_text;

/// Parses inside the visitor, so that an error points at the string itself and not at the list around it.
pub(crate) struct Parsing<T>(pub std::marker::PhantomData<T>);

impl<T: FromStr<Err = Invalid>> serde::de::Visitor<'_> for Parsing<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string in quotes")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// The name of a tenant, site, node, PoP, origin or plugin. It is a valid DNS label, and letter case is ignored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);
written_as_text!(Name, "Up to 63 letters, digits, hyphens and underscores. Letter case is ignored.");

impl Name {
    const OPERATOR: &str = "operator";

    /// The tenant that owns what the operator's token deploys.
    pub fn operator() -> Self {
        Self::known(Self::OPERATOR)
    }

    /// The holder of the fleet's own table. No tenant has this name.
    pub fn fleet() -> Self {
        Self::known("_fleet")
    }

    pub(crate) fn known(valid: &'static str) -> Self {
        Self(valid.into())
    }

    pub fn is_operator(&self) -> bool {
        self.as_str() == Self::OPERATOR
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.to_ascii_lowercase();
        if !is_label(&lower) {
            return Err(Invalid(format!(
                "{text:?} is not a valid name: use up to 63 letters, digits, underscores and inner hyphens"
            )));
        }
        Ok(Self(lower.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A site's name within its tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId {
    pub tenant: Name,
    pub name: Name,
    /// Set for a canary or a preview of the site.
    pub branch: Option<Name>,
}
written_as_text!(SiteId, "TENANT/SITE, or TENANT/SITE@BRANCH for a canary or a preview");

impl SiteId {
    pub fn new(tenant: Name, name: Name) -> Self {
        Self { tenant, name, branch: None }
    }

    #[must_use]
    pub fn with_branch(&self, branch: Option<Name>) -> Self {
        Self { branch, ..self.clone() }
    }

    #[must_use]
    pub fn canary(&self) -> Self {
        self.with_branch(Some(crate::rollout::Branch::Canary.label()))
    }
}

impl FromStr for SiteId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (tenant, name) = text.split_once('/').ok_or_else(|| Invalid(format!("{text:?} is not TENANT/SITE")))?;
        let (name, branch) = name.split_once('@').map_or((name, None), |(name, branch)| (name, Some(branch)));
        Ok(Self { tenant: tenant.parse()?, name: name.parse()?, branch: branch.map(str::parse).transpose()? })
    }
}

impl fmt::Display for SiteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.tenant, self.name)?;
        self.branch.iter().try_for_each(|branch| write!(f, "@{branch}"))
    }
}

/// A host name in lower-case ASCII without a final dot. A first label of `*` stands for any one label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(Arc<str>);
written_as_text!(Host, "A host name such as www.example.com, or *.example.com for any one label.");

impl Host {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The wildcard that would cover `host`.
    pub fn wildcard_over(host: &str) -> Option<String> {
        host.split_once('.').map(|(_, parent)| format!("*.{parent}"))
    }

    pub fn is_wildcard(&self) -> bool {
        self.0.starts_with('*')
    }

    /// It and each name above it, from the longest. A wildcard starts with its parent.
    pub fn and_parents(&self) -> impl Iterator<Item = &str> {
        let first = self.0.strip_prefix("*.").unwrap_or(&self.0);
        std::iter::successors(Some(first), |name| Some(name.split_once('.')?.1))
    }

    pub fn covers(&self, host: &(impl Borrow<str> + ?Sized)) -> bool {
        let (own, host): (&str, &str) = (&self.0, host.borrow());
        own == host
            || own.strip_prefix("*.").is_some_and(|parent| host.split_once('.').is_some_and(|(_, rest)| rest == parent))
    }
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |why| Invalid(format!("{text:?} is not a host name: {why}"));
        if text.contains([':', '/']) {
            return Err(invalid("leave out the scheme, port and path"));
        }
        let (star, rest) = text.strip_prefix("*.").map_or(("", text), |rest| ("*.", rest));
        match url::Host::parse(rest.strip_suffix('.').unwrap_or(rest)) {
            Ok(url::Host::Domain(name)) if star.len() + name.len() <= 253 && name.split('.').all(is_label) => {
                Ok(Self(format!("{star}{name}").into()))
            }
            Ok(url::Host::Ipv4(_) | url::Host::Ipv6(_)) => Err(invalid("it is an address")),
            _ => Err(invalid("write it like www.example.com or *.example.com")),
        }
    }
}

impl Borrow<str> for Host {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A SHA-256 digest, as 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, pattern = "^[0-9a-f]{64}$")]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut sum = [0; 32];
        sum.copy_from_slice(digest(&SHA256, bytes.as_ref()).as_ref());
        Self(sum)
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| Invalid(format!("{text:?} is not 64 hex digits")))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        hex::encode(self.0).fmt(f)
    }
}
