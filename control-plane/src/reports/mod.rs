//! From nodes' summaries to reports and usage. The last minutes are in memory, and all else is in the fleet's own table.

mod history;
mod intake;
mod live;
mod query;

pub(crate) use self::intake::Intakes;
pub use self::live::{Live, Vitals};
