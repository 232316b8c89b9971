//! The fleet at one revision, with the indexes that checks need and the recent changes that nodes may still lack.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use aws_lc_rs::hmac;
use selvedge_link::calls::Cursor;
use selvedge_model::{Change, Digest, Fleet, Host, Item, Name, Node, Role, SiteId, Update};
use selvedge_upstream::Guard;

use crate::state::Revision;

/// A node that is further behind than this many transactions is sent the whole fleet.
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub(crate) struct View {
    history: u64,
    /// That of the last change to the fleet, so it is the same on all control nodes.
    pub revision: Revision,
    pub fleet: Fleet,
    pub owners: BTreeMap<Host, SiteId>,
    /// Each with its tenant.
    pub domains: BTreeMap<Host, Name>,
    /// All canaries and previews.
    pub branches: BTreeSet<SiteId>,
    /// Of the certificates from the fleet's own authority.
    pub expiries: BTreeMap<SiteId, i64>,
    pub guard: Arc<Guard>,
    /// Each with the revision that it leads on from.
    recent: VecDeque<(Revision, Vec<Change>)>,
}

/// What brings a view to `revision`.
#[derive(Default)]
pub(crate) struct News {
    pub revision: Revision,
    pub history: Option<u64>,
    pub changes: Vec<Change>,
    pub expiries: Vec<(SiteId, i64)>,
}

impl View {
    pub fn advance(&mut self, News { revision, history, changes, expiries }: News) {
        // A site in a new epoch is another site.
        let reborn = changes.iter().filter_map(|change| match change {
            Change::Site(new) => self.fleet.sites.get(&new.site.id()).filter(|old| old.site.epoch != new.site.epoch),
            _ => None,
        });
        let changes: Vec<_> =
            reborn.map(|old| Change::SiteRemoved(old.site.id())).chain(changes.iter().cloned()).collect();
        let mut moves_guard = false;
        for change in &changes {
            moves_guard |= self.index(change);
            self.fleet.apply(change.clone());
        }
        self.expiries.extend(expiries);
        if moves_guard {
            self.guard = Arc::new(Guard::new(&self.fleet));
        }
        let (before, history) = (std::mem::replace(&mut self.revision, revision), history.unwrap_or(self.history));
        if std::mem::replace(&mut self.history, history) != history || revision < before {
            self.recent.clear();
        } else if revision > before {
            self.recent.push_back((before, changes));
            self.recent.drain(..self.recent.len().saturating_sub(REMEMBERED));
        }
    }

    /// Before the change is applied. Says whether it may alter where sites can connect.
    fn index(&mut self, change: &Change) -> bool {
        match change {
            Change::Site(new) => {
                let id = new.site.id();
                self.release(&id);
                self.owners.extend(new.site.names().map(|host| (host.clone(), id.clone())));
                self.branches.extend(id.branch.is_some().then_some(id));
            }
            Change::SiteRemoved(id) => self.release(id),
            Change::Item(item) => return self.index_tenant(&item.key(), Some(item)),
            Change::ItemRemoved(key) => return self.index_tenant(key, None),
            Change::Settings(_) | Change::Node(_) | Change::NodeRemoved(_) => return true,
            Change::Purge { .. } => {}
        }
        false
    }

    fn release(&mut self, id: &SiteId) {
        for host in self.fleet.sites.get(id).into_iter().flat_map(|old| old.site.names()) {
            if self.owners.get(host) == Some(id) {
                self.owners.remove(host);
            }
        }
        self.branches.remove(id);
        self.expiries.remove(id);
    }

    fn index_tenant(&mut self, key: &str, new: Option<&Item>) -> bool {
        let [old, new] = [self.fleet.items.get(key).map(|old| &**old), new]
            .map(|item| if let Item::Tenant(it) = item? { Some(it) } else { None });
        for (domain, tenant) in old.into_iter().flat_map(|old| old.domains.iter().map(|domain| (domain, &old.name))) {
            if self.domains.get(domain) == Some(tenant) {
                self.domains.remove(domain);
            }
        }
        self.domains.extend(
            new.into_iter().flat_map(|new| new.domains.iter().map(|domain| (domain.clone(), new.name.clone()))),
        );
        old.into_iter().chain(new).any(|tenant| !tenant.settings.allow_private.is_empty())
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { history: self.history, revision: self.revision }
    }

    /// An exact name wins over a wildcard.
    pub fn site_at(&self, host: &str) -> Option<&SiteId> {
        self.owners.get(host).or_else(|| self.owners.get(Host::wildcard_over(host)?.as_str()))
    }

    pub fn is_revoked(&self, key: Digest) -> bool {
        self.fleet.items.contains_key(&Item::revoked_key(key))
    }

    /// The components in a tenant's sites, canaries and previews. One may come more than once.
    pub fn plugins_of<'a>(&'a self, tenant: &'a Name, without: Option<&'a SiteId>) -> impl Iterator<Item = Digest> {
        let sites = self.fleet.sites_of(tenant).filter(move |(id, _)| Some(*id) != without);
        sites.flat_map(|(_, deployment)| deployment.site.spec.plugins.values().map(|plugin| plugin.wasm))
    }

    /// What a node lacks. It keeps no ticket keys on disk, so the first update of a connection has those in any case.
    pub fn update(&self, has: Option<Cursor>, node: &Node, is_first: bool) -> Update {
        let next = has.filter(|has| has.history == self.history).and_then(|has| match has.revision == self.revision {
            true => Some(self.recent.len()),
            false => self.recent.binary_search_by_key(&has.revision, |(from, _)| *from).ok(),
        });
        let mut changes = match next {
            Some(next) => {
                let tickets = self.fleet.items.get(Item::TICKETS).filter(|_| is_first).cloned().map(Change::Item);
                self.recent.range(next..).flat_map(|(_, changes)| changes).cloned().chain(tickets).collect()
            }
            None => self.fleet.describe(),
        };
        changes.retain_mut(|change| tailor(change, node));
        Update { history: self.history, revision: self.revision, whole: next.is_none(), changes }
    }
}

/// Leaves in a change only the keys that the node's roles need, and says whether it needs the change at all.
fn tailor(change: &mut Change, Node { roles, pop, .. }: &Node) -> bool {
    match change {
        Change::Site(deployment) if !roles.has(Role::Edge) => {
            let site = &deployment.site;
            deployment.site =
                Arc::new(if roles.has(Role::Shield) { site.without_plugin_secrets() } else { site.without_secrets() });
            deployment.certificate = None;
        }
        Change::Purge { .. } => return roles.has(Role::Edge) || roles.has(Role::Shield),
        Change::Item(item) if !item.is_for(roles) => return false,
        Change::Item(item) if matches!(**item, Item::Tickets(_)) => {
            for key in Arc::make_mut(item).secrets_mut() {
                key.0 = hex::encode(hmac::sign(
                    &hmac::Key::new(hmac::HMAC_SHA256, key.0.as_bytes()),
                    pop.as_str().as_bytes(),
                ));
            }
        }
        _ => {}
    }
    true
}
