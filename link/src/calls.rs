//! The calls of the link, who may make each, and their bodies.

use std::time::Duration;

use http::StatusCode;
use selvedge_model::{Name, Node, Role, Roles};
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
    /// 200 from any node that is serving.
    Health,
    /// A cache miss to a shield.
    Fill,
}

impl Call {
    const ALL: [Call; 6] = [Call::Join, Call::Follow, Call::Report, Call::Plugin, Call::Health, Call::Fill];

    pub fn path(self) -> &'static str {
        match self {
            Call::Join => "/v1/join",
            Call::Follow => "/v1/follow",
            Call::Report => "/v1/report",
            Call::Plugin => "/v1/plugin",
            Call::Health => "/v1/health",
            Call::Fill => "/v1/fill",
        }
    }

    /// The call at `path`, if `caller` may make it. Someone without a certificate may only join.
    pub fn admit(path: &str, caller: Option<&Caller>) -> Result<Self, Refusal> {
        let call = Self::ALL.into_iter().find(|call| call.path() == path);
        let call = call.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "the link has no such call"))?;
        let allowed = match call {
            Call::Join => true,
            Call::Follow | Call::Report | Call::Health => caller.is_some(),
            Call::Plugin | Call::Fill => caller.is_some_and(|caller| caller.roles.has(Role::Edge)),
        };
        allowed.then_some(call).ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, "this node may not make that call"))
    }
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
    /// What the node already has, if anything.
    pub since: Option<Cursor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub history: u64,
    pub revision: u64,
}
