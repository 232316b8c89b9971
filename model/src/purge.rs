//! Purges, and positions in the ordered log that each site keeps of them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Host, Invalid, written_as_text};
use crate::path::with_lowercase_path;
use crate::rule::Rule;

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
        match named.find(|host| !hosts.iter().any(|own| own.covers(*host))) {
            Some(stranger) => Err(Invalid(format!("{stranger} is not one of the site's hosts"))),
            None => Ok(()),
        }
    }

    /// Adds what the site's rules may have cached these URLs and prefixes as.
    pub fn follow(&mut self, rules: &[Rule]) {
        let rewrites = || rules.iter().filter_map(|rule| Some((rule, rule.rewrite.as_ref()?)));
        let keys = || rules.iter().filter_map(|rule| Some(&rule.cache.as_ref()?.key));
        let mut urls = std::mem::take(&mut self.urls);
        let mut add = |more: &dyn Fn(&str) -> Vec<String>| {
            let more = |url: &PurgeUrl| {
                more(&url.target)
                    .into_iter()
                    .map(|target| PurgeUrl { target, host: url.host.clone() })
                    .collect::<Vec<_>>()
            };
            urls.extend(urls.iter().flat_map(more).collect::<Vec<_>>());
            urls.sort_unstable();
            urls.dedup();
        };
        add(&|target| rewrites().filter_map(|(rule, template)| rule.fill(template, target)).collect());
        add(&|target| keys().filter_map(|key| key.target(target)).collect());
        self.urls = urls;

        for (rule, template) in rewrites() {
            let overlaps = |prefix: &PurgePrefix| {
                let (prefix, mut starts) =
                    (canonical_target(&prefix.0), rule.when.path.iter().map(|path| path.glob.start()));
                rule.when.path.is_empty() || starts.any(|start| start.starts_with(&prefix) || prefix.starts_with(start))
            };
            if self.prefixes.iter().any(overlaps) {
                let start = template.start().split(['?', '#', '*']).next().unwrap_or_default();
                self.prefixes.push(PurgePrefix(start[..start.len().min(PurgePrefix::MAX_BYTES)].to_owned()));
            }
        }
        if keys().any(|key| key.query.is_some() || !key.ignore_query.is_empty() || key.sort_query) {
            // The parameters that a prefix names may stand elsewhere in the key, or not at all.
            for prefix in &mut self.prefixes {
                prefix.0.truncate(prefix.0.find('?').unwrap_or(usize::MAX));
            }
        }
        if keys().any(|key| key.lowercase_path) {
            self.prefixes.extend(
                self.prefixes.iter().map(|prefix| PurgePrefix(with_lowercase_path(&prefix.0))).collect::<Vec<_>>(),
            );
        }
        self.prefixes.sort_unstable();
        self.prefixes.dedup();
    }
}

/// The form in which purges and cached targets are compared, so that `/café` purges `/caf%C3%A9`.
pub fn canonical_target(target: &str) -> Cow<'_, [u8]> {
    percent_decode_str(target).into()
}

/// A URL, on either scheme and any port. Without a host it stands for that target on all the site's hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PurgeUrl {
    pub host: Option<Host>,
    pub target: String,
}
written_as_text!(PurgeUrl, "A URL, or a path and query for all the site's hosts. Scheme and port are ignored.");

impl FromStr for PurgeUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let url = text.trim().split('#').next().unwrap_or_default();
        if url.ends_with('*') {
            return Err(Invalid(format!("{text:?} is a pattern: purge it as a prefix, or write a real star as %2A")));
        } else if url.starts_with('/') && !url.starts_with("//") {
            return Ok(Self { host: None, target: url.to_owned() });
        }
        let rest = match url.split_once("://") {
            Some((scheme, rest)) if matches!(scheme.to_ascii_lowercase().as_str(), "http" | "https") => rest,
            _ => url.trim_start_matches("//"),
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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PurgePrefix(String);
written_as_text!(PurgePrefix, "The start of a path and query, of up to 1,024 bytes. A final * is ignored.");

impl PurgePrefix {
    const MAX_BYTES: usize = 1024;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PurgePrefix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let prefix = text.trim().trim_end_matches('*');
        if !prefix.starts_with('/') || prefix.contains('*') || prefix.len() > Self::MAX_BYTES {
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
        let text = text.trim();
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
