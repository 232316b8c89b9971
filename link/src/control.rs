//! A node's way to the control plane.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use selvedge_model::{Digest, Fleet, Name, PluginLimits, Report, Role, Update};
use selvedge_net::Body;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use crate::calls::{Call, Follow, SILENCE};
use crate::{Channel, LinkTls};

pub struct Control {
    tls: LinkTls,
    /// Where the node joined.
    first_known: Vec<SocketAddr>,
    route: Mutex<Route>,
}

#[derive(Default)]
struct Route {
    addresses: Vec<SocketAddr>,
    attempts: usize,
    current: Option<Arc<Channel>>,
}

impl Control {
    pub fn new(tls: LinkTls, first_known: Vec<SocketAddr>) -> Self {
        Self { tls, route: Mutex::new(Route { addresses: first_known.clone(), ..Route::default() }), first_known }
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
    pub(crate) async fn follow(&self, request: &Follow) -> Result<impl Stream<Item = Result<Update>> + use<>> {
        let address = {
            let mut route = self.route.lock();
            route.current = None;
            route.attempts += 1;
            *route.addresses.iter().cycle().nth(route.attempts - 1).context("no control node is known")?
        };
        let channel = Arc::new(Channel::to_control(self.tls.client.clone(), address));
        let answer = timeout(SILENCE * 2, channel.post(Call::Follow, request)).await.context("no answer").flatten();
        let body = answer.with_context(|| format!("control node {address}"))?;
        self.route.lock().current = Some(channel);
        let bytes = Body::impatient(body, SILENCE).into_data_stream().map_err(std::io::Error::other);
        let lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new_with_max_length(1 << 30));
        Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
    }

    pub(crate) async fn report(&self, report: &Report) -> Result<()> {
        timeout(SILENCE, self.current()?.post(Call::Report, report)).await?.map(drop)
    }

    /// Uses a connection of its own, so that no purge waits behind the download.
    pub(crate) async fn plugin(&self, tenant: &Name, digest: Digest) -> Result<Bytes> {
        let channel = Channel::to_control(self.tls.client.clone(), self.current()?.address());
        let request = Channel::request(Call::Plugin, &format!("{tenant}/{digest}"), Body::empty())?;
        let body = Body::impatient(timeout(SILENCE * 15, channel.call(request)).await??, SILENCE * 5);
        let bytes = body.read(PluginLimits::MOST.wasm_bytes()).await.map_err(|error| anyhow!(error))?;
        ensure!(Digest::of(&bytes) == digest, "the download does not match its digest");
        Ok(bytes)
    }
}
