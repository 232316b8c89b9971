//! Sites' TCP services. A connection is a CONNECT to its origin, so it takes the same pools, backups and relays as a request.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream};
use parking_lot::Mutex;
use selvedge_cache::Source;
use selvedge_model::report::Metric;
use selvedge_model::values::Network;
use selvedge_model::{ProxyProtocol, SiteId, TcpSpec};
use selvedge_net::{Body, Drain, Listener, Workers, splice};
use selvedge_telemetry::Meter;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::Edge;
use crate::site::Site;
use crate::tenants::Gate;

const PURPOSE: &str = "a TCP service";

pub(crate) struct Service {
    site: SiteId,
    spec: TcpSpec,
    source: Arc<dyn Source>,
    gate: Arc<Gate>,
    meter: Arc<Meter>,
}

/// It outlives its site's versions, and so do its connections.
struct Port {
    service: ArcSwap<Service>,
    closing: Drain,
    /// In all, and by client.
    open: Mutex<(u32, HashMap<IpAddr, u32>)>,
}

#[derive(Default)]
pub(crate) struct Services {
    setting: OnceLock<(Vec<IpAddr>, Workers, Drain)>,
    pub is_serving: AtomicBool,
    ports: Mutex<BTreeMap<u16, Arc<Port>>>,
}

impl Edge {
    /// Before any site is loaded.
    pub fn listen_for_tcp_on(&self, addresses: &[IpAddr], workers: &Workers, drain: &Drain) {
        _ = self.services.setting.set((addresses.to_vec(), workers.clone(), drain.clone()));
    }
}

impl Services {
    /// Canaries and previews have none. A port that is taken fails a deploy, but keeps no site from a node that starts.
    pub fn prepare(&self, site: &Site) -> Result<Vec<Service>> {
        let version = &site.upstreams.version;
        let prepare = |spec: &TcpSpec| {
            let is_new = self.is_serving.load(Relaxed) && !self.ports.lock().contains_key(&spec.port);
            for &address in self.setting.get().filter(|_| is_new).into_iter().flat_map(|setting| &setting.0) {
                Listener::bind(PURPOSE, (address, spec.port).into())?;
            }
            let source = site.origins.get(&spec.origin).context("an origin is missing")?.source.clone();
            let (gate, meter) = (site.gate.clone(), site.upstreams.meter.clone());
            Ok(Service { site: version.id(), spec: spec.clone(), source, gate, meter })
        };
        version.spec.tcp.values().filter(|_| version.branch.is_none()).map(prepare).collect()
    }

    pub fn switch(&self, site: &SiteId, new: Vec<Service>) {
        let (Some((addresses, workers, drain)), mut ports) = (self.setting.get(), self.ports.lock()) else { return };
        let is_gone = |number: &u16, port: &mut Arc<Port>| {
            port.service.load().site == *site && new.iter().all(|kept| kept.spec.port != *number)
        };
        ports.extract_if(.., is_gone).for_each(|(_, port)| port.closing.close());
        for service in new.into_iter().map(Arc::new) {
            let number = service.spec.port;
            let open = || {
                let port =
                    Arc::new(Port { service: service.clone().into(), closing: drain.child(), open: Mutex::default() });
                addresses.iter().for_each(|&address| port.clone().listen((address, number).into(), workers.clone()));
                port
            };
            ports.entry(number).or_insert_with(open).service.store(service);
        }
    }
}

/// One connection's place among a port's.
struct Seat(Arc<Port>, IpAddr);

impl Drop for Seat {
    fn drop(&mut self) {
        let (all, by_client) = &mut *self.0.open.lock();
        let left = by_client.remove(&self.1).unwrap_or(1) - 1;
        by_client.extend((left > 0).then_some((self.1, left)));
        *all -= 1;
    }
}

impl Service {
    fn admits(&self, client: IpAddr) -> bool {
        let lists = |networks: &[Network]| networks.iter().any(|network| network.0.contains(&client));
        let is_granted = self.site.tenant.is_operator() || self.gate.ports.lock().contains(&self.spec.port);
        is_granted && !self.gate.is_stopped() && !lists(&self.spec.deny) && self.spec.allow.as_deref().is_none_or(lists)
    }
}

