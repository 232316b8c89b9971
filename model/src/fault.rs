//! What is wrong with a site, and where.

use std::fmt::Display;
use std::ops::RangeInclusive;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// A JSON pointer (RFC 6901) into the site, such as `/routes/0/origin`.
    pub pointer: String,
    pub message: String,
    pub help: Option<String>,
}

impl Fault {
    pub fn at(pointer: impl Into<String>, message: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), message: message.into(), help: None }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

/// Checks a number, or the length of a list, that the table at `at` has under `key`.
pub(crate) fn within<T: PartialOrd + Display>(
    at: &str,
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Fault> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Fault::at(
        format!("{at}/{key}"),
        format!("{key} must be from {} to {}, not {value}", range.start(), range.end()),
    ))
}
