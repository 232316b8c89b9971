//! From the bytes of a query to the bytes of its answer, without I/O.

use std::net::IpAddr;

use hickory_proto::op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use hickory_proto::serialize::binary::BinDecodable;

/// Short, so that resolvers soon forget a dead edge.
pub const TTL: u32 = 20;
/// Enough for a client to fail over by itself, and few enough for 512 bytes whatever the name.
pub const MAX_ADDRESSES: usize = 8;
/// What fits in one packet on any path.
const UDP_PAYLOAD: u16 = 1232;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub address: IpAddr,
    pub healthy: bool,
}

pub trait Authority {
    /// `host` is in lower case, without a final dot. `None` if no site has it.
    fn edges(&self, host: &str) -> Option<Vec<Edge>>;
}

/// `None` for what deserves no reply. Answers start at a different edge for each `turn`.
pub fn respond(authority: &impl Authority, query: &[u8], transport: Transport, turn: usize) -> Option<Vec<u8>> {
    let asked = Header::from_bytes(query).ok()?.metadata;
    if asked.message_type != MessageType::Query {
        return None;
    }
    let mut reply = Message::response(asked.id, asked.op_code);
    reply.metadata = Metadata::response_from_request(&asked);
    let mut limit = 512;
    reply.metadata.response_code = match Message::from_vec(query) {
        Ok(query) => {
            limit = query.max_payload().min(UDP_PAYLOAD);
            fill(&mut reply, query, authority, turn)
        }
        Err(_) if asked.op_code == OpCode::Query => ResponseCode::FormErr,
        Err(_) => ResponseCode::NotImp,
    };
    let bytes = reply.to_vec().ok()?;
    if transport == Transport::Udp && bytes.len() > limit.into() { reply.truncate().to_vec().ok() } else { Some(bytes) }
}

fn fill(reply: &mut Message, query: Message, authority: &impl Authority, turn: usize) -> ResponseCode {
    if let Some(theirs) = &query.edns {
        let ours = reply.edns.insert(Edns::new());
        ours.set_max_payload(UDP_PAYLOAD).set_dnssec_ok(theirs.flags().dnssec_ok);
    }
    let only = <&[Query; 1]>::try_from(query.queries.as_slice()).ok().map(|[question]| question);
    reply.queries.extend(only.cloned());
    match only {
        _ if query.version() > 0 => ResponseCode::BADVERS,
        _ if query.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
        None => ResponseCode::FormErr,
        Some(question) => answer(reply, question, authority, turn),
    }
}

fn answer(reply: &mut Message, question: &Query, authority: &impl Authority, turn: usize) -> ResponseCode {
    let (name, kind) = (&question.name, question.query_type);
    let is_lookup = question.query_class == DNSClass::IN && !matches!(kind, RecordType::AXFR | RecordType::IXFR);
    let Some(edges) = host_of(name).filter(|_| is_lookup).and_then(|host| authority.edges(&host)) else {
        return ResponseCode::Refused;
    };
    reply.metadata.authoritative = true;
    let record = |data| Record::from_rdata(name.clone(), TTL, data);
    // Each host is a zone of its own, with nothing in it but addresses.
    let soa = || record(RData::SOA(SOA::new(name.clone(), Name::root(), 1, 3600, 600, 86400, TTL)));
    let addresses = |v6| steer(&edges, v6, turn).into_iter().map(|address| record(address.into()));
    match kind {
        // With no edge at all, a resolver should try again and not remember that the host has no address.
        RecordType::A | RecordType::AAAA if edges.is_empty() => return ResponseCode::ServFail,
        RecordType::A => reply.answers.extend(addresses(false)),
        RecordType::AAAA => reply.answers.extend(addresses(true)),
        // RFC 8482 lets one set of records stand for all.
        RecordType::SOA | RecordType::ANY => reply.answers.push(soa()),
        _ => {}
    }
    if reply.answers.is_empty() {
        reply.authorities.push(soa());
    }
    ResponseCode::NoError
}

/// A label with a dot in it must not pass for two.
fn host_of(name: &Name) -> Option<String> {
    let labels: Option<Vec<_>> =
        name.iter().map(|label| str::from_utf8(label).ok().filter(|label| !label.contains('.'))).collect();
    Some(labels?.join(".").to_ascii_lowercase())
}

/// The healthy edges of one address family. If all edges look dead, the fault is likelier to be ours, so all count.
pub fn steer(edges: &[Edge], v6: bool, turn: usize) -> Vec<IpAddr> {
    let any_healthy = edges.iter().any(|edge| edge.healthy);
    let usable = edges.iter().filter(|edge| edge.address.is_ipv6() == v6 && (edge.healthy || !any_healthy));
    let mut addresses: Vec<_> = usable.map(|edge| edge.address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let start = turn.checked_rem(addresses.len()).unwrap_or(0);
    addresses.rotate_left(start);
    addresses.truncate(MAX_ADDRESSES);
    addresses
}
