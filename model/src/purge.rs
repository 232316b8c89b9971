//! Purges, and positions in the ordered log that each site keeps of them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Host, Invalid, written_as_text};

/// A place in a site's purge log. A site that is created anew starts a new epoch, which voids all older objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Position {
    pub epoch: u64,
    pub number: u64,
}

/// What to remove from a site's cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Purge {
    pub urls: Vec<PurgeUrl>,
    pub tags: Vec<Tag>,
    pub prefixes: Vec<PurgePrefix>,
    /// Everything that the site has cached.
    pub all: bool,
    /// Mark as stale instead of removing, so that the origin may confirm a copy with a 304.
    pub soft: bool,
}

impl Purge {
    pub const MAX_TARGETS: usize = 1000;

    pub fn check(&self, hosts: &[Host]) -> Result<(), Invalid> {
        let targets = self.urls.len() + self.tags.len() + self.prefixes.len();
        if targets == 0 && !self.all {
            return Err(Invalid("say what to purge: URLs, tags, prefixes or all".to_owned()));
        }
        if targets > Self::MAX_TARGETS {
            return Err(Invalid(format!("one purge names at most {} targets, not {targets}", Self::MAX_TARGETS)));
        }
        let mut named = self.urls.iter().filter_map(|url| url.host.as_ref());
        match named.find(|host| !hosts.iter().any(|own| own.covers(host))) {
            Some(stranger) => Err(Invalid(format!("{stranger} is not one of the site's hosts"))),
            None => Ok(()),
        }
    }
}

/// The form in which purges and cached targets are compared, so that `/café` purges `/caf%C3%A9`.
pub fn canonical_target(target: &str) -> Cow<'_, [u8]> {
    percent_decode_str(target).into()
}

/// A URL, on either scheme and any port. Without a host it stands for that target on all the site's hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PurgeUrl {
    pub host: Option<Host>,
    pub target: String,
}
written_as_text!(PurgeUrl, "A URL, or a path and query for all the site's hosts. Scheme and port are ignored.");

impl FromStr for PurgeUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let url = text.split('#').next().unwrap_or_default();
        if url.starts_with('/') {
            return Ok(Self { host: None, target: url.to_owned() });
        }
        let rest = match url.split_once("://") {
            Some((scheme, rest)) if matches!(scheme.to_ascii_lowercase().as_str(), "http" | "https") => rest,
            _ => url,
        };
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let host = authority.split(':').next().unwrap_or_default().parse::<Host>().ok();
        let Some(host) = host.filter(|host| !host.as_str().starts_with('*')) else {
            return Err(Invalid(format!("{text:?} is not a URL like https://www.example.com/page, nor a path")));
        };
        let slash = if target.starts_with('/') { "" } else { "/" };
        Ok(Self { host: Some(host), target: format!("{slash}{target}") })
    }
}

impl fmt::Display for PurgeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Some(host) => write!(f, "https://{host}{}", self.target),
            None => self.target.fmt(f),
        }
    }
}

/// The start of a path and query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PurgePrefix(String);
written_as_text!(PurgePrefix, "The start of a path and query, of up to 1,024 bytes. A final * is ignored.");

impl PurgePrefix {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PurgePrefix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let prefix = text.trim_end_matches('*');
        if !prefix.starts_with('/') || prefix.contains('*') || prefix.len() > 1024 {
            return Err(Invalid(format!(
                "{text:?} is not a prefix: give the start of a path, like /images/, in up to 1,024 bytes"
            )));
        }
        Ok(Self(prefix.to_owned()))
    }
}

impl fmt::Display for PurgePrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One word of a `Surrogate-Key` or `Cache-Tag` header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag(String);
written_as_text!(Tag, "One word of a Surrogate-Key or Cache-Tag header. Letter case is ignored.");

impl Tag {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_separator(byte: u8) -> bool {
        byte == b',' || byte.is_ascii_whitespace()
    }
}

impl FromStr for Tag {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.is_empty() || text.len() > 1024 || text.bytes().any(Self::is_separator) {
            return Err(Invalid(format!("{text:?} is not a tag: give one word, without spaces or commas, at a time")));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
