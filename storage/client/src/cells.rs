//! Splitting CSV into records. The `csv` crate takes a stray quote for text, and so merges rows without a word.

use std::io::BufRead;
use std::iter::Peekable;

use anyhow::{Result, bail, ensure};

use crate::sheets::{MAX_LINE_BYTES, Misread};

pub(crate) struct Records<R: BufRead> {
    bytes: Peekable<std::io::Bytes<R>>,
    separator: u8,
    line: u64,
}

impl<R: BufRead> Records<R> {
    pub fn new(file: R, separator: u8) -> Self {
        Self { bytes: file.bytes().peekable(), separator, line: 1 }
    }

    fn take(&mut self, wanted: u8) -> bool {
        self.bytes.next_if(|byte| byte.as_ref().is_ok_and(|byte| *byte == wanted)).is_some()
    }

    /// Also says whether it ends its record.
    fn cell(&mut self, line: u64, room: &mut u64) -> Result<(Vec<u8>, bool)> {
        let (mut cell, began_quoted) = (Vec::new(), self.take(b'"'));
        let (mut is_quoted, misread) = (began_quoted, |why: &str| Misread(line, why.to_owned()));
        while let Some(byte) = self.bytes.next().transpose()? {
            *room = room.checked_sub(1).ok_or_else(|| misread("it has over 8 MiB, or a quote is not closed"))?;
            let is_pair = byte == b'\r' && self.take(b'\n');
            self.line += u64::from(matches!(byte, b'\r' | b'\n'));
            match byte {
                b'"' if is_quoted && !self.take(b'"') => is_quoted = false,
                _ if is_quoted => cell.extend([byte].into_iter().chain(is_pair.then_some(b'\n'))),
                _ if byte == self.separator => return Ok((cell, false)),
                b'\r' | b'\n' => break,
                b' ' if began_quoted => {}
                _ if began_quoted => bail!(misread("text follows a closing quote: write a quote within a cell twice")),
                _ => cell.push(byte),
            }
        }
        ensure!(!is_quoted, misread("a quote is not closed"));
        Ok((cell, true))
    }

    fn record(&mut self) -> Result<(u64, Vec<String>)> {
        let (line, mut cells, mut room) = (self.line, Vec::new(), MAX_LINE_BYTES);
        loop {
            let (cell, is_last) = self.cell(line, &mut room)?;
            let not_text = |_| Misread(line, "it is not UTF-8 text: save the file as \"CSV UTF-8\"".to_owned());
            cells.push(String::from_utf8(cell).map_err(not_text)?);
            if is_last {
                return Ok((line, cells));
            }
        }
    }
}

/// Each with the line on which it starts.
impl<R: BufRead> Iterator for Records<R> {
    type Item = Result<(u64, Vec<String>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.bytes.peek().is_some().then(|| self.record())
    }
}
