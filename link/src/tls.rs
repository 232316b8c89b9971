//! Mutual TLS between nodes, under the fleet's own root.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use arc_swap::ArcSwap;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use selvedge_model::Digest;
use selvedge_net::tls;

use crate::Identity;

#[derive(Clone)]
pub struct LinkTls {
    pub server: Arc<ServerConfig>,
    pub(crate) client: Arc<ClientConfig>,
    own: Arc<Own>,
    /// The keys of removed nodes, whose certificates have yet to expire.
    revoked: Arc<papaya::HashSet<Digest>>,
}

#[derive(Debug)]
struct Own(ArcSwap<CertifiedKey>);

impl ResolvesServerCert for Own {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

impl ResolvesClientCert for Own {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// The chain ends with the root, because a node that joins knows only its fingerprint.
fn certified_key(identity: &Identity) -> Result<Arc<CertifiedKey>> {
    tls::certified_key(&format!("{}{}", identity.certificate, identity.root), &identity.key)
        .map_err(|error| anyhow!(error))
}

impl LinkTls {
    pub fn new(identity: &Identity) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(identity.root.as_bytes())?)?;
        let (roots, own) = (Arc::new(roots), Arc::new(Own(certified_key(identity)?.into())));
        let callers =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), tls::provider()).allow_unauthenticated();
        let mut server = tls::server()?.with_client_cert_verifier(callers.build()?).with_cert_resolver(own.clone());
        server.alpn_protocols = vec![b"h2".to_vec()];
        let mut client = tls::client()?.with_root_certificates(roots).with_client_cert_resolver(own.clone());
        // A resumed session would not show that a certificate has expired.
        (client.alpn_protocols, client.resumption) = (server.alpn_protocols.clone(), Resumption::disabled());
        server.send_tls13_tickets = 0;
        Ok(Self { server: Arc::new(server), client: Arc::new(client), own, revoked: Arc::default() })
    }

    /// For new connections.
    pub(crate) fn present(&self, renewed: &Identity) -> Result<()> {
        certified_key(renewed).map(|key| self.own.0.store(key))
    }

    pub(crate) fn revoke(&self, key: Digest, is_revoked: bool) {
        let revoked = self.revoked.pin();
        _ = if is_revoked { revoked.insert(key) } else { revoked.remove(&key) };
    }

    pub fn is_revoked(&self, key: &Digest) -> bool {
        self.revoked.pin().contains(key)
    }
}

/// For a node without a certificate, which trusts the root that has this fingerprint.
pub(crate) fn joining(root: Digest) -> Result<Arc<ClientConfig>> {
    let verifier = Arc::new(PinnedRoot { root, algorithms: tls::provider().signature_verification_algorithms });
    let mut client = tls::client()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    client.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(client))
}

#[derive(Debug)]
struct PinnedRoot {
    root: Digest,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedRoot {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let root = chain.iter().find(|certificate| Digest::of(certificate) == self.root);
        let mut roots = RootCertStore::empty();
        roots.add(root.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let certificate = ParsedCertificate::try_from(end_entity)?;
        verify_server_cert_signed_by_trust_anchor(&certificate, &roots, &[], now, self.algorithms.all)?;
        verify_server_name(&certificate, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
