//! The commands for sites and their versions.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};
use selvedge_model::rollout::Audience;
use selvedge_model::values::Label;
use selvedge_model::{Name, PurgePrefix, PurgeUrl, Tag};

use super::seconds;

#[derive(Args)]
#[command(group(ArgGroup::new("way").args(["dry_run", "preview", "canary"])))]
pub struct DeployArguments {
    pub file: PathBuf,
    #[command(flatten)]
    pub terms: Terms,
    /// Upload the plugins, make every check and show what would change, but deploy nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Serve it for a while at an address of its own, with a cache of its own
    #[arg(long, conflicts_with_all = ["if_version", "note"])]
    pub preview: bool,
    /// How long the preview lasts, in seconds or as in 2h [default: 1d]
    #[arg(long, value_name = "TIME", value_parser = seconds, requires = "preview")]
    pub ttl: Option<u32>,
    /// Try it first on a share of the visitors or in one PoP; it is then promoted, or rolled back with a failure
    #[arg(long, value_name = "N%|POP", value_parser = audience, num_args = 0..=1, default_missing_value = "10%")]
    pub canary: Option<Audience>,
    /// How long the canary is watched, in seconds or as in 10m [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = seconds, requires = "canary")]
    pub watch: Option<u32>,
    /// With fewer requests by then, the canary is rolled back [default: 20]
    #[arg(long, value_name = "N", requires = "canary")]
    pub min_requests: Option<u32>,
}

fn audience(text: &str) -> Result<Audience, &'static str> {
    let share = text.trim_end_matches('%').parse().map(Audience::Percent).ok();
    share
        .or_else(|| text.parse().ok().map(Audience::Pop))
        .ok_or("give a share like 10%, or a PoP's name, and put the site file before --canary")
}

#[derive(Args)]
pub struct Terms {
    /// Only if this version is the live one; 0 for a site that must not exist yet
    #[arg(long, value_name = "N")]
    pub if_version: Option<u64>,
    /// For the site's history
    #[arg(long, short = 'm', value_name = "TEXT")]
    pub note: Option<Label>,
    #[command(flatten)]
    pub strictness: Strictness,
}

#[derive(Args)]
pub struct DiffArguments {
    /// A site file, to compare with the live version; or a site's name, to compare two of its versions
    #[arg(value_name = "FILE|SITE")]
    pub target: String,
    /// [default: the version that was live before --to]
    #[arg(long, value_name = "N")]
    pub from: Option<u64>,
    /// [default: the live version]
    #[arg(long, value_name = "N")]
    pub to: Option<u64>,
}

#[derive(Args)]
pub struct RollbackArguments {
    pub site: Name,
    /// The version to go back to [default: the one that was live before]
    #[arg(long, value_name = "N")]
    pub to: Option<u64>,
    #[command(flatten)]
    pub terms: Terms,
}

#[derive(Subcommand)]
pub enum PreviewCommand {
    /// Show a site's previews
    List { site: Name },
    /// End a preview early
    Delete { site: Name, label: Name },
}

#[derive(Subcommand)]
pub enum CanaryCommand {
    /// Show the canary that is on trial, or else the last one
    Status { site: Name },
    /// Make it the live version now
    Promote { site: Name },
    /// Roll it back now
    Stop { site: Name },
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
    /// Print a site as the control plane has it, without its secrets
    Show {
        site: Name,
        /// [default: the live one]
        #[arg(long, value_name = "N")]
        version: Option<u64>,
    },
    /// Look at its certificates, origins and DNS from every PoP; fails unless it is ready for DNS to lead here
    Check { site: Name },
    /// Stop serving a site, and forget its versions
    Delete {
        site: Name,
        #[command(flatten)]
        strictness: Strictness,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["urls", "from"])))]
pub struct WarmArguments {
    pub site: Name,
    /// URLs, or paths on the site's first host
    pub urls: Vec<String>,
    /// A sitemap, or a list with one on each line; may be repeated
    #[arg(long, value_name = "FILE|URL")]
    pub from: Vec<String>,
    /// May be repeated [default: all]
    #[arg(long, value_delimiter = ',')]
    pub pop: Vec<Name>,
}
