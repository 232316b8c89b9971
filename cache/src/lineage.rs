//! What a plugin's output was made from, so that it is purged with that and does not outlast it.

use std::collections::BTreeSet;

use http::header::{CACHE_CONTROL, EXPIRES};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use selvedge_model::Tag;
use selvedge_model::rule::CacheRule;
use selvedge_net::fields::QUALITY;
use selvedge_net::{Response, fields};

use crate::directives::Directives;
use crate::directives::{CDN_CACHE_CONTROL, seconds};
use crate::fill::Began;
use crate::rules::{Exchange, Terms, Time, Unstorable};
use crate::{Key, Scope, Served};

/// The URLs that a response was made from, separated by spaces.
pub(crate) const MADE_FROM: HeaderName = HeaderName::from_static("selvedge-made-from");
const TAGS: HeaderName = HeaderName::from_static("surrogate-key");
/// Output whose URLs and tags take more than this is not stored.
const MAX_NAME_BYTES: usize = 256 * 1024;

#[derive(Clone)]
pub struct Lineage {
    began: Began,
    urls: BTreeSet<Vec<u8>>,
    tags: BTreeSet<Vec<u8>>,
    name_bytes: usize,
    /// What a transform was given.
    original: Option<Terms>,
    /// The fields of that which are only for the visitor whose request has fetched it.
    withheld: Vec<HeaderName>,
    /// The lowest share of its own sources that any source was made from.
    quality: f64,
    /// What the plugin has fetched itself.
    sources: Sources,
}

#[derive(Clone, Copy)]
enum Sources {
    None,
    Shared(Terms),
    /// One of them is not stored, or could not be had.
    Unshared,
}

impl Lineage {
    /// Before anything is fetched for the output with this key.
    pub fn begin(scope: &Scope, key: &Key) -> Self {
        let (began, urls) = ((scope.marks.newest(), Time::now()), [key.url().into()].into());
        Self {
            began,
            urls,
            tags: BTreeSet::new(),
            name_bytes: 0,
            original: None,
            withheld: Vec::new(),
            quality: 1.0,
            sources: Sources::None,
        }
    }

