//! Importing, listing and editing a zone's records.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use selvedge_model::Host;
use selvedge_model::api::{DnsRecord, RecordChange, RecordPattern, ZoneChanged};
use selvedge_model::dns::Zone;
use selvedge_zone::{Draft, Record, Records, canonical_data, data_text, file, kind, name, parse_data};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::zones::{Edit, aside, most_records};

const DEFAULT_TTL: u32 = 300;

/// A name that ends in the zone's own is whole, with a final dot or without.
fn owner(text: &str, zone: &[u8]) -> Result<Vec<u8>> {
    let text = if text.trim().is_empty() { "@" } else { text.trim() };
    let whole = name::parse(text.as_bytes(), &[0]).ok().filter(|whole| name::is_within(whole, zone));
    whole.map_or_else(|| name::parse(text.as_bytes(), zone), Ok).map(|name| name.to_ascii_lowercase())
}

fn kind_of(text: &str) -> Result<u16> {
    kind::parse(text.trim()).with_context(|| format!("{text:?} is not a type of record"))
}

/// As people type it outside zone files: text without quotes is one string, and a target with dots is a whole name.
fn data_of(kind: u16, text: &str, zone: &[u8]) -> Result<Vec<u8>> {
    let text = text.trim();
    let places = match kind {
        kind::SVCB | kind::HTTPS => 1..2,
        kind::NAPTR => text.split_whitespace().count().saturating_sub(1)..usize::MAX,
        _ => kind::names_in(kind).map_or(0..0, |(before, names)| before / 2..before / 2 + names),
    };
    let (mut place, mut whole) = (0, String::new());
    for piece in text.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        let lacks_dot = places.contains(&place) && word.contains('.') && !word.ends_with('.');
        whole.extend([word, if lacks_dot { "." } else { "" }, &piece[word.len()..]]);
        place += usize::from(!word.is_empty());
    }
    match kind {
        kind::TXT | kind::SPF if !text.starts_with(['"', '\\']) => {
            parse_data(kind, &format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")), zone)
        }
        _ => parse_data(kind, &whole, zone),
    }
}

struct Pattern {
    owner: Vec<u8>,
    kind: Option<u16>,
    data: Option<Vec<u8>>,
}

