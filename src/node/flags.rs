//! A node's flags, from the command line, the environment and a file, in that order of precedence.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use selvedge_control_plane::state::EtcdOptions;
use selvedge_control_plane::{Flags, Storage};
use selvedge_model::values::Network;
use selvedge_model::{API_PORT, LINK_PORT, Name, NameServer, PluginLimits, Role, Roles, toml_file};
use selvedge_plugin_host::Backtraces;
use serde::{Deserialize, Deserializer};
use url::Url;

use super::Plan;
use crate::diagnostic::TextFile;

const DEFAULT_CACHE_MB: u32 = 512;
const DEFAULT_DISK_MB: u32 = 8192;

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServeArguments {
    /// A TOML file with any of the other flags as keys, written with underscores
    #[arg(long, env = "SELVEDGE_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    /// Any of control, dns, edge, shield and store, separated by commas
    #[arg(long, env = "SELVEDGE_ROLES", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub roles: Vec<Role>,
    /// The address to listen on; may be repeated
    #[arg(long, env = "SELVEDGE_LISTEN", value_name = "IP", value_delimiter = ',', value_parser = trimmed::<IpAddr>)]
    #[serde(deserialize_with = "one_or_many")]
    pub listen: Vec<IpAddr>,
    /// Where the node keeps its identity and state
    #[arg(long, env = "SELVEDGE_DIR")]
    pub dir: Option<PathBuf>,
    /// The node's name, fixed when it first starts [default: its first role and its address]
    #[arg(long, env = "SELVEDGE_NAME")]
    pub name: Option<Name>,
    /// The place that the node is in [default: default]
    #[arg(long, env = "SELVEDGE_POP")]
    pub pop: Option<Name>,
    /// Edges prefer the shields of their own region
    #[arg(long, env = "SELVEDGE_REGION")]
    pub region: Option<Name>,
    /// The node's share of the objects, relative to the other edges of its PoP or the other shields [default: 100]
    #[arg(long, env = "SELVEDGE_WEIGHT", value_name = "N")]
    pub weight: Option<u32>,
    /// From `selvedge node token`; a node that has joined takes only the control plane's address from it
    #[arg(long, env = "SELVEDGE_JOIN", value_name = "TOKEN", hide_env_values = true)]
    pub join: Option<String>,
    /// The address that DNS hands out; may be repeated [default: --listen]
    #[arg(long, env = "SELVEDGE_PUBLIC", value_name = "IP", value_delimiter = ',', value_parser = trimmed::<IpAddr>)]
    #[serde(deserialize_with = "one_or_many")]
    pub public: Vec<IpAddr>,
    /// The address that other nodes dial [default: --listen, or else --public]
    #[arg(long, env = "SELVEDGE_ADVERTISE", value_name = "IP")]
    pub advertise: Option<IpAddr>,
    /// Added to the ports for DNS, HTTP, HTTPS and DNS over TLS [default: 0]
    #[arg(long, env = "SELVEDGE_PORT_OFFSET", value_name = "N")]
    pub port_offset: Option<u16>,
    /// Serving threads [default: the CPUs that the process may use]
    #[arg(long, env = "SELVEDGE_WORKERS", value_name = "N")]
    pub workers: Option<NonZeroUsize>,
    /// Memory for cached objects, in MiB [default: 512]
    #[arg(long, env = "SELVEDGE_CACHE_MB", value_name = "N")]
    pub cache_mb: Option<u32>,
    /// Disk space for cached objects, in MiB; 0 for none [default: 8192]
    #[arg(long, env = "SELVEDGE_DISK_MB", value_name = "N")]
    pub disk_mb: Option<u32>,
    /// A name server for origins' names; may be repeated [default: the system's]
    #[arg(long, env = "SELVEDGE_RESOLVER", value_name = "IP[:PORT]", value_delimiter = ',', value_parser = trimmed::<NameServer>)]
    #[serde(deserialize_with = "one_or_many")]
    pub resolver: Vec<NameServer>,
    /// After SIGTERM, how long to go on taking connections while DNS stops naming the node [default: 0]
    #[arg(long, env = "SELVEDGE_DRAIN_DELAY", value_name = "SECONDS")]
    pub drain_delay: Option<u32>,
    /// A private address for Prometheus's /metrics, /healthz and /readyz [default: none]
    #[arg(long, env = "SELVEDGE_METRICS", value_name = "IP:PORT")]
    pub metrics: Option<SocketAddr>,
    /// A database in MaxMind's format (.mmdb): of countries for plugins, and of places for DNS
    #[arg(long, env = "SELVEDGE_GEOIP", value_name = "FILE")]
    pub geoip: Option<PathBuf>,
    /// Control only: a ceiling for all plugins, such as cpu_ms=100; may be repeated
    #[arg(long, env = "SELVEDGE_PLUGIN_LIMIT", value_name = "NAME=N", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub plugin_limit: Vec<String>,
    /// Control only: proxies in front of the edges, whose X-Forwarded-For and -Proto are believed; may be repeated
    #[arg(long, env = "SELVEDGE_TRUSTED_PROXY", value_name = "CIDR", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub trusted_proxy: Vec<Network>,
    /// Control only: a private range in which origins may be; may be repeated
    #[arg(long, env = "SELVEDGE_ALLOW_PRIVATE", value_name = "CIDR", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub allow_private: Vec<Network>,
    /// Control only: a file of 64 hex digits, which seal stored keys [default: one made in --dir]
    #[arg(long, env = "SELVEDGE_MASTER_KEY", value_name = "FILE")]
    pub master_key: Option<PathBuf>,
    /// Control and store: file:///FOLDER or s3://BUCKET/PREFIX, for plugins, zones and data [default: a folder in --dir]
    #[arg(long, env = "SELVEDGE_OBJECT_STORE", value_name = "URL")]
    pub object_store: Option<Url>,
    /// Control only: etcd's members, separated by commas, for a state that control nodes share [default: a file in --dir]
    #[arg(long, env = "SELVEDGE_ETCD", value_name = "URL", value_delimiter = ',', value_parser = trimmed::<String>)]
    #[serde(deserialize_with = "one_or_many")]
    pub etcd: Vec<String>,
    /// What verifies etcd's certificates, in PEM [default: the system's authorities]
    #[arg(long, env = "SELVEDGE_ETCD_CA", value_name = "FILE")]
    pub etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd, in PEM
    #[arg(long, env = "SELVEDGE_ETCD_CERT", value_name = "FILE")]
    pub etcd_cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long, env = "SELVEDGE_ETCD_KEY", value_name = "FILE")]
    pub etcd_key: Option<PathBuf>,
    /// A user of etcd
    #[arg(long, env = "SELVEDGE_ETCD_USER", value_name = "NAME")]
    pub etcd_user: Option<String>,
    /// A file with that user's password
    #[arg(long, env = "SELVEDGE_ETCD_PASSWORD_FILE", value_name = "FILE")]
    pub etcd_password_file: Option<PathBuf>,
}

