//! The values that a visitor has for a plugin's profile fields.

use http::header::{ACCEPT, ACCEPT_LANGUAGE, CACHE_CONTROL, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use selvedge_model::{Fact, Name, ProfileField};
use selvedge_net::{Geo, fields};
use selvedge_plugin_host::Visit;

const SAVE_DATA: HeaderName = HeaderName::from_static("save-data");

pub(crate) type Fields = [(Name, ProfileField)];

#[derive(Clone, Default)]
pub(crate) struct Profile(Vec<(Name, Option<String>)>);

/// What is known of a visitor besides its request.
#[derive(Clone, Copy)]
pub(crate) enum Known<'a> {
    Place(&'a Geo),
    /// In a subrequest, only what the plugin that sent it knows: its output may be cached for others.
    Inherited(&'a Profile),
}

impl Profile {
    pub fn of(fields: &Fields, visit: &Visit, known: Known<'_>) -> Self {
        let value = |(name, field): &(Name, ProfileField)| {
            let value = match known {
                Known::Place(geo) => field_value(name, field, visit, || geo.country(visit.client)),
                Known::Inherited(parent) => {
                    parent.get(name.as_str()).or_else(|| field_value(name, field, visit, || None))
                }
            };
            (name.clone(), value)
        };
        Self(fields.iter().map(value).collect())
    }

    pub fn get(&self, field: &str) -> Option<String> {
        self.0.iter().find(|(name, _)| name.as_str().eq_ignore_ascii_case(field))?.1.clone()
    }

    pub fn add_to_key(&self, keyed: &mut Vec<u8>) {
        for (name, value) in &self.0 {
            Visit::extend_key(
                keyed,
                &value.as_ref().map_or_else(|| name.to_string(), |value| format!("{name}={value}")),
            );
        }
    }
}

impl std::fmt::Display for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let pairs: Vec<_> =
            self.0.iter().map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or("(none)"))).collect();
        pairs.join(", ").fmt(f)
    }
}

/// Tells caches between the edge and the visitor what a response depends on.
pub(crate) fn announce(fields: &Fields, response: &mut HeaderMap) {
    for (_, field) in fields {
        let name = match &field.from {
            Fact::Device => USER_AGENT,
            Fact::Language => ACCEPT_LANGUAGE,
            Fact::Formats => ACCEPT,
            Fact::SaveData => SAVE_DATA,
            Fact::Cookie(_) => http::header::COOKIE,
            Fact::Header(name) => name.clone(),
            // No header has these, so they must not share it at all.
            Fact::Country | Fact::Cell(..) => {
                let is_for_them = |member: &[u8]| {
                    let directive = fields::split_at(member, b'=').0.to_ascii_lowercase();
                    matches!(directive.as_slice(), b"public" | b"private" | b"s-maxage")
                };
                let kept = fields::list(response, &CACHE_CONTROL).filter(|member| !is_for_them(member));
                let line = [b"private".as_slice()].into_iter().chain(kept).collect::<Vec<_>>().join(b", ".as_slice());
                fields::set(response, CACHE_CONTROL, line.try_into().ok());
                continue;
            }
        };
        fields::vary_on(response, HeaderValue::from(name));
    }
}

fn field_value<'a>(
    name: &Name,
    field: &ProfileField,
    Visit { head: http::request::Parts { headers, .. }, looked_up, .. }: &Visit,
    country: impl FnOnce() -> Option<&'a str>,
) -> Option<String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let value = match &field.from {
        Fact::Language => return language(headers, &field.values),
        Fact::Formats => return formats(headers, &field.values),
        Fact::Device => device(headers).to_owned(),
        Fact::Cell(..) => looked_up.iter().find(|(own, _)| own == name)?.1.clone(),
        Fact::Country => country()?.to_owned(),
        Fact::SaveData => fields::lists(headers, &SAVE_DATA, "on").then(|| "on".to_owned())?,
        Fact::Cookie(wanted) => text(fields::cookies(headers).find(|(name, _)| *name == wanted.as_bytes())?.1),
        Fact::Header(name) => {
            headers.get(name)?;
            text(&headers.get_all(name).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(b", ".as_slice()))
        }
    };
    match field.values.as_slice() {
        [] => Some(value),
        listed => listed.iter().find(|listed| listed.eq_ignore_ascii_case(&value)).cloned(),
    }
}

pub(crate) fn device(headers: &HeaderMap) -> &'static str {
    let agent = headers.get(USER_AGENT).map(|agent| String::from_utf8_lossy(agent.as_bytes()).to_ascii_lowercase());
    let has = |words: &[&str]| agent.as_ref().is_some_and(|agent| words.iter().any(|word| agent.contains(word)));
    // An Android tablet is the Android that does not say "Mobile", and an iPad says it.
    match () {
        () if has(&["bot/", "bot-", "bot;", "bot)", "spider", "crawler", "+http"]) => "bot",
        () if has(&["ipad", "tablet"]) => "tablet",
        () if has(&["mobi", "iphone", "ipod"]) => "mobile",
        () if has(&["android"]) => "tablet",
        () => "desktop",
    }
}

/// The best of `offered` for the visitor (RFC 4647, 3.4), or without any its first language.
fn language(headers: &HeaderMap, offered: &[String]) -> Option<String> {
    let mut wanted: Vec<_> =
        fields::weighted(headers, &ACCEPT_LANGUAGE).filter(|&(_, weight)| weight > 0).take(32).collect();
    wanted.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
    let primary = |tag: &str| tag.split(['-', '_']).next().unwrap_or_default().to_ascii_lowercase();
    wanted.into_iter().filter_map(|(range, _)| str::from_utf8(range).ok()).find_map(|range| {
        let own = primary(range);
        if offered.is_empty() {
            return Some(own)
                .filter(|own| matches!(own.len(), 2..=3) && own.bytes().all(|it| it.is_ascii_alphabetic()));
        }
        let mut shorter = std::iter::successors(Some(range), |range| Some(range.rsplit_once('-')?.0)).take(8);
        let exact = shorter.find_map(|range| offered.iter().find(|tag| tag.eq_ignore_ascii_case(range)));
        exact.or_else(|| offered.iter().find(|tag| primary(tag) == own)).cloned()
    })
}

/// Those of `offered` that `Accept` names. A wildcard promises nothing: browsers send one whatever they can show.
fn formats(headers: &HeaderMap, offered: &[String]) -> Option<String> {
    let offered = match offered {
        [] => vec!["image/avif", "image/webp"],
        listed => listed.iter().map(String::as_str).collect(),
    };
    let is_named = |format: &&str| {
        fields::weighted(headers, &ACCEPT)
            .any(|(name, weight)| weight > 0 && name.eq_ignore_ascii_case(format.as_bytes()))
    };
    Some(offered.into_iter().filter(is_named).collect::<Vec<_>>().join(",")).filter(|named| !named.is_empty())
}
