//! `Cache-Control` (RFC 9111, 5.2).

use http::HeaderMap;
use http::header::CACHE_CONTROL;
use selvedge_net::fields;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Directives {
    pub no_store: bool,
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub max_age: Option<u64>,
    pub s_maxage: Option<u64>,
}

impl Directives {
    /// `private` and `no-cache` count for the whole response even when they name fields, as 5.2.2.4 allows.
    pub fn of(headers: &HeaderMap) -> Self {
        let mut found = Self::default();
        for member in fields::list(headers, &CACHE_CONTROL) {
            let (name, value) = member.split_at(member.iter().position(|&byte| byte == b'=').unwrap_or(member.len()));
            let is = |directive: &str| name.trim_ascii().eq_ignore_ascii_case(directive.as_bytes());
            // The first of several counts, and a lifetime that cannot be read is over (4.2.1).
            let lifetime = || value.get(1..).map(unquote).and_then(seconds).unwrap_or(0);
            if is("max-age") {
                found.max_age.get_or_insert_with(lifetime);
            } else if is("s-maxage") {
                found.s_maxage.get_or_insert_with(lifetime);
            }
            found.no_store |= is("no-store");
            found.no_cache |= is("no-cache");
            found.private |= is("private");
            found.public |= is("public");
            found.must_revalidate |= is("must-revalidate");
        }
        found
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
