//! A record's data, to and from its text.
//!
//! The `domain` crate does most types. Those that people write in more ways than it reads are here, with the few that
//! it lacks. Whatever does not read back the same is written in the generic form of RFC 3597.

use std::borrow::Cow;
use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use domain::base::iana::{Rtype, SecurityAlgorithm};
use domain::base::rdata::{ComposeRecordData, ParseRecordData};
use domain::base::zonefile_fmt::{DisplayKind, ZonefileFmt};
use domain::base::{Name, ParsedName};
use domain::dep::octseq::Parser;
use domain::rdata::ZoneRecordData;
use domain::zonefile::inplace::{Entry, Zonefile};

use crate::kind::{A, AAAA, CERT, DS, HTTPS, LOC, NAPTR, RRSIG, SOA, SPF, SVCB, TXT, URI};
use crate::{entries, kind, location, name};

const SSHFP: u16 = 44;
const CDS: u16 = 59;

/// SMIMEA is written as TLSA is, and DHCID as OPENPGPKEY.
fn written_like(kind: u16) -> Rtype {
    match kind {
        53 => Rtype::TLSA,
        49 => Rtype::OPENPGPKEY,
        _ => Rtype::from_int(kind),
    }
}

pub(crate) fn word<T: std::str::FromStr>(token: &[u8], what: &str) -> Result<T> {
    str::from_utf8(token)
        .ok()
        .and_then(|text| text.parse().ok())
        .with_context(|| format!("{:?} is not {what}", String::from_utf8_lossy(token)))
}

/// Seconds, or a time such as `1h30m`.
pub(crate) fn seconds(token: &[u8]) -> Result<u32> {
    let with_units = || {
        let is_plain = token.iter().all(|byte| byte.is_ascii_digit() || b"smhdwSMHDW".contains(byte));
        let text =
            String::from_utf8_lossy(token).to_ascii_lowercase() + if token.last()?.is_ascii_digit() { "s" } else { "" };
        humantime::parse_duration(&text).ok().filter(|_| is_plain)?.as_secs().try_into().ok()
    };
    word(token, "a number of seconds, or a time like 1h30m").or_else(|error| with_units().ok_or(error))
}

fn string(token: &[u8]) -> Result<Vec<u8>> {
    let inner = token.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    name::unescaped(inner.unwrap_or(token)).map(|symbol| Ok(symbol?.0)).collect()
}

fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in bytes {
        _ = match byte {
            b'"' | b'\\' => write!(text, "\\{}", byte as char),
            b' '..=b'~' => text.write_char(byte as char),
            _ => write!(text, "\\{byte:03}"),
        };
    }
    text + "\""
}

fn numbers(tokens: &[&[u8]]) -> Result<Vec<u8>> {
    Ok(tokens
        .iter()
        .map(|token| word(token, "a number up to 65535").map(u16::to_be_bytes))
        .collect::<Result<Vec<_>>>()?
        .concat())
}

pub fn parse(kind: u16, text: &str, origin: &[u8]) -> Result<Vec<u8>> {
    let mut entries = entries::Entries::new(text.as_bytes());
    let tokens =
        entries.next().transpose().map_err(|(_, why)| anyhow!(why))?.map(|entry| entry.tokens).unwrap_or_default();
    ensure!(entries.next().is_none(), "the data is on more than one line");
    from_tokens(kind, &tokens, origin)
}

