//! Opens a connection to a server. The guard sees the very addresses that are dialled, after name resolution.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::select_ok;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use selvedge_model::Server;
use selvedge_net::{Body, BoxError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;

use crate::{Forbidden, OriginError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one address of a name has before the next is tried too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// Trusts the system's authorities, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
static TLS: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let mut config = selvedge_net::tls::client()?.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config))
});

pub(crate) struct Connection {
    pub sender: SendRequest<Body>,
    pub peer: SocketAddr,
}

pub(crate) async fn connect(
    server: &Server,
    guard: impl Fn(SocketAddr) -> Result<(), Forbidden>,
) -> Result<Connection, OriginError> {
    let connecting = async {
        let (mut addresses, mut refusal) = (resolve(server).await.map_err(OriginError::Connect)?, None);
        addresses.retain(|&address| guard(address).map_err(|forbidden| refusal = Some(forbidden)).is_ok());
        if addresses.is_empty() {
            return Err(refusal.map_or_else(|| OriginError::Connect("no address".into()), OriginError::Forbidden));
        }
        let attempts = addresses.into_iter().zip(0..8).map(|(address, place)| {
            Box::pin(async move {
                if place > 0 {
                    tokio::time::sleep(HEAD_START * place).await;
                }
                let tcp = TcpStream::connect(address).await?;
                tcp.set_nodelay(true).map(|()| (tcp, address))
            })
        });
        let ((tcp, peer), _) = select_ok(attempts).await.map_err(|error| OriginError::Connect(error.into()))?;
        let sender = if server.tls {
            handshake(secure(server, tcp).await.map_err(OriginError::Tls)?).await
        } else {
            handshake(tcp).await
        };
        Ok(Connection { sender: sender?, peer })
    };
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or(Err(OriginError::TimedOut))
}

async fn resolve(server: &Server) -> Result<Vec<SocketAddr>, BoxError> {
    Ok(match server.address() {
        Some(address) => vec![(address, server.port).into()],
        None => lookup_host((server.host.to_string(), server.port)).await?.collect(),
    })
}

async fn secure(server: &Server, tcp: TcpStream) -> Result<tokio_rustls::client::TlsStream<TcpStream>, BoxError> {
    let name = match server.address() {
        Some(address) => ServerName::from(address),
        None => ServerName::try_from(server.host.to_string())?,
    };
    Ok(TlsConnector::from(TLS.clone()?).connect(name, tcp).await?)
}

async fn handshake(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> hyper::Result<SendRequest<Body>> {
    let (sender, connection) = http1::Builder::new().max_buf_size(256 * 1024).handshake(TokioIo::new(io)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
