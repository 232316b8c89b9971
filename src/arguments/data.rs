//! The commands for buckets, tables and search.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use selvedge_model::data::Family;
use selvedge_model::{Digest, Name};

use super::seconds;

#[derive(Args)]
pub struct SyncArguments {
    pub dir: PathBuf,
    pub bucket: Name,
    /// Touch only the objects in this folder of the bucket
    #[arg(long, value_name = "FOLDER")]
    pub to: Option<String>,
    /// Keep the objects that DIR does not have
    #[arg(long)]
    pub keep: bool,
    /// Also send files whose names start with a dot; .well-known is always sent
    #[arg(long)]
    pub hidden: bool,
    /// Only list what would change
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub enum DatasetCommand {
    /// Show them all
    List,
    /// Show one's size, and its partitions with their nodes
    Show { name: Name },
    /// Delete one, with all its content
    Delete { name: Name },
}

#[derive(Subcommand)]
pub enum BucketCommand {
    /// Make a bucket
    Create { name: Name },
    #[command(flatten)]
    Any(DatasetCommand),
}

#[derive(Subcommand)]
pub enum SnapshotCommand {
    /// Keep a bucket as it is now, without copying it
    Create { bucket: Name, name: Name },
    /// Show a bucket's snapshots
    List { bucket: Name },
    /// Delete one, and what only it has
    Delete { bucket: Name, name: Name },
}

#[derive(Args)]
pub struct ObjectCondition {
    /// Only if the object has this tag
    #[arg(long, value_name = "TAG")]
    pub if_tag: Option<Digest>,
}

#[derive(Subcommand)]
pub enum ObjectCommand {
    /// Show a bucket's objects
    List {
        bucket: Name,
        prefix: Option<String>,
        #[arg(long)]
        snapshot: Option<Name>,
    },
    /// Write an object's content to standard output
    Get {
        bucket: Name,
        name: String,
        #[arg(long)]
        snapshot: Option<Name>,
    },
    /// Upload a file; run again, it goes on where it was cut off
    Put {
        bucket: Name,
        name: String,
        file: PathBuf,
        /// [default: by the name's extension]
        #[arg(long = "type", value_name = "TYPE")]
        content_type: Option<String>,
        #[arg(long, value_name = "TEXT")]
        cache_control: Option<String>,
        /// Only if there is no such object
        #[arg(long, conflicts_with = "if_tag")]
        if_absent: bool,
        #[command(flatten)]
        condition: ObjectCondition,
    },
    /// Add a line to an object, or else all of standard input
    Append { bucket: Name, name: String, line: Option<String> },
    /// Delete an object
    Delete {
        bucket: Name,
        name: String,
        #[command(flatten)]
        condition: ObjectCondition,
    },
}

#[derive(Subcommand)]
pub enum TableCommand {
    /// Make a table, or add and change families
    Create {
        name: Name,
        /// As in stats,versions=3,ttl=30d,compress; may be repeated
        #[arg(long, value_name = "NAME[,SETTING…]", value_parser = family)]
        family: Vec<(Name, Family)>,
        /// A row key at which a new tablet begins; may be repeated
        #[arg(long, value_name = "KEY")]
        split: Vec<String>,
    },
    /// Set the columns that a CSV or JSON Lines file has, and make the table if need be
    Import {
        name: Name,
        file: PathBuf,
        /// The column that has the keys [default: key, or else a CSV file's first]
        #[arg(long, value_name = "COLUMN")]
        key: Option<String>,
    },
    /// Print a table as JSON Lines
    Export {
        name: Name,
        /// As CSV instead
        #[arg(long)]
        csv: bool,
    },
    #[command(flatten)]
    Any(DatasetCommand),
}

#[derive(Subcommand)]
pub enum RowCommand {
    /// Show a row
    Get {
        table: Name,
        key: String,
        /// With all versions of its values
        #[arg(long)]
        history: bool,
    },
    /// Show rows in the order of their keys
    List {
        table: Name,
        prefix: Option<String>,
        /// The first key that may be among them
        #[arg(long, value_name = "KEY")]
        start: Option<String>,
        /// The first key that is beyond them
        #[arg(long, value_name = "KEY")]
        end: Option<String>,
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
    },
    /// Change a row in one step; COLUMN= deletes a column, and COLUMN+=N adds to a counter
    Set {
        table: Name,
        key: String,
        #[arg(required = true, value_name = "COLUMN=VALUE", value_parser = pair)]
        cells: Vec<(String, String)>,
        /// Only if the column has this value, or with COLUMN= none; may be repeated
        #[arg(long = "if", value_name = "COLUMN=VALUE", value_parser = pair)]
        expect: Vec<(String, String)>,
    },
    /// Delete a row
    Delete { table: Name, key: String },
}

#[derive(Subcommand)]
pub enum IndexCommand {
    /// Make an index of a bucket or a table; returns when it answers
    Create(IndexArguments),
    #[command(flatten)]
    Any(DatasetCommand),
}

#[derive(Args)]
pub struct IndexArguments {
    pub name: Name,
    #[arg(long, required_unless_present = "table", conflicts_with = "table")]
    pub bucket: Option<Name>,
    #[arg(long)]
    pub table: Option<Name>,
    /// Only the objects or rows whose names start with this
    #[arg(long)]
    pub prefix: Option<String>,
    /// The column that is a result's title
    #[arg(long, value_name = "COLUMN")]
    pub title: Option<String>,
    /// The columns that are its text
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub text: Vec<String>,
    /// The columns to filter and count by
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub facets: Vec<String>,
    /// Such as english, so that words match in all their forms
    #[arg(long)]
    pub language: Option<String>,
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub shards: u32,
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub replicas: u32,
}

#[derive(Args)]
pub struct SearchArguments {
    pub index: Name,
    /// Words and "phrases"; OR between two allows either, and - before one forbids it
    pub text: Vec<String>,
    /// May be repeated
    #[arg(long, value_name = "FACET=VALUE", value_parser = pair)]
    pub filter: Vec<(String, String)>,
    /// Count the values of these
    #[arg(long, value_name = "FACETS", value_delimiter = ',')]
    pub facets: Vec<String>,
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub offset: u32,
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub limit: u32,
    /// The share of the shards that must contribute
    #[arg(long, default_value_t = 1.0)]
    pub quality: f64,
    #[arg(long, value_name = "MS", default_value_t = 5000)]
    pub deadline_ms: u32,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("it has no =")
}

fn family(text: &str) -> Result<(Name, Family), String> {
    let (mut parts, mut family) = (text.split(',').map(str::trim), Family::default());
    let name = parts.next().unwrap_or_default().parse().map_err(|why| format!("{why}"))?;
    for setting in parts {
        match setting.split_once('=') {
            None if setting == "compress" => family.compress = true,
            Some(("versions", count)) if let Ok(count) = count.parse() => family.versions = count,
            Some(("ttl", time)) => family.ttl_seconds = Some(seconds(time)?),
            _ => return Err(format!("{setting:?} is not one of versions=N, ttl=TIME and compress")),
        }
    }
    Ok((name, family))
}