impl Pattern {
    fn read(RecordPattern { name, r#type, data }: &RecordPattern, zone: &[u8]) -> Result<Self> {
        let kind = r#type.as_deref().map(kind_of).transpose()?;
        let data = data
            .as_deref()
            .map(|text| data_of(kind.context("a record's data goes with its type")?, text, zone))
            .transpose()?;
        Ok(Self {
            owner: owner(name, zone)?,
            data: kind.zip(data).map(|(kind, data)| canonical_data(kind, &data).into_owned()),
            kind,
        })
    }

    fn matches(&self, record: &Record<'_>) -> bool {
        self.kind.is_none_or(|kind| kind == record.kind)
            && self.data.as_deref().is_none_or(|data| *data == *canonical_data(record.kind, record.data))
    }
}

fn edited(old: &Records, change: &RecordChange, zone: &[u8], most: usize) -> Result<Records> {
    ensure!(!old.is_signed(), "the records have signatures of their own, so import the zone whole");
    let read = |it: &DnsRecord| {
        anyhow::Ok((
            owner(&it.name, zone)?,
            kind_of(&it.r#type)?,
            it.ttl,
            data_of(kind_of(&it.r#type)?, &it.data, zone)?,
        ))
    };
    let new = change.set.iter().chain(&change.add).map(read).collect::<Result<Vec<_>>>()?;
    ensure!(new.iter().all(|(_, _, ttl, _)| *ttl <= Some(i32::MAX as u32)), "a TTL is at most {}", i32::MAX);
    let mut removals = HashMap::<_, Vec<_>>::new();
    for (asked, number) in change.remove.iter().zip(0..) {
        let pattern = Pattern::read(asked, zone)?;
        removals.entry(pattern.owner.clone()).or_default().push((pattern, number));
    }
    // For each set that gains records: whether those take its place, and its TTL.
    let mut sets = HashMap::<(Vec<u8>, u16), (bool, Option<u32>)>::new();
    for (at, (owner, kind, ttl, _)) in new.iter().enumerate() {
        let set = sets.entry((owner.clone(), *kind)).or_default();
        *set = (set.0 || at < change.set.len(), ttl.or(set.1));
    }
    let (mut draft, mut has_matched) = (Draft::default(), vec![false; change.remove.len()]);
    for mut record in old.iter() {
        let key = (record.owner.to_ascii_lowercase(), record.kind);
        let matching = removals.get(&key.0).into_iter().flatten().filter(|(pattern, _)| pattern.matches(&record));
        let mut is_gone = matching.map(|(_, number): &(_, usize)| has_matched[*number] = true).count() > 0;
        if let Some((is_replaced, ttl)) = sets.get_mut(&key) {
            (is_gone, record.ttl) = (is_gone || *is_replaced, *ttl.get_or_insert(record.ttl));
        }
        (!is_gone).then(|| draft.push(record)).transpose()?;
    }
    let missing = change.remove.iter().zip(has_matched).find(|(_, has_matched)| !has_matched);
    missing.map_or(Ok(()), |(pattern, _)| Err(anyhow!("{} has no such record to remove", pattern.name)))?;
    for (owner, kind, _, data) in &new {
        draft.push(Record { owner, kind: *kind, ttl: sets[&(owner.clone(), *kind)].1.unwrap_or(DEFAULT_TTL), data })?;
    }
    ensure!(draft.count() <= most.max(old.iter().count()), "the zone may have up to {most} records");
    draft.finish(zone).map_err(|flaw| anyhow!(flaw.why))
}

/// Secondaries notice a change only by a higher serial.
fn following(new: Records, old: Option<&Records>) -> Records {
    match old
        .filter(|old| !new.soa().is_newer_than(old.soa().serial) && !new.is_signed())
        .map(|old| (old, old.soa().serial))
    {
        Some((old, serial)) if new.with_serial(serial) == *old => old.clone(),
        Some((_, serial)) => new.with_serial(serial.wrapping_add(1)),
        None => new,
    }
}

fn must_be_primary(zone: &Zone) -> Outcome<()> {
    let refusal = || {
        Error::conflict(
            "the zone is a secondary, so change it on its primary, or set `primaries=` to make it one itself",
        )
    };
    zone.settings.primaries.is_empty().then_some(()).ok_or_else(refusal)
}

impl ControlPlane {
    pub(crate) async fn import_zone(&self, actor: &Actor, name: &Host, text: Bytes) -> Outcome<ZoneChanged> {
        let (apex, servers, most) = (name::of(name), self.name_servers(), most_records(&self.tenant(&actor.tenant)?));
        let new = aside(move || file::parse(&text, &apex, &servers, most)).await?;
        let edit = |zone: Zone| async {
            must_be_primary(&zone)?;
            let (old, new) = (self.records_of(&zone).await.ok().flatten(), new.clone());
            Ok(Edit {
                records: Some(aside(move || Ok(following(new, old.as_ref()))).await?),
                zone,
                what: "imported".to_owned(),
            })
        };
        let (mut changed, ours) = (self.change_zone(actor, name, true, edit).await?, self.name_servers());
        let is_ours = |it: Record<'_>| it.kind == kind::NS && ours.contains(&it.data.to_ascii_lowercase());
        changed.zone.problem = (!ours.is_empty() && !new.at_apex().any(is_ours)).then(|| {
            let ours: Vec<_> = ours.iter().map(|server| name::text(server)).collect();
            format!("its NS records lead resolvers elsewhere: `selvedge record set {name} @ NS {}`", ours.join(" "))
        });
        Ok(changed)
    }

    pub(crate) async fn edit_records(&self, actor: &Actor, name: &Host, change: &RecordChange) -> Outcome<ZoneChanged> {
        let most = most_records(&self.tenant(&actor.tenant)?);
        let names =
            change.remove.iter().map(|it| &it.name).chain(change.set.iter().chain(&change.add).map(|it| &it.name));
        let what = format!(
            "changed the records of {} in",
            crate::listed(names.take(5).map(|name| format!("{:.80}", name.escape_debug().to_string())))
        );
        let edit = |zone: Zone| async {
            must_be_primary(&zone)?;
            let (old, change, apex) =
                (self.records_of(&zone).await?.context("a primary has no records")?, change.clone(), name::of(name));
            let records =
                aside(move || edited(&old, &change, &apex, most).map(|new| following(new, Some(&old)))).await?;
            Ok(Edit { zone, records: Some(records), what: what.clone() })
        };
        self.change_zone(actor, name, false, edit).await
    }

    pub(crate) async fn zone_records(&self, actor: &Actor, name: &Host) -> Outcome<Records> {
        self.records_of(&self.zone(&actor.tenant, name)?)
            .await?
            .ok_or_else(|| Error::conflict("the zone has had no transfer yet"))
    }
}

/// Those that match, each with its place among all, from the place `first` on.
pub(crate) fn list(
    records: &Records,
    name: Option<&str>,
    kind: Option<&str>,
    first: usize,
    limit: usize,
) -> Result<Vec<(usize, DnsRecord)>> {
    let (name, kind) =
        (name.map(|name| owner(name, records.soa_record().owner)).transpose()?, kind.map(kind_of).transpose()?);
    let matches = |it: &Record<'_>| {
        name.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(it.owner)) && kind.is_none_or(|kind| kind == it.kind)
    };
    let shown = |it: Record<'_>| DnsRecord {
        name: name::text(it.owner),
        r#type: kind::text(it.kind),
        ttl: Some(it.ttl),
        data: data_text(it.kind, it.data),
    };
    Ok(records
        .iter()
        .enumerate()
        .skip(first)
        .filter(|(_, it)| matches(it))
        .take(limit)
        .map(|(at, it)| (at, shown(it)))
        .collect())
}
