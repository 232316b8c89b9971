//! Fetching a zone from its primary (RFC 5936 and RFC 1995), and what both ends of a transfer need.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use domain::base::iana::{Class, Rcode, Rtype};
use domain::base::message_builder::AnswerBuilder;
use domain::base::rdata::{ComposeRecordData, UnknownRecordData};
use domain::base::wire::Composer;
use domain::base::{Message, MessageBuilder, Name, ParsedName, ToName, Ttl};
use domain::rdata::ZoneRecordData;
use domain::rdata::tsig::Time48;
use domain::tsig::{ClientSequence, Key};
use selvedge_model::dns::TransferKey;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::{Draft, Record, Records, Soa, kind};

/// For a primary to connect, and to send each message.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn tsig_key(TransferKey { name, algorithm, secret }: &TransferKey) -> Result<Key> {
    let algorithm = algorithm
        .parse()
        .map_err(|_| anyhow!("a key's algorithm is hmac-sha256, hmac-sha384, hmac-sha512 or hmac-sha1"))?;
    let secret = BASE64_STANDARD
        .decode(secret.0.trim())
        .ok()
        .filter(|secret| secret.len() >= 16)
        .context("a key's secret is 16 bytes or more, in base64")?;
    Ok(Key::new(algorithm, &secret, name.as_str().parse()?, None, None)?)
}

pub async fn read_message(stream: &mut (impl AsyncRead + Unpin), most: usize) -> std::io::Result<Vec<u8>> {
    let length = usize::from(stream.read_u16().await?);
    let mut message = vec![0; if length <= most { length } else { return Err(std::io::ErrorKind::InvalidData.into()) }];
    stream.read_exact(&mut message).await.map(|_| message)
}

pub async fn write_message(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> std::io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await?;
    stream.flush().await
}

/// In the form that the `domain` crate's builders take.
fn composable(record: Record<'_>) -> Result<impl domain::base::record::ComposeRecord> {
    let data = UnknownRecordData::from_octets(Rtype::from_int(record.kind), record.data)?;
    Ok((Name::from_octets(record.owner)?, Class::IN, Ttl::from_secs(record.ttl), data))
}

pub fn push<T: Composer>(answer: &mut AnswerBuilder<T>, record: Record<'_>) -> Result<()> {
    Ok(answer.push(composable(record)?)?)
}

/// `None` if the primary has the serial of `have`. It may have up to `most` records, and an older serial.
pub async fn fetch(
    primary: SocketAddr,
    zone: &[u8],
    key: Option<&TransferKey>,
    have: Option<&Records>,
    most: usize,
) -> Result<Option<Records>> {
    let key = key.map(tsig_key).transpose()?;
    let attempt = async |since: Option<&Records>| {
        let Some(received) = receive(primary, zone, key.as_ref(), since, most).await? else { return Ok(None) };
        let (zone, since) = (zone.to_vec(), since.cloned());
        let records = tokio::task::spawn_blocking(move || assemble(&received, &zone, since.as_ref())).await??;
        ensure!(records.iter().nth(most).is_none(), "the zone may have up to {most} records");
        Ok(Some(records).filter(|new| have.is_none_or(|old| new.soa().serial != old.soa().serial)))
    };
    match attempt(have).await {
        // The primary may know no IXFR, or its differences may not fit what we have.
        Err(error) if have.is_some() && !error.is::<std::io::Error>() => attempt(None).await,
        outcome => outcome,
    }
}

