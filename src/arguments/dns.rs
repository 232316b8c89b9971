//! The commands for zones and steering.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use selvedge_model::{Host, NameServer};

use super::seconds;

#[derive(Subcommand)]
pub enum ZoneCommand {
    /// Show the zones
    List,
    /// Show a zone's serial, settings and keys
    Show { zone: Host },
    /// Make an empty zone, or with --primary a secondary
    Create {
        zone: Host,
        /// A server to fetch it from; may be repeated
        #[arg(long, value_name = "IP[:PORT]", value_delimiter = ',')]
        primary: Vec<NameServer>,
        /// The key that signs transfers, as `zone transfer-key` takes it
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },
    /// Replace a zone with a zone file; returns when it is served
    Import { zone: Host, file: PathBuf },
    /// Print a zone as a zone file
    Export { zone: Host },
    /// Change what `show` lists, as in secondaries=192.0.2.1,192.0.2.2
    Set {
        zone: Host,
        #[arg(required = true, value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
    /// Set the key that signs transfers, or without a file remove it
    TransferKey {
        zone: Host,
        /// What BIND's tsig-keygen writes, or one line of ALGORITHM:NAME:SECRET
        file: Option<PathBuf>,
    },
    /// Have a secondary ask its primaries now
    Refresh { zone: Host },
    /// Answer for a site's host with edges, in place of the zone's own addresses for it
    Steer {
        zone: Host,
        host: Host,
        /// Go back to the zone's own
        #[arg(long)]
        off: bool,
    },
    /// Sign a zone, and roll its key over
    #[command(subcommand)]
    Key(KeyCommand),
    /// Stop serving a zone, and forget its records and keys
    Delete { zone: Host },
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Add a key: the first turns DNSSEC on, and a second begins a rollover
    Add { zone: Host },
    /// Print the DS records for the parent zone
    Ds { zone: Host },
    /// Remove a key whose DS record the parent no longer has
    Remove {
        zone: Host,
        tag: u16,
        /// Even if it still has
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct RecordArguments {
    pub zone: Host,
    /// @, a name within the zone, or a whole name
    pub name: String,
    #[arg(value_name = "TYPE")]
    pub kind: String,
    /// As in a zone file, in quotes if it has spaces; each is one record
    #[arg(required = true)]
    pub data: Vec<String>,
    /// In seconds or as in 1h [default: that of the others of the name and type, or 300]
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    pub ttl: Option<u32>,
}

#[derive(Subcommand)]
pub enum RecordCommand {
    /// Show a zone's records
    List {
        zone: Host,
        name: Option<String>,
        #[arg(value_name = "TYPE")]
        kind: Option<String>,
    },
    /// Add records
    Add(RecordArguments),
    /// Put records in place of all of that name and type
    Set(RecordArguments),
    /// Remove a name's records: all, those of a type, or one
    Remove {
        zone: Host,
        name: String,
        #[arg(value_name = "TYPE")]
        kind: Option<String>,
        data: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum DnsCommand {
    /// Tell what a client is answered for a host, and why
    Explain {
        host: Host,
        /// The client's address
        #[arg(long, value_name = "IP", default_value = "192.0.2.1")]
        from: IpAddr,
    },
}
