//! Choosing a certificate by the name that the client asks for, and answering ACME's challenges.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use selvedge_model::rollout::Branch;
use selvedge_model::{Certificate, Holder, Host, Item, SiteId, challenge_token, now};
use selvedge_net::Response;
use selvedge_net::tls::LazyKey;
use selvedge_plugin_host::Visit;

use crate::Edge;

#[derive(Default)]
pub(crate) struct Certificates {
    /// By label.
    held: RwLock<BTreeMap<Holder, BTreeMap<String, Arc<Held>>>>,
    /// By token: the host, and the answer.
    challenges: RwLock<BTreeMap<String, (Host, String)>>,
}

struct Held(Certificate, LazyKey);

impl AsRef<Certificate> for Held {
    fn as_ref(&self) -> &Certificate {
        &self.0
    }
}

impl Certificates {
    pub fn update(&self, item: &Item, is_gone: bool) {
        match item {
            Item::Certificate(new @ Certificate { holder, label, chain, key, .. }) => {
                let mut held = self.held.write();
                let own = held.entry(holder.clone()).or_default();
                if !is_gone {
                    own.insert(label.clone(), Arc::new(Held(new.clone(), LazyKey::new(chain, &key.0))));
                } else if own.remove(label).is_some() && own.is_empty() {
                    held.remove(holder);
                }
            }
            Item::Challenge { token, .. } if is_gone => drop(self.challenges.write().remove(token)),
            Item::Challenge { token, host, answer } => {
                self.challenges.write().insert(token.clone(), (host.clone(), answer.clone()));
            }
            _ => {}
        }
    }

    fn choose(&self, holder: &Holder, host: &str) -> Option<Arc<CertifiedKey>> {
        let own: Vec<_> = self
            .held
            .read()
            .get(holder)?
            .values()
            .filter(|held| held.0.is_uploaded || held.0.label == host || held.0.label.starts_with('*'))
            .cloned()
            .collect();
        Certificate::choose(own.iter().map(|held| &**held), host, now())?.1.get()
    }

    /// `None` unless the request is for one of the fleet's own challenges.
    #[inline]
    pub fn answer(&self, visit: &Visit) -> Option<Response> {
        let token = challenge_token(visit.target())?;
        let challenges = self.challenges.read();
        let (_, answer) = challenges.get(token).filter(|(host, _)| host.as_str() == visit.host())?;
        Some(Response::new(answer.clone().into()))
    }
}

impl Edge {
    /// A site's hosts, each with whether a public certificate would be served for it.
    pub fn certified_hosts(&self, id: &SiteId) -> Vec<(Host, bool)> {
        let hosts = self.sites.get(id).map(|site| site.upstreams.version.spec.hosts.clone()).unwrap_or_default();
        hosts
            .into_iter()
            .map(|host| (host.clone(), self.certificates.choose(&Holder::Site(id.clone()), host.as_str()).is_some()))
            .collect()
    }
}

/// A client that names no site's host gets no certificate, so that scanning an address reveals no customer.
pub(crate) struct BySni(pub Arc<Edge>);

impl ResolvesServerCert for BySni {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let host = hello.server_name()?.trim_end_matches('.');
        let site = self.0.sites.find(host)?;
        let version = &site.upstreams.version;
        let holder = if let Some(Branch::Preview { .. }) = version.branch {
            Holder::Previews
        } else {
            Holder::Site(version.id())
        };
        self.0.certificates.choose(&holder, host).or_else(|| site.certificate.as_ref()?.get())
    }
}

impl std::fmt::Debug for BySni {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("BySni")
    }
}
