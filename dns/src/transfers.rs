//! Giving zones to secondaries, and notifications in both directions (RFC 5936, 1995 and 1996).

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use domain::base::iana::{Opcode, Rcode, Rtype};
use domain::base::{Message, MessageBuilder, Name};
use domain::rdata::tsig::Time48;
use domain::tsig::{ClientTransaction, Key, ServerSequence};
use parking_lot::Mutex;
use selvedge_link::Control;
use selvedge_model::{Host, NameServer, dns};
use selvedge_zone::transfer::{push, tsig_key, write_message};
use selvedge_zone::{Record, Records, kind};
use tokio::io::AsyncWrite;
use tokio::net::UdpSocket;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::Dns;
use crate::query::Query;

/// A message is sent once it has this much.
const MESSAGE_BYTES: usize = 16 * 1024;
const WRITE_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Transfers {
    pub control: OnceLock<Arc<Control>>,
    own: Vec<IpAddr>,
    /// Zones whose notification is on its way to the control plane.
    notified: Arc<Mutex<BTreeSet<Host>>>,
    home: Handle,
}

impl Transfers {
    pub fn new(own: Vec<IpAddr>) -> Self {
        Self { control: OnceLock::new(), own, notified: Arc::default(), home: Handle::current() }
    }
}

fn lists(servers: &[NameServer], address: IpAddr) -> bool {
    servers.iter().any(|server| server.0.ip().to_canonical() == address)
}

/// `None` if it is not signed. The error is the reply to one whose signature is not valid.
fn verify(message: &mut Message<Vec<u8>>, about: &dns::Zone) -> Result<Option<ServerSequence<Arc<Key>>>, Vec<u8>> {
    let Some(key) = about.transfer_key.as_ref().and_then(|key| tsig_key(key).ok()) else { return Ok(None) };
    let refusal = |error: domain::tsig::ServerError<_>, message: &Message<_>| {
        error.build_message(message, MessageBuilder::new_vec()).map(|it| it.finish())
    };
    ServerSequence::request(&Arc::new(key), message, Time48::now())
        .map_err(|error| refusal(error, message).unwrap_or_default())
}

impl Dns {
    /// The reply to a primary that says that a zone has changed. `None` for anyone else.
    #[cold]
    pub(crate) fn notified(&self, query: &Query<'_>, message: &[u8], from: IpAddr) -> Option<Vec<u8>> {
        let hosted = self.catalog.source(&query.name.to_ascii_lowercase())?;
        let about =
            hosted.about.as_ref().filter(|about| query.kind == kind::SOA && lists(&about.settings.primaries, from))?;
        let mut message = Message::from_octets(message.to_vec()).ok()?;
        let signing = match verify(&mut message, about) {
            Ok(signing) => signing,
            Err(refusal) => return Some(refusal),
        };
        let (control, notified, zone) =
            (self.transfers.control.get()?.clone(), self.transfers.notified.clone(), about.name.clone());
        if notified.lock().insert(zone.clone()) {
            self.transfers.home.spawn(async move {
                // Those that come meanwhile are covered by this one.
                tokio::time::sleep(Duration::from_millis(200)).await;
                notified.lock().remove(&zone);
                _ = control.notify(&zone).await;
            });
        }
        let mut reply = MessageBuilder::new_vec().start_answer(&message, Rcode::NOERROR).ok()?.additional();
        reply.header_mut().set_aa(true);
        signing.map(|mut signing| signing.answer(&mut reply, Time48::now())).transpose().ok()?;
        Some(reply.finish())
    }