pub(crate) fn from_tokens(kind: u16, tokens: &[&[u8]], origin: &[u8]) -> Result<Vec<u8>> {
    let wrong_count = |count: usize| {
        anyhow!(
            "a record of type {} has {count} values after its type, and this one has {}",
            kind::text(kind),
            tokens.len()
        )
    };
    Ok(match (kind, tokens) {
        (_, []) => bail!("the record has no data"),
        (_, [br"\#", length, digits @ ..]) => {
            let data = hex::decode(digits.concat()).context("the data after \\# is not in hex")?;
            ensure!(
                word::<usize>(length, "a length")? == data.len(),
                "the data has {} bytes, which is not the length after \\#",
                data.len()
            );
            data
        }
        (A, [address]) => word::<Ipv4Addr>(address, "an IPv4 address")?.octets().into(),
        (AAAA, [address]) => word::<Ipv6Addr>(address, "an IPv6 address")?.octets().into(),
        (A | AAAA, _) => return Err(wrong_count(1)),
        (TXT | SPF, strings) => {
            // Providers export a long key as one string, which on the wire must be several.
            let with_lengths = |whole: Vec<u8>| {
                if whole.is_empty() {
                    vec![0]
                } else {
                    whole.chunks(255).flat_map(|part| [&[part.len() as u8], part].concat()).collect()
                }
            };
            strings.iter().map(|token| string(token).map(with_lengths)).collect::<Result<Vec<_>>>()?.concat()
        }
        (URI, [priority, weight, target]) => [numbers(&[priority, weight])?, string(target)?].concat(),
        (CERT, [format, tag, algorithm, base64 @ ..]) => {
            const FORMATS: [&[u8]; 8] = [b"PKIX", b"SPKI", b"PGP", b"IPKIX", b"ISPKI", b"IPGP", b"ACPKIX", b"IACPKIX"];
            let named =
                FORMATS.iter().position(|known| known.eq_ignore_ascii_case(format)).map(|at| vec![0, at as u8 + 1]);
            let algorithm = SecurityAlgorithm::from_mnemonic(algorithm)
                .map_or_else(|| word(algorithm, "an algorithm"), |it| Ok(it.to_int()))?;
            [
                named.map_or_else(|| numbers(&[format]), Ok)?,
                numbers(&[tag])?,
                vec![algorithm],
                BASE64_STANDARD.decode(base64.concat())?,
            ]
            .concat()
        }
        (LOC, _) => location::parse(tokens).context("write a location like 52 22 23 N 4 53 32 E 2m")?,
        _ if let Some((before, names)) = kind::names_in(kind) => {
            let count = before / 2 + names + if kind == SOA { 5 } else { 0 };
            ensure!(tokens.len() == count, wrong_count(count));
            let (mut data, rest) = (numbers(&tokens[..before / 2])?, &tokens[before / 2..]);
            rest[..names].iter().try_for_each(|token| name::parse(token, origin).map(|name| data.extend(name)))?;
            rest[names..]
                .iter()
                .try_for_each(|token| seconds(token).map(|number| data.extend(number.to_be_bytes())))?;
            data
        }
        (DS | CDS, [tag, algorithm, rest @ ..]) if let Some(known) = SecurityAlgorithm::from_mnemonic(algorithm) => {
            from_tokens(kind, &[&[tag, known.to_int().to_string().as_bytes()], rest].concat(), origin)?
        }
        _ if matches!(parsed(kind, &[]), Some(ZoneRecordData::Unknown(_))) => {
            bail!("write the data of a record of type {} as \\# LENGTH HEX (RFC 3597)", kind::text(kind))
        }
        _ => by_library(kind, tokens, origin)
            .map_err(|why| anyhow!("that is not the data of a record of type {} ({why})", kind::text(kind)))?,
    })
}

fn by_library(kind: u16, tokens: &[&[u8]], origin: &[u8]) -> Result<Vec<u8>> {
    let (own, name_at) = (name::text(origin), if kind == NAPTR { 5 } else { 1 });
    let is_origin = |at: usize| matches!(kind, SVCB | HTTPS | NAPTR) && at == name_at && tokens[at] == b"@";
    let tokens: Vec<_> = (0..tokens.len()).map(|at| if is_origin(at) { own.as_bytes() } else { tokens[at] }).collect();
    let mut file = Zonefile::from(
        [format!(". 0 IN {} ", written_like(kind)).as_bytes(), &tokens.join(&b' '), b"\n"].concat().as_slice(),
    );
    file.set_origin(Name::from_octets(origin.to_vec().into())?);
    // It has assertions that some text can reach.
    let entry = std::panic::catch_unwind(move || file.next_entry()).map_err(|_| anyhow!("it cannot be read"))?;
    let entry = entry.map_err(|error| anyhow!(error.to_string().split_once(": ").unwrap_or_default().1.to_owned()))?;
    let (Some(Entry::Record(record)), mut data) = (entry, Vec::new()) else { bail!("it is empty") };
    record.data().compose_rdata(&mut data)?;
    Ok(data)
}

