//! Where an include points (RFC 3986, 5.2), and whether it may.

use std::fmt;

use selvedge_sdk::http::Uri;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// The scheme and the authority.
    server: String,
    path: String,
    /// With its `?`, or empty.
    query: String,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.server, self.path, self.query)
    }
}

fn server(scheme: &str, authority: &str) -> Option<String> {
    let (scheme, authority) = (scheme.to_ascii_lowercase(), authority.to_ascii_lowercase());
    let own_port = [("http", ":80"), ("https", ":443")].into_iter().find(|(known, _)| *known == scheme)?.1;
    let is_host = authority.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte));
    let authority = authority.strip_suffix(own_port).unwrap_or(&authority);
    (is_host && !authority.is_empty()).then(|| format!("{scheme}://{authority}"))
}

fn encode(bytes: &[u8]) -> String {
    let one = |&byte: &u8| match byte.is_ascii_graphic() && !b"\"<>\\^`{|}".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    bytes.iter().map(one).collect()
}

fn without_dots(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    segments.extend((path.ends_with("/.") || path.ends_with("/..")).then_some(""));
    format!("/{}", segments.join("/"))
}

/// Whether some server would find a separator or a `..` in it that the patterns did not.
fn is_ambiguous(path: &str) -> bool {
    let path = path.to_ascii_lowercase().replace("%2e", ".").replace("%3b", ";");
    ["%2f", "%5c", "%00", "%25"].iter().any(|code| path.contains(code)) || path.split(['/', ';']).any(|it| it == "..")
}

impl Address {
    /// `None` unless it is an HTTP URL that can be read in only one way.
    pub fn resolve(page: &Uri, reference: &[u8]) -> Option<Self> {
        let reference = encode(reference.trim_ascii());
        let reference = reference.split('#').next().filter(|reference| !reference.is_empty())?;
        let (location, query) = reference.split_at(reference.find('?').unwrap_or(reference.len()));
        let named = location.split_once(':').filter(|(scheme, _)| !scheme.contains('/'));
        let (scheme, rest) = named.unwrap_or((page.scheme_str()?, location));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => {
                let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
                (authority, format!("/{path}"))
            }
            None if named.is_some() => return None,
            None if rest.is_empty() => (page.authority()?.as_str(), page.path().to_owned()),
            None if rest.starts_with('/') => (page.authority()?.as_str(), rest.to_owned()),
            None => (page.authority()?.as_str(), format!("{}/{rest}", page.path().rsplit_once('/')?.0)),
        };
        let path = Some(without_dots(&path)).filter(|path| !is_ambiguous(path))?;
        Some(Self { server: server(scheme, authority)?, path, query: query.to_owned() })
    }
}

/// A path on the page's own server, or a URL. A star at its end stands for any rest of the path.
pub struct Pattern {
    server: Option<String>,
    path: String,
    is_prefix: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let invalid = || format!("the setting `allow` has {text:?}: write a path or a URL, with a * only at its end");
        let (fixed, is_prefix) = text.strip_suffix('*').map_or((text, false), |fixed| (fixed, true));
        let (server, path) = match fixed.split_once("://").filter(|_| !fixed.starts_with('/')) {
            Some((scheme, rest)) => {
                let (authority, path) = rest.split_at(rest.find('/').ok_or_else(invalid)?);
                (Some(server(scheme, authority).ok_or_else(invalid)?), path)
            }
            None => (None, fixed),
        };
        let is_path = path.starts_with('/') && !path.contains(['*', '?', '#']);
        is_path.then(|| Self { server, path: encode(path.as_bytes()), is_prefix }).ok_or_else(invalid)
    }

    pub fn allows(&self, page: &Uri, address: &Address) -> bool {
        let wanted = self.server.clone().or_else(|| server(page.scheme_str()?, page.authority()?.as_str()));
        let has_path = if self.is_prefix { address.path.starts_with(&self.path) } else { address.path == self.path };
        has_path && wanted.as_ref() == Some(&address.server)
    }
}
