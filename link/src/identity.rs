//! Who a node is. Its certificate states its name and roles as DNS names, so that TLS itself checks them.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use selvedge_model::{Digest, Name, Role, Roles};
use serde::{Deserialize, Serialize};

use crate::{JoinToken, storage};

const NODES: &str = ".node.selvedge.internal";
const ROLES: &str = ".role.selvedge.internal";

/// Every key in a fleet is on P-256, which all clients take and which signs fastest.
pub fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// The node that a certificate belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub name: Name,
    pub roles: Roles,
    /// Its public key: a P-256 point, uncompressed.
    pub key: Vec<u8>,
}

impl Caller {
    /// What the fleet knows its key by.
    pub fn key_digest(&self) -> Digest {
        Digest::of(&self.key)
    }

    /// Reads a certificate that has been verified.
    pub fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
        let under = |suffix| certificate.valid_dns_names().filter_map(move |name| name.strip_suffix(suffix));
        Some(Self {
            name: under(NODES).next()?.parse().ok()?,
            roles: under(ROLES).filter_map(|role| role.parse().ok()).collect(),
            key: certificate.subject_public_key_info().last_chunk::<65>()?.to_vec(),
        })
    }

    pub fn certificate_names(&self) -> Vec<String> {
        [node_name(&self.name)].into_iter().chain(self.roles.iter().map(role_name)).collect()
    }
}

pub(crate) fn node_name(node: &Name) -> String {
    format!("{node}{NODES}")
}

pub(crate) fn role_name(role: Role) -> String {
    format!("{role}{ROLES}")
}

/// A node's key and certificate, and the fleet's root, all in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub key: String,
    pub certificate: String,
    pub root: String,
    /// The control nodes that it joined through. It learns of others from the configuration.
    pub controls: Vec<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u64,
    #[serde(flatten)]
    identity: T,
}

impl Identity {
    pub(crate) const FILE: &str = "identity.json";
    const FORMAT: u64 = 1;

    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(Self::FILE);
        let Some(bytes) = storage::read(&path)? else { return Ok(None) };
        let damaged = || format!("{} is damaged", path.display());
        let stored: Stored<serde_json::Value> = serde_json::from_slice(&bytes).with_context(damaged)?;
        storage::check_format(&path, stored.format, Self::FORMAT)?;
        serde_json::from_value(stored.identity).with_context(damaged)
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        storage::write(
            &dir.join(Self::FILE),
            serde_json::to_vec_pretty(&Stored { format: Self::FORMAT, identity: self })?,
        )
    }

    /// A token of the node's own fleet is not spent, but tells it where the control plane has moved to.
    pub fn with_controls_of(mut self, token: Option<JoinToken>, dir: &Path) -> Result<Self> {
        let root = Digest::of(CertificateDer::from_pem_slice(self.root.as_bytes())?);
        match token {
            Some(token) if token.root != root => {
                tracing::warn!("this node has joined another fleet, so --join is ignored")
            }
            Some(token) if !token.controls.iter().all(|control| self.controls.contains(control)) => {
                self.controls.retain(|control| !token.controls.contains(control));
                self.controls.splice(..0, token.controls);
                self.save(dir)?;
            }
            _ => {}
        }
        Ok(self)
    }

    /// When its certificate ends, in seconds since 1970.
    pub fn expires(&self) -> Result<i64> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes())?;
        Ok(x509_parser::parse_x509_certificate(&certificate)?.1.validity().not_after.timestamp())
    }

    pub fn holder(&self) -> Result<Caller> {
        Caller::of(&CertificateDer::from_pem_slice(self.certificate.as_bytes())?)
            .context("the certificate names no node")
    }
}
