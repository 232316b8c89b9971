//! Rendezvous hashing: every node picks the same member for a key, and a member that leaves moves only its own keys.

use crate::names::{Digest, Name};

/// A hash that is the same in every process and release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point(u64);

impl Point {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let [a, b, c, d, e, f, g, h, ..] = Digest::of(bytes).0;
        Self(u64::from_be_bytes([a, b, c, d, e, f, g, h]))
    }

    pub(crate) fn percentile(self) -> u64 {
        self.0 % 100
    }

    pub fn of_member(name: &Name) -> Self {
        Self::of(name.as_str())
    }

    /// The member with the highest score owns the key, and each owns keys in proportion to its weight.
    pub fn score(self, member: Self, weight: u32) -> u64 {
        // SplitMix64's finaliser.
        let mut mixed = self.0 ^ member.0;
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        let uniform = (((mixed ^ (mixed >> 31)) >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
        // Positive floats are ordered as their bits are.
        (f64::from(weight) / -uniform.ln()).to_bits()
    }
}
