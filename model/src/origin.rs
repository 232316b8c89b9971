//! An origin: a pool of servers, and how to reach and judge them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use url::Url;
use utoipa::ToSchema;

use crate::dns::Location;
use crate::fault::{Fault, within};
use crate::names::{Host, Invalid, Name, written_as_text};
use crate::values::{Abbreviated, ClientKey, Either, FieldValue, Secret, is_default, number};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OriginSpec {
    /// Each a URL, or a table with `url` and `weight`.
    #[serde(deserialize_with = "members")]
    pub servers: Vec<Member>,
    /// How a server is chosen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub balance: Balance,
    /// Keeps each client on one server, by consistent hashing. Requests without the value are balanced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sticky: Option<ClientKey>,
    /// The origin to use when none of these servers is healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: Option<Name>,
    /// Probes. Without them, servers are judged only by how they answer visitors.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: Option<HealthCheck>,
    /// The `Host` to send instead of the visitor's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<FieldValue>,
    /// The name to ask for in TLS and to expect in the certificate, instead of the server's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sni: Option<Host>,
    /// Authorities to trust instead of the system's: a PEM file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<String>,
    /// A certificate chain to present: a PEM file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_certificate: Option<String>,
    /// Its private key: a PEM file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_key: Option<Secret>,
    /// Use HTTP/2 for all requests, and not only for gRPC.
    #[serde(default, skip_serializing_if = "is_default")]
    pub http2: bool,
    /// The PoP through which the servers are reached, if they are on its private network.
    #[serde(default, skip_serializing_if = "is_default")]
    pub via: Option<Name>,
    /// Whether nodes may go through a relay when that is faster or the direct path is broken. The default is only to servers
    /// with public addresses, because a private one may be another machine in another PoP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlay: Option<bool>,
    /// How long connecting may take, TLS included.
    #[serde(default = "number::<5000>")]
    #[schema(default = 5000)]
    pub connect_timeout_ms: u32,
    /// How long a server may stay silent, before or during a response.
    #[serde(default = "number::<60_000>")]
    #[schema(default = 60_000)]
    pub timeout_ms: u32,
    /// How many other servers a safe request may try after one has failed it.
    #[serde(default = "number::<2>")]
    #[schema(default = 2)]
    pub retries: u32,
    /// The most that retries may add to the origin's load, in percent, beyond a reserve of ten.
    #[serde(default = "number::<20>")]
    #[schema(default = 20)]
    pub retry_budget: u32,
    /// The most connections that one node opens to one server. Further requests wait, for up to `timeout_ms`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_connections: Option<u32>,
    /// Names that DNS answers with these servers' own addresses, chosen as `balance` says.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "crate::values::one_or_many")]
    pub names: Vec<Host>,
    /// The TTL of those answers. The default is 20.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dns_ttl: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Balance {
    /// In turn, by weight.
    #[default]
    #[serde(alias = "weighted")]
    RoundRobin,
    /// To the server that answers soonest, given the requests that it has.
    #[serde(alias = "latency")]
    LeastTime,
    /// To the first in the list that is healthy.
    Failover,
    /// To one that lists the client's country, or else to the nearest by `location`.
    Geographic,
}

impl fmt::Display for Balance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ["round-robin", "least-time", "failover", "geographic"][*self as usize].fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HealthCheck {
    /// A GET of this must be answered with a status below 400. Without it, a connection is enough.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// The time between probes, and the most that one may take.
    #[serde(default = "number::<5000>")]
    #[schema(default = 5000)]
    pub interval_ms: u32,
    /// How many probes in a row it takes to change the verdict.
    #[serde(default = "number::<2>")]
    #[schema(default = 2)]
    pub threshold: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub url: Server,
    /// Its share of the requests, relative to the others'.
    #[serde(default = "number::<1>")]
    #[schema(default = 1)]
    pub weight: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Option<Location>,
    /// ISO codes of the countries whose clients DNS sends to it.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "crate::values::one_or_many")]
    pub countries: Vec<String>,
}

impl Abbreviated for Member {
    const EXPECTED: &str = "a URL in quotes, or a table with `url` and `weight`";

    fn from_text(url: &str) -> Result<Self, Invalid> {
        Ok(Self { url: url.parse()?, weight: 1, location: None, countries: Vec::new() })
    }
}

fn members<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Member>, D::Error> {
    Ok(crate::values::one_or_many(deserializer)?.into_iter().map(|Either(member)| member).collect())
}

impl OriginSpec {
    /// One server, with all the defaults.
    pub fn of(server: &Server) -> Self {
        serde_json::from_value(serde_json::json!({ "servers": [server] })).expect("a server reads as it is written")
    }

    pub fn is_raw(&self) -> bool {
        self.servers.first().is_some_and(|member| member.url.is_raw)
    }

    pub fn dns_ttl(&self) -> u32 {
        self.dns_ttl.unwrap_or(20)
    }

