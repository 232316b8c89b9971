//! Making calls to another node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::{Method, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use selvedge_model::{Node, Role};
use selvedge_net::{Audience, Body, Refusal, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use crate::calls::{Call, SILENCE};
use crate::identity::{node_name, role_name};
use crate::{Caller, LinkTls};

/// One connection to one node, opened on first use and again after it has broken.
pub struct Channel {
    tls: Arc<ClientConfig>,
    fleet: Option<LinkTls>,
    address: SocketAddr,
    /// What the other end's certificate must say.
    expected: String,
    sender: Mutex<Option<SendRequest<Body>>>,
    failed: parking_lot::Mutex<Option<Instant>>,
}

impl Channel {
    pub fn to_node(tls: &LinkTls, node: &Node) -> Self {
        Self { expected: node_name(&node.name), ..Self::to_control(tls, node.link) }
    }

    pub(crate) fn to_control(tls: &LinkTls, address: SocketAddr) -> Self {
        Self { fleet: Some(tls.clone()), ..Self::for_joining(tls.client.clone(), address) }
    }

    pub(crate) fn for_joining(tls: Arc<ClientConfig>, address: SocketAddr) -> Self {
        Self {
            tls,
            fleet: None,
            address,
            expected: role_name(Role::Control),
            sender: Mutex::default(),
            failed: None.into(),
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn request(call: Call, query: &str, body: Body) -> Result<Request> {
        let method = if body.is_empty() { Method::GET } else { Method::POST };
        let uri = Uri::try_from(format!("https://link{}?{query}", call.path()))?;
        Ok(http::Request::builder().method(method).uri(uri).body(body)?)
    }

    pub async fn send(&self, request: Request) -> Result<http::Response<Incoming>> {
        Ok(self.open().await?.send_request(request).await?)
    }

    pub async fn open(&self) -> Result<SendRequest<Body>> {
        let sender =
            tokio::time::timeout(SILENCE, self.sender()).await.context("no connection within two seconds").flatten();
        sender.inspect_err(|_| *self.failed.lock() = Some(Instant::now()))
    }

    /// Whether connecting has failed in the last few seconds.
    pub fn failed_lately(&self) -> bool {
        self.failed.lock().is_some_and(|failed| failed.elapsed() < SILENCE * 5)
    }

    /// A call with JSON both ways.
    pub async fn ask<T: DeserializeOwned>(&self, call: Call, body: &impl Serialize) -> Result<T> {
        let answer = Body::stream(self.post(call, body).await?).read(4 << 20).await.map_err(|error| anyhow!(error))?;
        Ok(serde_json::from_slice(&answer)?)
    }

    /// A call that is answered with an endless stream of JSON, one document a line. It fails when that falls silent.
    pub async fn lines<T: DeserializeOwned, B: Serialize>(
        &self,
        call: Call,
        body: &B,
    ) -> Result<impl Stream<Item = Result<T>> + use<T, B>> {
        let body = tokio::time::timeout(SILENCE * 4, self.post(call, body)).await.context("no answer")??;
        let bytes = Body::impatient(body, SILENCE).into_data_stream().map_err(std::io::Error::other);
        let lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new_with_max_length(1 << 30));
        Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
    }

    /// Sends a request, and turns a refusal into an error that is a [`Refusal`].
    pub(crate) async fn call(&self, request: Request) -> Result<Incoming> {
        let (head, body) = self.send(request).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let reason = Body::impatient(body, SILENCE).read(4096).await.map_err(|error| anyhow!(error))?;
        Err(Refusal::new(head.status, String::from_utf8_lossy(&reason).trim().to_owned()).into())
    }

    pub(crate) async fn post(&self, call: Call, body: &impl Serialize) -> Result<Incoming> {
        self.call(Self::request(call, "", serde_json::to_vec(body)?.into())?).await
    }

    async fn sender(&self) -> Result<SendRequest<Body>> {
        let mut sender = self.sender.lock().await;
        if let Some(open) = sender.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(open.clone());
        }
        Ok(sender.insert(Box::pin(self.connect()).await?).clone())
    }

    async fn connect(&self) -> Result<SendRequest<Body>> {
        let tcp = TcpStream::connect(self.address).await?;
        tcp.set_nodelay(true)?;
        let (name, window) = (ServerName::try_from(self.expected.clone())?, selvedge_net::window_for(&tcp));
        let stream = TlsConnector::from(self.tls.clone()).connect(name, tcp).await?;
        let other = stream.get_ref().1.peer_certificates().and_then(|chain| Caller::of(chain.first()?));
        let is_removed =
            self.fleet.as_ref().zip(other).is_some_and(|(fleet, other)| fleet.is_revoked(&other.key_digest()));
        ensure!(!is_removed, "it has been removed from the fleet");
        // The connection's window is the largest that HTTP/2 allows, so that stalled streams do not stall the rest.
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(5))
            .keep_alive_timeout(Duration::from_secs(10))
            .keep_alive_while_idle(true)
            .initial_stream_window_size(window)
            .initial_connection_window_size(u32::MAX >> 1)
            .initial_max_send_streams(Audience::Fleet.max_streams() as usize)
            .max_header_list_size(Audience::Fleet.max_head_bytes())
            .handshake(TokioIo::new(stream))
            .await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
