//! DNS records, as the control plane edits them and the DNS role serves them.
//!
//! Names and data are in wire form throughout, without compression, so that a record of any type passes unchanged.

mod data;
mod entries;
pub mod file;
mod generate;
pub mod keys;
pub mod kind;
mod location;
pub mod name;
mod records;
pub mod transfer;

pub use data::{canonical as canonical_data, parse as parse_data, text as data_text};
pub use records::{Draft, Flaw, Record, Records, Soa};
