//! The bodies of the HTTP API.

mod access;
mod dns;
mod releases;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::access::*;
pub use self::dns::*;
pub use self::releases::*;
use crate::names::{Digest, Host, Name};
use crate::node::{Node, Report, Roles};
use crate::purge::Position;
use crate::values::{FieldName, FieldValue};

/// An error, as RFC 9457 lays it out.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub status: u16,
    pub title: String,
    pub detail: String,
    /// For a fault in a site, a JSON pointer to the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// For a fault in a site's text, its line and its column, both from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<[usize; 2]>,
}

/// How far a change has got.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    /// Nodes on which it is in force.
    pub applied: Vec<Name>,
    /// Nodes that have been silent for two seconds. They catch up when they return.
    pub unreachable: Vec<Name>,
    /// Nodes that keep what they had.
    pub failed: Vec<NodeFailure>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeFailure {
    pub node: Name,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Deployed {
    pub version: u64,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Purged {
    pub position: Position,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SiteSummary {
    pub name: Name,
    pub version: u64,
    pub hosts: Vec<Host>,
    /// The version that is on trial beside it.
    pub canary: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StoredPlugin {
    pub digest: Digest,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JoinTokenRequest {
    /// The roles that the node may play. `control` is not one of them.
    pub roles: Roles,
    /// From one second to 30 days. The default is one hour.
    pub ttl_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewJoinToken {
    pub token: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The control node that answered.
    pub node: Name,
    pub revision: u64,
    pub sites: usize,
    pub nodes: Vec<NodeStatus>,
    /// Why the state cannot be reached, and so nothing can be changed.
    #[serde(default)]
    pub outage: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeStatus {
    pub node: Node,
    /// Why the node is not ready: absent once it is healthy, up to date and known to its peers.
    pub waiting_for: Option<String>,
    /// Absent while the node is silent.
    pub report: Option<Report>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExplainRequest {
    /// It is fetched with GET, as a visitor would fetch it.
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<FieldName, FieldValue>,
    /// The visitor's address. The default is one that is reserved for examples.
    #[schema(value_type = Option<String>)]
    pub from: Option<IpAddr>,
    /// The default is one that DNS names.
    pub edge: Option<Name>,
}

/// One request's story.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub steps: Vec<Step>,
    pub status: u16,
    /// Each as `name: value`.
    pub headers: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Step {
    /// Since the request reached the edge.
    pub microseconds: u64,
    pub node: String,
    pub what: String,
}

/// What a site's plugins have logged and counted on the edges that answered, since those started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PluginActivity {
    /// The newest lines of each edge, oldest first.
    pub log: Vec<LogLine>,
    /// By plugin, then by name.
    pub counters: BTreeMap<Name, BTreeMap<String, u64>>,
    /// Edges that did not answer.
    pub unreachable: Vec<Name>,
}

impl PluginActivity {
    pub fn count(&mut self, plugin: &Name, counter: &str, amount: u64) {
        let sum = self.counters.entry(plugin.clone()).or_default().entry(counter.to_owned()).or_default();
        *sum = sum.saturating_add(amount);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    /// Since 1970.
    pub milliseconds: u64,
    pub node: Name,
    pub plugin: Name,
    pub level: LogLevel,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Info,
    Warning,
    Error,
}

impl std::fmt::Display for LogLevel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        ["info", "warning", "error"][*self as usize].fmt(f)
    }
}