fn trimmed<T: FromStr>(text: &str) -> Result<T, T::Err> {
    text.trim().parse()
}

/// A list, or one string as the flag takes it.
fn one_or_many<'de, D: Deserializer<'de>, T: FromStr<Err: std::fmt::Display>>(value: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Written {
        One(String),
        Many(Vec<String>),
    }
    let text = match Written::deserialize(value)? {
        Written::One(text) => text,
        Written::Many(items) => items.join(","),
    };
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| item.parse().map_err(serde::de::Error::custom)).collect()
}

impl ServeArguments {
    fn with_config(self) -> Result<Self> {
        fn or<T>(own: Vec<T>, other: Vec<T>) -> Vec<T> {
            if own.is_empty() { other } else { own }
        }
        let Some(file) = self.config.as_deref().map(TextFile::read).transpose()? else { return Ok(self) };
        let other: Self = toml_file::parse(&file.text).map_err(|error| file.error(error))?;
        let path = |own: Option<PathBuf>, other: Option<PathBuf>| own.or(other.map(|path| file.resolve(path)));
        Ok(Self {
            config: None,
            roles: or(self.roles, other.roles),
            listen: or(self.listen, other.listen),
            dir: path(self.dir, other.dir),
            name: self.name.or(other.name),
            pop: self.pop.or(other.pop),
            join: self.join.or(other.join),
            public: or(self.public, other.public),
            advertise: self.advertise.or(other.advertise),
            port_offset: self.port_offset.or(other.port_offset),
            workers: self.workers.or(other.workers),
            cache_mb: self.cache_mb.or(other.cache_mb),
            disk_mb: self.disk_mb.or(other.disk_mb),
            region: self.region.or(other.region),
            weight: self.weight.or(other.weight),
            resolver: or(self.resolver, other.resolver),
            drain_delay: self.drain_delay.or(other.drain_delay),
            metrics: self.metrics.or(other.metrics),
            geoip: path(self.geoip, other.geoip),
            plugin_limit: [other.plugin_limit, self.plugin_limit].concat(),
            trusted_proxy: or(self.trusted_proxy, other.trusted_proxy),
            allow_private: or(self.allow_private, other.allow_private),
            master_key: path(self.master_key, other.master_key),
            object_store: self.object_store.or(other.object_store),
            etcd: or(self.etcd, other.etcd),
            etcd_ca: path(self.etcd_ca, other.etcd_ca),
            etcd_cert: path(self.etcd_cert, other.etcd_cert),
            etcd_key: path(self.etcd_key, other.etcd_key),
            etcd_user: self.etcd_user.or(other.etcd_user),
            etcd_password_file: path(self.etcd_password_file, other.etcd_password_file),
        })
    }

