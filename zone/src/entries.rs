//! Splitting a zone file into entries, each a line or several in parentheses, and those into tokens.

pub(crate) struct Entry<'a> {
    /// Counted from 1.
    pub line: usize,
    /// It has no owner of its own.
    pub is_indented: bool,
    /// With their quotes and escapes.
    pub tokens: Vec<&'a [u8]>,
}

pub(crate) struct Entries<'a> {
    rest: &'a [u8],
    line: usize,
}

/// A line, and what is wrong in it.
type Mistake = (usize, &'static str);

impl<'a> Entries<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), line: 1 }
    }

    /// The length of the blank at the start. Text that is copied from a web page has no-break spaces.
    fn blank(text: &[u8]) -> usize {
        match text {
            [0xc2, 0xa0, ..] => 2,
            [b' ' | b'\t' | 0x0c | 0x1a, ..] | [b'\r', b'\n', ..] => 1,
            _ => 0,
        }
    }

    fn token(&mut self) -> Result<&'a [u8], Mistake> {
        let (mut end, mut is_quoted) = (0, false);
        loop {
            match &self.rest[end..] {
                [] | [b'\r' | b'\n', ..] if is_quoted => return Err((self.line, "a quote is not closed on its line")),
                [] | [b'\r' | b'\n', ..] => break,
                [0x1b, ..] => return Err((self.line, "it has a terminal's colour codes")),
                [b'\\', next, ..] if !b"\r\n".contains(next) => end += 1,
                [b'"', ..] if is_quoted && self.rest[0] == b'"' => {
                    end += 1;
                    break;
                }
                [b'"', ..] => is_quoted = !is_quoted,
                rest @ [byte, ..] if !is_quoted && (b";()".contains(byte) || Self::blank(rest) > 0) => break,
                _ => {}
            }
            end += 1;
        }
        let token;
        (token, self.rest) = self.rest.split_at(end);
        Ok(token)
    }

    fn entry(&mut self) -> Result<Entry<'a>, Mistake> {
        let (mut entry, mut depth) =
            (Entry { line: self.line, is_indented: Self::blank(self.rest) > 0, tokens: Vec::with_capacity(6) }, 0);
        while let Some(&byte) = self.rest.first() {
            let (mut length, line) = (1, self.line);
            match byte {
                _ if Self::blank(self.rest) > 0 => length = Self::blank(self.rest),
                b'\r' | b'\n' => self.line += 1,
                b';' => length = self.rest.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(self.rest.len()),
                b'(' => depth += 1,
                b')' if depth == 0 => return Err((self.line, "a parenthesis is closed that was not opened")),
                b')' => depth -= 1,
                _ => {
                    entry.tokens.push(self.token()?);
                    length = 0;
                }
            }
            self.rest = &self.rest[length..];
            if depth == 0 && self.line > line {
                break;
            }
        }
        if depth == 0 { Ok(entry) } else { Err((entry.line, "a parenthesis is never closed")) }
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Result<Entry<'a>, Mistake>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            match self.entry() {
                Ok(entry) if entry.tokens.is_empty() => {}
                found => return Some(found.inspect_err(|_| self.rest = &[])),
            }
        }
        None
    }
}
