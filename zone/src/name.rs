//! Names in wire form: each label after its length, and a zero at the end.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use selvedge_model::Host;

pub const MAX_BYTES: usize = 255;

/// The name that `bytes` start with, if that is whole and not compressed.
#[inline]
pub fn first(bytes: &[u8]) -> Option<&[u8]> {
    let mut end = 0;
    while let length @ 1..=63 = *bytes.get(end)? {
        end += usize::from(length) + 1;
    }
    (bytes[end] == 0 && end < MAX_BYTES).then(|| &bytes[..=end])
}

#[inline]
pub fn parent(name: &[u8]) -> Option<&[u8]> {
    name.get(usize::from(*name.first().filter(|&&length| length > 0)?) + 1..)
}

/// It and each name above it, up to the root.
#[inline]
pub fn and_parents(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(name), |name| parent(name))
}

pub fn labels(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    and_parents(name).filter_map(|name| name.get(1..=usize::from(name[0])).filter(|label| !label.is_empty()))
}

/// No length is a letter, so letter case can be ignored across whole names.
pub fn is_within(name: &[u8], zone: &[u8]) -> bool {
    and_parents(name).any(|above| above.eq_ignore_ascii_case(zone))
}

/// `None` if that is too long.
pub fn child(label: &[u8], parent: &[u8]) -> Option<Vec<u8>> {
    (label.len() <= 63 && 1 + label.len() + parent.len() <= MAX_BYTES)
        .then(|| [&[label.len() as u8], label, parent].concat())
}

pub fn of(host: &(impl std::borrow::Borrow<str> + ?Sized)) -> Vec<u8> {
    let labels = host.borrow().split('.').chain([""]);
    labels.flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes())).collect()
}

/// `None` unless it is a plain host name.
pub fn host(name: &[u8]) -> Option<Host> {
    text(name).parse().ok()
}

/// Adds bytes that sort as the name does in the canonical order of RFC 4034, 6.1.
pub fn sort_key(name: &[u8], key: &mut Vec<u8>) {
    if let Some(parent) = parent(name) {
        sort_key(parent, key);
        for &byte in &name[1..name.len() - parent.len()] {
            if byte < 2 { key.extend([1, byte + 1]) } else { key.push(byte.to_ascii_lowercase()) }
        }
        key.push(0);
    }
}

/// Each byte of text as RFC 1035, 5.1 writes it, with whether it was escaped.
pub(crate) fn unescaped(mut text: &[u8]) -> impl Iterator<Item = Result<(u8, bool)>> {
    std::iter::from_fn(move || {
        let (byte, length) = match text {
            [] => return None,
            [b'\\', b'0'..=b'9', ..] => {
                let number = text.get(1..4).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
                (number.map(|byte| (byte, true)).context("an escape with digits has three, and is at most \\255"), 4)
            }
            [b'\\', byte, ..] => (Ok((*byte, true)), 2),
            [b'\\'] => (Err(anyhow::anyhow!("a backslash has nothing after it")), 1),
            [byte, ..] => (Ok((*byte, false)), 1),
        };
        text = text.get(length..).unwrap_or_default();
        Some(byte)
    })
}

/// One without a final dot is below `origin`. Letters outside ASCII become Punycode.
pub fn parse(text: &[u8], origin: &[u8]) -> Result<Vec<u8>> {
    let shown = || String::from_utf8_lossy(text);
    match text {
        b"@" => return Ok(origin.to_vec()),
        b"." => return Ok(vec![0]),
        [] | [b'"', ..] => bail!("a name is missing or in quotes"),
        _ if !text.is_ascii() => {
            let ascii = |label: &str| {
                if label.is_ascii() { Some(label.to_owned()) } else { Some(url::Host::parse(label).ok()?.to_string()) }
            };
            let labels =
                str::from_utf8(text).ok().and_then(|text| text.split('.').map(ascii).collect::<Option<Vec<_>>>());
            return parse(
                labels.with_context(|| format!("{:?} is not a name in UTF-8", shown()))?.join(".").as_bytes(),
                origin,
            );
        }
        _ => {}
    }
    let (mut name, mut start) = (Vec::with_capacity(text.len() + origin.len() + 1), 0);
    name.push(0);
    for symbol in unescaped(text) {
        let (byte, is_escaped) = symbol?;
        if byte == b'.' && !is_escaped {
            ensure!(name[start] > 0, "{:?} has an empty label", shown());
            start = name.len();
            name.push(0);
        } else {
            ensure!(name[start] < 63, "{:?} has a label of more than 63 characters", shown());
            name[start] += 1;
            name.push(byte);
        }
    }
    if name[start] > 0 {
        name.extend_from_slice(origin);
    }
    ensure!(name.len() <= MAX_BYTES, "{:?} makes a name of more than 255 bytes", shown());
    Ok(name)
}

/// With its final dot.
pub fn text(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    for label in labels(name) {
        for &byte in label {
            _ = match byte {
                b'.' | b'\\' | b'"' | b';' | b'(' | b')' | b'@' | b'$' => write!(text, "\\{}", byte as char),
                b'!'..=b'~' => text.write_char(byte as char),
                _ => write!(text, "\\{byte:03}"),
            };
        }
        text.push('.');
    }
    if text.is_empty() { ".".to_owned() } else { text }
}
