//! Keeps sites from using a node to reach the network that it stands in.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use selvedge_model::{API_PORT, Fleet, LINK_PORT, Name, PrivateGrant};

/// Whether an address belongs to the public internet, by IANA's registries of special-purpose addresses.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let special = matches!(
        address.octets(),
        [0 | 224.., ..] // this network; multicast and reserved
            | [100, 64..=127, ..] // carrier-grade NAT
            | [192, 0, 0, _] // protocol assignments
            | [192, 88, 99, _] // 6to4 relays
            | [198, 18..=19, ..] // benchmarking
            | [168, 63, 129, 16] // Azure's host services
    );
    !(special || address.is_private() || address.is_loopback() || address.is_link_local() || address.is_documentation())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let embedded = |high: u16, low: u16| is_public_v4(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)));
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside them.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        // Protocol assignments, Teredo among them, and documentation.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => false,
        [first, ..] => (0x2000..=0x3fff).contains(&first),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Forbidden {
    #[error("{0} is a private address, and the operator has not allowed its range")]
    Private(IpAddr),
    #[error("{0} is one of the fleet's own services")]
    Fleet(SocketAddr),
}

/// Where sites may connect.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    allowed: Vec<IpNet>,
    /// For tenants other than the operator.
    granted: BTreeMap<Name, Vec<PrivateGrant>>,
    closed: BTreeSet<SocketAddr>,
    /// Some node listens on every address that it has, and so on ones that nobody has told us.
    unlisted_nodes: bool,
}

impl Guard {
    pub fn new(fleet: &Fleet) -> Self {
        let addresses = || {
            fleet
                .nodes
                .values()
                .flat_map(|node| node.listen.iter().chain(&node.public).copied().chain([node.link.ip()]))
        };
        let listeners = addresses().flat_map(|address| [API_PORT, LINK_PORT].map(|port| (address, port).into()));
        let stores = fleet
            .nodes
            .values()
            .flat_map(|node| &node.home)
            .flat_map(|home| &home.closed)
            .filter(|it| !is_public(it.ip()));
        let metrics =
            fleet.nodes.values().filter_map(|node| Some((node, node.metrics?))).flat_map(|(node, metrics)| {
                let known = node.public.iter().copied().chain([
                    node.link.ip(),
                    Ipv4Addr::LOCALHOST.into(),
                    Ipv6Addr::LOCALHOST.into(),
                ]);
                known
                    .filter(move |_| metrics.ip().is_unspecified())
                    .map(move |address| (address, metrics.port()).into())
                    .chain([metrics])
            });
        let granted = fleet.tenants().filter(|tenant| !tenant.settings.allow_private.is_empty());
        Self {
            allowed: fleet.settings.allow_private.clone(),
            granted: granted.map(|tenant| (tenant.name.clone(), tenant.settings.allow_private.clone())).collect(),
            closed: listeners.chain(metrics).chain(fleet.settings.closed.iter().chain(stores).copied()).collect(),
            unlisted_nodes: addresses().any(|address| address.is_unspecified()),
        }
    }

    pub fn check(&self, tenant: &Name, destination: SocketAddr) -> Result<(), Forbidden> {
        let (address, port) = (destination.ip().to_canonical(), destination.port());
        let maybe_a_node = self.unlisted_nodes && !is_public(address) && matches!(port, API_PORT | LINK_PORT);
        if maybe_a_node || self.closed.contains(&(address, port).into()) {
            return Err(Forbidden::Fleet(destination));
        }
        let is_allowed = || match tenant.is_operator() {
            true => self.allowed.iter().any(|range| range.contains(&address)),
            false => self.granted.get(tenant).into_iter().flatten().any(|grant| grant.covers((address, port).into())),
        };
        // Connecting to the unspecified address reaches this machine under a name that `closed` does not list.
        if is_public(address) || (!address.is_unspecified() && is_allowed()) {
            Ok(())
        } else {
            Err(Forbidden::Private(address))
        }
    }
}
