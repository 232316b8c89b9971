//! The command line. The comments here are its help.

mod access;
mod data;
mod dns;
mod fleet;
mod reports;
mod sites;

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use selvedge_model::Name;

pub use self::access::*;
pub use self::data::*;
pub use self::dns::*;
pub use self::fleet::*;
pub use self::reports::*;
pub use self::sites::*;
use crate::node::ServeArguments;

/// A CDN that you host yourself and that your customers program in WebAssembly.
///
/// Client commands find the control plane through SELVEDGE_URL, SELVEDGE_TOKEN and SELVEDGE_CA, which a control node
/// writes to admin.env in its folder. Without them, they use the `selvedge dev` that was started in this folder, or
/// else what `selvedge login` has saved.
#[derive(Parser)]
#[command(name = "selvedge", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub globals: Globals,
}

#[derive(Args)]
#[command(next_help_heading = "For client commands")]
pub struct Globals {
    /// Print the API's answer as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// As an operator, act as this tenant
    #[arg(long, global = true, env = "SELVEDGE_TENANT", value_name = "NAME")]
    pub tenant: Option<Name>,
    /// Use this saved context
    #[arg(long, global = true, env = "SELVEDGE_CONTEXT", value_name = "NAME")]
    pub context: Option<Name>,
}

impl Arguments {
    /// A variable that is set to nothing, as templates leave them, counts as not set.
    pub fn grammar() -> clap::Command {
        let is_blank = |name| std::env::var(name).is_ok_and(|value| value.trim().is_empty());
        let unless_blank = move |flag: Arg| {
            if flag.get_env().map(ToOwned::to_owned).is_some_and(is_blank) { flag.env(None) } else { flag }
        };
        // A restore takes the control node's whole command line, and its help shows what it uses of that.
        let only_storage = |flag: Arg| {
            let is_used = ["file", "config", "dir", "etcd", "master_key", "object_store"]
                .iter()
                .any(|used| flag.get_id().as_str().starts_with(used));
            flag.hide(!is_used)
        };
        (Self::command().mut_args(unless_blank).mut_subcommand("serve", |serve| serve.mut_args(unless_blank)))
            .mut_subcommand("restore", |restore| restore.mut_args(unless_blank).mut_args(only_storage))
    }

