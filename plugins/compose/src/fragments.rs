//! Fetching a page's fragments: every `src` at once, and then every `alt` that is needed.

use std::collections::BTreeMap;
use std::fmt;

use selvedge_sdk::http::{Request, StatusCode, Uri};
use selvedge_sdk::{FetchError, Pending, log, send};

use crate::address::Address;
use crate::markup::Include;
use crate::settings::Settings;

#[derive(Clone)]
enum Failure {
    NotAllowed,
    Status(StatusCode),
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAllowed => f.write_str("the setting `allow` does not cover it"),
            Self::Status(status) => write!(f, "it answered {}", status.as_u16()),
            Self::Other(why) => f.write_str(why),
        }
    }
}

fn other(why: impl ToString) -> Failure {
    Failure::Other(why.to_string())
}

pub struct Fragments<'a> {
    page: &'a Uri,
    settings: &'a Settings,
    fetched: BTreeMap<Address, Result<Vec<u8>, Failure>>,
    /// How many more bytes they may have together.
    room: usize,
}

impl<'a> Fragments<'a> {
    pub fn fetch(page: &'a Uri, settings: &'a Settings, includes: &[&Include]) -> Self {
        let mut fragments = Self { page, settings, fetched: BTreeMap::new(), room: settings.max_page };
        fragments.fetch_all(includes.iter().map(|include| &include.src).collect());
        let failed = includes.iter().filter(|include| fragments.get(&include.src).is_err());
        fragments.fetch_all(failed.filter_map(|include| include.alt.as_ref()).collect());
        fragments
    }

    fn locate(&self, reference: &[u8]) -> Option<Address> {
        let is_allowed = |address: &Address| self.settings.allow.iter().any(|it| it.allows(self.page, address));
        Address::resolve(self.page, reference).filter(is_allowed)
    }

    fn fetch_all(&mut self, references: Vec<&Vec<u8>>) {
        let mut pending = BTreeMap::new();
        for address in references.into_iter().filter_map(|reference| self.locate(reference)) {
            if !self.fetched.contains_key(&address) {
                pending.entry(address).or_insert_with_key(|address| {
                    send(Request::get(address.to_string()).body(()).map_err(|_| FetchError::Invalid)?)
                });
            }
        }
        for (address, pending) in pending {
            let content = pending.map_err(other).and_then(|pending| self.receive(pending));
            self.fetched.insert(address, content);
        }
    }

    fn receive(&mut self, pending: Pending) -> Result<Vec<u8>, Failure> {
        let response = pending.finish_within(self.settings.timeout).map_err(other)?;
        if !response.status().is_success() {
            return Err(Failure::Status(response.status()));
        } else if response.headers().get("content-encoding").is_some_and(|coding| coding != "identity") {
            return Err(other("it is compressed, although that was not asked for"));
        }
        let content = response.into_body().bytes(self.settings.max_fragment.min(self.room)).map_err(other)?;
        self.room -= content.len();
        Ok(content)
    }

    fn get(&self, reference: &[u8]) -> Result<&[u8], Failure> {
        let fetched = self.locate(reference).and_then(|address| self.fetched.get(&address));
        fetched.ok_or(Failure::NotAllowed)?.as_deref().map_err(Failure::clone)
    }

    /// What takes the place of an include. An error fails the page.
    pub fn content(&self, include: &Include) -> Result<&[u8], String> {
        let mut reasons = Vec::new();
        for reference in [&include.src].into_iter().chain(&include.alt) {
            match self.get(reference) {
                Ok(content) => return Ok(content),
                Err(why) => reasons.push(format!("cannot include {}: {why}", reference.escape_ascii())),
            }
        }
        if !include.is_optional {
            return Err(reasons.join("; "));
        }
        log::warning(reasons.join("; "));
        Ok(&[])
    }

    /// An `alt` in place of a fragment that does not exist is no shortfall: the host bounds the page by that 404 too.
    pub fn falls_short(&self, include: &Include) -> bool {
        match self.get(&include.src) {
            Ok(_) => false,
            Err(Failure::Status(StatusCode::NOT_FOUND | StatusCode::GONE)) => {
                include.alt.as_ref().is_none_or(|alt| self.get(alt).is_err())
            }
            Err(_) => true,
        }
    }
}
