//! A UDP server: a thread and a socket for each core, which read and answer in batches.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;

use socket2::{SockRef, Type};

use crate::BindError;

const MAX_QUERY_BYTES: usize = 1500;
/// For bursts. The kernel may allow less.
const BUFFER_BYTES: usize = 4 << 20;

pub struct Datagrams {
    purpose: &'static str,
    /// It is bound alone, so that a port which another process has is not shared unseen.
    first: UdpSocket,
}

impl Datagrams {
    pub fn bind(purpose: &'static str, address: SocketAddr) -> Result<Self, BindError> {
        Ok(Self { purpose, first: crate::listen::bind(purpose, address, Type::DGRAM, false)?.into() })
    }

    /// `answer` leaves its buffer empty for no reply. `count` is told how many came. The threads run until the process ends.
    pub fn serve<A, C>(self, threads: usize, answer: A, count: C) -> io::Result<()>
    where
        A: Fn(&[u8], IpAddr, &mut Vec<u8>) + Send + Sync + 'static,
        C: Fn(usize) + Send + Sync + 'static,
    {
        let (address, shared) = (self.first.local_addr()?, Arc::new((answer, count)));
        SockRef::from(&self.first).set_reuse_port(threads > 1)?;
        let others = (1..threads).map(|_| {
            crate::listen::bind(self.purpose, address, Type::DGRAM, true).map(UdpSocket::from).map_err(io::Error::other)
        });
        for (number, socket) in others.collect::<Vec<_>>().into_iter().chain([Ok(self.first)]).enumerate() {
            let (socket, shared) = (socket?, shared.clone());
            socket.set_nonblocking(false)?;
            _ = (
                SockRef::from(&socket).set_recv_buffer_size(BUFFER_BYTES),
                SockRef::from(&socket).set_send_buffer_size(BUFFER_BYTES),
            );
            let mut batch = Batch::new(&socket)?;
            std::thread::Builder::new().name(format!("udp-{number}")).spawn(move || {
                crate::workers::stand_with(number);
                loop {
                    (shared.1)(batch.exchange(&socket, &shared.0));
                }
            })?;
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
use batched::Batch;

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod batched {
    use std::io;
    use std::mem::{size_of, zeroed};
    use std::net::{IpAddr, UdpSocket};
    use std::os::fd::AsRawFd;

    use libc::{iovec, mmsghdr, sockaddr_in, sockaddr_in6};

    const SIZE: usize = 32;

    struct Slot {
        /// Large enough for either family.
        peer: sockaddr_in6,
        /// Which of the machine's addresses was asked. Sent back as it came, it makes that the reply's source.
        control: [u64; 8],
        query: [u8; super::MAX_QUERY_BYTES],
        reply: Vec<u8>,
    }

    pub struct Batch {
        slots: Box<[Slot]>,
        is_wildcard: bool,
    }

    fn set_option(socket: &UdpSocket, level: i32, name: i32, value: i32) -> io::Result<()> {
        // SAFETY: the value is an int, and lives through the call.
        let outcome = unsafe {
            libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size_of::<i32>() as _)
        };
        if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    impl Slot {
        fn peer(&self) -> (IpAddr, u16) {
            let port = u16::from_be(self.peer.sin6_port);
            if i32::from(self.peer.sin6_family) == libc::AF_INET6 {
                return (IpAddr::from(self.peer.sin6_addr.s6_addr).to_canonical(), port);
            }
            // SAFETY: the kernel has written a `sockaddr_in` there, which is smaller and no more aligned.
            (unsafe { (&raw const self.peer).cast::<sockaddr_in>().read() }.sin_addr.s_addr.to_ne_bytes().into(), port)
        }
    }

    impl Batch {
        pub fn new(socket: &UdpSocket) -> io::Result<Self> {
            let address = socket.local_addr()?.ip();
            let is_wildcard = address.is_unspecified();
            if address.is_ipv4() {
                set_option(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, is_wildcard.into())?;
                // A forged ICMP message must not make replies go out in fragments, which can be replaced.
                set_option(socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)?;
            } else {
                set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, is_wildcard.into())?;
            }
            // SAFETY: all zeros are a valid address.
            let slot = || Slot {
                peer: unsafe { zeroed() },
                control: [0; 8],
                query: [0; super::MAX_QUERY_BYTES],
                reply: Vec::with_capacity(512),
            };
            Ok(Self { slots: std::iter::repeat_with(slot).take(SIZE).collect(), is_wildcard })
        }

        /// Waits for queries, and answers all that are there. Returns their number.
        pub fn exchange(&mut self, socket: &UdpSocket, answer: &impl Fn(&[u8], IpAddr, &mut Vec<u8>)) -> usize {
            // SAFETY: all zeros are valid for both, as null pointers and no lengths.
            let (mut headers, mut vectors): ([mmsghdr; SIZE], [iovec; SIZE]) = unsafe { zeroed() };
            let point = |header: &mut mmsghdr, vector: &mut iovec, slot: &mut Slot| {
                (header.msg_hdr.msg_name, header.msg_hdr.msg_control) =
                    ((&raw mut slot.peer).cast(), slot.control.as_mut_ptr().cast());
                (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (vector, 1);
            };
            for ((header, vector), slot) in headers.iter_mut().zip(&mut vectors).zip(&mut self.slots) {
                *vector = iovec { iov_base: slot.query.as_mut_ptr().cast(), iov_len: slot.query.len() };
                point(header, vector, slot);
                header.msg_hdr.msg_namelen = size_of::<sockaddr_in6>() as _;
                header.msg_hdr.msg_controllen = if self.is_wildcard { size_of_val(&slot.control) as _ } else { 0 };
            }
            // SAFETY: each header points into a slot of its own, with that slot's lengths, and nothing else uses them now.
            let count = unsafe {
                libc::recvmmsg(
                    socket.as_raw_fd(),
                    headers.as_mut_ptr(),
                    SIZE as _,
                    libc::MSG_WAITFORONE as _,
                    std::ptr::null_mut(),
                )
            };
            let (count, mut replies) = (usize::try_from(count).unwrap_or(0), 0);
            for (at, (slot, vector)) in self.slots.iter_mut().zip(&mut vectors).enumerate().take(count) {
                let (address, port) = slot.peer();
                answer(&slot.query[..headers[at].msg_len as usize], address, &mut slot.reply);
                if !slot.reply.is_empty() && port != 0 {
                    // The route back need not go through the interface that the query came on.
                    slot.control[2] &=
                        if address.is_ipv4() { u64::from_ne_bytes([0, 0, 0, 0, 255, 255, 255, 255]) } else { u64::MAX };
                    *vector = iovec { iov_base: slot.reply.as_mut_ptr().cast(), iov_len: slot.reply.len() };
                    headers[replies] = headers[at];
                    point(&mut headers[replies], vector, slot);
                    replies += 1;
                }
            }
            let mut sent = 0;
            while sent < replies {
                // SAFETY: as above, with the lengths that the kernel has given for the addresses.
                let more = unsafe {
                    libc::sendmmsg(socket.as_raw_fd(), headers[sent..].as_mut_ptr(), (replies - sent) as _, 0)
                };
                // One that cannot be sent is passed over.
                sent += more.max(1) as usize;
            }
            count
        }
    }
}

/// Other systems take one at a time.
#[cfg(not(target_os = "linux"))]
struct Batch(Vec<u8>);

#[cfg(not(target_os = "linux"))]
impl Batch {
    fn new(_: &UdpSocket) -> io::Result<Self> {
        Ok(Self(Vec::new()))
    }

    fn exchange(&mut self, socket: &UdpSocket, answer: &impl Fn(&[u8], IpAddr, &mut Vec<u8>)) -> usize {
        let mut query = [0; MAX_QUERY_BYTES];
        let Ok((length, peer)) = socket.recv_from(&mut query) else { return 0 };
        answer(&query[..length], peer.ip().to_canonical(), &mut self.0);
        _ = (!self.0.is_empty()).then(|| socket.send_to(&self.0, peer));
        1
    }
}