/// The records as they come, SOA records and all.
async fn receive(
    primary: SocketAddr,
    zone: &[u8],
    key: Option<&Key>,
    since: Option<&Records>,
    most: usize,
) -> Result<Option<Draft>> {
    let mut question = MessageBuilder::new_vec().question();
    question.header_mut().set_random_id();
    question.push((Name::from_octets(zone)?, if since.is_some() { Rtype::IXFR } else { Rtype::AXFR }))?;
    let mut request = question.authority();
    since.map(|since| anyhow::Ok(request.push(composable(since.soa_record())?)?)).transpose()?;
    let mut request = request.additional();
    let mut signatures = key.map(|key| ClientSequence::request(key, &mut request, Time48::now())).transpose()?;

    let mut stream = BufReader::with_capacity(
        1 << 17,
        timeout(PATIENCE, TcpStream::connect(primary)).await.map_err(std::io::Error::from)??,
    );
    write_message(&mut stream, request.as_slice()).await?;
    let (mut received, mut newest, mut repeats, mut is_incremental) = (Draft::default(), None::<Soa>, 0, false);
    // The newest SOA comes first and last, and in an incremental answer also before the last additions.
    while repeats < 1 + usize::from(is_incremental) {
        let mut message = Message::from_octets(
            timeout(PATIENCE, read_message(&mut stream, usize::MAX)).await.map_err(std::io::Error::from)??,
        )?;
        let (header, count) = (message.header(), message.header_counts().ancount());
        ensure!(header.id() == request.header().id() && header.qr(), "it answers another question");
        ensure!(
            header.rcode() == Rcode::NOERROR,
            "it answers {}: it must allow transfers to the control nodes, with the same key",
            header.rcode()
        );
        ensure!(count > 0, "it sends a message without records");
        signatures
            .as_mut()
            .map(|it| it.answer(&mut message, Time48::now()))
            .transpose()
            .map_err(|why| anyhow!("its signature is not valid ({why})"))?;
        for record in message.answer()? {
            let record =
                record?.into_record::<ZoneRecordData<_, ParsedName<_>>>()?.context("a record cannot be read")?;
            let (owner, kind, mut data) = (record.owner().to_vec(), record.rtype().to_int(), Vec::new());
            record.data().compose_rdata(&mut data)?;
            match (Soa::of(&data).filter(|_| kind == kind::SOA), newest) {
                (Some(soa), None)
                    if let Some(ours) = since.map(Records::soa).filter(|ours| !soa.is_newer_than(ours.serial)) =>
                {
                    ensure!(soa.serial == ours.serial, "it has an older zone");
                    return Ok(None);
                }
                (Some(soa), None) => newest = Some(soa),
                (Some(soa), Some(newest)) if soa.serial == newest.serial => repeats += 1,
                (Some(_), Some(_)) => is_incremental |= received.count() == 1,
                (None, None) => bail!("its answer does not start with a SOA record"),
                (None, Some(_)) => {}
            }
            received.push(Record { owner: owner.as_slice(), kind, ttl: record.ttl().as_secs(), data: &data })?;
        }
        ensure!(
            received.count() <= most.saturating_add(1).saturating_mul(if is_incremental { 4 } else { 1 }),
            "the zone may have up to {most} records"
        );
    }
    signatures
        .map(ClientSequence::done)
        .transpose()
        .map_err(|why| anyhow!("its last message is not signed ({why})"))?;
    Ok(Some(received))
}

fn assemble(received: &Draft, zone: &[u8], since: Option<&Records>) -> Result<Records> {
    let mut all = received.iter().skip(1).take(received.count() - 2).peekable();
    let Some(since) = since.filter(|_| all.peek().is_some_and(|second| second.kind == kind::SOA)) else {
        return received.finish(zone).map_err(|flaw| anyhow!(flaw.why));
    };
    // Each SOA record switches between removing and adding, and is itself removed or added.
    let (mut changes, mut is_adding, mut draft) = (HashMap::new(), true, Draft::default());
    for record in all {
        is_adding ^= record.kind == kind::SOA;
        changes.insert(record.identity(), is_adding.then_some(record));
    }
    let kept = since.iter().filter(|record| !changes.contains_key(&record.identity()));
    kept.chain(changes.values().flatten().copied()).try_for_each(|record| draft.push(record))?;
    draft.finish(zone).map_err(|flaw| anyhow!(flaw.why))
}
