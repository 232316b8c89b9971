//! Runs customers' WebAssembly components, within limits.
//!
//! The [`Host`] compiles a component once, into a [`Program`]. A [`Plugin`] is a program with one site's settings.

mod engine;
mod failure;
mod filter;
mod guest;
mod handler;
mod heads;
mod meter;
mod plugin;
mod program;

pub use engine::Host;
pub use failure::Failure;
pub use filter::FilterRun;
pub use heads::Visit;
pub use plugin::Plugin;
pub use program::{Program, Unfit};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../sdk/wit",
        world: "imports",
    });
}
