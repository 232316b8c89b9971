//! Every key of the state, with the type of its value. Nodes are sent what is under `fleet/`.

use std::collections::BTreeMap;
use std::sync::Arc;

use selvedge_model::api::{AuditEntry, Rollout};
use selvedge_model::report::Alert;
use selvedge_model::{Digest, Host, Item, Name, Node, Purge, Settings, SiteId, SiteVersion};

use super::{
    AcmeAttempt, Answered, Folder, Grant, Invitation, Key, LiveSite, Pass, StoredAcme, StoredAlert,
    StoredAlertSettings, StoredTrust, StoredUser, Upload,
};
use crate::settings::Flags;
use crate::state::Revision;

pub(crate) const FLEET: &str = "fleet/";
pub(crate) const NODES: &str = "fleet/nodes/";

/// The version of this layout.
pub(crate) fn format() -> Key<u64> {
    Key::named("format")
}

/// It is there while a restore has not ended.
pub(crate) fn restoring() -> Key<()> {
    Key::named("restoring")
}

pub(crate) fn trust() -> Key<StoredTrust> {
    Key::named("trust")
}

/// The name of the mark in the object store that control nodes share.
pub(crate) fn object_store() -> Key<u64> {
    Key::named("object-store")
}

pub(crate) fn leader() -> Key<Name> {
    Key::named("leader")
}

/// What a control node last started with.
pub(crate) fn flags(node: &Name) -> Key<Flags> {
    Key::named(format!("control-flags/{node}"))
}

/// By their digests.
pub(crate) fn all_tokens() -> Folder<Grant> {
    Folder::named("tokens/")
}

pub(crate) fn token(digest: Digest) -> Key<Grant> {
    all_tokens().key(digest)
}

/// One tenant's, by their IDs. Here and below, `folder` names a tenant.
pub(crate) fn tokens(folder: &str) -> Folder<(Digest, Grant)> {
    Folder::named(format!("tenant-tokens/{folder}/"))
}

pub(crate) fn users(folder: &str) -> Folder<StoredUser> {
    Folder::named(format!("users/{folder}/"))
}

pub(crate) fn audit(folder: &str) -> Folder<AuditEntry> {
    Folder::named(format!("audit/{folder}/"))
}

pub(crate) fn uploads(folder: &str) -> Key<BTreeMap<Digest, Upload>> {
    Key::named(format!("uploads/{folder}"))
}

/// In bytes.
pub(crate) fn transfer(folder: &str, year: i32, month: u8) -> Key<u64> {
    Key::named(format!("transfer/{folder}/{year}-{month:02}"))
}

/// The quota, and the time at which the purges under it are paid off.
pub(crate) fn purge_pace(tenant: &Name) -> Key<(u32, u64)> {
    Key::named(format!("purge-pace/{tenant}"))
}

/// When changed data last made an entry in the site's purge log, in nanoseconds since 1970.
pub(crate) fn data_purged(site: &SiteId) -> Key<u64> {
    Key::named(format!("data-purged/{site}"))
}

pub(crate) fn answered(request: Digest) -> Key<Answered> {
    Key::named(format!("answers/{request}"))
}

pub(crate) fn join_token(digest: Digest) -> Key<Invitation> {
    Key::named(format!("join-tokens/{digest}"))
}

/// The digest of the public key that a node's name belongs to.
pub(crate) fn node_key(node: &Name) -> Key<Digest> {
    Key::named(format!("node-keys/{node}"))
}

pub(crate) fn versions(site: &SiteId) -> String {
    format!("versions/{site}/")
}

pub(crate) fn version(site: &SiteId, number: u64) -> Key<Arc<SiteVersion>> {
    Key::named(format!("{}{number:020}", versions(site)))
}

/// The newest version that a deleted site had. One that takes its name goes on from there, so no number has two meanings.
pub(crate) fn deleted_sites(folder: &str) -> Folder<u64> {
    Folder::named(format!("deleted-sites/{folder}/"))
}

