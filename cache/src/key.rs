//! What an object is stored under.

use std::sync::Arc;

use selvedge_model::{Digest, SiteVersion};

use crate::Marks;
use crate::rules::Sharing;

/// The part of the cache that holds what one producer of one site has made.
pub struct Scope {
    prefix: String,
    pub marks: Arc<Marks>,
    pub(crate) sharing: Sharing,
}

impl Scope {
    /// `producer` says all that decides the content besides the request. When it changes, the scope starts empty.
    pub fn new(site: &SiteVersion, producer: &str, sharing: Sharing, marks: Arc<Marks>) -> Self {
        let Sharing { authorized, private, set_cookie } = sharing;
        let content = Digest::of(format!("{} {authorized} {private} {set_cookie} {producer}", site.epoch));
        Self { prefix: format!("{}/{:.16} ", site.id(), content.to_string()), marks, sharing }
    }

    /// `authority` is in lower case and has a port only if that is not the scheme's own.
    #[inline]
    pub fn key(&self, https: bool, authority: &str, target: &str) -> Key {
        let scheme = if https { "https://" } else { "http://" };
        Key([self.prefix.as_str(), scheme, authority, target].concat().into())
    }
}

/// `TENANT/SITE/CONTENT URL`. The URL holds all of the request that an origin may rely on without saying `Vary`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(Box<str>);

impl Key {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn url(&self) -> &str {
        self.0.split_once(' ').map_or("", |(_, url)| url)
    }

    /// The host without its port, and the path with its query.
    pub(crate) fn host_and_target(&self) -> (&str, &str) {
        let rest = self.url().split_once("://").map_or("", |(_, rest)| rest);
        let (authority, target) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        (authority.split(':').next().unwrap_or_default(), target)
    }
}
