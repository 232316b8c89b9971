//! The command line. The comments here are its help.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Arg, ArgGroup, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use selvedge_model::{Name, PurgePrefix, PurgeUrl, Role, Tag};

use crate::node::ServeArguments;

/// A CDN that you host yourself and that your customers program in WebAssembly.
///
/// Client commands find the control plane through SELVEDGE_URL, SELVEDGE_TOKEN and SELVEDGE_CA, which a control node
/// writes to admin.env in its folder. Without them, they use the `selvedge dev` that was started in this folder.
#[derive(Parser)]
#[command(name = "selvedge", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

impl Arguments {
    /// A variable that is set to nothing, as templates leave them, counts as not set.
    pub fn read() -> Self {
        let is_blank = |name| std::env::var(name).is_ok_and(|value| value.trim().is_empty());
        let unless_blank = move |flag: Arg| {
            if flag.get_env().map(ToOwned::to_owned).is_some_and(is_blank) { flag.env(None) } else { flag }
        };
        let matches = Self::command().mut_subcommand("serve", |serve| serve.mut_args(unless_blank)).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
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
    #[command(flatten)]
    Client(ClientCommand),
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

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Show the fleet's nodes; succeeds once the control plane and its own roles are serving
    Status,
    /// Deploy a site file; returns when every connected node serves the new version
    Deploy {
        file: PathBuf,
        #[command(flatten)]
        strictness: Strictness,
    },
    /// Remove objects from every cache; returns when every connected node has done so
    Purge(PurgeArguments),
    /// Fetch a URL of one of your sites as a visitor would, and tell what each node did with the request
    Explain(ExplainArguments),
    /// List and delete sites
    #[command(subcommand)]
    Site(SiteCommand),
    /// Add nodes to the fleet
    #[command(subcommand)]
    Node(NodeCommand),
}

#[derive(Args, Clone, Copy, Default)]
pub struct Strictness {
    /// Fail if any node is unreachable
    #[arg(long)]
    pub strict: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["url", "tag", "prefix", "all"])))]
pub struct PurgeArguments {
    pub site: Name,
    /// A URL on either scheme, or a path on all the site's hosts; may be repeated
    #[arg(long)]
    pub url: Vec<PurgeUrl>,
    /// A word of a Surrogate-Key or Cache-Tag header; may be repeated
    #[arg(long)]
    pub tag: Vec<Tag>,
    /// The start of a path; may be repeated
    #[arg(long, value_name = "PATH")]
    pub prefix: Vec<PurgePrefix>,
    /// Everything that the site has cached
    #[arg(long, conflicts_with_all = ["url", "tag", "prefix"])]
    pub all: bool,
    /// Mark as stale instead of removing, so that the origin may confirm a copy
    #[arg(long)]
    pub soft: bool,
    #[command(flatten)]
    pub strictness: Strictness,
}

#[derive(Args)]
pub struct ExplainArguments {
    /// Without a scheme, it is fetched over HTTPS
    pub url: String,
    /// A request header, as 'Name: value'; may be repeated
    #[arg(long, short = 'H')]
    pub header: Vec<String>,
    /// The visitor's address [default: 192.0.2.1]
    #[arg(long, value_name = "IP")]
    pub from: Option<IpAddr>,
    /// The edge to ask [default: one that DNS names]
    #[arg(long, value_name = "NODE")]
    pub edge: Option<Name>,
}

#[derive(Subcommand)]
pub enum SiteCommand {
    /// Show each site's version and hosts
    List,
    /// Stop serving a site, and forget its versions
    Delete {
        site: Name,
        #[command(flatten)]
        strictness: Strictness,
    },
}

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Print a token with which one node can join
    Token {
        /// Any of dns, edge and shield, separated by commas
        #[arg(long, required = true, value_delimiter = ',')]
        roles: Vec<Role>,
        /// How long it can be used [default: 3600]
        #[arg(long, value_name = "SECONDS")]
        ttl: Option<u64>,
    },
    /// Wait until a node has joined, is healthy, is up to date and is known to its peers
    Wait {
        name: Name,
        /// When to give up
        #[arg(long, value_name = "SECONDS", default_value_t = 60)]
        timeout: u32,
    },
}
