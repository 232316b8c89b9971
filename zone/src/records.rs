//! A zone's records, packed into one buffer that is also their stored form.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use crate::{data, kind, name};

/// What a stored zone starts with. Each record follows as its owner, type, TTL, length and data.
const HEADER: &[u8] = b"selvedge zone 1\n";
/// So that any set fits in a message over TCP, with its signatures.
const MAX_SET_BYTES: usize = 64_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub owner: &'a [u8],
    pub kind: u16,
    pub ttl: u32,
    pub data: &'a [u8],
}

impl<'a> Record<'a> {
    /// The one that `bytes` start with.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let owner = name::first(bytes)?;
        let (&[k0, k1, t0, t1, t2, t3, l0, l1], rest) = bytes[owner.len()..].split_first_chunk()?;
        let data = rest.get(..u16::from_be_bytes([l0, l1]).into())?;
        Some(Self { owner, kind: u16::from_be_bytes([k0, k1]), ttl: u32::from_be_bytes([t0, t1, t2, t3]), data })
    }

    /// All that are packed in `bytes`.
    #[inline]
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(move || Self::first(bytes).inspect(|record| bytes = &bytes[record.packed_length()..]))
    }

    #[inline]
    pub fn packed_length(&self) -> usize {
        self.owner.len() + 8 + self.data.len()
    }

    /// What it is known by: all but its TTL and the letter case of names.
    pub fn identity(&self) -> Vec<u8> {
        [&self.owner.to_ascii_lowercase(), self.kind.to_be_bytes().as_slice(), &data::canonical(self.kind, self.data)]
            .concat()
    }
}

impl std::fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}\t{}\tIN\t{}\t{}",
            name::text(self.owner),
            self.ttl,
            kind::text(self.kind),
            data::text(self.kind, self.data)
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Soa {
    pub serial: u32,
    pub refresh: u32,
    pub retry: u32,
    pub expire: u32,
    pub minimum: u32,
}

impl Soa {
    pub fn of(data: &[u8]) -> Option<Self> {
        let numbers: &[[u8; 4]; 5] = data.last_chunk::<20>()?.as_chunks().0.try_into().ok()?;
        let [serial, refresh, retry, expire, minimum] = numbers.map(u32::from_be_bytes);
        Some(Self { serial, refresh, retry, expire, minimum })
    }

    /// By RFC 1982.
    pub fn is_newer_than(&self, serial: u32) -> bool {
        self.serial.wrapping_sub(serial) as i32 > 0
    }
}

/// Why records make no zone.
#[derive(Debug)]
pub struct Flaw {
    /// Those at fault, counted in the order in which they were added.
    pub records: [Option<usize>; 2],
    pub why: String,
}

/// Records in any order, which have not been checked together.
#[derive(Default)]
pub struct Draft {
    bytes: Vec<u8>,
    count: usize,
}

impl Draft {
    pub fn push(&mut self, Record { owner, kind, ttl, data }: Record<'_>) -> Result<()> {
        ensure!(
            self.count < Records::MOST && self.bytes.len() < Records::MOST_BYTES,
            "a zone has up to 4 million records, in up to 256 MiB"
        );
        ensure!(!kind::is_meta(kind), "{} is not a type that a zone can hold", kind::text(kind));
        ensure!(data.len() < MAX_SET_BYTES, "the data has more than 64,000 bytes");
        ensure!(data::is_valid(kind, data), "that is not the data of a record of type {}", kind::text(kind));
        // RFC 2181, 8.
        let ttl = if ttl > i32::MAX as u32 { 0 } else { ttl };
        for part in [owner, &kind.to_be_bytes(), &ttl.to_be_bytes(), &(data.len() as u16).to_be_bytes(), data] {
            self.bytes.extend_from_slice(part);
        }
        self.count += 1;
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        Record::all(&self.bytes)
    }

