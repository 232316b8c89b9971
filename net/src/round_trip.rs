//! The round-trip time that the kernel has measured for a connection.

use tokio::net::TcpStream;

/// In microseconds. For a connection that has just been accepted, it is that of the handshake.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn round_trip(stream: &TcpStream) -> Option<u32> {
    use std::os::fd::AsRawFd;

    // SAFETY: all zeros are a valid `tcp_info`, and the kernel writes no more than `length` into it.
    let (outcome, info) = unsafe {
        let (mut info, mut length) =
            (std::mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as libc::socklen_t);
        (
            libc::getsockopt(
                stream.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &raw mut length,
            ),
            info,
        )
    };
    Some(info.tcpi_rtt).filter(|&time| outcome == 0 && time > 0)
}

#[cfg(not(target_os = "linux"))]
pub fn round_trip(_: &TcpStream) -> Option<u32> {
    None
}

/// The HTTP/2 window with which one stream can carry a gigabit a second over this connection.
pub fn window_for(stream: &TcpStream) -> u32 {
    round_trip(stream).unwrap_or(0).saturating_mul(125).clamp(1 << 20, 32 << 20)
}
