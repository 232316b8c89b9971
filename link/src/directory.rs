//! Finding a site by host name, without a lock, while sites come and go.

use std::sync::Arc;

use ahash::RandomState;
use selvedge_model::{Host, SiteId};

pub struct Directory<T> {
    by_host: papaya::HashMap<Host, Arc<T>, RandomState>,
    by_id: papaya::HashMap<SiteId, (Arc<T>, Vec<Host>), RandomState>,
}

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self { by_host: papaya::HashMap::default(), by_id: papaya::HashMap::default() }
    }
}

impl<T> Directory<T> {
    /// `host` is in lower case. An exact name wins over a wildcard.
    #[inline]
    pub fn find(&self, host: &str) -> Option<Arc<T>> {
        let hosts = self.by_host.pin();
        hosts.get(host).or_else(|| hosts.get(Host::wildcard_over(host)?.as_str())).cloned()
    }

    pub fn get(&self, id: &SiteId) -> Option<Arc<T>> {
        self.by_id.pin().get(id).map(|(site, _)| site.clone())
    }

    /// A host that both the old and the new version have is never missing.
    pub fn insert(&self, id: SiteId, hosts: &[Host], site: T) {
        let (site, by_host) = (Arc::new(site), self.by_host.pin());
        for host in hosts {
            by_host.insert(host.clone(), site.clone());
        }
        self.release(self.by_id.pin().insert(id, (site, hosts.to_vec())));
    }

    pub fn remove(&self, id: &SiteId) {
        self.release(self.by_id.pin().remove(id));
    }

    /// Removes the hosts that still lead to an old version. Another site may have taken some over.
    fn release(&self, old: Option<&(Arc<T>, Vec<Host>)>) {
        let (Some((old, hosts)), by_host) = (old, self.by_host.pin()) else { return };
        for host in hosts {
            _ = by_host.remove_if(host, |_, site| Arc::ptr_eq(site, old));
        }
        // Otherwise replaced versions, with their connections and instances, wait for a batch of others to be freed.
        papaya::Guard::flush(&self.by_host.guard());
        papaya::Guard::flush(&self.by_id.guard());
    }
}
