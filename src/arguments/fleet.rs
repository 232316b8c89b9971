//! The commands for nodes, the fleet's settings and certificates.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use selvedge_model::{Name, Role};

use super::seconds;

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Show each node's health, load, software and revision
    List,
    /// Show one node, with what has been set for it
    Show { name: Name },
    /// Print a token with which one node can join
    Token {
        /// Any of dns, edge and shield, separated by commas
        #[arg(long, required = true, value_delimiter = ',')]
        roles: Vec<Role>,
        /// How long it can be used, in seconds or as in 2d [default: 1h]
        #[arg(long, value_name = "TIME", value_parser = seconds)]
        ttl: Option<u32>,
    },
    /// Wait until a node has joined, is healthy, is up to date and is known to its peers
    Wait {
        name: Name,
        /// When to give up
        #[arg(long, value_name = "SECONDS", default_value_t = 60)]
        timeout: u32,
    },
    /// Stop sending visitors and other caches to a node
    Drain { name: Name },
    /// Undo `drain`
    Resume { name: Name },
    /// Change what `show` lists, as in weight=50; nothing after = goes back to the node's own flag
    Set {
        name: Name,
        #[arg(required = true, value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
    /// Lock a node out of the fleet
    Remove { name: Name },
}

#[derive(Subcommand)]
pub enum SettingsCommand {
    /// Show the fleet's settings
    Show,
    /// Change some, as in api_host=api.example.com; nothing after = goes back to the default
    Set {
        #[arg(required = true, value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct HolderArguments {
    pub site: Option<Name>,
    /// For the API's public name, instead of a site
    #[arg(long)]
    pub api: bool,
    /// For previews, instead of a site
    #[arg(long)]
    pub previews: bool,
    /// For DNS over TLS, instead of a site
    #[arg(long)]
    pub dns: bool,
}

#[derive(Subcommand)]
pub enum CertificateCommand {
    /// Show what each host is served with, and why ACME has failed
    List {
        #[command(flatten)]
        holder: HolderArguments,
    },
    /// Serve the hosts that a certificate covers with it
    Upload {
        #[command(flatten)]
        holder: HolderArguments,
        /// In PEM, with the server's own certificate first
        #[arg(long, value_name = "FILE")]
        chain: PathBuf,
        /// In PEM [default: the file of the chain]
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// It replaces the one with this label
        #[arg(long, default_value = "default")]
        label: Name,
    },
    /// Delete an uploaded certificate
    Delete {
        #[command(flatten)]
        holder: HolderArguments,
        #[arg(long, default_value = "default")]
        label: Name,
    },
    /// Have ACME try the hosts that have failed again now
    Retry { site: Name },
}

#[derive(Subcommand)]
pub enum AcmeCommand {
    /// Make an account; from then on every host gets a certificate and keeps one
    Enable {
        #[arg(long, value_name = "URL", default_value = "https://acme-v02.api.letsencrypt.org/directory")]
        directory: String,
        /// Where the authority can write to
        #[arg(long)]
        email: Option<String>,
        /// Agree to the authority's terms of service
        #[arg(long, required = true)]
        agree: bool,
        /// What verifies the directory's server [default: the system's authorities]
        #[arg(long, value_name = "FILE")]
        ca: Option<PathBuf>,
        /// So many orders go at once, and then so many in an hour
        #[arg(long, value_name = "N", default_value_t = 70)]
        orders_per_hour: u32,
        /// For an authority that binds accounts to its own: the key's ID
        #[arg(long, value_name = "ID", requires = "binding_key_file")]
        binding_id: Option<String>,
        /// And a file with that key, in base64url
        #[arg(long, value_name = "FILE", requires = "binding_id")]
        binding_key_file: Option<PathBuf>,
    },
    /// Show the account
    Show,
    /// Forget the account; certificates stay in use until they expire
    Disable,
}
