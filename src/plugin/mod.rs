//! `selvedge plugin`: from a new project to a component that has passed its tests.

mod build;
mod expect;
mod fixtures;
mod new;
mod test;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use selvedge_model::Name;

pub use self::build::Project;
use crate::arguments::Globals;
use crate::client::Client;
use crate::diagnostic::say;

#[derive(Subcommand)]
pub enum PluginCommand {
    /// Make a project that builds, passes its tests and can be deployed
    New(new::NewArguments),
    /// Build a project's component, as FOLDER/FOLDER.wasm
    Build {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Build a project, and run the requests in its tests.toml and tests/*.toml through its site
    Test {
        /// A project's folder, or one file of tests
        #[arg(default_value = ".")]
        path: PathBuf,
        /// Use the components as they are
        #[arg(long)]
        no_build: bool,
    },
    /// Show what a site's plugins have logged lately, on all edges
    Logs { site: Name },
    /// Show the counters of a site's plugins, summed over all edges
    Counters { site: Name },
}

pub async fn run(command: PluginCommand, globals: &Globals) -> Result<()> {
    match command {
        PluginCommand::New(arguments) => new::run(&arguments),
        PluginCommand::Build { folder } => {
            let project = Project::open(&folder)?;
            let bytes = project.build().await?;
            say(format!("Built {} ({} KiB).", project.component().display(), bytes.div_ceil(1024)));
            Ok(())
        }
        PluginCommand::Test { path, no_build } => test::run(&path, !no_build).await,
        PluginCommand::Logs { site } => Client::new(globals)?.plugin_logs(&site).await,
        PluginCommand::Counters { site } => Client::new(globals)?.plugin_counters(&site).await,
    }
}
