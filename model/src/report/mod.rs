//! What nodes count and log, and the reports, usage and alerts that are made of that.

mod alert;
mod figures;
mod line;
mod spec;
mod summary;

pub use self::alert::*;
pub use self::figures::*;
pub use self::line::*;
pub use self::spec::*;
pub use self::summary::*;
