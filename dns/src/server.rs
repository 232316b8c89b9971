//! DNS over UDP and TCP.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use selvedge_net::{BindError, Drain, Listener, Workers, bind_udp};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::Dns;
use crate::answer::Transport;

/// For a TCP client to send a whole query and take its answer (RFC 7766, 6.2.3).
const TCP_PATIENCE: Duration = Duration::from_secs(10);
const MAX_TCP_CLIENTS: usize = 4096;
const MAX_QUERY_BYTES: usize = 4096;

pub struct Sockets {
    udp: std::net::UdpSocket,
    tcp: Listener,
}

impl Sockets {
    pub fn bind(address: SocketAddr) -> Result<Self, BindError> {
        Ok(Self { udp: bind_udp("DNS", address)?, tcp: Listener::bind("DNS", address)? })
    }

    pub fn serve(self, dns: &Arc<Dns>, workers: &Workers, drain: &Drain) -> Result<()> {
        for worker in workers.all() {
            let _entered = worker.enter();
            worker.spawn(serve_udp(dns.clone(), UdpSocket::from_std(self.udp.try_clone()?)?));
        }
        let (dns, seats) = (dns.clone(), Arc::new(Semaphore::new(MAX_TCP_CLIENTS)));
        Ok(self.tcp.accept(workers, drain, move |stream, _, drain| {
            let (dns, seat) = (dns.clone(), seats.clone().try_acquire_owned());
            async move {
                if let Ok(_seat) = seat {
                    serve_tcp(&dns, stream, &drain).await;
                }
            }
        })?)
    }
}

async fn serve_udp(dns: Arc<Dns>, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY_BYTES];
    loop {
        if let Ok((length, client)) = socket.recv_from(&mut query).await
            && let Some(answer) = dns.respond(&query[..length], Transport::Udp)
        {
            _ = socket.send_to(&answer, client).await;
        }
    }
}

async fn serve_tcp(dns: &Dns, stream: TcpStream, drain: &Drain) {
    let mut stream = BufReader::with_capacity(512, stream);
    loop {
        let exchange = async {
            let length = tokio::select! {
                biased;
                length = stream.read_u16() => usize::from(length?),
                () = drain.begins() => return Err(io::ErrorKind::Interrupted.into()),
            };
            let mut query = vec![0; length.min(MAX_QUERY_BYTES)];
            stream.read_exact(&mut query).await?;
            let answer = dns.respond(&query, Transport::Tcp).filter(|_| length <= MAX_QUERY_BYTES);
            let answer = answer.ok_or(io::ErrorKind::InvalidData)?;
            stream.write_all(&[&(answer.len() as u16).to_be_bytes(), answer.as_slice()].concat()).await
        };
        if !matches!(timeout(TCP_PATIENCE, exchange).await, Ok(Ok(()))) || drain.has_begun() {
            return;
        }
    }
}
