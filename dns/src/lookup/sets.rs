//! Writing sets of records with their signatures, and saying that there are none.

use selvedge_zone::{Record, Soa, kind, name};
use smallvec::SmallVec;

use super::{Lookup, Place};
use crate::STEERED_TTL;
use crate::catalog::Hosted;
use crate::overlay::Overlay;
use crate::reply::{Code, Section};
use crate::signer::{nsec, successor};
use crate::zone::{Found, Zone, has, of_kind};

impl Lookup<'_, '_> {
    /// The types that a name has.
    pub(super) fn kinds<'p>(
        &self,
        Place { records, overlay, hosted, .. }: Place<'p>,
    ) -> impl Iterator<Item = u16> + use<'p> {
        let steered = |kind| overlay.target.is_some() && kind != self.kind;
        let made = [
            (kind::A, steered(kind::A)),
            (kind::AAAA, steered(kind::AAAA)),
            (kind::HTTPS, overlay.is_https_only()),
            (kind::TXT, overlay.texts().next().is_some()),
            (kind::DNSKEY, hosted.is_some_and(|(hosted, _)| hosted.signer.is_some()) && has(records, kind::SOA)),
        ];
        let own = Record::all(records)
            .map(|record| record.kind)
            .filter(move |kind| overlay.target.is_none() || ![kind::A, kind::AAAA, kind::CNAME].contains(kind));
        made.into_iter().filter(|(_, is_there)| *is_there).map(|(kind, _)| kind).chain(own)
    }

    /// Writes a set of records, signed if that is wanted.
    #[inline]
    pub(super) fn set<'d>(
        &mut self,
        section: Section,
        place: Place<'_>,
        kind: u16,
        ttl: u32,
        set: impl Iterator<Item = &'d [u8]> + Clone,
    ) {
        set.clone().for_each(|data| self.reply.record(section, place.name, kind, ttl, data));
        let Some((hosted, zone)) =
            place.hosted.filter(|_| self.wants_signatures && !self.reply.is_full() && set.clone().next().is_some())
        else {
            return;
        };
        let mut add = |signature: &[u8]| self.reply.record(section, place.name, kind::RRSIG, ttl, signature);
        match &hosted.signer {
            Some(signer) => {
                signer.sign(&zone.apex, place.name, kind, ttl, set).iter().for_each(|signature| add(signature))
            }
            None => of_kind(place.records, kind::RRSIG)
                .filter(|it| it.data.starts_with(&kind.to_be_bytes()))
                .for_each(|it| add(it.data)),
        }
    }

    /// Records whose TTLs differ get the lowest (RFC 2181, 5.2).
    #[inline]
    pub(super) fn own_set(&mut self, section: Section, place: Place<'_>, kind: u16) {
        let set: SmallVec<[_; 8]> = of_kind(place.records, kind).map(|record| (record.ttl, record.data)).collect();
        self.set(
            section,
            place,
            kind,
            set.iter().map(|(ttl, _)| *ttl).min().unwrap_or(0),
            set.iter().map(|(_, data)| *data),
        );
    }

    fn negative_ttl(apex: &[u8]) -> u32 {
        of_kind(apex, kind::SOA).next().and_then(|soa| Some(soa.ttl.min(Soa::of(soa.data)?.minimum))).unwrap_or(0)
    }

    /// No such name, or none of that type (RFC 2308).
    pub(super) fn nothing(&mut self, place: Place<'_>) -> Code {
        let lone =
            if place.hosted.is_none() { self.dns.catalog.platform.load().lone_host(place.name) } else { Vec::new() };
        let (name, records) =
            place.hosted.map_or((place.name, lone.as_slice()), |(_, zone)| (&zone.apex, zone.at(&zone.apex)));
        // A steered name may soon have an edge of that family.
        let ttl = Self::negative_ttl(records).min(if place.overlay.target.is_some() { STEERED_TTL } else { u32::MAX });
        self.set(
            Section::Authority,
            Place { name, records, ..place },
            kind::SOA,
            ttl,
            of_kind(records, kind::SOA).map(|soa| soa.data),
        );
        self.prove(place, false);
        let is_compact = self.wants_signatures && place.hosted.is_some_and(|(hosted, _)| hosted.signer.is_some());
        if is_compact {
            self.deny(Section::Authority, place);
        }
        if Self::is_absent(place) && (!is_compact || self.knows_compact_denial) {
            Code::NxDomain
        } else {
            Code::NoError
        }
    }

    fn is_absent(place: Place<'_>) -> bool {
        matches!(place.found, Found::Absent(_)) && place.overlay.claims.is_none()
    }

    /// An NSEC record that speaks of this name alone (RFC 9824).
    pub(super) fn deny(&mut self, section: Section, place: Place<'_>) {
        let Some((_, zone)) = place.hosted else { return };
        let is_delegation = has(place.records, kind::NS) && !has(place.records, kind::SOA);
        let kinds = self.kinds(place).filter(|kind| !is_delegation || [kind::NS, kind::DS].contains(kind));
        let kinds = kinds.chain([kind::RRSIG, kind::NSEC]).chain(Self::is_absent(place).then_some(kind::NXNAME));
        let data = nsec(&successor(place.name, &zone.apex, !is_delegation), kinds);
        let ttl = Self::negative_ttl(zone.at(&zone.apex)).min(if place.overlay.target.is_some() {
            STEERED_TTL
        } else {
            u32::MAX
        });
        self.set(section, place, kind::NSEC, ttl, [data.as_slice()].into_iter());
    }

    pub(super) fn prove(&mut self, place: Place<'_>, has_answer: bool) {
        let chain = place.hosted.and_then(|(_, zone)| zone.chain.as_ref()).filter(|_| self.wants_signatures);
        self.proofs.extend(chain.into_iter().flat_map(|chain| chain.proof(place.name, place.found, has_answer)));
    }

    #[inline]
    pub(super) fn write_proofs(&mut self, hosted: &Hosted, zone: &Zone) {
        let Some(chain) = &zone.chain else { return };
        let mut proofs = std::mem::take(&mut self.proofs);
        proofs.sort_by_key(|place| place.start);
        proofs.dedup();
        for records in proofs.into_iter().map(|place| &zone.records.packed()[place]) {
            let name = name::first(records).unwrap_or_default();
            let place = Place {
                hosted: Some((hosted, zone)),
                name,
                found: Found::Exact(records),
                records,
                overlay: Overlay::default(),
            };
            self.own_set(Section::Authority, place, chain.kind());
        }
    }
}
