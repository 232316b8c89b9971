//! From the bytes of a query to the bytes of its reply, without I/O.

use std::net::IpAddr;

use selvedge_zone::{kind, name};

use crate::Dns;
use crate::lookup::Lookup;
use crate::query::{CLASS_IN, COOKIE, Edns, HEADER, PADDING, Query, SUBNET};
use crate::rate::Verdict;
use crate::reply::{Code, Reply, Section};

/// What fits in one packet on any path.
const UDP_PAYLOAD: u16 = 1232;
const NOTIFY: u8 = 4;
/// RFC 8467, 4.1.
const PADDED_BLOCK: usize = 468;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
    Tls,
}

/// The length of the OPT record of a reply, without padding.
#[inline]
fn opt_length(edns: &Edns<'_>) -> usize {
    11 + edns.subnet.map_or(0, |subnet| 4 + subnet.option.len()) + edns.cookie.map_or(0, |_| 4 + 24)
}

impl Dns {
    /// Leaves `out` empty for what gets no reply.
    #[inline]
    pub fn respond(&self, message: &[u8], from: IpAddr, transport: Transport, out: &mut Vec<u8>) {
        out.clear();
        if message.len() < HEADER || message[2] & 0x80 != 0 {
            return;
        }
        let (opcode, query) = (message[2] >> 3, Query::read(message));
        let edns = query.as_ref().and_then(|query| query.edns.as_ref());
        let payload = if transport == Transport::Udp {
            edns.map_or(512, |edns| edns.payload.clamp(512, UDP_PAYLOAD))
        } else {
            u16::MAX
        };
        let mut reply = Reply::start(
            out,
            message,
            query.as_ref().map_or(&[], |query| query.name),
            usize::from(payload) - edns.map_or(0, opt_length),
        );
        let (mut scope, mut subject) = (0, 0);
        let code = match &query {
            _ if edns.is_some_and(|edns| edns.version > 0) => Code::BadVers,
            Some(query) if opcode == NOTIFY => match self.notified(query, message, from) {
                Some(answer) => return *out = answer,
                None => Code::Refused,
            },
            _ if opcode != 0 => Code::NotImp,
            Some(query)
                if query.is_signed
                    && let Some(answer) = self.signed_soa(message, from) =>
            {
                return *out = answer;
            }
            Some(query) if !edns.is_some_and(|edns| edns.is_malformed) && query.kind != kind::OPT => {
                let mut lower = [0; name::MAX_BYTES];
                let lower = &mut lower[..query.name.len()];
                lower.copy_from_slice(query.name);
                lower.make_ascii_lowercase();
                let mut lookup = Lookup::new(self, query, from, &mut reply);
                let code =
                    if query.class == CLASS_IN || query.class == kind::ANY { lookup.run(lower) } else { Code::Refused };
                (scope, subject) = (lookup.scope, lookup.subject);
                code
            }
            _ => Code::FormErr,
        };
        let cookie = edns.and_then(|edns| Some(self.cookies.answer(edns.cookie?, from)));
        let verdict =
            match transport == Transport::Udp && !from.is_loopback() && !cookie.is_some_and(|(_, is_proven)| is_proven)
            {
                true => self.rate.judge(from, subject, reply.bytes.len() > 2 * message.len()),
                false => Verdict::Send,
            };
        match verdict {
            Verdict::Drop => return out.clear(),
            Verdict::Truncate => reply.truncate(),
            Verdict::Send if reply.is_full() => reply.truncate(),
            Verdict::Send => {}
        }
        reply.bytes[3] |= code as u8 & 15;
        if let Some(edns) = edns {
            write_opt(&mut reply, edns, code, scope, cookie.as_ref().map(|(cookie, _)| cookie), transport);
        }
    }
}

#[inline]
fn write_opt(
    reply: &mut Reply<'_>,
    edns: &Edns<'_>,
    code: Code,
    scope: u8,
    cookie: Option<&[u8; 24]>,
    transport: Transport,
) {
    reply.set_count(Section::Additional, reply.count(Section::Additional) + 1);
    let (bytes, [p0, p1]) = (&mut *reply.bytes, UDP_PAYLOAD.to_be_bytes());
    let flags =
        (u8::from(edns.wants_signatures) << 7) | (u8::from(edns.wants_signatures && edns.knows_compact_denial) << 6);
    bytes.extend_from_slice(&[0, 0, kind::OPT as u8, p0, p1, code as u8 >> 4, 0, flags, 0, 0, 0]);
    let start = bytes.len();
    let option = |bytes: &mut Vec<u8>, code: u16, data: &[u8]| {
        bytes.extend_from_slice(((u32::from(code) << 16) | data.len() as u32).to_be_bytes().as_slice());
        bytes.extend_from_slice(data);
    };
    if let Some(subnet) = edns.subnet {
        option(bytes, SUBNET, subnet.option);
        bytes[start + 7] = if subnet.address.is_some() { scope } else { 0 };
    }
    cookie.inspect(|cookie| option(bytes, COOKIE, *cookie));
    let padded = (bytes.len() + 4).next_multiple_of(PADDED_BLOCK);
    if edns.wants_padding && transport == Transport::Tls && padded <= u16::MAX.into() {
        option(bytes, PADDING, &[0; PADDED_BLOCK][..padded - bytes.len() - 4]);
    }
    let length = (bytes.len() - start) as u16;
    bytes[start - 2..start].copy_from_slice(&length.to_be_bytes());
}
