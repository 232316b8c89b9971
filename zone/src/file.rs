//! Zone files (RFC 1035, 5), as BIND and DNS providers write them. Nothing here opens a file.

use std::fmt::Write;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::entries::{Entries, Entry};
use crate::{Draft, Record, Records, Soa, data, generate, kind, name};

struct Reader<'a> {
    zone: &'a [u8],
    origin: Vec<u8>,
    owner: Option<Vec<u8>>,
    /// From `$TTL`, and from the last record that stated one.
    default_ttl: Option<u32>,
    last_ttl: Option<u32>,
    draft: Draft,
    most: usize,
    /// By `$GENERATE`, whether they made records or not.
    rounds: usize,
}

/// A zone without SOA or NS records gets them for `name_servers`. An error names its line.
pub fn parse(text: &[u8], zone: &[u8], name_servers: &[Vec<u8>], most: usize) -> Result<Records> {
    ensure!(!text.contains(&0), "the file is not UTF-8 text: save it with that encoding");
    let mut reader = Reader {
        zone,
        origin: zone.to_vec(),
        owner: None,
        default_ttl: None,
        last_ttl: None,
        draft: Draft::default(),
        most,
        rounds: 0,
    };
    let mut lines = Vec::new();
    for entry in Entries::new(text) {
        let entry = entry.map_err(|(line, why)| anyhow!("line {line}: {why}"))?;
        reader.take(&entry).map_err(|why| anyhow!("line {}: {why}", entry.line))?;
        lines.resize(reader.draft.count(), entry.line);
    }
    ensure!(!lines.is_empty(), "the file has no records");
    reader.draft.complete(zone, name_servers)?;
    reader.draft.finish(zone).map_err(|flaw| {
        match flaw.records.iter().filter_map(|number| lines.get((*number)?)).max() {
            Some(line) => anyhow!("line {line}: {}", flaw.why),
            None => anyhow!(flaw.why),
        }
    })
}

pub fn write(records: &Records) -> String {
    let (soa, mut text) = (records.soa_record(), String::with_capacity(records.packed().len() * 2));
    _ = writeln!(text, "$ORIGIN {}", name::text(soa.owner));
    for record in [soa].into_iter().chain(records.iter().filter(|record| record.kind != kind::SOA)) {
        _ = writeln!(text, "{record}");
    }
    text
}

