//! Letting nodes into the fleet, and saying how they are.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::StatusCode;
use rcgen::KeyPair;
use selvedge_link::calls::{Join, Joined};
use selvedge_link::{Caller, Identity, JoinToken, LinkTls, new_key};
use selvedge_model::api::{JoinTokenRequest, NodeStatus, Status};
use selvedge_model::{Digest, Name, Node, Role, Roles};
use tokio::time::Instant;

use crate::ControlPlane;
use crate::problem::{Error, Outcome};
use crate::records::{self, Invitation};
use crate::state::{Lease, Transaction};

const DEFAULT_TOKEN_SECONDS: u64 = 3600;
const MAX_TOKEN_SECONDS: u64 = 30 * 86_400;

fn forbidden(why: impl Into<String>) -> Error {
    Error::Refused(StatusCode::FORBIDDEN, why.into())
}

impl ControlPlane {
    /// This node's own identity, which it signs for itself at each start.
    pub fn own_identity(&self, previous: Option<Identity>, roles: Roles, link: SocketAddr) -> Result<Identity> {
        let key = previous.map_or_else(new_key, |previous| KeyPair::from_pem(&previous.key))?;
        let holder = Caller { name: self.name.clone(), roles };
        let identity = Identity {
            certificate: self.trust.nodes.issue_node(&holder, key.public_key_raw())?,
            key: key.serialize_pem(),
            root: self.trust.nodes.certificate().to_owned(),
            controls: vec![link],
        };
        _ = self.tls.set(LinkTls::new(&identity)?);
        Ok(identity)
    }

    pub(crate) async fn invite(&self, request: JoinTokenRequest) -> Outcome<JoinToken> {
        let (roles, seconds) = (request.roles, request.ttl_seconds.unwrap_or(DEFAULT_TOKEN_SECONDS));
        if roles.is_empty() || roles.has(Role::Control) {
            return Err(Error::invalid("a join token is for one or more of the roles dns, edge and shield"));
        } else if !(1..=MAX_TOKEN_SECONDS).contains(&seconds) {
            return Err(Error::invalid("a join token lasts from one second to 30 days"));
        }
        let (secret, lease) = (crate::random()?, self.records.0.grant(Duration::from_secs(seconds + 1)).await?);
        let invitation = Invitation { roles, expires: crate::now() + seconds as i64, lease: lease.0, spent_on: None };
        let key = records::join_token(Digest::of(secret));
        self.records.commit(Transaction::default().put_leased(&key, &invitation, Some(lease))?).await?;
        let view = self.mirror.view();
        let controls = view.fleet.nodes.values().filter(|node| node.roles.has(Role::Control));
        Ok(JoinToken {
            controls: controls.map(|node| node.link).collect(),
            root: self.trust.nodes.fingerprint()?,
            secret,
        })
    }

    /// Spends the token on the node's name and key. The same request again gets the same outcome.
    pub(crate) async fn join(&self, request: Join) -> Outcome<Joined> {
        let Join { secret, name, roles, public_key } = request;
        let (token_key, holder) = (records::join_token(Digest::of(secret)), (name.clone(), Digest::of(&public_key)));
        if public_key.len() != 65 {
            return Err(Error::invalid("the public key is not a P-256 point"));
        }
        let granted = loop {
            let mut token = self.records.get(&token_key).await?;
            let Some(mut invitation) = token.value.take().filter(|invitation| invitation.expires >= crate::now())
            else {
                return Err(forbidden("the join token has expired or is not this fleet's, so get a new one"));
            };
            if !invitation.roles.include(&roles) {
                return Err(forbidden(format!("the join token is for the roles {}, not {roles}", invitation.roles)));
            }
            match invitation.spent_on.replace(holder.clone()) {
                Some(spent_on) if spent_on == holder => break invitation.roles,
                Some(_) => return Err(forbidden("the join token has already been used, so get a new one")),
                None => {}
            }
            let (taken, listed) =
                (self.records.get(&records::node_key(&name)).await?, self.records.get(&records::node(&name)).await?);
            if taken.value.is_some() || listed.value.is_some() {
                return Err(forbidden(format!("the fleet already has a node named {name}, so pass another --name")));
            }
            let transaction = (Transaction::default().unless_changed(&token).unless_changed(&taken))
                .put_leased(&token_key, &invitation, Some(Lease(invitation.lease)))?
                .put(&records::node_key(&name), &holder.1)?;
            if self.records.commit(transaction).await?.is_some() {
                break invitation.roles;
            }
        };
        let certificate = self.trust.nodes.issue_node(&Caller { name, roles: granted }, &public_key)?;
        Ok(Joined { certificate, root: self.trust.nodes.certificate().to_owned() })
    }

    /// Records how a node describes itself, if that has changed.
    pub(crate) async fn register(&self, node: &Node) -> Outcome<()> {
        let key = records::node(&node.name);
        let known = self.records.get(&key).await?;
        let revision = match known.value {
            Some(same) if same == *node => known.revision,
            _ => self.records.commit(Transaction::default().put(&key, node)?).await?.unwrap_or_default(),
        };
        self.mirror.reach(revision).await;
        Ok(())
    }

    pub(crate) fn status(&self) -> Status {
        let view = self.mirror.view();
        let describe = |node: &Node| NodeStatus {
            node: node.clone(),
            waiting_for: self.presence.unready(&view.fleet, &node.name, view.revision, None),
            report: self.presence.report(&node.name),
        };
        let nodes = view.fleet.nodes.values().map(describe).collect();
        Status { node: self.name.clone(), revision: view.revision, sites: view.fleet.sites.len(), nodes }
    }

    /// Returns as soon as the node is ready, or when `patience` has run out.
    pub(crate) async fn node_status(&self, name: &Name, patience: Duration) -> Outcome<NodeStatus> {
        let since = Some(Instant::now()).filter(|_| !patience.is_zero());
        let (mut revision, mut status) = (None, None);
        let is_ready = || {
            let view = self.mirror.view();
            let Some(node) = view.fleet.nodes.get(name) else { return false };
            let waiting_for = self.presence.unready(&view.fleet, name, *revision.get_or_insert(view.revision), since);
            let status =
                status.insert(NodeStatus { node: node.clone(), waiting_for, report: self.presence.report(name) });
            status.waiting_for.is_none()
        };
        self.presence.wait(patience, is_ready).await;
        status.ok_or_else(|| Error::not_found(format_args!("node named {name}")))
    }

    /// Returns once this node has reported that its roles are serving.
    pub async fn until_serving(&self) -> Result<()> {
        let is_serving = || self.presence.report(&self.name).is_some_and(|report| report.serving);
        self.presence.wait(Duration::from_secs(60), is_serving).await;
        ensure!(is_serving(), "this node cannot reach its own link");
        Ok(())
    }
}
