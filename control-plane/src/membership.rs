//! Letting nodes into the fleet, and locking them out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rcgen::KeyPair;
use selvedge_link::calls::{Join, Joined, removed};
use selvedge_link::{Caller, Identity, JoinToken, LinkTls, Removed, new_key};
use selvedge_model::api::{JoinTokenRequest, Receipt};
use selvedge_model::{Digest, Item, LINK_PORT, Name, Node, Role, Tenant, now};

use crate::ControlPlane;
use crate::actor::{Actor, forbidden};
use crate::change::Plan;
use crate::leader::new_ticket_keys;
use crate::problem::{Error, Outcome};
use crate::records::{self, Invitation};
use crate::state::{Lease, Transaction};

const DEFAULT_TOKEN_SECONDS: u64 = 3600;
const MAX_TOKEN_SECONDS: u64 = 30 * 86_400;

pub(crate) fn no_node(name: &Name) -> Error {
    Error::not_found(format_args!("node named {name}"))
}

impl ControlPlane {
    /// Signs this node's own certificate, as at each start, and begins its work for the fleet. `local` is the address at
    /// which it reaches itself.
    pub async fn enter(
        self: &Arc<Self>,
        previous: Option<Identity>,
        me: &Node,
        local: std::net::IpAddr,
    ) -> Result<(Identity, LinkTls)> {
        let key = previous.map_or_else(new_key, |previous| KeyPair::from_pem(&previous.key))?;
        let holder = Caller { name: me.name.clone(), roles: me.roles.clone(), key: key.public_key_raw().to_vec() };
        self.catch_up().await?;
        ensure!(!self.mirror.view().is_revoked(holder.key_digest()), Removed);
        let known = self.records.get(&records::node_key(&me.name)).await?;
        if known.value.is_some_and(|known| known != holder.key_digest()) {
            // A control node that has lost its folder takes its own place again.
            let is_itself =
                |was: &Node| was.roles.has(Role::Control) && (was.link == me.link || !self.records.0.is_shared());
            let is_free = self.mirror.view().fleet.nodes.get(&me.name).is_some_and(is_itself);
            ensure!(is_free, "the fleet already has a node named {}, so pass another --name", me.name);
            self.records
                .commit(Transaction::default().put(&records::node_key(&me.name), &holder.key_digest())?)
                .await?;
        }
        self.register(me, holder.key_digest()).await?;
        let Joined { certificate, root } = self.certify(&holder)?;
        let identity =
            Identity { certificate, key: key.serialize_pem(), root, controls: vec![(local, LINK_PORT).into()] };
        let tls = LinkTls::new(&identity)?;
        _ = self.tls.set(tls.clone());
        tokio::spawn(self.clone().listen_to_peers(tls.clone()));
        tokio::spawn(self.clone().watch_own_touch());
        tokio::spawn(self.clone().lead_when_possible());
        tokio::spawn(self.clone().keep_writing_transfer());
        tokio::spawn(self.clone().keep_writing_reports());
        Ok((identity, tls))
    }

    pub(crate) fn certify(&self, node: &Caller) -> Result<Joined> {
        let certificate = self.trust.nodes.issue_node(node, self.settings().node_certificate_seconds)?;
        Ok(Joined { certificate, root: self.trust.nodes.certificate().to_owned() })
    }

    pub(crate) async fn invite(&self, actor: &Actor, request: JoinTokenRequest) -> Outcome<JoinToken> {
        let (roles, seconds) = (request.roles, request.ttl_seconds.unwrap_or(DEFAULT_TOKEN_SECONDS));
        if roles.is_empty() || roles.has(Role::Control) {
            return Err(Error::invalid("a join token is for one or more of the roles dns, edge and shield"));
        } else if !(1..=MAX_TOKEN_SECONDS).contains(&seconds) {
            return Err(Error::invalid("a join token lasts from one second to 30 days"));
        }
        let plan = || async {
            let (secret, lease) = (crate::random()?, self.records.0.grant(Duration::from_secs(seconds + 1)).await?);
            let invitation =
                Invitation { roles: roles.clone(), expires: now() + seconds as i64, lease: lease.0, spent_on: None };
            let mut controls: Vec<_> = self.mirror.controls.borrow().iter().map(|node| node.link).collect();
            // A node follows the first that answers.
            fastrand::shuffle(&mut controls);
            let token = JoinToken { controls, root: self.trust.nodes.fingerprint()?, secret };
            let transaction = Transaction::default().put_leased(
                &records::join_token(Digest::of(secret)),
                &invitation,
                Some(lease),
            )?;
            transaction.doing(format!("made a join token for the roles {roles}"), token)
        };
        Ok(self.change(actor, plan).await?.1)
    }

