//! The commands for tenants and for who may do what.

use clap::{Args, Subcommand};
use selvedge_model::api::AccessRole;
use selvedge_model::values::Label;
use selvedge_model::{Host, Name};

use super::seconds;

#[derive(Subcommand)]
pub enum TenantCommand {
    /// Show all tenants
    List,
    /// Make a tenant with the usual quotas
    Create {
        name: Name,
        /// A domain that it may use, with all names below; may be repeated
        #[arg(long, value_delimiter = ',')]
        domain: Vec<Host>,
    },
    /// Show a tenant's quotas, and how much of them it uses [default: your own]
    Show { name: Option<Name> },
    /// Change what `show` lists, as in quotas.sites=10; nothing after = is no limit
    Set {
        name: Name,
        #[arg(required = true, value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
    /// Have a tenant's sites answer 403, and let it only read, purge and delete
    Suspend { name: Name },
    /// End a suspension
    Resume { name: Name },
    /// Delete a tenant that has no sites, with its users, tokens and plugins
    Delete { name: Name },
}

#[derive(Subcommand)]
pub enum DomainCommand {
    /// Show the domains in which your sites may have hosts
    List,
    /// Prove that a domain is yours, with the DNS record that this names; an operator grants it with --tenant
    Add { domain: Host },
    /// Give up a domain that no site needs
    Remove { domain: Host },
}

#[derive(Args)]
pub struct RightsArguments {
    /// One of operator, owner, deployer, purge-only and viewer
    #[arg(long)]
    pub role: AccessRole,
    /// A site that it is limited to; may be repeated [default: all]
    #[arg(long, value_delimiter = ',')]
    pub site: Vec<Name>,
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// Show the users
    List,
    /// Add a user, or change what one may do; its tokens follow at once
    Set {
        name: Name,
        #[command(flatten)]
        rights: RightsArguments,
    },
    /// Remove a user, and revoke its tokens
    Remove { name: Name },
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Show the tokens, without their secrets
    List,
    /// Print a new token, which is shown only this once
    Create {
        #[command(flatten)]
        rights: RightsArguments,
        /// The user that it belongs to [default: that of your own token]
        #[arg(long)]
        user: Option<Name>,
        /// What it is for
        #[arg(long)]
        label: Option<Label>,
        /// How long it lasts, in seconds or as in 30d [default: as long as your own token]
        #[arg(long, value_name = "TIME", value_parser = seconds)]
        ttl: Option<u32>,
    },
    /// Revoke a token
    Revoke { id: Name },
}
