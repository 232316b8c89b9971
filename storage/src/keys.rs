//! The layout of a tablet's database. Each key starts with a letter for its kind, and each value is postcard.

use std::ops::Range;

use selvedge_model::Digest;

pub const HEADER: &[u8] = b"h";
/// A table's rows, or a bucket's names.
pub const ITEM: u8 = b'r';
pub const TIMER: u8 = b't';
pub const SNAPSHOTS: &[u8] = b"s";

pub fn item(key: &str) -> Vec<u8> {
    [&[ITEM], key.as_bytes()].concat()
}

pub fn items(Range { start, end }: Range<Vec<u8>>) -> Range<Vec<u8>> {
    [&[ITEM], &*start].concat()..[&[ITEM], &*end].concat()
}

/// The outcome of a write.
pub fn answered(id: u128) -> Vec<u8> {
    [b"a".as_slice(), &id.to_be_bytes()].concat()
}

/// The keys that one commit has changed.
pub fn log(sequence: u64) -> Vec<u8> {
    [b"l".as_slice(), &sequence.to_be_bytes()].concat()
}

/// With no timer, the first key of that second.
pub fn timer(second: u64, timer: &[u8]) -> Vec<u8> {
    [&[TIMER], second.to_be_bytes().as_slice(), timer].concat()
}

pub fn chunk(digest: &Digest) -> Vec<u8> {
    [b"c".as_slice(), &digest.0].concat()
}

/// A piece of some content, by the offset at which it ends.
pub fn extent(content: u128, end: u64) -> Vec<u8> {
    [b"e".as_slice(), &content.to_be_bytes(), &end.to_be_bytes()].concat()
}

/// That of a log entry or an extent.
pub fn last_number(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}
