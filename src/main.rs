//! The `selvedge` command: one binary that runs any of the roles, and is the client of their API.

mod arguments;
mod client;
mod credentials;
mod dev;
mod diagnostic;
mod init;
mod node;
mod sign;

use std::process::ExitCode;

use anyhow::Result;

use crate::arguments::{Arguments, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = Arguments::read().command;
    let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| {
        let outcome = runtime.block_on(run(command));
        // A compiler may still be at work, and nobody needs its result.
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
        Command::Client(command) => client::run(command).await,
    }
}
