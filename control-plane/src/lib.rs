//! The `control` role: it keeps the fleet's state, sends changes to the nodes, and serves the API.

mod api;
mod explain;
mod history;
mod link;
mod mirror;
mod nodes;
mod plugins;
mod presence;
mod problem;
mod records;
mod seal;
mod sites;
pub mod state;
mod tokens;
mod trust;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use ipnet::IpNet;
use selvedge_model::{Name, PluginLimits, Settings};
use selvedge_net::Drain;
use tokio::runtime::Handle;
use url::Url;

pub use crate::api::openapi;
use crate::mirror::Mirror;
use crate::plugins::PluginStore;
use crate::presence::Presence;
use crate::records::Records;
use crate::state::{Embedded, Transaction};
use crate::trust::Trust;

pub struct Options {
    pub name: Name,
    pub allow_private: Vec<IpNet>,
    pub trusted_proxies: Vec<IpNet>,
    pub plugin_limits: PluginLimits,
    pub master_key: Option<PathBuf>,
    pub object_store: Option<Url>,
}

pub struct ControlPlane {
    name: Name,
    records: Records,
    trust: Arc<Trust>,
    mirror: Arc<Mirror>,
    presence: Presence,
    plugins: PluginStore,
    /// Transactions are conditional, so this only keeps one node's own writers from making each other retry.
    writing: tokio::sync::Mutex<()>,
    /// Link calls arrive on the serving threads, and their work is done here.
    home: Handle,
    drain: Drain,
    /// For calls to other nodes, once this one has its identity.
    tls: std::sync::OnceLock<selvedge_link::LinkTls>,
    feeds: link::Feeds,
}

impl ControlPlane {
    pub async fn open(
        dir: &Path,
        options: &Options,
        host: Arc<selvedge_plugin_host::Host>,
        drain: Drain,
    ) -> Result<Arc<Self>> {
        let records = Records::open(Embedded::open(&dir.join("control.redb"))?).await?;
        let trust = Arc::new(Trust::load_or_create(&records, dir, options.master_key.as_deref()).await?);
        let plugins = PluginStore::open(dir, options.object_store.as_ref(), host).await?;

        let settings = Settings {
            allow_private: options.allow_private.clone(),
            trusted_proxies: options.trusted_proxies.clone(),
            plugin_limits: options.plugin_limits,
            closed: plugins.private_addresses().await,
        };
        if records.get(&records::settings()).await?.value.as_ref() != Some(&settings) {
            records.commit(Transaction::default().put(&records::settings(), &settings)?).await?;
        }
        let control = Arc::new(Self {
            name: options.name.clone(),
            mirror: Mirror::start(records.clone(), trust.clone(), history::begin(&records).await?).await?,
            presence: Presence::new(),
            records,
            trust,
            plugins,
            writing: tokio::sync::Mutex::default(),
            home: Handle::current(),
            drain,
            tls: std::sync::OnceLock::new(),
            feeds: link::Feeds::default(),
        });
        tokio::spawn(control.clone().renew_certificates());
        Ok(control)
    }

    fn plugin_limits(&self) -> PluginLimits {
        self.mirror.view().fleet.settings.plugin_limits
    }

    /// The root that verifies the API and the sites' fallback certificates, in PEM.
    pub fn public_root(&self) -> &str {
        self.trust.sites.certificate()
    }

    /// For the API on these addresses.
    pub fn api_tls(&self, addresses: &[IpAddr]) -> Result<Arc<rustls::ServerConfig>> {
        let names = addresses.iter().map(IpAddr::to_string).chain(["localhost".to_owned()]).collect();
        let (pem, _) = self.trust.sites.issue_server(names)?;
        let key =
            selvedge_net::tls::certified_key(&pem.certificate, &pem.key).map_err(|error| anyhow::anyhow!(error))?;
        Ok(selvedge_net::tls::public_server(Arc::new(rustls::sign::SingleCertAndKey::from(key)))?)
    }
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(bytes)
}

/// Small enough for every JSON reader to get it exactly.
fn random_number() -> Result<u64> {
    Ok(u64::from_le_bytes(random()?) >> 11)
}

fn now() -> i64 {
    time::OffsetDateTime::now_utc().unix_timestamp()
}
