//! Header fields as RFC 9110 has them.

use http::header::{CONNECTION, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName};

/// The members of a comma-separated list, over all its lines (5.6.1). A comma inside quotes separates nothing.
pub fn list<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().flat_map(|line| members(line.as_bytes()))
}

pub fn members(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut escaped) = (false, false);
    let is_separator = move |&byte: &u8| {
        let literal = std::mem::replace(&mut escaped, false);
        match byte {
            b'\\' if quoted && !literal => escaped = true,
            b'"' if !literal => quoted = !quoted,
            _ => {}
        }
        byte == b',' && !quoted
    };
    line.split(is_separator).map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// Whether a field describes one connection and so is never forwarded (7.6.1, 11.7).
pub fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | TE | TRANSFER_ENCODING | UPGRADE | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection" | "proxy-authentication-info")
}

/// Whether a field is one of those that nodes send each other, which neither visitors nor origins may set.
pub fn is_internal(name: &HeaderName) -> bool {
    name.as_str().starts_with("selvedge-")
}

/// Removes hop-by-hop fields, those that `Connection` names, and those that `also` picks.
pub fn strip(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    let unwanted = headers.keys().filter(|name| is_hop_by_hop(name) || also(name)).cloned();
    let mut unwanted = unwanted.collect::<smallvec::SmallVec<[_; 4]>>();
    if !unwanted.is_empty() {
        unwanted.extend(list(headers, &CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok()));
    }
    for name in unwanted {
        headers.remove(name);
    }
}
