//! Mutual TLS between nodes, under the fleet's own root.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use selvedge_model::Digest;
use selvedge_net::tls;

use crate::Identity;

#[derive(Clone)]
pub struct LinkTls {
    pub server: Arc<ServerConfig>,
    pub(crate) client: Arc<ClientConfig>,
}

impl LinkTls {
    pub fn new(identity: &Identity) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(identity.root.as_bytes())?)?;
        let roots = Arc::new(roots);
        // The chain ends with the root, because a node that joins knows only its fingerprint.
        let chain = format!("{}{}", identity.certificate, identity.root);
        let own = Arc::new(SingleCertAndKey::from(
            tls::certified_key(&chain, &identity.key).map_err(|error| anyhow!(error))?,
        ));

        let callers =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), tls::provider()).allow_unauthenticated();
        let mut server = tls::server()?.with_client_cert_verifier(callers.build()?).with_cert_resolver(own.clone());
        server.alpn_protocols = vec![b"h2".to_vec()];
        let mut client = tls::client()?.with_root_certificates(roots).with_client_cert_resolver(own);
        client.alpn_protocols = server.alpn_protocols.clone();
        Ok(Self { server: Arc::new(server), client: Arc::new(client) })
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
