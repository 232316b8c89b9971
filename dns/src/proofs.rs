//! Proofs of absence in a zone that came signed, from its own NSEC or NSEC3 records.

use std::ops::Range;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY as SHA1, digest};
use selvedge_zone::{Records, kind, name};

use crate::zone::{Found, by_name, has};

/// Validators take a zone with more for an unsigned one (RFC 9276, 3.2).
const MAX_ITERATIONS: u16 = 150;

pub(crate) struct Chain {
    /// For NSEC3: the iterations and the salt.
    hashing: Option<(u16, Vec<u8>)>,
    /// In order, each with the place of its records.
    links: Vec<(Vec<u8>, Range<usize>)>,
}

impl Chain {
    pub fn of(records: &Records) -> Option<Self> {
        records.is_signed().then_some(())?;
        let parameters = records.at_apex().find(|record| record.kind == kind::NSEC3PARAM).map(|record| record.data);
        let hashing =
            parameters.map(|data| (u16::from_be_bytes([data[2], data[3]]).min(MAX_ITERATIONS), data[5..].to_vec()));
        let mut chain = Self { hashing, links: Vec::new() };
        let wanted = chain.kind();
        for (start, own) in by_name(records.packed()).filter(|(_, own)| has(own, wanted)) {
            let (owner, mut key) = (name::first(own)?, Vec::new());
            if wanted == kind::NSEC {
                name::sort_key(owner, &mut key)
            } else {
                key = name::labels(owner).next()?.to_ascii_uppercase()
            }
            chain.links.push((key, start..start + own.len()));
        }
        Some(chain)
    }

    pub fn kind(&self) -> u16 {
        if self.hashing.is_some() { kind::NSEC3 } else { kind::NSEC }
    }

    /// The link that is the name's or spans it, and whether it is its own.
    fn link(&self, name: &[u8]) -> Option<(Range<usize>, bool)> {
        let mut key = Vec::new();
        match &self.hashing {
            None => name::sort_key(name, &mut key),
            Some((iterations, salt)) => {
                let hash = (0..=*iterations).fold(name.to_vec(), |input, _| {
                    digest(&SHA1, &[&input, salt.as_slice()].concat()).as_ref().to_vec()
                });
                key = domain::utils::base32::encode_string_hex(&hash).to_ascii_uppercase().into();
            }
        }
        let before = self.links.partition_point(|(own, _)| *own <= key).checked_sub(1);
        before.map_or(self.links.last(), |at| self.links.get(at)).map(|(own, place)| (place.clone(), *own == key))
    }

    /// The places of the records that show why `name` has been answered as it has (RFC 4035, 3.1.3; RFC 5155, 7.2).
    pub fn proof(&self, name: &[u8], found: Found<'_, '_>, has_answer: bool) -> Vec<Range<usize>> {
        let is_hashed = self.hashing.is_some();
        let (closest, denies_wildcard) = match found {
            Found::Wildcard(_, closest) | Found::Absent(closest) => (closest, !has_answer),
            // With opt-out, a name that exists may have no link.
            _ => (
                name::and_parents(name)
                    .find(|above| !is_hashed || self.link(above).is_none_or(|(_, is_own)| is_own))
                    .unwrap_or(name),
                false,
            ),
        };
        let next_closer = name::and_parents(name).take_while(|above| above.len() > closest.len()).last();
        let wildcard = name::child(b"*", closest).filter(|_| denies_wildcard);
        let names = [
            Some(closest).filter(|_| next_closer.is_none() || (is_hashed && !has_answer)),
            next_closer,
            wildcard.as_deref(),
        ];
        names.into_iter().flatten().filter_map(|name| Some(self.link(name)?.0)).collect()
    }
}