    /// For one that DNS answers with, under its own names or as a backup.
    pub(crate) fn check_for_dns(&self, at: &str) -> Result<(), Fault> {
        within(at, "names", self.names.len(), 0..=50)?;
        within(at, "dns_ttl", self.dns_ttl(), 0..=86_400)?;
        if let Some(index) = self.servers.iter().position(|member| member.url.address().is_none()) {
            return Err(Fault::at(
                format!("{at}/servers/{index}"),
                "DNS answers with this server, so give it by its address",
            ));
        } else if self.via.is_some() || self.client_certificate.is_some() {
            return Err(Fault::at(
                at,
                "DNS nodes probe these servers themselves, so they cannot have `via` or a client certificate",
            ));
        } else if self.balance == Balance::LeastTime && self.health.is_none() {
            return Err(Fault::at(
                format!("{at}/balance"),
                "DNS knows the servers' times from their probes, so add `health`",
            ));
        }
        Ok(())
    }

    /// `at` is its JSON pointer.
    pub(crate) fn check(&self, at: &str) -> Result<(), Fault> {
        within(at, "servers", self.servers.len(), 1..=100)?;
        for (index, member) in self.servers.iter().enumerate() {
            within(&format!("{at}/servers/{index}"), "weight", member.weight, 1..=100)?;
            let is_code =
                |country: &String| country.len() == 2 && country.bytes().all(|byte| byte.is_ascii_alphabetic());
            if !member.countries.iter().all(is_code) {
                return Err(Fault::at(
                    format!("{at}/servers/{index}/countries"),
                    "a country is its two-letter code, like DE",
                ));
            } else if self.balance == Balance::Geographic && member.location.is_none() && member.countries.is_empty() {
                return Err(Fault::at(
                    format!("{at}/servers/{index}"),
                    "with a geographic balance, each server has a `location` or `countries`",
                ));
            }
        }
        within(at, "connect_timeout_ms", self.connect_timeout_ms, 1..=60_000)?;
        within(at, "timeout_ms", self.timeout_ms, 1..=3_600_000)?;
        within(at, "retries", self.retries, 0..=10)?;
        within(at, "retry_budget", self.retry_budget, 0..=100)?;
        within(at, "max_connections", self.max_connections.unwrap_or(1), 1..=100_000)?;
        if self.client_certificate.is_some() != self.client_key.is_some() {
            return Err(Fault::at(at, "client_certificate and client_key go together"));
        }
        if self.host.as_ref().is_some_and(|host| http::uri::Authority::try_from(host.0.as_bytes()).is_err()) {
            return Err(Fault::at(format!("{at}/host"), "host is a host name, with a port if need be"));
        }
        if self.sni.as_ref().is_some_and(|name| name.as_str().starts_with('*')) {
            return Err(Fault::at(format!("{at}/sni"), "sni is one host name, not a wildcard"));
        }
        let (Some(health), at) = (&self.health, format!("{at}/health")) else { return Ok(()) };
        if health
            .path
            .as_ref()
            .is_some_and(|path| !path.starts_with('/') || path.parse::<http::uri::PathAndQuery>().is_err())
        {
            return Err(Fault::at(format!("{at}/path"), "a probe's path starts with a slash and has no spaces"));
        }
        within(&at, "interval_ms", health.interval_ms, 100..=3_600_000)?;
        within(&at, "threshold", health.threshold, 1..=100)
    }
}

/// One server of an origin.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Server {
    pub tls: bool,
    /// It is for TCP services, and speaks no HTTP.
    pub is_raw: bool,
    pub host: url::Host,
    pub port: u16,
}
written_as_text!(Server, "http://HOST[:PORT] or https://HOST[:PORT], or tcp://HOST:PORT for a TCP service");

impl Server {
    /// Its address, if it is not given by name.
    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            url::Host::Domain(_) => None,
            url::Host::Ipv4(address) => Some(address.into()),
            url::Host::Ipv6(address) => Some(address.into()),
        }
    }
}

impl FromStr for Server {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |why: &str| Invalid(format!("{text:?} is not a server: {why}"));
        if !text.contains("://") {
            return Err(invalid("start it with http:// or https://"));
        }
        if let Some((_, rest)) = text.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("tcp")) {
            let has_port =
                rest.trim_end_matches('/').rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            let server = format!("http://{rest}").parse().ok().filter(|_| has_port);
            return server
                .map(|server| Self { is_raw: true, ..server })
                .ok_or_else(|| invalid("write it like tcp://192.0.2.1:22"));
        }
        let url = Url::parse(text).map_err(|error| invalid(&error.to_string()))?;
        let (Some(host), Some(port @ 1..), "http" | "https") = (url.host(), url.port_or_known_default(), url.scheme())
        else {
            return Err(invalid("write it like https://origin.example.com or http://192.0.2.1:8000"));
        };
        if url.as_str() != format!("{}/", url.origin().ascii_serialization()) {
            return Err(invalid("give only the scheme, host and port"));
        }
        Ok(Self { tls: url.scheme() == "https", is_raw: false, host: host.to_owned(), port })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}://{}:{}",
            if self.tls {
                "https"
            } else if self.is_raw {
                "tcp"
            } else {
                "http"
            },
            self.host,
            self.port
        )
    }
}