impl Reader<'_> {
    fn take(&mut self, Entry { is_indented, tokens, .. }: &Entry<'_>) -> Result<()> {
        let directive = tokens[0].strip_prefix(b"$").map(<[u8]>::to_ascii_uppercase);
        match (directive.as_deref(), &tokens[1..]) {
            (None, _) if *is_indented => self.record(None, tokens)?,
            (None, rest) => self.record(Some(tokens[0]), rest)?,
            (Some(b"TTL"), [time]) => self.default_ttl = Some(data::seconds(time)?),
            (Some(b"ORIGIN"), [origin]) => {
                self.origin = self.own_name(origin)?.unwrap_or(name::parse(origin, &self.origin)?)
            }
            (Some(b"GENERATE"), [range, owner, rest @ .., template]) => {
                let template =
                    template.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(template);
                ensure!(tokens.concat().len() <= 1024, "$GENERATE has up to 1,024 bytes");
                for number in generate::range(range)? {
                    self.rounds += 1;
                    ensure!(self.rounds <= self.most, "the zone may have up to {} records", self.most);
                    let (owner, data) = (generate::expand(owner, number)?, generate::expand(template, number)?);
                    let data = Entries::new(&data)
                        .next()
                        .transpose()
                        .map_err(|(_, why)| anyhow!(why))?
                        .map(|entry| entry.tokens);
                    self.record(Some(&owner), &[rest, &data.unwrap_or_default()].concat())?;
                }
            }
            (Some(b"INCLUDE"), _) => bail!("$INCLUDE is not followed: put that file's records in its place"),
            _ => bail!("write a directive as $ORIGIN NAME, $TTL TIME or $GENERATE RANGE OWNER TYPE DATA"),
        }
        Ok(())
    }

    /// Some providers leave the final dot off the zone's own name, where nothing else can be meant.
    fn own_name(&self, text: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(Some(name::parse(text, &[0])?).filter(|whole| text != b"@" && whole.eq_ignore_ascii_case(self.zone)))
    }

    fn owner(&self, text: &[u8], kind: u16) -> Result<Vec<u8>> {
        if let Some(own) = (kind == kind::SOA).then(|| self.own_name(text)).transpose()?.flatten() {
            return Ok(own);
        }
        self.name(text)
    }

    /// It refuses what could mean two things.
    fn name(&self, text: &[u8]) -> Result<Vec<u8>> {
        if text.split(|byte| *byte == b'.').next() == Some(b"\\052") {
            bail!("\\052 is a star at Route 53, but the digit 4 in a zone file: write the one that is meant");
        }
        let owner = name::parse(text, &self.origin)?;
        let is_relative = !text.ends_with(b".")
            && self.origin.eq_ignore_ascii_case(self.zone)
            && name::labels(self.zone).nth(1).is_some();
        let written = owner.get(..owner.len().saturating_sub(self.zone.len())).unwrap_or_default();
        if is_relative && written.len() + 1 >= self.zone.len() && name::is_within(&[written, &[0]].concat(), self.zone)
        {
            bail!(
                "{} has no final dot, so it would mean {}: add the dot, or write that out",
                String::from_utf8_lossy(text),
                name::text(&owner)
            );
        }
        Ok(owner)
    }

    fn record(&mut self, owner: Option<&[u8]>, mut tokens: &[&[u8]]) -> Result<()> {
        let mut ttl = None;
        let kind = loop {
            let token = *tokens.split_off_first().context("the record has no type")?;
            let text = String::from_utf8_lossy(token);
            match kind::parse(&text) {
                _ if token[0].is_ascii_digit() && ttl.is_none() => ttl = Some(data::seconds(token)?),
                Some(kind) => break kind,
                None => match text.to_ascii_uppercase().as_str() {
                    "IN" | "CLASS1" => {}
                    "CH" | "HS" => bail!("only records of the class IN are served"),
                    "ALIAS" | "ANAME" => bail!(
                        "{text} is a provider's own kind of record: write the addresses, or steer the name to a site"
                    ),
                    _ if owner.is_none() => {
                        bail!("{text:?} is not a type of record, and a name must not have a space before it")
                    }
                    _ => bail!("{text:?} is not a type of record"),
                },
            }
        };
        // What `dig` prints of a transfer has these.
        if kind == kind::TSIG {
            return Ok(());
        }
        if let Some(text) = owner {
            self.owner = Some(self.owner(text, kind)?);
        }
        let (before, names) = kind::names_in(kind).filter(|_| tokens.first() != Some(&&br"\#"[..])).unwrap_or_default();
        tokens.iter().skip(before / 2).take(names).try_for_each(|target| self.name(target).map(drop))?;
        let (owner, data) =
            (self.owner.as_deref().unwrap_or(&self.origin), data::from_tokens(kind, tokens, &self.origin)?);
        self.last_ttl =
            ttl.or(self.last_ttl).or_else(|| Soa::of(&data).filter(|_| kind == kind::SOA).map(|soa| soa.minimum));
        let ttl = ttl.or(self.default_ttl).or(self.last_ttl).unwrap_or(3600);
        ensure!(ttl <= i32::MAX as u32, "a TTL is at most {}", i32::MAX);
        ensure!(self.draft.count() < self.most, "the zone may have up to {} records", self.most);
        Records::check_size(self.draft.bytes(), self.most)?;
        self.draft.push(Record { owner, kind, ttl, data: &data })
    }
}