/// The last canary that has ended.
pub(crate) fn rollout(site: &SiteId) -> Key<Rollout> {
    Key::named(format!("rollouts/{site}"))
}

pub(crate) fn last_purge(site: &SiteId) -> Key<u64> {
    Key::named(format!("last-purge/{site}"))
}

/// Why a secondary's last refresh has failed.
pub(crate) fn zone_problem(zone: &Host) -> Key<String> {
    Key::named(format!("zone-problems/{zone}"))
}

/// By tenant's folder.
pub(crate) fn alert_settings() -> Folder<StoredAlertSettings> {
    Folder::named("alerts/settings/")
}

/// Those that have not ended, or whose end has not been told. `within` is empty, or a tenant's folder and a slash.
pub(crate) fn open_alerts(within: &str) -> Folder<StoredAlert> {
    Folder::named(format!("alerts/open/{within}"))
}

pub(crate) fn past_alerts(folder: &str) -> Folder<Alert> {
    Folder::named(format!("alerts/past/{folder}/"))
}

/// A session of the portal's, or a link that begins one.
pub(crate) fn pass(digest: Digest) -> Key<Pass> {
    Key::named(format!("passes/{digest}"))
}

/// The hosts whose last order has not succeeded.
pub(crate) fn acme_attempts() -> Folder<AcmeAttempt> {
    Folder::named("acme/attempts/")
}

/// The time at which the orders so far are paid off.
pub(crate) fn acme_pace() -> Key<u64> {
    Key::named("acme/pace")
}

/// Nodes are not sent it. It is under `fleet/` so that the leader's mirror shows when it may have changed.
pub(crate) fn acme() -> Key<StoredAcme> {
    Key::named("fleet/acme")
}

/// The name of the state's present line.
pub(crate) fn history() -> Key<u64> {
    Key::named("fleet/history")
}

/// The last revision of an earlier line that this state descends from.
pub(crate) fn history_end(history: u64) -> Key<Revision> {
    Key::named(format!("history-ends/{history}"))
}

/// Written with every change under `fleet/`, so that all control nodes give the fleet the same revision.
pub(crate) fn changed() -> Key<()> {
    Key::named("fleet/changed")
}

/// Written whenever hosts, domains or the number of sites or plugins change, so that two cannot take the same at once.
pub(crate) fn claims() -> Key<()> {
    Key::named("fleet/host-claims")
}

pub(crate) fn settings() -> Key<Settings> {
    Key::named("fleet/settings")
}

pub(crate) fn node(node: &Name) -> Key<Node> {
    Key::named(format!("{NODES}{node}"))
}

/// With its secrets sealed.
pub(crate) fn item(key: &str) -> Key<Item> {
    Key::named(format!("fleet/items/{key}"))
}

pub(crate) fn site(site: &SiteId) -> Key<LiveSite> {
    Key::named(format!("fleet/sites/{site}"))
}

pub(crate) fn purges(site: &SiteId) -> String {
    format!("fleet/purges/{site}/")
}

pub(crate) fn purge(site: &SiteId, number: u64) -> Key<Purge> {
    Key::named(format!("{}{number:020}", purges(site)))
}

/// What a key under `fleet/` holds.
pub(crate) enum FleetKey {
    Settings,
    History,
    Node(Name),
    Item(String),
    Site(SiteId),
    Purge(SiteId, u64),
}

impl FleetKey {
    pub fn parse(key: &str) -> Option<Self> {
        let rest = key.strip_prefix(FLEET)?;
        match rest.split_once('/').unwrap_or((rest, "")) {
            ("settings", _) => Some(Self::Settings),
            ("history", _) => Some(Self::History),
            ("nodes", node) => node.parse().ok().map(Self::Node),
            ("items", key) => Some(Self::Item(key.to_owned())),
            ("sites", site) => site.parse().ok().map(Self::Site),
            ("purges", rest) => {
                let (site, number) = rest.rsplit_once('/')?;
                Some(Self::Purge(site.parse().ok()?, number.parse().ok()?))
            }
            _ => None,
        }
    }
}
