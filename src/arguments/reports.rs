//! The commands for logs, reports, usage and alerts.

use std::net::IpAddr;

use clap::{Args, Subcommand};
use selvedge_model::Name;

use super::seconds;

#[derive(Args)]
pub struct LogsArguments {
    pub site: Name,
    /// Go on to show lines as they come
    #[arg(long, short)]
    pub follow: bool,
    /// How many of the newest to show first
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    pub limit: u32,
    #[arg(long, value_parser = ["access", "plugin"])]
    pub kind: Option<String>,
    /// Such as 404, or 5xx
    #[arg(long)]
    pub status: Option<String>,
    /// The start of the path
    #[arg(long)]
    pub path: Option<String>,
    #[arg(long, value_name = "IP")]
    pub client: Option<IpAddr>,
    #[arg(long, value_parser = ["hit", "miss", "pass"])]
    pub cache: Option<String>,
    #[arg(long)]
    pub node: Option<Name>,
    /// Text in the target, the user agent or a plugin's message
    #[arg(long, value_name = "TEXT")]
    pub contains: Option<String>,
}

#[derive(Args)]
pub struct ReportArguments {
    pub site: Name,
    /// In seconds, or as in 15m, 6h or 30d
    #[arg(long, value_name = "TIME", value_parser = seconds, default_value = "1d")]
    pub last: u32,
}

#[derive(Args)]
pub struct UsageArguments {
    /// As in 2027-01 [default: this one, in UTC]
    #[arg(long)]
    pub month: Option<String>,
    /// As an operator, of all tenants
    #[arg(long)]
    pub all: bool,
    /// Print it as CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
}

#[derive(Subcommand)]
pub enum AlertCommand {
    /// Show those that go on, and those that have ended lately
    List,
    /// Show when and where you are alerted
    Settings,
    /// Change that, as in webhook=https://example.com/alerts error_percent=2
    Set {
        #[arg(value_name = "NAME=VALUE", required = true)]
        settings: Vec<String>,
    },
}