    /// For [`Record::all`].
    pub fn into_packed(self) -> Vec<u8> {
        self.bytes
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Gives it the SOA and NS records of a new zone, unless it has its own.
    pub fn complete(&mut self, origin: &[u8], name_servers: &[Vec<u8>]) -> Result<()> {
        let [has_soa, has_servers] = [kind::SOA, kind::NS]
            .map(|kind| self.iter().any(|it| it.kind == kind && it.owner.eq_ignore_ascii_case(origin)));
        let record = |kind, data| Record { owner: origin, kind, ttl: 3600, data };
        let first_own = self
            .iter()
            .find(|it| it.kind == kind::NS && it.owner.eq_ignore_ascii_case(origin))
            .map(|it| it.data.to_vec());
        let Some(primary) = first_own.or(name_servers.first().cloned()).filter(|_| !has_soa || !has_servers) else {
            return Ok(());
        };
        let numbers = [1_u32, 3600, 600, 1_209_600, 300].map(u32::to_be_bytes).concat();
        let soa = [primary, name::child(b"hostmaster", origin).unwrap_or(origin.to_vec()), numbers].concat();
        let servers = name_servers.iter().filter(|_| !has_servers).map(|server| record(kind::NS, server.as_slice()));
        servers.chain((!has_soa).then(|| record(kind::SOA, soa.as_slice()))).try_for_each(|record| self.push(record))
    }

    /// Sorts them, and keeps the last of those that are the same.
    pub fn finish(&self, origin: &[u8]) -> Result<Records, Flaw> {
        let (mut keys, mut all) = (Vec::with_capacity(self.bytes.len()), Vec::with_capacity(self.count));
        for (number, record) in self.iter().enumerate() {
            if !name::is_within(record.owner, origin) {
                return Err(Flaw {
                    records: [Some(number), None],
                    why: format!("{} is outside the zone {}", name::text(record.owner), name::text(origin)),
                });
            }
            let start = keys.len();
            name::sort_key(record.owner, &mut keys);
            all.push((start..keys.len(), number, record));
        }
        let canonical = |record: &Record<'_>| data::canonical(record.kind, record.data).into_owned();
        let order = |(key, _, record): &(std::ops::Range<usize>, usize, Record<'_>),
                     (other_key, _, other): &(std::ops::Range<usize>, usize, Record<'_>)| {
            let by_set = keys[key.clone()].cmp(&keys[other_key.clone()]).then(record.kind.cmp(&other.kind));
            by_set.then_with(|| canonical(record).cmp(&canonical(other)))
        };
        all.sort_by(|one, other| order(one, other).then(other.1.cmp(&one.1)));
        all.dedup_by(|one, other| order(one, other).is_eq());
        let mut sorted = Self { bytes: Vec::with_capacity(HEADER.len() + self.bytes.len()), count: 0 };
        sorted.bytes.extend_from_slice(HEADER);
        for same in all.chunk_by(|one, next| keys[one.0.clone()] == keys[next.0.clone()]) {
            check_name(
                same.iter().map(|(_, number, record)| (*number, *record)),
                same[0].2.owner.len() == origin.len(),
            )?;
            for (_, number, record) in same {
                sorted.push(*record).map_err(|why| Flaw { records: [Some(*number), None], why: why.to_string() })?;
            }
        }
        Records::from_stored(sorted.bytes.into()).map_err(|why| Flaw { records: [None; 2], why: why.to_string() })
    }
}

/// The rules for the records of one name, which come sorted by type.
fn check_name<'a>(records: impl Iterator<Item = (usize, Record<'a>)> + Clone, is_apex: bool) -> Result<(), Flaw> {
    let alias = records.clone().find(|(_, record)| record.kind == kind::CNAME).map(|(number, _)| number);
    let (mut previous, mut set_bytes) = (None::<(usize, u16)>, 0);
    for (number, Record { owner, kind, data, .. }) in records {
        let twin = previous.replace((number, kind)).filter(|previous| previous.1 == kind).map(|previous| previous.0);
        set_bytes = twin.map_or(0, |_| set_bytes) + 12 + data.len();
        let (other, why) = match kind {
            kind::SOA if !is_apex => (None, "has a SOA record, which belongs only at the top of the zone"),
            kind::DS if is_apex => (None, "has a DS record, which belongs in the zone above"),
            kind::SOA | kind::CNAME | kind::DNAME if twin.is_some() => {
                (twin, "has two records of a type that may have only one")
            }
            _ if set_bytes > MAX_SET_BYTES => (twin, "has more than 64,000 bytes of records of one type"),
            kind::CNAME | kind::RRSIG | kind::NSEC => continue,
            _ if alias.is_some() => (alias, "has a CNAME record and other records, but a CNAME must stand alone"),
            _ => continue,
        };
        return Err(Flaw { records: [other, Some(number)], why: format!("{} {why}", name::text(owner)) });
    }
    Ok(())
}

/// A whole zone, in canonical order.
#[derive(Clone, PartialEq, Eq)]
pub struct Records(Bytes);

impl Records {
    pub const MOST: usize = 4_000_000;
    pub const MOST_BYTES: usize = 256 << 20;

    /// For a zone that may have so many records.
    pub fn most_bytes(records: usize) -> usize {
        (records * 256).clamp(1 << 20, Self::MOST_BYTES)
    }

    pub fn check_size(bytes: usize, records: usize) -> Result<()> {
        let most = Self::most_bytes(records);
        ensure!(bytes <= most, "the zone's records may have up to {most} bytes");
        Ok(())
    }

    pub fn from_stored(bytes: Bytes) -> Result<Self> {
        ensure!(bytes.starts_with(HEADER), "the zone has a format that needs a newer selvedge");
        let records = Self(bytes);
        for kind in [kind::SOA, kind::NS] {
            let help = "add one, or have the operator set name_servers";
            records
                .at_apex()
                .find(|record| record.kind == kind)
                .with_context(|| format!("the zone has no {} record at its top: {help}", kind::text(kind)))?;
        }
        Ok(records)
    }

    pub fn stored(&self) -> &Bytes {
        &self.0
    }

    /// For [`Record::all`].
    #[inline]
    pub fn packed(&self) -> &[u8] {
        &self.0[HEADER.len()..]
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        Record::all(self.packed())
    }

    pub fn at_apex(&self) -> impl Iterator<Item = Record<'_>> {
        let length = self.iter().next().map_or(0, |first| first.owner.len());
        self.iter().take_while(move |record| record.owner.len() == length)
    }

    pub fn soa_record(&self) -> Record<'_> {
        self.at_apex().find(|record| record.kind == kind::SOA).expect("it was seen when they were read")
    }

    pub fn soa(&self) -> Soa {
        Soa::of(self.soa_record().data).expect("its data was checked")
    }

    /// Whoever has made it has signed it.
    pub fn is_signed(&self) -> bool {
        self.at_apex().any(|record| record.kind == kind::RRSIG)
    }

    #[must_use]
    pub fn with_serial(&self, serial: u32) -> Self {
        let until_soa = self.iter().take_while(|record| record.kind != kind::SOA).chain([self.soa_record()]);
        let (end, mut bytes) =
            (HEADER.len() + until_soa.map(|record| record.packed_length()).sum::<usize>(), self.0.to_vec());
        bytes[end - 20..end - 16].copy_from_slice(&serial.to_be_bytes());
        Self(bytes.into())
    }
}
