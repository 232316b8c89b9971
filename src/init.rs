//! `selvedge init`: writes a site file from a preset.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use selvedge_model::{Host, Name, Server};

use crate::diagnostic::say;

#[derive(Args)]
pub struct InitArguments {
    /// It must not exist yet
    #[arg(default_value = "site.toml")]
    pub file: PathBuf,
    #[arg(long, value_enum, default_value = "static")]
    pub preset: Preset,
    #[arg(long, default_value = "my-site")]
    pub name: Name,
    /// The host name that visitors use
    #[arg(long, default_value = "www.example.com")]
    pub host: Host,
    /// The server that has the content
    #[arg(long, value_name = "URL", default_value = "https://origin.example.com")]
    pub origin: Server,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Preset {
    /// Files that are the same for everyone
    Static,
    /// A single-page app, with an API under /api/
    Spa,
    /// WordPress, with or without a WooCommerce shop
    Wordpress,
}

pub fn run(InitArguments { file, preset, name, host, origin }: &InitArguments) -> Result<()> {
    let rules = match preset {
        Preset::Static => include_str!("presets/static.toml"),
        Preset::Spa => include_str!("presets/spa.toml"),
        Preset::Wordpress => include_str!("presets/wordpress.toml"),
    };
    let start = format!(include_str!("presets/start.toml"), name = name, host = host, origin = origin);
    let mut created = match std::fs::File::create_new(file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} already exists, so name another file", file.display())
        }
        other => other.with_context(|| format!("cannot create {}", file.display()))?,
    };
    write!(created, "{start}\n{rules}")?;
    say(format!("Wrote {0}. Check its hosts and origin, then run: selvedge deploy {0}", file.display()));
    Ok(())
}
