//! All tests. Scenarios drive the real binary from outside; properties check pure logic on seeded inputs.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod lab;
mod properties;
mod scenarios;
