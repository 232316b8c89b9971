//! A node's way to the control plane.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::Stream;
use parking_lot::Mutex;
use selvedge_model::data::Changed;
use selvedge_model::report::{Intake, Shipment};
use selvedge_model::{Fleet, Host, Report, Role, Update};
use selvedge_net::Body;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::calls::{Call, Follow, Joined, SILENCE};
use crate::{Channel, LinkTls};

pub struct Control {
    pub(crate) tls: LinkTls,
    /// Where the node joined.
    first_known: Vec<SocketAddr>,
    route: Mutex<Route>,
    connected: Notify,
}

#[derive(Default)]
struct Route {
    addresses: Vec<SocketAddr>,
    attempts: usize,
    current: Option<Arc<Channel>>,
}

impl Control {
    pub fn new(tls: LinkTls, first_known: Vec<SocketAddr>) -> Self {
        Self {
            tls,
            route: Mutex::new(Route { addresses: first_known.clone(), ..Route::default() }),
            first_known,
            connected: Notify::new(),
        }
    }

    pub(crate) fn learn_from(&self, fleet: &Fleet) {
        let listed = fleet.nodes.values().filter(|node| node.roles.has(Role::Control)).map(|node| node.link);
        let others = listed.filter(|address| !self.first_known.contains(address));
        self.route.lock().addresses = self.first_known.iter().copied().chain(others).collect();
    }

    fn current(&self) -> Result<Arc<Channel>> {
        self.route.lock().current.clone().context("not connected to the control plane")
    }

    /// Connects to the next control node in turn. The stream fails when that falls silent.
    pub async fn follow(&self, request: &Follow) -> Result<impl Stream<Item = Result<Update>> + use<>> {
        let address = {
            let mut route = self.route.lock();
            route.current = None;
            route.attempts += 1;
            *route.addresses.iter().cycle().nth(route.attempts - 1).context("no control node is known")?
        };
        let channel = Arc::new(Channel::to_control(&self.tls, address));
        let updates = channel.lines(Call::Follow, request).await.with_context(|| format!("control node {address}"))?;
        self.route.lock().current = Some(channel);
        self.connected.notify_one();
        Ok(updates)
    }

    /// Returns when it has connected anew. Only one caller is told.
    pub(crate) async fn connects(&self) {
        self.connected.notified().await;
    }

    pub fn is_connected(&self) -> bool {
        self.current().is_ok()
    }

    pub async fn report(&self, report: &Report) -> Result<()> {
        timeout(SILENCE, self.current()?.post(Call::Report, report)).await?.map(drop)
    }

    pub async fn ship(&self, shipment: &Shipment) -> Result<Intake> {
        let request = Channel::request(Call::Summaries, "", postcard::to_allocvec(shipment)?.into())?;
        let answer = timeout(SILENCE * 5, self.current()?.call(request)).await??;
        Ok(serde_json::from_slice(&Body::impatient(answer, SILENCE).read(4096).await.map_err(|error| anyhow!(error))?)?)
    }

    pub(crate) async fn renew(&self) -> Result<Joined> {
        timeout(SILENCE, self.current()?.ask(Call::Renew, &())).await?
    }

    pub async fn notify(&self, zone: &Host) -> Result<()> {
        timeout(SILENCE, self.current()?.post(Call::Notify, zone)).await?.map(drop)
    }

    /// Returns when the purges are durable.
    pub async fn changed(&self, changed: &Changed) -> Result<()> {
        timeout(SILENCE * 3, self.current()?.post(Call::Changed, changed)).await?.map(drop)
    }

    /// Uses a connection of its own, so that no purge waits behind it.
    pub(crate) async fn download(&self, call: Call, query: &str) -> Result<Bytes> {
        const MAX_BYTES: usize = 512 << 20;
        let channel = Channel::to_control(&self.tls, self.current()?.address());
        let answer = timeout(SILENCE * 15, channel.call(Channel::request(call, query, Body::empty())?)).await??;
        Body::impatient(answer, SILENCE * 5).read(MAX_BYTES).await.map_err(|error| anyhow!(error))
    }
}
