//! The fleet's two roots. One signs nodes. The other signs the API and the sites, so that no site's certificate can
//! pass for a node's.

use std::path::Path;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose as Purpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use selvedge_link::{Caller, new_key};
use selvedge_model::values::Secret;
use selvedge_model::{Digest, Item, KeyedCertificate, SiteId, SiteVersion};
use time::{Duration, OffsetDateTime};

use crate::records::{self, Records, StoredCertificate, StoredTrust};
use crate::seal::MasterKey;
use crate::state::Transaction;

const ROOT_LIFE: Duration = Duration::days(20 * 365);
/// Apple's systems refuse a server certificate that is valid for more than 825 days, whoever signed it.
const SERVER_LIFE: Duration = Duration::days(800);

pub(crate) struct Trust {
    pub nodes: Root,
    pub sites: Root,
    pub master: MasterKey,
}

pub(crate) struct Root {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Trust {
    pub async fn load_or_create(records: &Records, dir: &Path, master_key: Option<&Path>) -> Result<Self> {
        let own_key = dir.join("master.key");
        loop {
            let found = records.get(&records::trust()).await?;
            if master_key.is_none() && found.value.is_none() && !own_key.exists() {
                MasterKey::create(&own_key)?;
            }
            let master = MasterKey::read(master_key.unwrap_or(&own_key))?;
            if let Some(stored) = found.value {
                return Self::open(master, stored);
            }
            let fleet = crate::random_number()?;
            let (nodes, sites) = (Root::create(&master, "nodes", fleet)?, Root::create(&master, "sites", fleet)?);
            let create = Transaction::default().unless_changed(&found);
            records.commit(create.put(&records::trust(), &StoredTrust { fleet, nodes, sites })?).await?;
        }
    }

    pub fn open(master: MasterKey, StoredTrust { fleet, nodes, sites }: StoredTrust) -> Result<Self> {
        Ok(Self {
            nodes: Root::open(&master, "nodes", fleet, nodes)?,
            sites: Root::open(&master, "sites", fleet, sites)?,
            master,
        })
    }

    pub fn issue_site(&self, site: &SiteVersion) -> Result<StoredCertificate> {
        let (pem, expires) = self.sites.issue_server(site.hosts().iter().map(ToString::to_string).collect())?;
        Ok(StoredCertificate {
            certificate: pem.certificate,
            key: self.master.seal(&site.id().to_string(), &pem.key)?,
            expires,
        })
    }

    fn seal_all<'a>(&self, purpose: &str, secrets: impl IntoIterator<Item = &'a mut Secret>) -> Result<()> {
        for secret in secrets {
            secret.0 = serde_json::to_string(&self.master.seal(purpose, &secret.0)?)?;
        }
        Ok(())
    }

    fn open_all<'a>(&self, purpose: &str, secrets: impl IntoIterator<Item = &'a mut Secret>) -> Result<()> {
        for secret in secrets {
            secret.0 = self.master.open(purpose, &serde_json::from_str(&secret.0)?)?;
        }
        Ok(())
    }

    /// They open for any version of the site, since a canary becomes one.
    pub fn seal_secrets(&self, mut version: SiteVersion) -> Result<SiteVersion> {
        self.seal_all(&version.id().with_branch(None).to_string(), version.spec.secrets_mut()).map(|()| version)
    }

    pub fn open_secrets(&self, mut version: SiteVersion) -> Result<SiteVersion> {
        self.open_all(&version.id().with_branch(None).to_string(), version.spec.secrets_mut()).map(|()| version)
    }

    pub fn seal_item(&self, mut item: Item) -> Result<Item> {
        self.seal_all(&format!("item {}", item.key()), item.secrets_mut()).map(|()| item)
    }

    pub fn open_item(&self, mut item: Item) -> Result<Item> {
        self.open_all(&format!("item {}", item.key()), item.secrets_mut()).map(|()| item)
    }

    pub fn open_site(&self, site: &SiteId, stored: StoredCertificate) -> Result<KeyedCertificate> {
        Ok(KeyedCertificate { key: self.master.open(&site.to_string(), &stored.key)?, certificate: stored.certificate })
    }
}

fn params(common_name: &str, names: Vec<String>, life: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    // A day early, for machines whose clock is behind.
    params.not_before = OffsetDateTime::now_utc() - Duration::DAY;
    params.not_after = params.not_before + life;
    Ok(params)
}

impl Root {
    /// Certificates name their issuer by this, so it must stay the same in every release.
    fn params(kind: &str, fleet: u64) -> Result<CertificateParams> {
        let mut params = params(&format!("Selvedge {fleet:x} {kind}"), Vec::new(), ROOT_LIFE)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(params)
    }

    fn create(master: &MasterKey, kind: &str, fleet: u64) -> Result<StoredCertificate> {
        let (key, params) = (new_key()?, Self::params(kind, fleet)?);
        let (certificate, expires) = (params.self_signed(&key)?.pem(), params.not_after.unix_timestamp());
        Ok(StoredCertificate { certificate, key: master.seal(kind, &key.serialize_pem())?, expires })
    }

    fn open(master: &MasterKey, kind: &str, fleet: u64, stored: StoredCertificate) -> Result<Self> {
        let key = KeyPair::from_pem(&master.open(kind, &stored.key)?)?;
        Ok(Self { certificate: stored.certificate, issuer: Issuer::new(Self::params(kind, fleet)?, key) })
    }

    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    pub fn fingerprint(&self) -> Result<Digest> {
        Ok(Digest::of(CertificateDer::from_pem_slice(self.certificate.as_bytes())?))
    }

    fn sign(&self, mut params: CertificateParams, key: &impl PublicKeyData, purposes: &[Purpose]) -> Result<String> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = purposes.to_vec();
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }

    /// With a new key. Also returns when it expires.
    pub fn issue_server(&self, names: Vec<String>) -> Result<(KeyedCertificate, i64)> {
        let (key, params) = (new_key()?, params("Selvedge", names, SERVER_LIFE)?);
        let expires = params.not_after.unix_timestamp();
        let certificate = self.sign(params, &key, &[Purpose::ServerAuth])?;
        Ok((KeyedCertificate { certificate, key: key.serialize_pem() }, expires))
    }

    pub fn issue_node(&self, node: &Caller, seconds: u32) -> Result<String> {
        let params =
            params(node.name.as_str(), node.certificate_names(), Duration::DAY + Duration::seconds(seconds.into()))?;
        self.sign(params, &P256Point(&node.key), &[Purpose::ServerAuth, Purpose::ClientAuth])
    }
}

struct P256Point<'a>(&'a [u8]);

impl PublicKeyData for P256Point<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}
