//! A transform's input and output.

use std::io::{self, BufRead, Read, Write};

use crate::bindings::selvedge::plugin::streams;

const MAX_WRITE_BYTES: usize = 1 << 20;

/// Reading gives the input, and writing adds to the output. Both wait as long as they have to, and neither fails:
/// if the input breaks off, the host stops the plugin.
pub struct Pipe<'a> {
    body: &'a streams::Body,
    chunk: Vec<u8>,
    taken: usize,
}

impl<'a> Pipe<'a> {
    pub(crate) fn new(body: &'a streams::Body) -> Self {
        Self { body, chunk: Vec::new(), taken: 0 }
    }

    /// The next part of the input, of up to 64 KiB. It may end in the middle of a character.
    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        let rest = self.chunk.split_off(std::mem::take(&mut self.taken));
        self.chunk.clear();
        Some(rest).filter(|rest| !rest.is_empty()).or_else(|| self.body.read())
    }

    /// Adds to the output. From then on the head cannot be changed.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        bytes.as_ref().chunks(MAX_WRITE_BYTES).for_each(|part| self.body.write(part));
    }

    /// Has the unread input follow the output unchanged. Call it last.
    pub fn pass(&mut self) {
        let rest = self.chunk.split_off(self.taken);
        self.send(rest);
        self.body.pass();
    }
}

impl BufRead for Pipe<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.taken == self.chunk.len() {
            (self.chunk, self.taken) = (self.body.read().unwrap_or_default(), 0);
        }
        Ok(&self.chunk[self.taken..])
    }

    fn consume(&mut self, amount: usize) {
        self.taken = (self.taken + amount).min(self.chunk.len());
    }
}

impl Read for Pipe<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl Write for Pipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes);
        Ok(bytes.len())
    }

    /// The host sends what it has whenever it would otherwise wait for input.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