    fn etcd(&self) -> Result<Option<EtcdOptions>> {
        let read =
            |path: &Option<PathBuf>| path.as_deref().map(|path| anyhow::Ok(TextFile::read(path)?.text)).transpose();
        let (ca, certificate, key, password) =
            (read(&self.etcd_ca)?, read(&self.etcd_cert)?, read(&self.etcd_key)?, read(&self.etcd_password_file)?);
        let wants_tls = ca.is_some() || certificate.is_some();
        ensure!(certificate.is_some() == key.is_some(), "--etcd-cert and --etcd-key go together");
        ensure!(self.etcd_user.is_some() == password.is_some(), "--etcd-user and --etcd-password-file go together");
        let endpoint = |text: &String| {
            let whole = if text.contains("://") {
                text.clone()
            } else {
                format!("{}://{text}", if wants_tls { "https" } else { "http" })
            };
            let url = whole
                .parse()
                .ok()
                .filter(|url: &Url| url.scheme() == "https" || (url.scheme() == "http" && !wants_tls));
            url.with_context(|| format!("--etcd takes URLs like https://192.0.2.1:2379, and only those with https go with certificates, not {text:?}"))
        };
        let endpoints: Vec<_> =
            self.etcd.iter().filter(|text| !text.is_empty()).map(endpoint).collect::<Result<_>>()?;
        if endpoints.is_empty() {
            ensure!(!wants_tls && password.is_none(), "the flags for etcd's certificates and user need --etcd");
            return Ok(None);
        }
        ensure!(
            self.master_key.is_some(),
            "control nodes on etcd share a --master-key: make one with `openssl rand -hex 32`"
        );
        Ok(Some(EtcdOptions {
            endpoints,
            ca: ca.map(Into::into),
            identity: certificate.zip(key).map(|(certificate, key)| format!("{certificate}\n{key}").into()),
            login: self
                .etcd_user
                .clone()
                .zip(password.map(|password| password.trim_end_matches(['\r', '\n']).to_owned())),
        }))
    }

    fn storage(&self) -> Result<Storage> {
        let dir = std::path::absolute(self.dir.as_ref().context("say where the node keeps its state with --dir")?)?;
        Ok(Storage {
            dir,
            etcd: self.etcd()?,
            master_key: self.master_key.clone(),
            object_store: self.object_store.clone(),
        })
    }

    pub fn into_storage(self) -> Result<Storage> {
        self.with_config()?.storage()
    }

