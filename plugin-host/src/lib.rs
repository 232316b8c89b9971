//! Runs customers' WebAssembly components, within limits.
//!
//! The [`Host`] has a component compiled once, into a [`Program`]. A [`Plugin`] is a program with one site's settings.
//! Each kind of plugin has a file of its name, and reaches the rest of the node through [`Surroundings`].

mod aggregator;
mod artifact;
mod compiler;
mod data;
mod engine;
mod failure;
mod filter;
mod guest;
mod handler;
mod heads;
mod host;
mod journal;
mod keyvalue;
mod log;
mod meter;
mod outgoing;
mod output;
mod partitions;
mod plugin;
mod program;
mod services;
mod share;
mod transform;

pub use aggregator::Aggregated;
pub use compiler::{COMPILE_COMMAND, compile_for_parent};
pub use engine::Backtraces;
pub use failure::Failure;
pub use filter::FilterRun;
pub use heads::Visit;
pub use host::Host;
pub use plugin::Plugin;
pub use program::{Program, Unfit};
pub use services::{Around, ClientFacts, FetchError, Surroundings};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../sdk/wit",
        world: "aggregates",
        imports: {
            "selvedge:plugin/streams.[method]body.read": async | trappable,
            "selvedge:plugin/streams.[method]body.write": async | trappable,
            "selvedge:plugin/tables": async,
            "selvedge:plugin/objects": async,
            "selvedge:plugin/search": async,
        },
    });
}
