//! What the control plane stores, and under which keys. Values are JSON. Nodes are sent what is under `fleet/`.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use selvedge_model::{Digest, Name, Node, Purge, Roles, Settings, SiteId, SiteVersion};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::seal::Sealed;
use crate::state::{Lease, Operation, Revision, State, Transaction};

/// The version of this layout.
const FORMAT: u64 = 1;
pub(crate) const FLEET: &str = "fleet/";

/// A key whose value is a `T`.
pub(crate) struct Key<T>(pub String, PhantomData<fn() -> T>);

fn key<T>(text: impl Into<String>) -> Key<T> {
    Key(text.into(), PhantomData)
}

pub(crate) fn trust() -> Key<StoredTrust> {
    key("trust")
}

/// An API token, by its digest.
pub(crate) fn token(digest: Digest) -> Key<Grant> {
    key(format!("tokens/{digest}"))
}

pub(crate) fn join_token(digest: Digest) -> Key<Invitation> {
    key(format!("join-tokens/{digest}"))
}

/// The digest of the public key that a node's name belongs to.
pub(crate) fn node_key(node: &Name) -> Key<Digest> {
    key(format!("node-keys/{node}"))
}

pub(crate) fn versions(site: &SiteId) -> String {
    format!("versions/{site}/")
}

pub(crate) fn version(site: &SiteId, number: u64) -> Key<Arc<SiteVersion>> {
    key(format!("{}{number:020}", versions(site)))
}

pub(crate) fn last_purge(site: &SiteId) -> Key<u64> {
    key(format!("last-purge/{site}"))
}

/// The run of the control plane that was started last.
pub(crate) fn current_history() -> Key<u64> {
    key("current-history")
}

/// The last revision of an earlier run that this state descends from.
pub(crate) fn history_end(history: u64) -> Key<Revision> {
    key(format!("history-ends/{history}"))
}

pub(crate) fn settings() -> Key<Settings> {
    key("fleet/settings")
}

/// Written whenever the hosts of a site change, so that two sites cannot take the same one at once.
pub(crate) fn host_claims() -> Key<()> {
    key("fleet/host-claims")
}

pub(crate) fn node(node: &Name) -> Key<Node> {
    key(format!("fleet/nodes/{node}"))
}

pub(crate) fn site(site: &SiteId) -> Key<LiveSite> {
    key(format!("fleet/sites/{site}"))
}

pub(crate) fn purges(site: &SiteId) -> String {
    format!("fleet/purges/{site}/")
}

pub(crate) fn purge(site: &SiteId, number: u64) -> Key<Purge> {
    key(format!("{}{number:020}", purges(site)))
}

/// What a key under `fleet/` holds.
pub(crate) enum FleetKey {
    Settings,
    Node,
    Site(SiteId),
    Purge(SiteId, u64),
}

impl FleetKey {
    pub fn parse(key: &str) -> Option<Self> {
        let rest = key.strip_prefix(FLEET)?;
        match rest.split_once('/').unwrap_or((rest, "")) {
            ("settings", _) => Some(Self::Settings),
            ("nodes", _) => Some(Self::Node),
            ("sites", site) => site.parse().ok().map(Self::Site),
            ("purges", rest) => {
                let (site, number) = rest.rsplit_once('/')?;
                Some(Self::Purge(site.parse().ok()?, number.parse().ok()?))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredCertificate {
    pub certificate: String,
    pub key: Sealed,
    /// Seconds since 1970.
    pub expires: i64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredTrust {
    /// Makes the names of its roots unique.
    pub fleet: u64,
    pub nodes: StoredCertificate,
    pub sites: StoredCertificate,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub tenant: Name,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub roles: Roles,
    pub expires: i64,
    pub lease: u64,
    /// The name and the digest of the public key that it was spent on.
    pub spent_on: Option<(Name, Digest)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LiveSite {
    pub version: Arc<SiteVersion>,
    pub certificate: StoredCertificate,
}

/// A value as it was read, for a transaction to depend on.
pub(crate) struct Read<T> {
    key: String,
    pub revision: Revision,
    pub value: Option<T>,
}

#[derive(Clone)]
pub(crate) struct Records(pub Arc<dyn State>);

impl Records {
    pub async fn open(state: Arc<dyn State>) -> Result<Self> {
        let (records, format) = (Self(state), key::<u64>("format"));
        let found = records.get(&format).await?;
        match found.value {
            Some(found) => {
                ensure!(found <= FORMAT, "the control state has format {found}, which needs a newer selvedge")
            }
            None => drop(records.commit(Transaction::default().unless_changed(&found).put(&format, &FORMAT)?).await?),
        }
        Ok(records)
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &Key<T>) -> Result<Read<T>> {
        let entry = self.0.get(&key.0).await?;
        let value = entry.as_ref().map(|entry| serde_json::from_slice(&entry.value)).transpose();
        let value = value.with_context(|| format!("the record {} is damaged", key.0))?;
        Ok(Read { key: key.0.clone(), revision: entry.map_or(0, |entry| entry.revision), value })
    }

    pub async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>> {
        self.0.commit(transaction).await
    }
}

impl Transaction {
    pub(crate) fn unless_changed<T>(mut self, read: &Read<T>) -> Self {
        self.conditions.push((read.key.clone(), read.revision));
        self
    }

    pub(crate) fn put<T: Serialize>(self, key: &Key<T>, value: &T) -> Result<Self> {
        self.put_leased(key, value, None)
    }

    pub(crate) fn put_leased<T: Serialize>(mut self, key: &Key<T>, value: &T, lease: Option<Lease>) -> Result<Self> {
        self.operations.push(Operation::Put { key: key.0.clone(), value: serde_json::to_vec(value)?.into(), lease });
        Ok(self)
    }

    pub(crate) fn delete<T>(mut self, key: Key<T>) -> Self {
        self.operations.push(Operation::Delete(key.0));
        self
    }

    pub(crate) fn delete_prefix(mut self, prefix: String) -> Self {
        self.operations.push(Operation::DeletePrefix(prefix));
        self
    }
}
