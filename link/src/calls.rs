//! The calls of the link, who may make each, and their bodies.

use std::net::IpAddr;
use std::time::Duration;

use http::StatusCode;
use selvedge_model::api::{ExplainRequest, Readiness};
use selvedge_model::report::{Account, LogFilter};
use selvedge_model::{Host, Load, Name, Node, Role, Roles, SiteId};
use selvedge_net::Refusal;
use serde::{Deserialize, Serialize};

use crate::Caller;

/// The control plane sends an update, and a node a report, at least this often.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// A node, or a control node, that is silent for this long is unreachable.
pub const SILENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// [`Join`] to a control node, answered with [`Joined`].
    Join,
    /// [`Follow`] to a control node, answered with an endless stream of updates, one JSON document a line.
    Follow,
    /// A report to a control node.
    Report,
    /// A plugin from a control node. The query is `TENANT/DIGEST`.
    Plugin,
    /// To any node that is serving, answered with the list of sites that it is not.
    Health,
    /// A cache miss to an object's owner or to a shield.
    Fill,
    /// A key that a write has changed, to the same.
    Invalidate,
    /// A request for an origin, to a node on its network.
    Relay,
    /// [`Explain`] to a DNS node or an edge, answered with its part of the story.
    Explain,
    /// To a control node, answered with [`Joined`]: a new certificate for the caller's key.
    Renew,
    /// From one control node to another, answered with an endless stream of the reports that the other gets.
    Presence,
    /// [`Measure`] from a DNS node to an edge, answered with [`Measured`].
    Measure,
    /// A zone's records from a control node. The query is `ZONE/OBJECT`.
    Zone,
    /// To a control node: the name of a zone whose primary says that it has changed.
    Notify,
    /// To a store node, in the store's own format.
    Store,
    /// From a store node to a control node: data that sites may have cached has changed.
    Changed,
    /// A node's summaries to a control node, as postcard, answered with how far that has got.
    Summaries,
    /// An account and a filter to a node, answered with an endless stream of the lines that match.
    Tail,
    /// To a relay, answered with what it knows of the path to an origin.
    Path,
}

impl Call {
    const ALL: [Call; 19] = [
        Call::Join,
        Call::Follow,
        Call::Report,
        Call::Plugin,
        Call::Health,
        Call::Fill,
        Call::Invalidate,
        Call::Relay,
        Call::Explain,
        Call::Renew,
        Call::Presence,
        Call::Measure,
        Call::Zone,
        Call::Notify,
        Call::Store,
        Call::Changed,
        Call::Summaries,
        Call::Tail,
        Call::Path,
    ];

    pub fn path(self) -> &'static str {
        match self {
            Call::Join => "/v1/join",
            Call::Follow => "/v1/follow",
            Call::Report => "/v1/report",
            Call::Plugin => "/v1/plugin",
            Call::Health => "/v1/health",
            Call::Fill => "/v1/fill",
            Call::Invalidate => "/v1/invalidate",
            Call::Relay => "/v1/relay",
            Call::Explain => "/v1/explain",
            Call::Renew => "/v1/renew",
            Call::Presence => "/v1/presence",
            Call::Measure => "/v1/measure",
            Call::Zone => "/v1/zone",
            Call::Notify => "/v1/notify",
            Call::Store => "/v1/store",
            Call::Changed => "/v1/changed",
            Call::Summaries => "/v1/summaries",
            Call::Tail => "/v1/tail",
            Call::Path => "/v1/path",
        }
    }

    /// The call at `path`, if `caller` may make it. Someone without a certificate may only join.
    pub fn admit(path: &str, caller: Option<&Caller>) -> Result<Self, Refusal> {
        let call = Self::ALL.into_iter().find(|call| call.path() == path);
        let call = call.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "the link has no such call"))?;
        let is = |role| caller.is_some_and(|caller| caller.roles.has(role));
        let allowed = match call {
            Call::Join => true,
            Call::Follow | Call::Report | Call::Health | Call::Renew | Call::Summaries => caller.is_some(),
            Call::Fill | Call::Invalidate => is(Role::Edge),
            Call::Plugin => is(Role::Edge) || is(Role::Store),
            Call::Store => [Role::Control, Role::Edge, Role::Shield, Role::Store].into_iter().any(is),
            Call::Changed => is(Role::Store),
            Call::Relay | Call::Path => is(Role::Edge) || is(Role::Shield),
            Call::Measure | Call::Zone | Call::Notify => is(Role::Dns),
            Call::Explain | Call::Presence | Call::Tail => is(Role::Control),
        };
        allowed.then_some(call).ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, "this node may not make that call"))
    }
}

/// What a node that has been removed is told.
pub fn removed() -> Refusal {
    Refusal::new(StatusCode::GONE, "this node has been removed from the fleet")
}

#[derive(Serialize, Deserialize)]
pub struct Join {
    #[serde(with = "hex")]
    pub secret: [u8; 32],
    pub name: Name,
    pub roles: Roles,
    /// A P-256 point, uncompressed.
    #[serde(with = "hex")]
    pub public_key: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Joined {
    pub certificate: String,
    pub root: String,
}

#[derive(Serialize, Deserialize)]
pub struct Follow {
    pub node: Node,
    /// Differs in each process, so that two which run from copies of one folder are told apart.
    pub session: u64,
    /// What the node already has, if anything.
    pub since: Option<Cursor>,
    /// It needs everything anew even so.
    pub whole: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Explain {
    /// Answered with what a client at the address would get for the host, and why.
    Steering(String, IpAddr),
    /// Answered with [`Checked`].
    Site(SiteId),
    /// Answered with an explanation.
    Edge(ExplainRequest),
    /// Answered with what the site's plugins have logged and counted on that node.
    Plugins(SiteId),
    /// Answered with up to so many of the newest lines that match.
    Lines(Account, LogFilter, usize),
    /// To a control node, answered with the account's summaries by second.
    Live(selvedge_model::report::Payer),
    /// To a control node, answered with how each account has fared in the last minute.
    Vitals,
    /// To a DNS node, answered with the busiest client networks.
    Networks,
    /// URLs for an edge to fetch, answered with what has come of each.
    Warm { host: String, urls: Vec<String> },
}

#[derive(Serialize, Deserialize)]
pub struct Checked {
    /// Each a subject, its verdict and the reason.
    pub origins: Vec<(String, Readiness, String)>,
    /// Each with whether the edge has a public certificate for it, and what it resolves to there.
    pub hosts: Vec<(Host, bool, Vec<IpAddr>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Measure {
    /// The number of the first sample that is wanted.
    pub from: u64,
    pub origins: Vec<(SiteId, Name)>,
}

/// Times are in microseconds.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub load: Load,
    /// Clients' networks, each with the round-trip time of one connection.
    pub samples: Vec<(IpAddr, u32)>,
    pub next: u64,
    /// For each origin that was asked about, the time of each server's probes.
    pub origins: Vec<Vec<Option<u32>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub history: u64,
    pub revision: u64,
}

impl Cursor {
    /// Whether it has all that `other` has.
    pub fn covers(self, other: Self) -> bool {
        self.history == other.history && self.revision >= other.revision
    }
}
