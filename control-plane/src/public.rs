//! How customers reach the API: its addresses, its certificates, and the answers that get it one from ACME.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use http::StatusCode;
use parking_lot::Mutex;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use selvedge_model::{API_PORT, Certificate, Holder, Item, challenge_token, now};
use selvedge_net::tls::{certified_key, public_server};
use selvedge_net::{Interim, Refusal, Request, Response, Service};

use crate::ControlPlane;

struct ByName {
    control: Arc<ControlPlane>,
    by_address: Arc<CertifiedKey>,
    /// The last one for the public name, with its chain or, for one from the fleet's own authority, with that name.
    by_name: Mutex<Option<(String, Arc<CertifiedKey>)>>,
}

impl ByName {
    fn for_public_name(&self, asked: &str) -> Option<Arc<CertifiedKey>> {
        let (view, mut last) = (self.control.mirror.view(), self.by_name.lock());
        let host = view.fleet.settings.api_host.as_ref().filter(|host| host.as_str() == asked)?.as_str();
        let public = Certificate::choose(view.certificates_of(&Holder::Api), host, now());
        let known_by = public.map_or(host, |public| &public.chain);
        if last.as_ref().is_none_or(|(known, _)| known != known_by) {
            let key = match public {
                Some(public) => certified_key(&public.chain, &public.key.0).ok()?,
                None => self.control.own_certificate(vec![host.to_owned()]).ok()?,
            };
            *last = Some((known_by.to_owned(), key));
        }
        last.as_ref().map(|(_, key)| key.clone())
    }
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        hello
            .server_name()
            .and_then(|name| self.for_public_name(name.trim_end_matches('.')))
            .or_else(|| Some(self.by_address.clone()))
    }
}

impl std::fmt::Debug for ByName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ByName")
    }
}

/// Port 80 of a control node that is no edge.
#[derive(Clone)]
struct Challenges(Arc<ControlPlane>);

impl Service for Challenges {
    async fn respond(&self, request: Request, _: &Interim) -> Response {
        let view = self.0.mirror.view();
        let item = challenge_token(request.uri().path())
            .and_then(|token| view.fleet.items.get(&format!("{}{token}", Item::CHALLENGES)));
        match item.map(|item| &**item) {
            Some(Item::Challenge { host, answer, .. }) if view.fleet.settings.api_host.as_ref() == Some(host) => {
                Response::new(answer.clone().into())
            }
            _ => Refusal::new(StatusCode::NOT_FOUND, format!("The API is on HTTPS, at port {API_PORT}.")).into(),
        }
    }
}

impl ControlPlane {
    /// The root that verifies the API and the sites' fallback certificates, in PEM.
    pub fn public_root(&self) -> &str {
        self.trust.sites.certificate()
    }

    fn own_certificate(&self, names: Vec<String>) -> Result<Arc<CertifiedKey>> {
        let (pem, _) = self.trust.sites.issue_server(names)?;
        certified_key(&pem.certificate, &pem.key).map_err(|error| anyhow!(error))
    }

    /// For the API on these addresses, and under its public name.
    pub fn api_tls(self: &Arc<Self>, addresses: &[IpAddr]) -> Result<Arc<rustls::ServerConfig>> {
        let by_address =
            self.own_certificate(addresses.iter().map(IpAddr::to_string).chain(["localhost".to_owned()]).collect())?;
        Ok(Arc::new(public_server(Arc::new(ByName { control: self.clone(), by_address, by_name: Mutex::default() }))?))
    }

    /// Returns once the API has a public name.
    pub async fn challenges(self: Arc<Self>) -> impl Service + Clone {
        self.mirror.until(|view| view.fleet.settings.api_host.is_some()).await;
        Challenges(self)
    }

    /// Of the API on each control node.
    pub fn urls(&self, with_own: bool) -> Vec<String> {
        let controls = self.mirror.controls.borrow();
        let addresses = controls
            .iter()
            .filter(|node| with_own || node.name != self.name)
            .map(|node| *node.public.first().unwrap_or(&node.link.ip()));
        addresses.map(|address| format!("https://{}", SocketAddr::from((address, API_PORT)))).collect()
    }

    /// Returns those of the other control nodes, as soon as they are not `known`.
    pub async fn other_urls(&self, known: &[String]) -> Vec<String> {
        let mut changes = self.mirror.controls.subscribe();
        while self.urls(false) == known && changes.changed().await.is_ok() {}
        self.urls(false)
    }
}
