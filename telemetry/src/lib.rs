//! Counting and logging on the serving threads, which never wait for anyone here.
//!
//! Each account has a [`Meter`], with a tally for each core. Once a second, [`harvest`] takes those that have been used.

mod lines;
mod meter;

use std::sync::OnceLock;

use selvedge_model::Name;

pub use crate::lines::{Tail, forget_lines, recent};
pub use crate::meter::{Harvest, Meter, Tally, harvest};

/// This process's node.
pub static NODE: OnceLock<Name> = OnceLock::new();

/// Since 1970.
pub fn milliseconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