/// As HAProxy's specification has it. Both addresses are of one family.
fn proxy_header(version: ProxyProtocol, from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let bytes = |address: SocketAddr| match address.ip() {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let (family, code, length) = if from.is_ipv4() { (4, 0x11, 12) } else { (6, 0x21, 36) };
    match version {
        ProxyProtocol::V1 => {
            format!("PROXY TCP{family} {} {} {} {}\r\n", from.ip(), to.ip(), from.port(), to.port()).into()
        }
        ProxyProtocol::V2 => [
            b"\r\n\r\n\0\r\nQUIT\n\x21".as_slice(),
            &[code, 0, length],
            &bytes(from),
            &bytes(to),
            &from.port().to_be_bytes(),
            &to.port().to_be_bytes(),
        ]
        .concat(),
    }
}

impl Port {
    /// If the address is taken, it goes on trying until the port is closed.
    fn listen(self: Arc<Self>, address: SocketAddr, workers: Workers) {
        let closing = self.closing.clone();
        let attempt = move || {
            let own = self.clone();
            Listener::bind(PURPOSE, address)?
                .accept(&workers, &self.closing, move |stream, client, node| own.clone().serve(stream, client, node))
        };
        let Err(error) = attempt() else { return };
        tracing::warn!("{error}");
        tokio::spawn(async move {
            while !closing.is_closed() && attempt().is_err() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
    }

    fn seat(self: &Arc<Self>, spec: &TcpSpec, client: IpAddr) -> Option<Seat> {
        let (client, (all, by_client)) = (
            ipnet::IpNet::new_assert(client, if client.is_ipv4() { 32 } else { 64 }).network(),
            &mut *self.open.lock(),
        );
        (*all < spec.max_connections && by_client.get(&client) < Some(&spec.max_per_client)).then_some(())?;
        (*all, *by_client.entry(client).or_default()) = (*all + 1, by_client.get(&client).unwrap_or(&0) + 1);
        Some(Seat(self.clone(), client))
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, client: SocketAddr, node: Drain) {
        let service = self.service.load_full();
        let seat = (service.admits(client.ip()) && service.gate.refusal().is_none())
            .then(|| self.seat(&service.spec, client.ip()));
        let (Some(Some(seat)), Ok(own)) = (seat, stream.local_addr()) else { return drop(stream.set_zero_linger()) };
        service.meter.add(Metric::TcpConnections, 1);
        let (moved, ended) = (Arc::new(AtomicBool::new(false)), CancellationToken::new());
        let counted = |body: Body| {
            let (meter, moved) = (service.meter.clone(), moved.clone());
            Body::stream(body.inspect_frame(move |frame| {
                moved.store(true, Relaxed);
                meter.add(Metric::TcpBytes, frame.data_ref().map_or(0, |chunk| chunk.len() as u64));
            }))
        };
        let (from_client, to_client) = splice::open(stream, (seat, ended.clone().drop_guard()));
        let breaker = to_client.breaker();
        let header =
            service.spec.proxy_protocol.map(|version| Ok(Frame::data(proxy_header(version, client, own).into())));
        let body = Body::frames(stream::iter(header).chain(BodyStream::new(counted(from_client))), None);
        let forwarding = async {
            let request = http::Request::connect("/")
                .header("x-forwarded-for", client.ip().to_string())
                .body(())
                .ok()?
                .into_parts()
                .0;
            let response = service
                .source
                .fetch(&request, body, None)
                .await
                .ok()
                .filter(|it| it.status() == StatusCode::SWITCHING_PROTOCOLS)?;
            to_client.send(counted(response.into_body())).await.ok()?;
            // The client may have more to send.
            ended.cancelled().await;
            Some(())
        };
        let watching = async {
            let mut idle = 0;
            while idle < service.spec.idle_seconds
                && Some(self.service.load_full()).is_some_and(|now| now.site == service.site && now.admits(client.ip()))
                && (node.has_begun() || !self.closing.is_closed())
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
                idle = if moved.swap(false, Relaxed) { 0 } else { idle + 1 };
            }
        };
        tokio::select! { _ = forwarding => {}, () = watching => {} }
        breaker.cancel();
    }
}
