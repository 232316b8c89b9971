//! The TLS settings that all listeners and clients start from.

use std::sync::{Arc, LazyLock, OnceLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ResolvesServerCert;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ConfigBuilder, ServerConfig, WantsVerifier};

use crate::BoxError;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

pub fn provider() -> Arc<CryptoProvider> {
    PROVIDER.clone()
}

pub fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

pub fn server() -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, rustls::Error> {
    ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

/// For a listener that anyone may use, over HTTP/2 or HTTP/1.1.
pub fn public_server(certificates: Arc<dyn ResolvesServerCert>) -> Result<ServerConfig, rustls::Error> {
    let mut config = server()?.with_no_client_auth().with_cert_resolver(certificates);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// A chain and its private key, from PEM.
pub fn certified_key(chain: &str, key: &str) -> Result<Arc<CertifiedKey>, BoxError> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
    Ok(Arc::new(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?, &PROVIDER)?))
}

/// The same, read when it is first needed: a node with many sites would otherwise spend seconds of its start on them.
pub struct LazyKey {
    chain: String,
    key: String,
    read: OnceLock<Option<Arc<CertifiedKey>>>,
}

impl LazyKey {
    pub fn new(chain: &str, key: &str) -> Self {
        Self { chain: chain.to_owned(), key: key.to_owned(), read: OnceLock::new() }
    }

    pub fn get(&self) -> Option<Arc<CertifiedKey>> {
        self.read.get_or_init(|| certified_key(&self.chain, &self.key).ok()).clone()
    }
}
