//! The addresses of a server, for as long as their TTL says.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use hickory_resolver::proto::serialize::binary::BinEncodable;
use selvedge_model::Server;
use selvedge_net::BoxError;

/// However short or long the TTL is, and also how soon a lookup that failed is tried again.
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(300);

pub struct Resolver {
    name_servers: Vec<SocketAddr>,
    hickory: OnceLock<Result<TokioResolver, String>>,
}

impl Resolver {
    pub fn new(name_servers: Vec<SocketAddr>) -> Self {
        Self { name_servers, hickory: OnceLock::new() }
    }

    fn build(&self) -> Result<TokioResolver, BoxError> {
        let name_server = |address: &SocketAddr| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|connection| connection.port = address.port());
            server
        };
        let mut builder = match self.name_servers.iter().map(name_server).collect::<Vec<_>>() {
            none if none.is_empty() => TokioResolver::builder_tokio()?,
            own => TokioResolver::builder_with_config(
                ResolverConfig::from_parts(None, Vec::new(), own),
                TokioRuntimeProvider::default(),
            ),
        };
        builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        builder.options_mut().timeout = Duration::from_secs(2);
        builder.options_mut().positive_max_ttl = Some(LONGEST);
        builder.options_mut().negative_max_ttl = Some(5 * SHORTEST);
        Ok(builder.build()?)
    }

    fn hickory(&self) -> Result<&TokioResolver, String> {
        self.hickory.get_or_init(|| self.build().map_err(|error| error.to_string())).as_ref().map_err(String::clone)
    }

    /// The TXT records of an absolute name, each with its strings joined, as they are now.
    pub async fn texts(&self, name: &str) -> Result<Vec<Vec<u8>>, BoxError> {
        self.hickory()?.clear_cache();
        let found = match self.hickory()?.txt_lookup(format!("{name}.")).await {
            Err(error) if error.is_no_records_found() => return Ok(Vec::new()),
            found => found?,
        };
        let text =
            |record: &Record| if let RData::TXT(text) = &record.data { Some(text.txt_data.concat()) } else { None };
        Ok(found.answers().iter().filter_map(text).collect())
    }

    /// The key tags in the DS records that a zone's parent has for it.
    pub async fn delegation_tags(&self, zone: &str) -> Result<Vec<u16>, BoxError> {
        self.hickory()?.clear_cache();
        let found = match self.hickory()?.lookup(format!("{zone}."), RecordType::DS).await {
            Err(error) if error.is_no_records_found() => return Ok(Vec::new()),
            found => found?,
        };
        let tag = |record: &Record| Some(u16::from_be_bytes(*record.data.to_bytes().ok()?.first_chunk()?));
        Ok(found.answers().iter().filter(|record| record.record_type() == RecordType::DS).filter_map(tag).collect())
    }

    /// Of an absolute name. None if it cannot be resolved.
    pub async fn addresses(&self, name: &str) -> Vec<IpAddr> {
        self.hickory().iter().for_each(|hickory| hickory.clear_lookup_cache(format!("{name}."), RecordType::A));
        self.look_up(format!("{name}.")).await.map(|(addresses, _)| addresses).unwrap_or_default()
    }

    async fn look_up(&self, name: String) -> Result<(Vec<IpAddr>, Instant), BoxError> {
        let found = self.hickory()?.lookup_ip(name).await?;
        Ok((found.iter().collect(), found.valid_until()))
    }
}

pub(crate) struct Known {
    pub addresses: Vec<IpAddr>,
    /// A server that is given by its address has no end to that.
    until: Option<Instant>,
}

pub(crate) struct Addresses(ArcSwapOption<Known>);

impl Addresses {
    pub fn of(server: &Server) -> Self {
        Self(ArcSwapOption::from_pointee(
            server.address().map(|address| Known { addresses: vec![address], until: None }),
        ))
    }

    pub fn are_public(&self) -> bool {
        self.0.load().as_ref().is_some_and(|known| known.addresses.iter().copied().all(crate::is_public))
    }

    /// While the name cannot be resolved, its last addresses stay in use (RFC 8767).
    pub async fn current(&self, server: &Server, resolver: &Resolver) -> Result<Arc<Known>, BoxError> {
        let last = self.0.load_full();
        if let Some(known) = last.as_ref().filter(|known| known.until.is_none_or(|until| Instant::now() < until)) {
            return Ok(known.clone());
        }
        let remember = |addresses, until: Instant| {
            let known = Arc::new(Known { addresses, until: Some(until.max(Instant::now() + SHORTEST)) });
            self.0.store(Some(known.clone()));
            known
        };
        // Other requests go on with the old addresses while this one asks.
        let last = last.map(|last| remember(last.addresses.clone(), Instant::now()));
        match Box::pin(resolver.look_up(server.host.to_string())).await {
            Ok((addresses, until)) => Ok(remember(addresses, until)),
            Err(error) => last.ok_or(error),
        }
    }
}
