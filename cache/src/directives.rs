//! `Cache-Control` (RFC 9111, 5.2) and `CDN-Cache-Control` (RFC 9213).

use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderName};
use selvedge_net::fields;
use sfv::{BareItem, Dictionary, ListEntry, Parser};

pub(crate) const CDN_CACHE_CONTROL: HeaderName = HeaderName::from_static("cdn-cache-control");

/// Times are in seconds.
#[derive(Debug, Default)]
pub(crate) struct Directives {
    pub no_store: bool,
    pub no_cache: bool,
    pub no_transform: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub proxy_revalidate: bool,
    pub must_understand: bool,
    pub only_if_cached: bool,
    pub max_age: Option<u64>,
    pub s_maxage: Option<u64>,
    pub max_stale: Option<u64>,
    pub min_fresh: Option<u64>,
    pub stale_while_revalidate: Option<u64>,
    pub stale_if_error: Option<u64>,
    /// The fields that a qualified `private` or `no-cache` names.
    pub withheld: Vec<HeaderName>,
    /// They come from `CDN-Cache-Control`, so `Expires` does not count.
    pub targeted: bool,
}

impl Directives {
    #[inline]
    pub fn of(headers: &HeaderMap) -> Self {
        let mut found = Self::default();
        for member in fields::list(headers, &CACHE_CONTROL) {
            let (name, argument) = fields::split_at(member, b'=');
            // An argument after a space is malformed, which for a lifetime means that it is over (4.2.1).
            let argument = argument.map(|argument| if name.ends_with(b" ") { b"?" } else { unquote(argument) });
            found.take(&name.trim_ascii().to_ascii_lowercase(), argument);
        }
        found
    }

    /// The ones that bind a CDN: those of `CDN-Cache-Control` alone, if that is there and valid (RFC 9213, 2.2).
    pub fn of_response(headers: &HeaderMap) -> Self {
        let lines: Vec<_> = headers.get_all(CDN_CACHE_CONTROL).iter().map(|line| line.as_bytes()).collect();
        let parsed = (!lines.is_empty()).then(|| Parser::new(&lines.join(b", ".as_slice())).parse::<Dictionary>().ok());
        let Some(dictionary) = parsed.flatten().filter(|dictionary| !dictionary.is_empty()) else {
            return Self::of(headers);
        };
        let mut found = Self { targeted: true, ..Self::default() };
        for (name, member) in &dictionary {
            let ListEntry::Item(item) = member else { continue };
            let argument = match &item.bare_item {
                BareItem::Boolean(false) => continue,
                BareItem::Boolean(true) => None,
                BareItem::Integer(number) => Some(number.to_string()),
                BareItem::String(names) if matches!(name.as_str(), "private" | "no-cache") => Some(names.to_string()),
                // A value of the wrong type is not to be coerced (2.1).
                _ => Some("?".to_owned()),
            };
            found.take(name.as_str().as_bytes(), argument.as_deref().map(str::as_bytes));
        }
        found
    }

    /// Of several values for one directive, the first counts (4.2.1).
    fn take(&mut self, name: &[u8], argument: Option<&[u8]>) {
        let time = |slot: &mut Option<u64>| *slot = slot.or(argument.and_then(seconds)).or(Some(0));
        let names = || {
            let names: Result<Vec<_>, _> = fields::members(argument?).map(HeaderName::from_bytes).collect();
            names.ok().filter(|names| !names.is_empty())
        };
        match name {
            b"private" | b"no-cache" if let Some(names) = names() => self.withheld.extend(names),
            b"private" => self.private = true,
            b"no-cache" => self.no_cache = true,
            b"no-store" => self.no_store = true,
            b"no-transform" => self.no_transform = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            b"max-age" => time(&mut self.max_age),
            b"s-maxage" => time(&mut self.s_maxage),
            b"max-stale" if argument.is_none() => self.max_stale = Some(1 << 31),
            b"max-stale" => time(&mut self.max_stale),
            b"min-fresh" => time(&mut self.min_fresh),
            b"stale-while-revalidate" => time(&mut self.stale_while_revalidate),
            b"stale-if-error" => time(&mut self.stale_if_error),
            // A prohibition still counts when a semicolon or a space stands where a comma should.
            _ => {
                for word in name.split(|byte| matches!(byte, b';' | b' ')).filter(|word| word.len() < name.len()) {
                    if matches!(word, b"private" | b"no-cache" | b"no-store") {
                        self.take(word, None);
                    }
                }
            }
        }
    }
}

fn unquote(value: &[u8]) -> &[u8] {
    value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value)
}

/// `delta-seconds`, which stops at 2^31 (1.2.2).
pub(crate) fn seconds(digits: &[u8]) -> Option<u64> {
    number(digits).map(|seconds| seconds.min(1 << 31))
}

/// Digits and nothing else. Too many of them give the largest number.
pub(crate) fn number(digits: &[u8]) -> Option<u64> {
    let push = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add(u64::from(digit - b'0'));
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit)).then(|| digits.iter().fold(0, push))
}
