//! The certificate for DNS over TLS.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use parking_lot::RwLock;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use selvedge_model::{Certificate, Holder, now};
use selvedge_net::tls::certified_key;

#[derive(Debug)]
pub(crate) struct Certificates {
    /// The name servers', by label.
    public: RwLock<BTreeMap<String, (Certificate, Arc<CertifiedKey>)>>,
    /// Resolvers that try TLS on their own do not check it (RFC 9539).
    self_signed: Arc<CertifiedKey>,
}

impl Certificates {
    pub fn new() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["dns.invalid".to_owned()])?;
        let self_signed =
            certified_key(&made.cert.pem(), &made.signing_key.serialize_pem()).map_err(|error| anyhow!(error))?;
        Ok(Self { public: RwLock::default(), self_signed })
    }

    pub fn update(&self, certificate: &Certificate, is_gone: bool) {
        if certificate.holder == Holder::NameServers {
            let (mut public, key) =
                (self.public.write(), certified_key(&certificate.chain, &certificate.key.0).ok().filter(|_| !is_gone));
            public.remove(&certificate.label);
            public.extend(key.map(|key| (certificate.label.clone(), (certificate.clone(), key))));
        }
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let public = self.public.read();
        let chosen = hello
            .server_name()
            .and_then(|name| Certificate::choose(public.values().map(|(it, _)| it), name.trim_end_matches('.'), now()));
        Some(chosen.map_or(&self.self_signed, |chosen| &public[&chosen.label].1).clone())
    }
}
