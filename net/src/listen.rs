//! Listening sockets.
//!
//! One worker accepts, and deals connections out in turn. `SO_REUSEPORT` would save that hand-over, but it spreads
//! a few connections unevenly, does not spread at all on macOS, and lets a second process take half of a port unseen.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

use crate::{Drain, Workers};

#[derive(Debug, thiserror::Error)]
#[error("cannot listen for {purpose} on {address}: {}", advice(.cause))]
pub struct BindError {
    purpose: &'static str,
    address: SocketAddr,
    cause: io::Error,
}

fn advice(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "the port is in use, so stop what holds it or pass another --listen".to_owned(),
        io::ErrorKind::AddrNotAvailable => "this machine has no such address (behind NAT, see --public)".to_owned(),
        io::ErrorKind::PermissionDenied => {
            "ports below 1024 need CAP_NET_BIND_SERVICE, or use --port-offset".to_owned()
        }
        _ => cause.to_string(),
    }
}

pub(crate) fn bind(
    purpose: &'static str,
    address: SocketAddr,
    kind: Type,
    is_shared: bool,
) -> Result<Socket, BindError> {
    let open = || {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        socket.set_nonblocking(true)?;
        socket.set_reuse_address(kind == Type::STREAM)?;
        socket.set_reuse_port(is_shared)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.bind(&address.into())?;
        Ok(socket)
    };
    open().map_err(|cause| BindError { purpose, address, cause })
}

/// A port that is taken, but that refuses connections until the node is ready for them.
pub struct Listener {
    purpose: &'static str,
    address: SocketAddr,
    socket: Socket,
}

impl Listener {
    pub fn bind(purpose: &'static str, address: SocketAddr) -> Result<Self, BindError> {
        Ok(Self { purpose, address, socket: bind(purpose, address, Type::STREAM, false)? })
    }

    /// Runs `serve` on a worker for each connection, until the drain begins.
    pub fn accept<F>(
        self,
        workers: &Workers,
        drain: &Drain,
        serve: impl Fn(TcpStream, SocketAddr, Drain) -> F + Send + Sync + 'static,
    ) -> Result<(), BindError>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Self { purpose, address, socket } = self;
        let home = workers.all()[0].clone();
        let listener = socket.listen(4096).and_then(|()| {
            let _entered = home.enter();
            TcpListener::from_std(socket.into())
        });
        let listener = listener.map_err(|cause| BindError { purpose, address, cause })?;
        let (workers, drain, serve) = (workers.clone(), drain.clone(), Arc::new(serve));
        home.spawn(async move {
            for worker in workers.all().iter().cycle() {
                let (stream, peer) = tokio::select! {
                    accepted = next(&listener) => accepted,
                    () = drain.begins() => return,
                };
                let (serve, draining) = (serve.clone(), drain.clone());
                worker.spawn(drain.connections.track_future(async move {
                    if let Ok(stream) = stream.set_nodelay(true).and_then(|()| TcpStream::from_std(stream)) {
                        serve(stream, peer, draining).await;
                    }
                }));
            }
        });
        Ok(())
    }
}

static STARVED: AtomicUsize = AtomicUsize::new(0);

/// Whether a listener has just failed to accept, as it does when the process is out of file descriptors.
pub fn is_starved() -> bool {
    STARVED.load(Relaxed) > 0
}

async fn next(listener: &TcpListener) -> (std::net::TcpStream, SocketAddr) {
    loop {
        match listener.accept().await.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                STARVED.fetch_add(1, Relaxed);
                tokio::time::sleep(Duration::from_millis(500)).await;
                STARVED.fetch_sub(1, Relaxed);
            }
        }
    }
}