    fn check(&self, roles: &Roles) -> Result<()> {
        ensure!(!roles.is_empty(), "say what this node is with --roles: any of control, dns, edge, shield and store");
        ensure!(!self.listen.is_empty(), "say which address to listen on with --listen");
        let for_control = !self.allow_private.is_empty()
            || !self.trusted_proxy.is_empty()
            || !self.plugin_limit.is_empty()
            || self.master_key.is_some()
            || !self.etcd.is_empty();
        let has_objects = roles.has(Role::Control) || roles.has(Role::Store);
        ensure!(has_objects || self.object_store.is_none(), "--object-store is for control and store nodes");
        ensure!(
            roles.has(Role::Control) || !for_control,
            "--allow-private, --trusted-proxy, --plugin-limit, --master-key and --etcd belong on the control node, which tells the others"
        );
        ensure!(
            !roles.has(Role::Control) || self.join.is_none(),
            "a control node starts a fleet or finds it in etcd, so it takes no --join"
        );
        let port_offset = self.port_offset.unwrap_or(0);
        ensure!(port_offset.checked_add(853).is_some(), "--port-offset can be at most {}", u16::MAX - 853);
        let clash = [53, 80, 443, 853]
            .map(|port| port + port_offset)
            .into_iter()
            .find(|port| [API_PORT, LINK_PORT].contains(port));
        ensure!(
            clash.is_none(),
            "that --port-offset puts a public port on {API_PORT} or {LINK_PORT}, which the fleet uses"
        );
        ensure!(
            self.cache_mb != Some(0) && !matches!(self.disk_mb, Some(1..32)),
            "--cache-mb is at least 1, and --disk-mb is 0 or at least 32"
        );
        ensure!(self.weight != Some(0), "--weight is at least 1");
        Ok(())
    }

    pub fn into_plan(mut self) -> Result<Plan> {
        self = self.with_config()?;
        let roles: Roles = self.roles.iter().copied().collect();
        self.check(&roles)?;
        let mut plugin_limits = PluginLimits::default();
        self.plugin_limit.iter().try_for_each(|setting| plugin_limits.set(setting)).context("--plugin-limit")?;

        let wildcard = self.public.iter().chain(&self.advertise).find(|address| address.is_unspecified());
        ensure!(wildcard.is_none(), "--public and --advertise take an address that others can reach, not a wildcard");
        let concrete: Vec<_> = self.listen.iter().copied().filter(|address| !address.is_unspecified()).collect();
        let advertise = self.advertise.or(concrete.first().or(self.public.first()).copied());
        let advertise = advertise
            .context("--listen is a wildcard, so say with --public or --advertise how others reach this node")?;
        let public = if self.public.is_empty() { concrete } else { self.public.clone() };
        ensure!(
            !roles.has(Role::Edge) || !public.is_empty(),
            "--listen is a wildcard, so say with --public what DNS should hand out"
        );
        let storage = self.storage()?;
        Ok(Plan {
            roles,
            listen: self.listen,
            dir: storage.dir.clone(),
            name: self.name,
            pop: self.pop.map_or_else(|| "default".parse(), Ok)?,
            join: self.join,
            public,
            link: (advertise, LINK_PORT).into(),
            port_offset: self.port_offset.unwrap_or(0),
            workers: self.workers.map_or_else(std::thread::available_parallelism, Ok)?,
            cache_bytes: u64::from(self.cache_mb.unwrap_or(DEFAULT_CACHE_MB)) << 20,
            disk_bytes: u64::from(self.disk_mb.unwrap_or(DEFAULT_DISK_MB)) << 20,
            region: self.region,
            weight: self.weight.unwrap_or(100),
            name_servers: self.resolver.into_iter().map(|server| server.0).collect(),
            drain_delay: Duration::from_secs(self.drain_delay.unwrap_or(0).into()),
            flags: Flags {
                trusted_proxies: self.trusted_proxy.into_iter().map(|range| range.0).collect(),
                allow_private: self.allow_private.into_iter().map(|range| range.0).collect(),
                plugin_limits,
            },
            storage,
            plain_api: false,
            metrics: self.metrics,
            geoip: self.geoip,
            backtraces: Backtraces::Functions,
        })
    }
}