    pub fn read() -> Self {
        Self::from_arg_matches(&Self::grammar().get_matches()).unwrap_or_else(|error| error.exit())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run every role in one process, with a demo site
    Dev(DevArguments),
    /// Run a node of a fleet
    Serve(Box<ServeArguments>),
    /// Write a commented site file to start from
    Init(crate::init::InitArguments),
    /// Sign a URL for a rule that has `signed_with`
    Sign(crate::sign::SignArguments),
    /// Make, build and test plugins, and see what they have logged
    #[command(subcommand)]
    Plugin(crate::plugin::PluginCommand),
    #[command(name = selvedge_plugin_host::COMPILE_COMMAND, hide = true)]
    Compile {
        #[arg(long)]
        lines: bool,
    },
    /// Save a control plane's address and a token, which is read from the terminal or from a pipe
    Login(crate::contexts::LoginArguments),
    /// Choose among what `login` has saved
    #[command(subcommand)]
    Context(crate::contexts::ContextCommand),
    #[command(flatten)]
    Client(ClientCommand),
    /// Put a backup into an empty folder or etcd, before any control node starts on it
    Restore(Box<RestoreArguments>),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    Man { folder: std::path::PathBuf },
}

pub const DEV_DIR: &str = ".selvedge";

#[derive(Args)]
pub struct DevArguments {
    /// Start no demo origin and deploy no demo site
    #[arg(long)]
    pub no_demo: bool,
    /// Serve this site instead of the demo site, and build and deploy it again whenever a file is saved
    #[arg(long, value_name = "FILE")]
    pub site: Option<PathBuf>,
    /// A database of countries in MaxMind's format (.mmdb)
    #[arg(long, value_name = "FILE")]
    pub geoip: Option<PathBuf>,
    /// The address to listen on; may be repeated
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub listen: Vec<IpAddr>,
    /// Where to keep sites, keys and the demo
    #[arg(long, default_value = DEV_DIR)]
    pub dir: PathBuf,
}

#[derive(Args)]
pub struct RestoreArguments {
    /// From `selvedge backup`
    pub file: PathBuf,
    #[command(flatten)]
    pub node: ServeArguments,
}

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Deploy a site file; returns when every connected node serves the new version
    Deploy(DeployArguments),
    /// Show what a site file would change, or what one version did
    Diff(DiffArguments),
    /// Show a site's versions
    History {
        site: Name,
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: usize,
    },
    /// Deploy an earlier version again
    Rollback(RollbackArguments),
    /// List and end what `deploy --preview` has made
    #[command(subcommand)]
    Preview(PreviewCommand),
    /// Look at, promote or stop what `deploy --canary` has begun
    #[command(subcommand)]
    Canary(CanaryCommand),
    /// Remove objects from every cache; returns when every connected node has done so
    Purge(PurgeArguments),
    /// Fill caches from a list of URLs or a sitemap; fails if any cannot be cached
    Warm(WarmArguments),
    /// Fetch a URL of one of your sites as a visitor would, and tell what each node did with the request
    Explain(ExplainArguments),
    /// Show the newest lines of a site's access log and of its plugins, or follow them from the whole fleet
    Logs(LogsArguments),
    /// Show a site's traffic, audience and monitors
    Report(ReportArguments),
    /// Show what has been used in a month
    Usage(UsageArguments),
    /// See alerts, and say where they go
    #[command(subcommand)]
    Alert(AlertCommand),
    /// Print a link that signs in to the web portal once
    Portal,
    /// List, show, check and delete sites
    #[command(subcommand)]
    Site(SiteCommand),
    /// Make a bucket the same as a folder, in one step; only what has changed is sent
    Sync(SyncArguments),
    /// Make, list and delete buckets
    #[command(subcommand)]
    Bucket(BucketCommand),
    /// Read and write a bucket's objects
    #[command(subcommand)]
    Object(ObjectCommand),
    /// Keep a bucket as it is
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    /// Make, import, export and delete tables
    #[command(subcommand)]
    Table(TableCommand),
    /// Read and change a table's rows
    #[command(subcommand)]
    Row(RowCommand),
    /// Make, list and delete search indexes
    #[command(subcommand)]
    Index(IndexCommand),
    /// Search an index
    Search(SearchArguments),
    /// Host, import, transfer and sign DNS zones
    #[command(subcommand)]
    Zone(ZoneCommand),
    /// Edit a zone's records
    #[command(subcommand)]
    Record(RecordCommand),
    /// See why DNS answers as it does
    #[command(subcommand)]
    Dns(DnsCommand),
    /// See and upload certificates
    #[command(subcommand)]
    Certificate(CertificateCommand),
    /// See and prove your domains
    #[command(subcommand)]
    Domain(DomainCommand),
    /// Say who may do what
    #[command(subcommand)]
    User(UserCommand),
    /// Make and revoke API tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Show what your token may do
    Whoami,
    /// Show who has changed what, newest first
    Audit {
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: usize,
    },
    /// Make, limit and suspend tenants
    #[command(subcommand)]
    Tenant(TenantCommand),
    /// Show the fleet's nodes; succeeds once the control plane and its own roles are serving
    Status,
    /// Add, drain, change and remove nodes
    #[command(subcommand)]
    Node(NodeCommand),
    /// See and change the fleet's settings
    #[command(subcommand)]
    Settings(SettingsCommand),
    /// Get certificates from a public authority
    #[command(subcommand)]
    Acme(AcmeCommand),
    /// Save the whole control state, with all plugins, in one file
    Backup { file: PathBuf },
}

/// A bare number, or one with units.
fn seconds(text: &str) -> Result<u32, &'static str> {
    let with_units = || humantime::parse_duration(text).ok()?.as_secs().try_into().ok();
    text.parse().ok().or_else(with_units).ok_or("give a number of seconds, or a time like 90s, 15m, 12h or 30d")
}