    /// Answers a listed secondary's request for a zone or for its SOA record. Says whether `message` was one.
    pub(crate) async fn transfer(
        &self,
        message: &[u8],
        from: IpAddr,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Result<bool> {
        let Some((query, hosted)) = self.for_secondary(message, from) else { return Ok(false) };
        let (Some(about), Some(zone), mut request) =
            (&hosted.about, hosted.served(), Message::from_octets(message.to_vec())?)
        else {
            return Ok(false);
        };
        let mut signing = match verify(&mut request, about) {
            Ok(Some(signing)) => signing,
            Ok(None) => return Ok(false),
            Err(refusal) => return Ok(write_message(stream, &refusal).await.map(|()| true)?),
        };
        let theirs = request
            .authority()?
            .limit_to::<domain::rdata::Soa<_>>()
            .next()
            .and_then(Result::ok)
            .map(|soa| soa.data().serial().into_int());
        let (soa, is_current) =
            (zone.records.soa_record(), theirs.is_some_and(|theirs| !zone.records.soa().is_newer_than(theirs)));
        // No differences are kept, so IXFR gets the whole zone (RFC 1995, 4).
        let (mut rest, mut is_first) =
            (Some(zone.records.packed()).filter(|_| !is_current && query.kind != kind::SOA), true);
        while is_first || rest.is_some() {
            let mut answer = MessageBuilder::new_vec().start_answer(&request, Rcode::NOERROR)?;
            answer.header_mut().set_aa(true);
            if std::mem::take(&mut is_first) {
                push(&mut answer, soa)?;
            }
            while let Some(packed) = rest {
                let next = Record::first(packed);
                let record = next.unwrap_or(soa);
                if answer.counts().ancount() > 0 && answer.as_slice().len() + record.packed_length() > MESSAGE_BYTES {
                    break;
                } else if next.is_none() || record.kind != kind::SOA {
                    push(&mut answer, record)?;
                }
                rest = next.map(|record| &packed[record.packed_length()..]);
            }
            let mut signed = answer.additional();
            signing.answer(&mut signed, Time48::now())?;
            timeout(WRITE_PATIENCE, write_message(stream, signed.as_slice())).await??;
        }
        Ok(true)
    }

    fn for_secondary<'m>(&self, message: &'m [u8], from: IpAddr) -> Option<(Query<'m>, Arc<crate::catalog::Hosted>)> {
        let query = Query::read(message)
            .filter(|query| message[2] & 0xf8 == 0 && matches!(query.kind, kind::AXFR | kind::IXFR | kind::SOA))?;
        let hosted = self.catalog.zones.pin().get(query.name.to_ascii_lowercase().as_slice())?.clone();
        lists(&hosted.about.as_ref()?.settings.secondaries, from).then_some((query, hosted))
    }

    /// Secondaries ask for the SOA record over UDP with their key, and want the reply signed with it.
    #[cold]
    pub(crate) fn signed_soa(&self, message: &[u8], from: IpAddr) -> Option<Vec<u8>> {
        let ((_, hosted), mut request) = (
            self.for_secondary(message, from).filter(|(query, _)| query.kind != kind::AXFR)?,
            Message::from_octets(message.to_vec()).ok()?,
        );
        let mut signing = match verify(&mut request, hosted.about.as_ref()?) {
            Ok(signing) => signing?,
            Err(refusal) => return Some(refusal),
        };
        let mut answer = MessageBuilder::new_vec().start_answer(&request, Rcode::NOERROR).ok()?;
        answer.header_mut().set_aa(true);
        push(&mut answer, hosted.served()?.records.soa_record()).ok()?;
        let mut signed = answer.additional();
        signing.answer(&mut signed, Time48::now()).ok().map(|()| signed.finish())
    }

    pub(crate) fn notify_secondaries(&self, about: &dns::Zone, records: Records) {
        let Some(key) = about.transfer_key.as_ref().and_then(|key| tsig_key(key).ok()).map(Arc::new) else { return };
        for &NameServer(to) in about
            .settings
            .secondaries
            .iter()
            .filter(|server| self.outside.guard.load().check(&about.tenant, server.0).is_ok())
        {
            let any: IpAddr = if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let own = self.transfers.own.iter().copied().find(|own| own.is_ipv4() == to.is_ipv4()).unwrap_or(any);
            let (notifying, zone) = (notify(own, to, records.clone(), key.clone()), about.name.clone());
            tokio::spawn(async move {
                notifying
                    .await
                    .inspect_err(|error| tracing::warn!("cannot notify {to} of a change to {zone}: {error:#}"))
            });
        }
    }
}

async fn notify(from: IpAddr, to: SocketAddr, records: Records, key: Arc<Key>) -> Result<()> {
    let mut question = MessageBuilder::new_vec().question();
    question.header_mut().set_random_id();
    question.header_mut().set_opcode(Opcode::NOTIFY);
    question.header_mut().set_aa(true);
    question.push((Name::from_octets(records.soa_record().owner)?, Rtype::SOA))?;
    let mut answer = question.answer();
    push(&mut answer, records.soa_record())?;
    drop(records);
    let (mut message, socket) = (answer.additional(), UdpSocket::bind((from, 0)).await?);
    ClientTransaction::request(key, &mut message, Time48::now())?;
    socket.connect(to).await?;
    let mut outcome = None;
    for seconds in [1, 2, 4, 8, 16] {
        let pause = tokio::time::Instant::now() + Duration::from_secs(seconds);
        outcome = tokio::time::timeout_at(pause, async {
            socket.send(message.as_slice()).await.and(socket.recv(&mut [0; 512]).await)
        })
        .await
        .ok()
        .and_then(Result::ok);
        if outcome.is_some() {
            break;
        }
        tokio::time::sleep_until(pause).await;
    }
    outcome.map(drop).context("it does not answer")
}
