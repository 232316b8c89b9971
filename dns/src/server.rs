//! DNS over UDP, TCP and TLS.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use parking_lot::Mutex;
use selvedge_net::{BindError, Datagrams, Drain, Listener, Workers, network_of};
use selvedge_zone::transfer::{read_message, write_message};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::{Dns, Transport};

/// For a client to send a whole query, and to take its answer (RFC 7766, 6.2.3).
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 4096;
const MAX_FROM_ONE_NETWORK: usize = 256;
const MAX_QUERY_BYTES: usize = 4096;

pub struct Sockets {
    udp: Datagrams,
    tcp: Listener,
    tls: Listener,
}

/// The open connections: in all, and by network.
#[derive(Default)]
struct Seats(Mutex<(usize, HashMap<IpNet, usize>)>);

struct Seat(Arc<Seats>, IpNet);

impl Seats {
    fn take(self: &Arc<Self>, client: IpAddr) -> Option<Seat> {
        let ((all, by_network), network) = (&mut *self.0.lock(), network_of(client));
        let has_room =
            *all < MAX_CONNECTIONS && (client.is_loopback() || by_network.get(&network) < Some(&MAX_FROM_ONE_NETWORK));
        has_room.then(|| {
            (*all, *by_network.entry(network).or_default()) = (*all + 1, by_network.get(&network).unwrap_or(&0) + 1);
            Seat(self.clone(), network)
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let (all, by_network) = &mut *self.0.0.lock();
        *all -= 1;
        let left = by_network.remove(&self.1).unwrap_or(1) - 1;
        by_network.extend((left > 0).then_some((self.1, left)));
    }
}

impl Sockets {
    pub fn bind(address: IpAddr, port_offset: u16) -> Result<Self, BindError> {
        let [plain, tls] = [53, 853].map(|port| SocketAddr::new(address, port + port_offset));
        Ok(Self {
            udp: Datagrams::bind("DNS", plain)?,
            tcp: Listener::bind("DNS", plain)?,
            tls: Listener::bind("DNS over TLS", tls)?,
        })
    }

    pub fn serve(self, dns: &Arc<Dns>, workers: &Workers, drain: &Drain) -> Result<()> {
        let (answering, counting) = (dns.clone(), dns.clone());
        let answer =
            move |query: &[u8], from, reply: &mut Vec<u8>| answering.respond(query, from, Transport::Udp, reply);
        self.udp
            .serve(workers.all().len(), answer, move |count| _ = counting.queries.fetch_add(count as u64, Relaxed))?;
        let mut config =
            selvedge_net::tls::server()?.with_no_client_auth().with_cert_resolver(dns.certificates.clone());
        config.alpn_protocols = vec![b"dot".to_vec()];
        let seats = Arc::<Seats>::default();
        for (listener, tls) in [(self.tcp, None), (self.tls, Some(TlsAcceptor::from(Arc::new(config))))] {
            let (dns, seats) = (dns.clone(), seats.clone());
            listener.accept(workers, drain, move |stream, peer, drain| {
                let (dns, tls, from) = (dns.clone(), tls.clone(), peer.ip().to_canonical());
                let seat = seats.take(from);
                async move {
                    _ = match (&seat, tls) {
                        (None, _) => Ok(()),
                        (_, None) => dns.converse(stream, from, Transport::Tcp, &drain).await,
                        (_, Some(tls)) => {
                            async {
                                dns.converse(
                                    timeout(PATIENCE, tls.accept(stream)).await??,
                                    from,
                                    Transport::Tls,
                                    &drain,
                                )
                                .await
                            }
                            .await
                        }
                    };
                }
            })?;
        }
        Ok(())
    }
}

impl Dns {
    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        from: IpAddr,
        transport: Transport,
        drain: &Drain,
    ) -> Result<()> {
        let (mut stream, mut reply) = (BufReader::with_capacity(512, stream), Vec::new());
        while !drain.has_begun() {
            let query = tokio::select! {
                biased;
                query = timeout(PATIENCE, read_message(&mut stream, MAX_QUERY_BYTES)) => query??,
                () = drain.begins() => break,
            };
            self.queries.fetch_add(1, Relaxed);
            if !self.transfer(&query, from, &mut stream).await? {
                self.respond(&query, from, transport, &mut reply);
                ensure!(!reply.is_empty(), "it is no query");
                timeout(PATIENCE, write_message(&mut stream, &reply)).await??;
            }
        }
        Ok(())
    }
}
