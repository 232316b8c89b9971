//! The plugin's log, which `selvedge plugin logs`, `explain`, `plugin test` and `dev` show.

use std::fmt::Display;

use crate::bindings::selvedge::plugin::log::{Level, write};

pub fn info(message: impl Display) {
    write(Level::Info, &message.to_string());
}

pub fn warning(message: impl Display) {
    write(Level::Warning, &message.to_string());
}

pub fn error(message: impl Display) {
    write(Level::Error, &message.to_string());
}
