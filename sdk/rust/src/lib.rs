//! Write Selvedge plugins in Rust.
//!
//! A plugin is a function, exported with [`request_filter!`], [`response_filter!`], [`transform!`] or [`handler!`], or a
//! type exported with [`aggregator!`]. One plugin may have one of each. An error or a panic goes to the plugin's log
//! and fails the request.

#[cfg(feature = "json")]
mod aggregate;
#[cfg(all(feature = "allocator", target_family = "wasm", not(target_feature = "atomics")))]
mod allocator;
#[doc(hidden)]
pub mod bindings;
mod body;
pub mod data;
#[doc(hidden)]
pub mod exports;
mod fetch;
mod handle;
mod heads;
pub mod log;
mod pipe;
mod services;
mod visitors;

pub use http;

#[cfg(feature = "json")]
pub use crate::aggregate::{Aggregator, Coverage, Plan, Planned, Source};
pub use crate::bindings::selvedge::plugin::http::Error;
pub use crate::body::Body;
pub use crate::fetch::{FetchError, Pending, fetch, get, send};
pub use crate::heads::{Request, Response};
pub use crate::pipe::Pipe;
#[cfg(feature = "json")]
pub use crate::services::setting;
pub use crate::services::{Client, client, config, count, now, only_settings, profile, random, secret, sleep};

/// A response in one piece, from a request filter or an aggregator.
pub type Answer = http::Response<Vec<u8>>;

/// Any error can be returned with `?`.
pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// An answer in plain text.
pub fn answer(status: http::StatusCode, text: impl Into<String>) -> Answer {
    let mut answer = Answer::new(text.into().into());
    *answer.status_mut() = status;
    answer
        .headers_mut()
        .insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("text/plain; charset=utf-8"));
    answer
}
