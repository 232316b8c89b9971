//! Changing how the URLs in attributes begin.

use std::cmp::Reverse;

use lol_html::html_content::Element;
use lol_html::{HandlerResult, Settings, element};
use selvedge_sdk::{Result, setting};
use serde::Deserialize;

const SINGLE: [&str; 8] = ["href", "src", "action", "formaction", "poster", "cite", "data-src", "xlink:href"];
const SETS: [&str; 3] = ["srcset", "imagesrcset", "data-srcset"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Prefix {
    from: String,
    to: String,
}

impl Prefix {
    fn apply(&self, url: &str) -> Option<String> {
        let rest = url.strip_prefix(&self.from)?;
        // `/doc` does not begin `/docs`, and `/` does not begin `//host`.
        let is_whole = self.from.ends_with('/') || rest.is_empty() || rest.starts_with(['/', '?', '#']);
        let changed = format!("{}{rest}", self.to);
        let names_a_host = |url: &str| url.starts_with("//") || url.starts_with("/\\");
        let is_mistaken =
            (self.from == "/" && names_a_host(url)) || (names_a_host(&changed) && !names_a_host(&self.to));
        (is_whole && !is_mistaken).then_some(changed)
    }
}

/// The longest first.
pub struct Links(Vec<Prefix>);

impl Links {
    pub fn read() -> Result<Self> {
        let mut prefixes: Vec<Prefix> = setting("links")?.unwrap_or_default();
        if prefixes.iter().any(|prefix| prefix.from.is_empty() || prefix.to.contains(char::is_whitespace)) {
            return Err("the setting `links` needs a `from` that is not empty, and a `to` without spaces".into());
        }
        prefixes.sort_by_key(|prefix| Reverse(prefix.from.len()));
        Ok(Self(prefixes))
    }

    pub fn attach<'a>(&'a self, settings: Settings<'a, 'a>) -> Settings<'a, 'a> {
        if self.0.is_empty() {
            return settings;
        }
        settings.append_element_content_handler(element!("*", |element| self.rewrite(element)))
    }

    fn rewrite(&self, element: &mut Element) -> HandlerResult {
        let mut changes = Vec::new();
        for attribute in element.attributes() {
            let (name, value) = (attribute.name(), || htmlize::unescape_attribute(attribute.value()));
            let changed = if SINGLE.contains(&name.as_str()) || (name == "data" && element.tag_name() == "object") {
                self.url(value().trim_ascii())
            } else if SETS.contains(&name.as_str()) {
                self.set(&value())
            } else {
                None
            };
            // Of two attributes with one name, browsers read the first, and that is also the one that would be set.
            let is_first = || element.get_attribute(&name) == Some(attribute.value());
            changes.extend(changed.filter(|_| is_first()).map(|changed| (name, changed)));
        }
        // The rewriter escapes only the quotes.
        Ok(changes.iter().try_for_each(|(name, value)| element.set_attribute(name, &value.replace('&', "&amp;")))?)
    }

    fn url(&self, url: &str) -> Option<String> {
        self.0.iter().find_map(|prefix| prefix.apply(url))
    }

    /// A URL in a `srcset` may have commas in it: it ends at white space, and its descriptor at a comma.
    fn set(&self, candidates: &str) -> Option<String> {
        let (mut rest, mut changed) = (candidates, String::new());
        while let Some(start) = rest.find(|letter: char| letter != ',' && !letter.is_ascii_whitespace()) {
            let (gap, candidate) = rest.split_at(start);
            let url = candidate.split_ascii_whitespace().next()?.trim_end_matches(',');
            let after = &candidate[url.len()..];
            let descriptor;
            (descriptor, rest) = after.split_at(after.find(',').unwrap_or(after.len()));
            changed.extend([gap, self.url(url).as_deref().unwrap_or(url), descriptor]);
        }
        Some(changed + rest).filter(|changed| changed != candidates)
    }
}