fn parsed(kind: u16, data: &[u8]) -> Option<ZoneRecordData<&[u8], ParsedName<&[u8]>>> {
    let mut parser = Parser::from_ref(data);
    ZoneRecordData::parse_rdata(written_like(kind), &mut parser).ok().flatten().filter(|_| parser.remaining() == 0)
}

/// Its names, and what comes after them.
fn names_and_rest(kind: u16, data: &[u8]) -> Option<(Vec<&[u8]>, &[u8])> {
    let (before, count) = kind::names_in(kind)?;
    let mut rest = data.get(before..)?;
    let names =
        (0..count).map(|_| name::first(rest).inspect(|name| rest = &rest[name.len()..])).collect::<Option<_>>()?;
    Some((names, rest))
}

/// A resolver that cannot read one record drops the whole answer.
pub(crate) fn is_valid(kind: u16, data: &[u8]) -> bool {
    match kind {
        A => data.len() == 4,
        AAAA => data.len() == 16,
        _ if kind::names_in(kind).is_some() => {
            names_and_rest(kind, data).is_some_and(|(_, rest)| rest.len() == if kind == SOA { 20 } else { 0 })
        }
        // By the type of their digest.
        DS | CDS if let [_, _, _, digest @ (1 | 2 | 4), rest @ ..] = data => {
            rest.len() == [0, 20, 32, 0, 48][usize::from(*digest)]
        }
        SSHFP if let [_, digest @ (1 | 2), rest @ ..] = data => rest.len() == [0, 20, 32][usize::from(*digest)],
        LOC => data.len() == 16,
        URI => data.len() >= 4,
        CERT => data.len() > 5,
        TXT | SPF => !data.is_empty() && parsed(TXT, data).is_some(),
        // A compression pointer would come out longer.
        _ => parsed(kind, data)
            .is_some_and(|known| known.rdlen(false).is_none_or(|length| usize::from(length) == data.len())),
    }
}

/// With its names in lower case (RFC 4034, 6.2).
pub fn canonical(kind: u16, data: &[u8]) -> Cow<'_, [u8]> {
    let mut lower = Vec::new();
    if let Some(((before, _), (_, rest))) = kind::names_in(kind).zip(names_and_rest(kind, data)) {
        lower = data.to_vec();
        lower[before..data.len() - rest.len()].make_ascii_lowercase();
    } else if let Some(known) = matches!(kind, NAPTR | RRSIG).then(|| parsed(kind, data)).flatten() {
        _ = known.compose_canonical_rdata(&mut lower);
    }
    if lower.is_empty() { data.into() } else { lower.into() }
}

pub fn text(kind: u16, data: &[u8]) -> String {
    let reads_back = |text: &String| kind == A || parse(kind, text, &[0]).is_ok_and(|back| back == data);
    usual_text(kind, data)
        .filter(reads_back)
        .unwrap_or_else(|| format!("\\# {} {}", data.len(), hex::encode(data)).trim_end().to_owned())
}

fn usual_text(kind: u16, data: &[u8]) -> Option<String> {
    let shorts =
        |bytes: &[u8]| bytes.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair).to_string()).collect::<Vec<_>>();
    let words = match kind {
        A => vec![Ipv4Addr::from(<[u8; 4]>::try_from(data).ok()?).to_string()],
        TXT | SPF => {
            let mut rest = data;
            std::iter::from_fn(|| {
                rest.get(1..=usize::from(*rest.first()?)).inspect(|part| rest = &rest[part.len() + 1..])
            })
            .map(quoted)
            .collect()
        }
        URI => [shorts(data.get(..4)?), vec![quoted(&data[4..])]].concat(),
        CERT => [shorts(data.get(..4)?), vec![data.get(4)?.to_string(), BASE64_STANDARD.encode(&data[5..])]].concat(),
        LOC => vec![location::text(data)?],
        _ if let Some((before, _)) = kind::names_in(kind) => {
            let (names, rest) = names_and_rest(kind, data)?;
            let longs = rest.as_chunks().0.iter().map(|four| u32::from_be_bytes(*four).to_string());
            shorts(&data[..before]).into_iter().chain(names.into_iter().map(name::text)).chain(longs).collect()
        }
        _ => vec![
            std::panic::catch_unwind(|| Some(parsed(kind, data)?.display_zonefile(DisplayKind::Simple).to_string()))
                .ok()??,
        ],
    };
    Some(words.join(" ").trim().to_owned())
}