    /// Spends the token on the node's name and key. The same request again gets the same outcome.
    pub(crate) async fn join(&self, Join { secret, name, roles, public_key }: Join) -> Outcome<Joined> {
        let (token_key, holder) = (records::join_token(Digest::of(secret)), (name.clone(), Digest::of(&public_key)));
        let unknown = || forbidden("the join token has expired or is not this fleet's, so get a new one");
        if public_key.len() != 65 {
            return Err(Error::invalid("the public key is not a P-256 point"));
        }
        // Anyone may ask, and a stranger should not keep the operator's changes waiting.
        self.records.get(&token_key).await?.value.ok_or_else(unknown)?;
        let plan = || async {
            let mut token = self.records.get(&token_key).await?;
            let mut invitation =
                token.value.take().filter(|invitation| invitation.expires >= now()).ok_or_else(unknown)?;
            if !invitation.roles.include(&roles) {
                return Err(forbidden(format!("the join token is for the roles {}, not {roles}", invitation.roles)));
            }
            match invitation.spent_on.replace(holder.clone()) {
                Some(spent_on) if spent_on == holder => return Plan::nothing(invitation.roles),
                Some(_) => return Err(forbidden("the join token has already been used, so get a new one")),
                None => {}
            }
            let (taken, listed) =
                (self.records.get(&records::node_key(&name)).await?, self.records.get(&records::node(&name)).await?);
            if taken.value.is_some() || listed.value.is_some() {
                return Err(forbidden(format!(
                    "the fleet already has a node named {name}, so pass another --name, or remove that node"
                )));
            }
            (Transaction::default().unless_changed(&token).unless_changed(&taken))
                .put_leased(&token_key, &invitation, Some(Lease(invitation.lease)))?
                .put(&records::node_key(&name), &holder.1)?
                .doing(format!("let node {name} join as {}", invitation.roles), invitation.roles)
        };
        let (_, granted) = self.change(&Actor::system(&Tenant::operator()), plan).await?;
        Ok(self.certify(&Caller { name, roles: granted, key: public_key })?)
    }

    fn check_home(&self, node: &Node) -> Outcome<()> {
        let (Some(home), view) = (&node.home, self.mirror.view()) else { return Ok(()) };
        let others = view
            .fleet
            .nodes
            .values()
            .filter(|other| other.name != node.name)
            .filter_map(|other| Some(other.home.as_ref()?.id));
        match others.chain(view.fleet.datasets().map(|dataset| dataset.home)).all(|id| id == home.id) {
            true => Ok(()),
            false => Err(Error::Refused(
                http::StatusCode::PRECONDITION_FAILED,
                "this node does not have the object store that the fleet's data is in: give all store nodes the same --object-store".to_owned(),
            )),
        }
    }

    /// Records how a node describes itself. If that has not changed, it needs no quorum.
    pub(crate) async fn register(&self, node: &Node, key: Digest) -> Outcome<()> {
        let as_it_says = |known: &Node| Node { settings: known.settings.clone(), ..node.clone() };
        let is_listed = self.mirror.view().fleet.nodes.get(&node.name).is_some_and(|known| *known == as_it_says(known));
        if is_listed && node.name != self.name {
            return Ok(());
        }
        self.check_home(node)?;
        loop {
            let (known, owner) = (
                self.records.get(&records::node(&node.name)).await?,
                self.records.get(&records::node_key(&node.name)).await?,
            );
            let revoked = self.records.get(&records::item(&Item::revoked_key(key))).await?;
            let new =
                known.value.as_ref().map_or_else(|| Node { settings: Default::default(), ..node.clone() }, as_it_says);
            if revoked.value.is_some() {
                return Err(removed().into());
            } else if owner.value.is_some_and(|owner| owner != key) {
                return Err(Error::conflict(format!("the name {} belongs to another node", node.name)));
            } else if owner.value.is_some() && known.value.as_ref() == Some(&new) {
                return Ok(self.mirror.reach(known.revision).await?);
            }
            let transaction =
                Transaction::default().unless_changed(&known).unless_changed(&owner).unless_changed(&revoked);
            self.records
                .commit(transaction.put(&records::node(&node.name), &new)?.put(&records::node_key(&node.name), &key)?)
                .await?;
        }
    }

    /// It has known the keys for TLS tickets, so those are all replaced.
    pub(crate) async fn remove_node(&self, actor: &Actor, name: &Name) -> Outcome<Receipt> {
        let plan = || async {
            let (node, key) =
                (self.records.get(&records::node(name)).await?, self.records.get(&records::node_key(name)).await?);
            if node.value.is_none() && key.value.is_none() {
                return Err(no_node(name));
            } else if *name == self.name {
                return Err(Error::conflict("a control node does not remove itself: ask another"));
            }
            let mut transaction = Transaction::default().unless_changed(&node).unless_changed(&key);
            for item in key.value.map(Item::Revoked).into_iter().chain([new_ticket_keys(None)?]) {
                transaction = self.put_item(transaction, item)?;
            }
            transaction
                .delete(records::node(name))
                .delete(records::node_key(name))
                .delete(records::flags(name))
                .doing(format!("removed node {name}"), ())
        };
        let (revision, ()) = self.change(actor, plan).await?;
        self.presence.forget(name);
        Ok(self.applied(revision).await)
    }
}
