//! `questions SERVER SECONDS zone|steer` asks over UDP as fast as it is answered. It prints how many replies had an
//! answer, how many had none, and the longest silence in microseconds.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

const IN_FLIGHT: usize = 128;

/// One of 10,000 hosts of a zone, or one host from any of 4,096 networks.
fn question(is_steered: bool, random: &mut fastrand::Rng) -> Vec<u8> {
    let header = b"id\0\0\0\x01\0\0\0\0\0\x01".as_slice();
    let rest = b"\x04test\0\0\x01\0\x01\0\0\x29\x04\xd0\0\0\0\0\0";
    match is_steered {
        true => {
            let subnet = [11, 0, 8, 0, 7, 0, 1, 24, 0, random.u8(11..27), random.u8(..), random.u8(..)];
            [header, b"\x03www\x07example", rest, &subnet].concat()
        }
        false => [header, format!("\x05h{:04}\x04zone", random.u16(..10_000)).as_bytes(), rest, &[0]].concat(),
    }
}

fn main() -> Result<()> {
    let [_, server, seconds, kind] = &std::env::args().collect::<Vec<_>>()[..] else { bail!("see its source") };
    let (socket, random) = (UdpSocket::bind("127.0.0.1:0")?, &mut fastrand::Rng::with_seed(1));
    socket.connect(server)?;
    socket.set_read_timeout(Some(Duration::from_millis(100)))?;
    let questions: Vec<_> = (0..50_000).map(|_| question(kind == "steer", random)).collect();
    let (mut questions, mut reply, mut counts) = (questions.iter().cycle(), [0; 1500], [0_u64; 2]);
    let (began, length) = (Instant::now(), Duration::from_secs_f64(seconds.parse()?));
    let (mut waiting, mut last, mut silence) = (0, began, Duration::ZERO);
    while last - began < length {
        questions.by_ref().take(IN_FLIGHT - waiting).try_for_each(|question| socket.send(question).map(drop))?;
        waiting = IN_FLIGHT;
        while waiting > IN_FLIGHT / 2 {
            let is_answer = socket.recv(&mut reply).is_ok() && reply[7] > 0;
            counts[usize::from(!is_answer)] += 1;
            waiting -= 1;
        }
        silence = silence.max(std::mem::replace(&mut last, Instant::now()).elapsed());
    }
    println!("{} {} {}", counts[0], counts[1], silence.as_micros());
    Ok(())
}
