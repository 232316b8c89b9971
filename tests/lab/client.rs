//! Visitors. Each request has a connection of its own, so consecutive ones meet different workers.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, Response};
use http_body_util::BodyExt;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use selvedge_net::{Body, BoxError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{HOST, Output, PATIENCE};

pub fn joined(headers: &HeaderMap, name: &str) -> String {
    headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect::<Vec<_>>().join(", ")
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub async fn read(response: Response<Body>) -> Result<Self, BoxError> {
        let (head, body) = response.into_parts();
        let body = timeout(PATIENCE, body.collect()).await.expect("the body hangs")?.to_bytes();
        Ok(Self { status: head.status.as_u16(), headers: head.headers, body })
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// All its lines, or an empty string.
    pub fn header(&self, name: &str) -> String {
        joined(&self.headers, name)
    }

    /// What the cache nearest to the visitor says it did.
    pub fn cache_status(&self) -> String {
        let all = self.header("cache-status");
        all.rsplit(", ").next().unwrap().split_once("; ").map_or("", |(_, parameters)| parameters).to_owned()
    }
}

/// One test runs others again with this variable set.
pub const VERSION: &str = "LAB_HTTP_VERSION";

pub fn usual_version() -> u8 {
    std::env::var(VERSION).map_or(1, |version| version.parse().unwrap())
}

pub fn usual_scheme() -> &'static str {
    if usual_version() == 1 { "http" } else { "https" }
}

pub fn trusting(ca: &std::path::Path) -> Result<rustls::ClientConfig, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    Ok(selvedge_net::tls::client()?.with_root_certificates(roots).with_no_client_auth())
}

/// A request that is sent when it is awaited.
#[must_use]
pub struct Visit {
    address: IpAddr,
    ca: PathBuf,
    host: String,
    target: String,
    version: u8,
    request: http::Request<Body>,
}

impl Visit {
    pub fn new(address: IpAddr, ca: PathBuf, target: &str) -> Self {
        Self {
            address,
            ca,
            host: HOST.to_owned(),
            target: target.to_owned(),
            version: usual_version(),
            request: Default::default(),
        }
    }

    /// HTTP/2 over TLS instead of plain HTTP/1.1.
    pub fn h2(self, h2: bool) -> Self {
        Self { version: if h2 { self.version.max(2) } else { self.version }, ..self }
    }

    pub fn plain(self) -> Self {
        Self { version: 1, ..self }
    }

    /// Over TLS, under another root than the fleet's.
    pub fn trusting(self, ca: impl Into<PathBuf>) -> Self {
        Self { ca: ca.into(), ..self.h2(true) }
    }

    pub fn h3(self) -> Self {
        Self { version: 3, ..self }
    }

    pub fn host(self, host: &str) -> Self {
        Self { host: host.to_owned(), ..self }
    }

    pub fn method(mut self, method: &str) -> Self {
        *self.request.method_mut() = method.parse().unwrap();
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.request.headers_mut().append(name.parse::<HeaderName>().unwrap(), value.as_bytes().try_into().unwrap());
        self
    }

    pub fn body(mut self, body: impl Into<Body>) -> Self {
        *self.request.body_mut() = body.into();
        self
    }

    /// Returns with the head.
    pub async fn open(self) -> Result<Response<Body>, BoxError> {
        let Self { address, ca, host, target, version, mut request } = self;
        let opening = async {
            if version == 1 {
                *request.uri_mut() = target.parse()?;
                request.headers_mut().insert("host", host.parse()?);
                let (mut sender, connection) =
                    http1::handshake(TokioIo::new(TcpStream::connect((address, 8080)).await?)).await?;
                tokio::spawn(connection.with_upgrades());
                return Ok(sender.send_request(request).await?.map(Body::stream));
            }
            *request.uri_mut() = format!("https://{host}{target}").parse()?;
            let mut config = trusting(&ca)?;
            if version == 3 {
                return super::quic::exchange(
                    super::quic::connect(address, config, request.uri().host().unwrap()).await?,
                    request,
                )
                .await;
            }
            config.alpn_protocols = vec![b"h2".to_vec()];
            let name = request.uri().host().unwrap().to_owned().try_into()?;
            let tls =
                TlsConnector::from(Arc::new(config)).connect(name, TcpStream::connect((address, 8443)).await?).await?;
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(tls)).await?;
            tokio::spawn(connection);
            Ok(sender.send_request(request).await?.map(Body::stream))
        };
        timeout(PATIENCE, opening).await.expect("the response hangs")
    }

    pub async fn attempt(self) -> Result<Answer, BoxError> {
        Answer::read(self.open().await?).await
    }

    /// Whether the visitor can tell that it did not get a whole, successful response.
    pub async fn fails(self) -> bool {
        self.attempt().await.map_or(true, |answer| answer.status >= 500)
    }

    pub fn later(self) -> JoinHandle<Answer> {
        tokio::spawn(self.into_future())
    }
}

impl IntoFuture for Visit {
    type Output = Answer;
    type IntoFuture = BoxFuture<'static, Answer>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.attempt().await.unwrap() })
    }
}

/// Sends bytes that no client library would, and returns all that comes back until the edge closes.
pub async fn raw(address: IpAddr, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect((address, 8080)).await.unwrap(), Vec::new());
    // The edge may refuse, and close, before it has read everything.
    _ = stream.write_all(request.as_bytes()).await;
    _ = timeout(PATIENCE, stream.read_to_end(&mut answer)).await.expect("the connection stays open");
    String::from_utf8_lossy(&answer).into_owned()
}

pub async fn dig(server: IpAddr, arguments: &[&str]) -> String {
    Output::of(Command::new("dig").args([&format!("@{server}"), "-p", "8053"]).args(arguments)).await.ok()
}
