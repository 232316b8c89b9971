//! Finding the ESI markup in a page. It works on bytes, so any charset that extends ASCII passes unharmed.

use memchr::memmem;

/// More than this is a page that has gone wrong, however few different fragments it names.
const MAX_INCLUDES: usize = 1000;

pub enum Piece<'a> {
    Text(&'a [u8]),
    Include(Include),
}

pub struct Include {
    pub src: Vec<u8>,
    pub alt: Option<Vec<u8>>,
    pub is_optional: bool,
}

impl Piece<'_> {
    pub fn include(&self) -> Option<&Include> {
        if let Self::Include(include) = self { Some(include) } else { None }
    }
}

pub fn parse(page: &[u8]) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    parse_into(page, &mut pieces)?;
    match pieces.iter().filter_map(Piece::include).count() {
        ..=MAX_INCLUDES => Ok(pieces),
        _ => Err(format!("the page has more than {MAX_INCLUDES} includes")),
    }
}

fn split<'a>(bytes: &'a [u8], end: &str) -> Result<(&'a [u8], &'a [u8]), String> {
    let at = memmem::find(bytes, end.as_bytes()).ok_or_else(|| format!("the page lacks a {end}"))?;
    Ok((&bytes[..at], &bytes[at + end.len()..]))
}

fn begins_markup(bytes: &[u8]) -> bool {
    let comment = bytes.strip_prefix(b"<!--esi").and_then(|rest| rest.first());
    bytes.starts_with(b"<esi:") || bytes.starts_with(b"</esi:") || comment.is_some_and(|it| !it.is_ascii_alphanumeric())
}

fn parse_into<'a>(mut rest: &'a [u8], pieces: &mut Vec<Piece<'a>>) -> Result<(), String> {
    while let Some(at) = memchr::memchr_iter(b'<', rest).find(|&at| begins_markup(&rest[at..])) {
        pieces.push(Piece::Text(&rest[..at]));
        if let Some(comment) = rest[at..].strip_prefix(b"<!--esi") {
            // What is inside has no `-->`, so this goes no deeper than one level.
            let inside;
            (inside, rest) = split(comment, "-->")?;
            parse_into(inside, pieces)?;
            continue;
        }
        let tag;
        (tag, rest) = Tag::parse(&rest[at + 1..]).ok_or("the page has a malformed ESI tag")?;
        match tag.name {
            b"esi:include" => pieces.push(Piece::Include(Include {
                src: tag.attribute("src").ok_or("the page has an <esi:include> without a src")?,
                alt: tag.attribute("alt"),
                is_optional: tag.attribute("onerror").is_some_and(|value| value == b"continue"),
            })),
            b"esi:remove" if !tag.is_empty => rest = split(rest, "</esi:remove>")?.1,
            b"esi:remove" | b"esi:comment" | b"/esi:comment" | b"/esi:include" => {}
            // Passing `<esi:choose>` on would show all its branches.
            other => return Err(format!("<{}> is not supported", other.escape_ascii())),
        }
    }
    pieces.push(Piece::Text(rest));
    Ok(())
}

struct Tag<'a> {
    name: &'a [u8],
    attributes: Vec<(&'a [u8], &'a [u8])>,
    is_empty: bool,
}

impl<'a> Tag<'a> {
    /// Takes what follows the `<`, and also returns what follows the `>`.
    fn parse(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let ends_name = |byte: &u8| byte.is_ascii_whitespace() || b"/>=".contains(byte);
        let (name, mut rest) = bytes.split_at(1 + bytes.iter().skip(1).position(ends_name)?);
        let mut attributes = Vec::new();
        loop {
            rest = rest.trim_ascii_start();
            if let Some(after) = rest.strip_prefix(b"/>").or(rest.strip_prefix(b">")) {
                return Some((Self { name, attributes, is_empty: rest.starts_with(b"/") }, after));
            }
            let (attribute, after) = rest.split_at(rest.iter().position(ends_name)?);
            let quoted = after.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start();
            let (&quote, after) = quoted.split_first().filter(|(quote, _)| b"\"'".contains(quote))?;
            let end = memchr::memchr(quote, after)?;
            attributes.push((attribute, &after[..end]));
            rest = &after[end + 1..];
        }
    }

    fn attribute(&self, wanted: &str) -> Option<Vec<u8>> {
        let mut rest = self.attributes.iter().find(|(name, _)| *name == wanted.as_bytes())?.1;
        let mut value = Vec::new();
        while let Some((&byte, after)) = rest.split_first() {
            rest = after;
            match Some(after).filter(|_| byte == b'&').and_then(entity) {
                Some((letter, length)) => {
                    value.extend(letter.encode_utf8(&mut [0; 4]).bytes());
                    rest = &after[length..];
                }
                None => value.push(byte),
            }
        }
        Some(value)
    }
}

/// One of XML's references, and its length after the `&`. A bare `&`, as in a query, is not one.
fn entity(bytes: &[u8]) -> Option<(char, usize)> {
    let end = bytes.iter().take(12).position(|&byte| byte == b';')?;
    let letter = match str::from_utf8(&bytes[..end]).ok()? {
        "amp" => '&',
        "lt" => '<',
        "gt" => '>',
        "quot" => '"',
        "apos" => '\'',
        other => {
            let number = other.strip_prefix('#')?;
            let (digits, radix) = number.strip_prefix(['x', 'X']).map_or((number, 10), |digits| (digits, 16));
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)?
        }
    };
    Some((letter, end + 1))
}
