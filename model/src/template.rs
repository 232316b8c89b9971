//! Where a redirect or a rewrite leads.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::names::{Invalid, written_as_text};

/// What a visitor's decoded path must not bring into a URL as it is.
const UNSAFE: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'`')
    .add(b'{')
    .add(b'}');
const UNSAFE_IN_QUERY: &AsciiSet = &UNSAFE.add(b'&').add(b'=').add(b'+').add(b';');

/// A path or a URL in which `$1` to `$9` stand for what the stars of the rule's path matched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(String);
written_as_text!(Template, "A path or a URL. $1 to $9 stand for what the stars in the rule's path matched.");

impl Template {
    pub fn is_path(&self) -> bool {
        self.0.starts_with('/')
    }

    /// Each piece of fixed text, after the number of the capture that comes before it.
    fn pieces(&self) -> impl Iterator<Item = (Option<usize>, &str)> {
        let mut starts: Vec<_> = self.0.match_indices('$').map(|(at, _)| at).collect();
        starts.retain(|at| matches!(self.0.as_bytes().get(at + 1), Some(b'1'..=b'9')));
        let ends = starts.clone().into_iter().chain([self.0.len()]);
        let starts = [None].into_iter().chain(starts.into_iter().map(Some));
        starts.zip(ends).map(|(start, end)| match start {
            None => (None, &self.0[..end]),
            Some(at) => (Some(usize::from(self.0.as_bytes()[at + 1] - b'0')), &self.0[at + 2..end]),
        })
    }

    pub(crate) fn captures_needed(&self) -> usize {
        self.pieces().filter_map(|(capture, _)| capture).max().unwrap_or(0)
    }

    /// What every result starts with.
    pub(crate) fn start(&self) -> &str {
        self.pieces().next().map_or("", |(_, text)| text)
    }

    /// The visitor's query is kept unless the template has one. A final `?` just drops it.
    pub fn fill(&self, captures: &[&[u8]], query: Option<&str>) -> String {
        let mut url = String::new();
        for (capture, text) in self.pieces() {
            let capture = capture.and_then(|number| captures.get(number - 1)).copied().unwrap_or_default();
            // Two slashes at the start would make the rest a host name.
            let capture = capture.strip_prefix(b"/").filter(|_| url.ends_with('/')).unwrap_or(capture);
            url.extend(percent_encode(capture, if url.contains('?') { UNSAFE_IN_QUERY } else { UNSAFE }));
            url += text.strip_prefix('/').filter(|_| url == "/").unwrap_or(text);
        }
        match query.filter(|_| !self.0.contains('?')) {
            Some(query) => url.insert_str(url.find('#').unwrap_or(url.len()), &format!("?{query}")),
            None if self.0.ends_with('?') => drop(url.pop()),
            None => {}
        }
        url
    }
}

impl FromStr for Template {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const NOT_IN_URLS: &AsciiSet = &UNSAFE.remove(b'#').remove(b'%').remove(b'?');
        let template = Self(percent_encode(text.trim().as_bytes(), NOT_IN_URLS).to_string());
        let start = template.start();
        let after_scheme = start.strip_prefix("https://").or_else(|| start.strip_prefix("http://"));
        match after_scheme {
            None if start.starts_with('/') && !start.starts_with("//") => Ok(template),
            Some(rest) if !rest.contains('/') && template.captures_needed() > 0 => {
                Err(Invalid(format!("in {text:?} a visitor could choose the host: put a slash after it")))
            }
            Some(_) if url::Url::parse(start).is_ok() => Ok(template),
            _ => Err(Invalid(format!("{text:?} is not a path like /new/$1, nor a URL like https://example.com/$1"))),
        }
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
