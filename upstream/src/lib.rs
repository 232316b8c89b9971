//! Reaching servers outside the fleet.

mod connect;
mod guard;
mod origin;
mod pool;

pub use guard::{Forbidden, Guard, is_public};
pub use origin::{Origin, OriginError};
