//! The `selvedge` command: one binary that runs any of the roles, and is the client of their API.

mod arguments;
mod client;
mod contexts;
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

use crate::arguments::{Arguments, Command, Globals};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Arguments { command, globals } = Arguments::read();
    if let Command::Compile { lines } = command {
        return compile_for_parent(if lines { Backtraces::Lines } else { Backtraces::Functions });
    }
    let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| {
        let outcome = runtime.block_on(run(command, &globals));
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

async fn run(command: Command, globals: &Globals) -> Result<()> {
    match command {
        Command::Dev(arguments) => dev::run(arguments).await,
        Command::Serve(arguments) => node::run(arguments.into_plan()?, async |_| Ok(String::new())).await,
        Command::Init(arguments) => init::run(&arguments),
        Command::Sign(arguments) => sign::run(&arguments),
        Command::Plugin(command) => plugin::run(command, globals).await,
        Command::Compile { .. } => unreachable!("it needs no runtime"),
        Command::Client(command) => client::run(command, globals).await,
        Command::Login(arguments) => contexts::login(arguments, globals).await,
        Command::Context(command) => contexts::run(command, globals),
        Command::Restore(arguments) => {
            let records = selvedge_control_plane::restore(&arguments.file, &arguments.node.into_storage()?).await?;
            let text = format!("Restored {}. Start the control nodes now.", client::count(records, "record"));
            client::Output::from(globals).line(&serde_json::json!({ "records": records }), text)
        }
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Arguments::grammar(), &folder))
            .map_err(|error| anyhow::anyhow!("cannot write to {}: {error}", folder.display())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::grammar(), "selvedge", &mut script);
            diagnostic::say(String::from_utf8(script)?);
            Ok(())
        }
    }
}
