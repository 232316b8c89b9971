//! Whom an origin's TLS trusts, and as whom it presents itself.

use std::sync::{Arc, LazyLock};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};
use selvedge_model::{Fault, OriginSpec};
use selvedge_net::tls;

/// The system's authorities, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Each origin has its own, so that no TLS session of one site's is resumed for another.
pub struct Tls {
    pub(crate) http1: Arc<ClientConfig>,
    pub(crate) http2: Arc<ClientConfig>,
}

impl Tls {
    /// `None` if no server needs it. A fault's pointer is relative to the origin.
    pub fn new(spec: &OriginSpec) -> Result<Option<Self>, Fault> {
        if !spec.servers.iter().any(|member| member.url.tls) {
            let unused = [
                ("ca", spec.ca.is_some()),
                ("client_certificate", spec.client_certificate.is_some()),
                ("sni", spec.sni.is_some()),
            ];
            return match unused.into_iter().find(|(_, given)| *given) {
                Some((key, _)) => {
                    Err(Fault::at(format!("/{key}"), format!("{key} is for https:// servers, and the origin has none")))
                }
                None => Ok(None),
            };
        }
        let mut roots = RootCertStore::empty();
        let roots = match &spec.ca {
            Some(pem)
                if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()).0 == 0 =>
            {
                return Err(Fault::at("/ca", "the file holds no certificate in PEM form"));
            }
            Some(_) => Arc::new(roots),
            None => SYSTEM_ROOTS.clone(),
        };
        let builder = tls::client().map_err(|error| Fault::at("", error.to_string()))?.with_root_certificates(roots);
        let mut config = match spec.client_certificate.as_ref().zip(spec.client_key.as_ref()) {
            Some((chain, key)) => {
                let unusable = |error| {
                    Fault::at("/client_key", format!("this is not a certificate and its key, in PEM form: {error}"))
                };
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(
                    tls::certified_key(chain, &key.0).map_err(unusable)?,
                )))
            }
            None => builder.with_no_client_auth(),
        };
        config.resumption = rustls::client::Resumption::in_memory_sessions(8 * (spec.servers.len() + 1));
        let speaking = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.to_vec()];
            Arc::new(config)
        };
        Ok(Some(Self { http1: speaking(b"http/1.1"), http2: speaking(b"h2") }))
    }
}
