//! What an object is stored under.

use std::sync::Arc;

use selvedge_model::rule::CacheRule;
use selvedge_model::{Digest, SiteVersion, Video};

use crate::Marks;

fn short_digest(content: impl AsRef<[u8]>, digits: usize) -> String {
    Digest::of(content).to_string()[..digits].to_owned()
}

/// The scheme with the authority, and the path with its query.
fn origin_and_target(url: &str) -> (&str, &str) {
    url.split_at(url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at))
}

/// A key's URL as purges name it.
pub(crate) fn host_and_target(url: &str) -> (&str, &str) {
    let (origin, target) = origin_and_target(url);
    (origin.rsplit('/').next().and_then(|authority| authority.split(':').next()).unwrap_or_default(), target)
}

/// The part of the cache that holds what one producer of one site has made.
pub struct Scope {
    prefix: String,
    pub marks: Arc<Marks>,
    pub video: Option<Video>,
}

/// A site's `cache` rule. Objects that were stored under one are never used under another.
#[derive(Default)]
pub struct Policy {
    pub rule: CacheRule,
    /// Its place among the site's rules. The default policy has none.
    pub index: Option<usize>,
    mark: String,
}

impl Policy {
    pub fn bypass() -> Self {
        Self { rule: CacheRule { bypass: true, ..CacheRule::default() }, index: None, mark: ".bypass".to_owned() }
    }

    pub fn new(index: usize, rule: &CacheRule) -> Self {
        let mark = format!(".{}", short_digest(serde_json::to_vec(rule).unwrap_or_default(), 12));
        Self { rule: rule.clone(), index: Some(index), mark }
    }
}

impl Scope {
    /// `producer` says all that decides the content besides the request. When it changes, the scope starts empty.
    pub fn new(site: &SiteVersion, producer: &str, marks: Arc<Marks>) -> Self {
        Self {
            prefix: format!("{}/{}", site.id(), short_digest(format!("{} {producer}", site.epoch), 16)),
            marks,
            video: None,
        }
    }

    pub fn as_str(&self) -> &str {
        &self.prefix
    }

    /// Voids all that was made from the key's URL so far.
    pub fn void_derived(&self, key: &Key) {
        self.marks.writes.note(key.url(), true);
    }

    /// `authority` is in lower case and has a port only if that is not the scheme's own. `extra` is all else of the
    /// request that the site's rules put into the key.
    #[inline]
    pub fn key(&self, policy: &Policy, extra: &[u8], https: bool, authority: &str, target: &str) -> Key {
        let extra = if extra.is_empty() { String::new() } else { format!("+{}", short_digest(extra, 32)) };
        let scheme = if https { " https://" } else { " http://" };
        Key([&self.prefix, &policy.mark, &extra, scheme, authority, target].concat().into())
    }

    /// A key that a child has made, if it lies in this scope and under this policy.
    pub fn adopt(&self, policy: &Policy, key: &str) -> Option<Key> {
        key.strip_prefix(&self.prefix)?.strip_prefix(&policy.mark)?.starts_with([' ', '+']).then(|| Key(key.into()))
    }
}

/// `TENANT/SITE/CONTENT URL`. It holds all of a request that an origin may rely on without saying `Vary`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(Box<str>);

impl Key {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn content_and_url(&self) -> (&str, &str) {
        self.0.split_once(' ').unwrap_or_default()
    }

    pub fn url(&self) -> &str {
        self.content_and_url().1
    }

    /// Whether rules or plugins have put more than the URL into it.
    pub(crate) fn is_extended(&self) -> bool {
        self.content_and_url().0.contains('+')
    }

    /// `TENANT/SITE`.
    pub(crate) fn site(&self) -> &str {
        self.content_and_url().0.rsplit_once('/').unwrap_or_default().0
    }

    /// The key of a URL that a response refers to, unless that has another origin.
    pub(crate) fn referring_to(&self, reference: &str) -> Option<Self> {
        let own = url::Url::parse(self.url()).ok()?;
        let other = own.join(reference).ok().filter(|other| other.origin() == own.origin())?;
        let target = &other[url::Position::BeforePath..url::Position::AfterQuery];
        Some(Self(format!("{} {}{target}", self.content_and_url().0, origin_and_target(self.url()).0).into()))
    }

    /// The key of some bytes that never change: a slice of the content with this id, or a compressed form of it.
    pub(crate) fn blob(&self, content: u128, part: impl std::fmt::Display) -> Self {
        Self(format!("{}/{content:x} {part}", self.site()).into())
    }
}