    fn inherit(&mut self, key: &Key, served: &Served) {
        let headers = served.response.headers();
        let inherited =
            headers.get_all(MADE_FROM).into_iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b' '));
        for url in inherited.chain([key.url().as_bytes()]) {
            self.name_bytes += if self.urls.insert(url.into()) { url.len() } else { 0 };
        }
        let lines = headers.iter().filter(|(name, _)| fields::is_tag_field(name));
        self.add_tags(lines.flat_map(|(_, line)| line.as_bytes().split(|&byte| Tag::is_separator(byte))));
    }

    /// For what has been read from the fleet's own storage. `quality` is the share of it that could be had.
    pub fn add_data(&mut self, tags: &[String], quality: f64) {
        self.add_tags(tags.iter().map(String::as_bytes));
        self.quality = self.quality.min(quality);
        if quality < 1.0 {
            self.add_gap();
        }
    }

    fn add_tags<'a>(&mut self, tags: impl Iterator<Item = &'a [u8]>) {
        for tag in tags {
            self.name_bytes += if !tag.is_empty() && self.tags.insert(tag.into()) { tag.len() } else { 0 };
        }
        if self.name_bytes > MAX_NAME_BYTES {
            (self.urls, self.tags) = Default::default();
        }
    }

    pub fn set_original(&mut self, key: &Key, original: &Served) {
        self.inherit(key, original);
        self.original = original.terms();
        self.withheld = Directives::of_response(original.response.headers()).withheld;
    }

    pub fn add_source(&mut self, key: &Key, source: &Served) {
        self.inherit(key, source);
        let quality = source.response.headers().get(QUALITY).and_then(|share| share.to_str().ok()?.parse().ok());
        self.quality = self.quality.min(quality.unwrap_or(1.0));
        self.sources = match (self.sources, source.terms()) {
            (Sources::None, Some(terms)) => Sources::Shared(terms),
            (Sources::Shared(others), Some(terms)) => Sources::Shared(others.within_those_of(terms)),
            _ => Sources::Unshared,
        };
    }

    /// Something is missing from the output, which therefore must not be kept.
    pub fn add_gap(&mut self) {
        self.sources = Sources::Unshared;
    }

    pub fn has_sources(&self) -> bool {
        !matches!(self.sources, Sources::None)
    }

    /// For output that is kept for as long as it says itself, whatever its sources say, unless one of them is partial.
    #[must_use]
    pub fn unbounded(self) -> Self {
        Self { sources: if self.quality < 1.0 { Sources::Unshared } else { Sources::None }, ..self }
    }

    /// Gives output that states no lifetime that of its shortest source.
    pub fn lend_lifetime(&self, output: &mut HeaderMap) {
        if let Sources::Shared(terms) = self.sources {
            fields::set(output, CACHE_CONTROL, format!("max-age={}", terms.seconds_left(Time::now())).try_into().ok());
        }
    }

    /// Marks the output for this cache, and for the ones below it.
    pub fn bind(self, output: &mut Response) {
        let is_new = output.status() != StatusCode::NOT_MODIFIED;
        let headers = output.headers_mut();
        for (name, words) in [(MADE_FROM, &self.urls), (TAGS, &self.tags)].into_iter().filter(|_| is_new) {
            let line = words.iter().map(Vec::as_slice).collect::<Vec<_>>().join(&b' ');
            if let Some(line) = HeaderValue::try_from(line).ok().filter(|line| !line.is_empty()) {
                headers.append(name, line);
            }
        }
        if self.quality < 1.0 {
            let own = headers.get(QUALITY).and_then(|share| share.to_str().ok()?.parse().ok());
            fields::set(headers, QUALITY, self.quality.min(own.unwrap_or(1.0)).to_string().try_into().ok());
        }
        match self.sources {
            Sources::None => {}
            Sources::Shared(terms) => shorten(headers, terms.seconds_left(Time::now())),
            Sources::Unshared => {
                headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
                drop((headers.remove(CDN_CACHE_CONTROL), headers.remove(EXPIRES)));
            }
        }
        output.extensions_mut().insert(self);
    }

    /// Whether a response lacks something, or has something in it that must not be kept.
    pub fn forbids_keeping(response: &Response) -> bool {
        response.extensions().get::<Self>().is_some_and(|lineage| matches!(lineage.sources, Sources::Unshared))
    }

    pub(crate) fn earliest(&self, (last_purge, sent): Began) -> Began {
        (last_purge.min(self.began.0), sent.min(self.began.1))
    }

    /// No rule of the site's can lengthen them.
    pub(crate) fn terms(
        &self,
        exchange: &Exchange<'_>,
        rule: &CacheRule,
    ) -> Result<(Terms, Vec<HeaderName>), Unstorable> {
        let (terms, mut withheld) = exchange.terms_after(rule, self.original)?;
        withheld.extend(self.withheld.iter().cloned());
        match self.sources {
            _ if self.name_bytes > MAX_NAME_BYTES => Err(Unstorable::Source),
            Sources::None => Ok((terms, withheld)),
            Sources::Shared(sources) => Ok((terms.within_those_of(sources), withheld)),
            Sources::Unshared => Err(Unstorable::Source),
        }
    }
}

/// Lowers the lifetimes that `headers` state, so that they end within `left` seconds.
fn shorten(headers: &mut HeaderMap, left: u64) {
    let (now, request) = (Time::now(), &HeaderMap::new());
    let exchange = Exchange { request, status: StatusCode::OK, response: headers, sent: now, received: now };
    let most = exchange.initial_age() / 1000 + left;
    for name in [CACHE_CONTROL, CDN_CACHE_CONTROL] {
        let lower = |member: &[u8]| {
            let (directive, value) = fields::split_at(member, b'=');
            let is_lifetime =
                [b"max-age".as_slice(), b"s-maxage"].iter().any(|known| directive.eq_ignore_ascii_case(known));
            match value.and_then(seconds) {
                stated if is_lifetime && stated.is_none_or(|stated| stated > most) => {
                    [directive, format!("={most}").as_bytes()].concat()
                }
                _ => member.to_vec(),
            }
        };
        let line = fields::list(headers, &name).map(lower).collect::<Vec<_>>().join(b", ".as_slice());
        fields::set(headers, name, HeaderValue::try_from(line).ok().filter(|line| !line.is_empty()));
    }
    if Time::of_field(headers, &EXPIRES).is_some_and(|expires| expires.since(now) > left * 1000) {
        let end = std::time::SystemTime::now() + std::time::Duration::from_secs(left);
        fields::set(headers, EXPIRES, httpdate::fmt_http_date(end).try_into().ok());
    }
}
