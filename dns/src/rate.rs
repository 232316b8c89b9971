//! Response rate limiting, so that queries with a forged address do not flood whoever has it.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use ahash::RandomState;
use selvedge_net::Pace;

/// Networks that share one are limited together, which with so many is rare.
const SLOTS: usize = 1 << 17;
/// A reply that is not much longer than its query gains an attacker little.
const SMALL_REPLIES: u32 = 5;

pub(crate) enum Verdict {
    Send,
    /// A real client then asks over TCP.
    Truncate,
    Drop,
}

pub(crate) struct Limiter {
    /// Of the same reply to one network in a second. 0 is no limit.
    pub limit: AtomicU32,
    slots: std::sync::OnceLock<Box<[Pace]>>,
    hasher: RandomState,
}

impl Limiter {
    pub fn new() -> Self {
        Self {
            limit: selvedge_model::Settings::default().dns_rate_limit.into(),
            slots: Default::default(),
            hasher: RandomState::new(),
        }
    }

    /// `subject` is the same for replies that are made from the same records.
    pub fn judge(&self, to: IpAddr, subject: usize, is_large: bool) -> Verdict {
        let limit = self.limit.load(Relaxed).saturating_mul(if is_large { 1 } else { SMALL_REPLIES });
        let network = crate::mapper::number(to) >> if to.is_ipv4() { 8 } else { 72 };
        let slots = self.slots.get_or_init(|| std::iter::repeat_with(Pace::default).take(SLOTS).collect());
        let slot = &slots[self.hasher.hash_one((network, subject, is_large)) as usize % SLOTS];
        match limit == 0 || slot.take(limit, Duration::from_secs(1)).is_ok() {
            true => Verdict::Send,
            false if fastrand::bool() => Verdict::Truncate,
            false => Verdict::Drop,
        }
    }
}
