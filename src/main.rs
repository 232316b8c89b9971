//! The `selvedge` command: one binary that runs any of the roles, and is the client of their API.

mod arguments;
mod client;
mod credentials;
mod dev;
mod diagnostic;
mod init;
mod node;
mod plugin;
mod sign;

use std::process::ExitCode;

use anyhow::Result;
use selvedge_plugin_host::{Backtraces, compile_for_parent};

use crate::arguments::{Arguments, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = Arguments::read().command;
    if let Command::Compile { lines } = command {
        return compile_for_parent(if lines { Backtraces::Lines } else { Backtraces::Functions });
    }
    let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| {
        let outcome = runtime.block_on(run(command));
        // Work on other threads may not have ended, and nobody needs its result.
        runtime.shutdown_background();
        outcome
    });
    match outcome.map_err(Into::into).flatten() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            diagnostic::print(&error);
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Dev(arguments) => dev::run(arguments).await,
        Command::Serve(arguments) => node::run(arguments.into_plan()?, async |_| Ok(String::new())).await,
        Command::Init(arguments) => init::run(&arguments),
        Command::Sign(arguments) => sign::run(&arguments),
        Command::Plugin(command) => plugin::run(command).await,
        Command::Compile { .. } => unreachable!("it needs no runtime"),
        Command::Client(command) => client::run(command).await,
    }
}
