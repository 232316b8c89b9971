//! Choosing a certificate by the name that the client asks for.

use std::sync::Arc;

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use selvedge_link::Directory;

use crate::site::Site;

/// A client that names no site's host gets no certificate, so that scanning an address reveals no customer.
pub(crate) struct BySni(pub Arc<Directory<Site>>);

impl ResolvesServerCert for BySni {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.find(hello.server_name()?.trim_end_matches('.'))?.certificate.clone()
    }
}

impl std::fmt::Debug for BySni {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("BySni")
    }
}
