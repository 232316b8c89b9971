//! Opens a connection to a server. The guard sees the very addresses that are dialled, after name resolution.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::select_ok;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use selvedge_model::Server;
use selvedge_net::{Body, BoxError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::member::Member;
use crate::{Origin, OriginError};

/// How long one address of a name has before the next is tried too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_HEAD_BYTES: u32 = 128 * 1024;

pub(crate) enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

pub(crate) struct Connection {
    pub sender: Sender,
    pub peer: SocketAddr,
}

impl Origin {
    pub(crate) async fn connect(
        &self,
        server: &Server,
        addresses: &[IpAddr],
        http2: bool,
    ) -> Result<Connection, OriginError> {
        let (tcp, peer) = self.dial(server, addresses).await?;
        let sender = if server.tls {
            handshake(self.secure(server, tcp, http2).await.map_err(OriginError::Tls)?, http2).await
        } else {
            handshake(tcp, http2).await
        };
        Ok(Connection { sender: sender?, peer })
    }

    pub(crate) async fn dial_member(&self, member: &Member) -> Result<TcpStream, OriginError> {
        let known =
            member.addresses.current(&member.server, &self.outside.resolver).await.map_err(OriginError::Connect)?;
        Ok(self.dial(&member.server, &known.addresses).await?.0)
    }

    pub(crate) async fn dial(
        &self,
        server: &Server,
        addresses: &[IpAddr],
    ) -> Result<(TcpStream, SocketAddr), OriginError> {
        let (mut addresses, mut refusal) =
            (addresses.iter().map(|&address| (address, server.port).into()).collect::<Vec<_>>(), None);
        addresses.retain(|&address| self.permits(address).map_err(|forbidden| refusal = Some(forbidden)).is_ok());
        if addresses.is_empty() {
            return Err(refusal.map_or_else(|| OriginError::Connect("no address".into()), OriginError::Forbidden));
        }
        // Each address gets its share of the connections.
        fastrand::shuffle(&mut addresses);
        let attempts = addresses.into_iter().zip(0..8).map(|(address, place)| {
            Box::pin(async move {
                if place > 0 {
                    tokio::time::sleep(HEAD_START * place).await;
                }
                let tcp = TcpStream::connect(address).await?;
                tcp.set_nodelay(true).map(|()| (tcp, address))
            })
        });
        Ok(select_ok(attempts).await.map_err(|error| OriginError::Connect(error.into()))?.0)
    }

    pub(crate) async fn secure(
        &self,
        server: &Server,
        tcp: TcpStream,
        http2: bool,
    ) -> Result<TlsStream<TcpStream>, BoxError> {
        let name = match (&self.spec.sni, server.address()) {
            (Some(name), _) => ServerName::try_from(name.to_string())?,
            (None, Some(address)) => ServerName::from(address),
            (None, None) => ServerName::try_from(server.host.to_string())?,
        };
        let tls = self.tls.as_ref().ok_or("the origin has no TLS settings")?;
        Ok(TlsConnector::from(if http2 { &tls.http2 } else { &tls.http1 }.clone()).connect(name, tcp).await?)
    }
}

pub(crate) async fn handshake(
    io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    http2: bool,
) -> hyper::Result<Sender> {
    if http2 {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            // gRPC servers close a connection that is pinged more often than every five minutes.
            .keep_alive_interval(Duration::from_secs(330))
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(u32::MAX >> 1)
            .max_header_list_size(MAX_HEAD_BYTES)
            .handshake(TokioIo::new(io))
            .await?;
        tokio::spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    let (sender, connection) = http1::Builder::new()
        .max_header_size(MAX_HEAD_BYTES as usize)
        .max_headers(500)
        .max_buf_size(256 * 1024)
        // RFC 9112, 5.1 and 5.2, ask a proxy to mend both.
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .handshake(TokioIo::new(io))
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender))
}
