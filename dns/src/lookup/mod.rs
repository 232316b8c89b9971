//! Answering one question from the catalog.

mod sets;
mod steered;

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use selvedge_model::report::Metric;
use selvedge_telemetry::Meter;
use selvedge_zone::{Draft, Record, kind, name};

use crate::catalog::Hosted;
use crate::overlay::{Overlay, Target};
use crate::query::Query;
use crate::reply::{AUTHORITATIVE, Code, Reply, Section};
use crate::zone::{Found, Zone, has, of_kind};
use crate::{Dns, STEERED_TTL};

const MAX_ALIASES: usize = 16;

pub(crate) struct Lookup<'a, 'r> {
    dns: &'a Dns,
    reply: &'a mut Reply<'r>,
    kind: u16,
    client: IpAddr,
    wants_signatures: bool,
    knows_compact_denial: bool,
    /// The length of the prefix of the client's address that the answer depends on.
    pub scope: u8,
    /// Tells what the answer was made from.
    pub subject: usize,
    /// In a zone that came signed, for the authority section.
    proofs: Vec<Range<usize>>,
    is_counted: bool,
}

/// A name in a zone, or one that is a zone by itself.
#[derive(Clone, Copy)]
struct Place<'a> {
    hosted: Option<(&'a Hosted, &'a Zone)>,
    name: &'a [u8],
    found: Found<'a, 'a>,
    records: &'a [u8],
    overlay: Overlay<'a>,
}

impl<'a, 'r> Lookup<'a, 'r> {
    #[inline]
    pub fn new(dns: &'a Dns, query: &Query<'_>, from: IpAddr, reply: &'a mut Reply<'r>) -> Self {
        let (edns, proofs) = (query.edns.as_ref(), Vec::new());
        let (wants_signatures, knows_compact_denial) =
            edns.map_or((false, false), |edns| (edns.wants_signatures, edns.knows_compact_denial));
        let client = edns.and_then(|edns| edns.subnet?.address).unwrap_or(from);
        Self {
            dns,
            reply,
            kind: query.kind,
            client,
            wants_signatures,
            knows_compact_denial,
            scope: 0,
            subject: 0,
            is_counted: false,
            proofs,
        }
    }

    /// `name` is in lower case.
    #[inline]
    pub fn run(&mut self, name: &[u8]) -> Code {
        let (dns, zones) = (self.dns, self.dns.catalog.zones.guard());
        // The parent has a zone's DS records.
        let parent =
            name::parent(name).filter(|_| self.kind == kind::DS).and_then(|parent| dns.zone_of(parent, &zones));
        let delegates = |zone: &Zone| matches!(zone.find(name, kind::DS), Found::Exact(own) if has(own, kind::NS));
        if let Some(hosted) = parent.filter(|hosted| hosted.signer.is_some())
            && let Some(zone) = hosted.served().filter(|zone| !delegates(zone))
            && let Some(child) = dns.catalog.zones.get(name, &zones).and_then(|child| child.served())
        {
            return self.deny_delegation(hosted, zone, child);
        }
        let parent = parent.filter(|hosted| hosted.served().is_some_and(delegates));
        let hosted = parent.or_else(|| dns.zone_of(name, &zones));
        match (self.kind, hosted) {
            (kind::AXFR, _) | (kind::IXFR, None) => return Code::Refused,
            // Over UDP it gets the SOA record, and then asks over TCP (RFC 1995, 2).
            (kind::IXFR, _) => self.kind = kind::SOA,
            (kind::ANY, _) => {}
            (other, _) if kind::is_meta(other) => {
                return if other == kind::NXNAME { Code::FormErr } else { Code::NotImp };
            }
            _ => {}
        }
        let Some(hosted) = hosted else { return self.lone_host(name) };
        let Some(zone) = hosted.served() else { return Code::ServFail };
        self.reply.bytes[2] |= AUTHORITATIVE;
        let mut followed = Vec::<Vec<u8>>::new();
        let code = loop {
            match self.in_zone(hosted, zone, followed.last().map_or(name, Vec::as_slice)) {
                Ok(code) => break code,
                Err(next) if followed.len() == MAX_ALIASES || next == name || followed.contains(&next) => {
                    break Code::NoError;
                }
                Err(next) if !dns.zone_of(&next, &zones).is_some_and(|other| std::ptr::eq(other, hosted)) => {
                    break Code::NoError;
                }
                Err(next) => followed.push(next),
            }
        };
        self.write_proofs(hosted, zone);
        hosted.meter.iter().for_each(|meter| self.count(meter));
        code
    }

    /// A query counts for the first site that it leads to, or else for its zone's tenant.
    #[inline]
    fn count(&mut self, meter: &Arc<Meter>) {
        if !std::mem::replace(&mut self.is_counted, true) {
            meter.add(Metric::DnsQueries, 1);
        }
    }

    /// A zone within a signed one that has no NS records for it counts as delegated without a key, or it would be bogus.
    fn deny_delegation(&mut self, hosted: &Hosted, zone: &Zone, child: &Zone) -> Code {
        let mut servers = Draft::default();
        of_kind(child.at(&child.apex), kind::NS).for_each(|server| _ = servers.push(server));
        let (records, overlay) = (&servers.into_packed(), Overlay::default());
        self.reply.bytes[2] |= AUTHORITATIVE;
        self.nothing(Place {
            hosted: Some((hosted, zone)),
            name: &child.apex,
            found: Found::Exact(records),
            records,
            overlay,
        })
    }

    fn lone_host(&mut self, name: &[u8]) -> Code {
        let (dns, claims) = (self.dns, self.dns.catalog.claims.guard());
        let overlay = dns.overlay(name, None, &claims);
        if overlay.target.is_none() && overlay.texts().next().is_none() {
            return Code::Refused;
        }
        self.reply.bytes[2] |= AUTHORITATIVE;
        let is_about_itself = matches!(self.kind, kind::SOA | kind::NS | kind::ANY);
        let records = if is_about_itself { dns.catalog.platform.load().lone_host(name) } else { Vec::new() };
        self.answer(Place { hosted: None, name, found: Found::Exact(&records), records: &records, overlay })
            .unwrap_or(Code::NoError)
    }

    /// The error is the name that an alias leads to.
    #[inline]
    fn in_zone(&mut self, hosted: &Hosted, zone: &Zone, name: &[u8]) -> Result<Code, Vec<u8>> {
        let found = zone.find(name, self.kind);
        let mut place = Place { hosted: Some((hosted, zone)), name, found, records: &[], overlay: Overlay::default() };
        match found {
            Found::Delegated(records, cut) => {
                // A referral to ourselves would lead nowhere.
                let ours = &self.dns.catalog.platform.load().name_servers;
                if of_kind(records, kind::NS).any(|server| ours.contains(&server.data.to_ascii_lowercase()))
                    && let code @ Code::NoError = self.lone_host(name)
                {
                    return Ok(code);
                }
                return Ok(self.refer(Place { name: cut, records, found: Found::Exact(records), ..place }));
            }
            Found::Redirected(records, cut) => return self.redirect(name, Place { name: cut, records, ..place }),
            Found::Exact(records) | Found::Wildcard(records, _) => place.records = records,
            Found::Absent(_) => {}
        }
        self.subject = if place.records.is_empty() { zone.apex.as_ptr() } else { place.records.as_ptr() } as usize;
        // A name with an address of its own, in a zone that steers nothing, is the usual case.
        if zone.chain.is_some()
            || (hosted.steered.is_empty()
                && matches!(found, Found::Exact(own) if Record::first(own).is_some_and(|it| it.kind == kind::A)))
        {
            return self.answer(place);
        }
        let (dns, claims) = (self.dns, self.dns.catalog.claims.guard());
        let overlay = dns.overlay(name, Some((hosted, found)), &claims);
        // A challenge makes its name exist, so no wildcard covers that.
        if matches!(found, Found::Wildcard(..)) && overlay.texts().next().is_some() {
            (place.found, place.records) = (Found::Exact(&[]), &[]);
        }
        self.answer(Place { overlay, ..place })
    }

    #[inline]
    fn answer(&mut self, place: Place<'_>) -> Result<Code, Vec<u8>> {
        let Place { records, overlay, .. } = place;
        match overlay.target {
            Some(Target::Sites(site, _)) => self.count(&site.meter),
            Some(Target::Pool(pool)) => self.count(&pool.meter),
            None => {}
        }
        let kind = if self.kind == kind::ANY {
            self.kinds(place).find(|kind| ![kind::RRSIG, kind::NSEC].contains(kind)).unwrap_or(kind::ANY)
        } else {
            self.kind
        };
        let (before, signer) =
            (self.reply.count(Section::Answer), place.hosted.and_then(|(hosted, _)| hosted.signer.as_ref()));
        match (kind, overlay.target, signer) {
            (kind::A | kind::AAAA, Some(target), _) => {
                // With no edge at all, a resolver should try again and not remember that the host has no address.
                let Some((ttl, addresses)) = self.steer(target, kind == kind::AAAA) else { return Ok(Code::ServFail) };
                self.set(Section::Answer, place, kind, ttl, addresses.iter().map(|address| address.as_slice()));
            }
            (kind::CNAME, Some(_), _) => {}
            (kind::HTTPS, Some(target), _) if overlay.is_https_only() && !has(records, kind) => {
                let data = self.service(target);
                self.set(Section::Answer, place, kind, STEERED_TTL, [data.as_slice()].into_iter());
            }
            (kind::TXT, ..) if overlay.texts().next().is_some() && !has(records, kind::CNAME) => {
                self.set(Section::Answer, place, kind, 1, overlay.texts())
            }
            (kind::DNSKEY, _, Some(signer)) if has(records, kind::SOA) => {
                self.set(Section::Answer, place, kind, 3600, signer.keys.iter().map(|key| key.record.as_slice()));
            }
            (kind::NSEC, _, Some(_)) if self.wants_signatures => self.deny(Section::Answer, place),
            _ => self.own_set(Section::Answer, place, kind),
        }
        let mut next = None;
        if self.reply.count(Section::Answer) == before && !self.reply.is_full() {
            next = of_kind(records, kind::CNAME)
                .next()
                .filter(|_| overlay.target.is_none())
                .map(|alias| alias.data.to_ascii_lowercase());
            if next.is_none() {
                return Ok(self.nothing(place));
            }
            self.own_set(Section::Answer, place, kind::CNAME);
        }
        if let Found::Wildcard(..) = place.found {
            self.prove(place, true);
        }
        if kind == kind::NS && next.is_none() {
            self.add_addresses(place, false);
        }
        next.map_or(Ok(Code::NoError), Err)
    }

    fn refer(&mut self, cut: Place<'_>) -> Code {
        self.subject = cut.records.as_ptr() as usize;
        if self.reply.count(Section::Answer) == 0 {
            self.reply.bytes[2] &= !AUTHORITATIVE;
        }
        self.own_set(Section::Authority, Place { hosted: None, ..cut }, kind::NS);
        match cut.hosted.filter(|_| self.wants_signatures) {
            Some((hosted, zone)) if hosted.signer.is_some() || zone.chain.is_some() => {
                match (has(cut.records, kind::DS), &hosted.signer) {
                    (true, _) => self.own_set(Section::Authority, cut, kind::DS),
                    (false, Some(_)) => self.deny(Section::Authority, cut),
                    (false, None) => self.prove(cut, false),
                }
            }
            _ => {}
        }
        self.add_addresses(cut, true);
        Code::NoError
    }

    /// Of the name servers. A referral is of no use without those that are below it (RFC 9471).
    fn add_addresses(&mut self, place: Place<'_>, is_referral: bool) {
        let Some((hosted, zone)) = place.hosted else { return };
        self.write_proofs(hosted, zone);
        let mut servers: Vec<_> =
            of_kind(place.records, kind::NS).map(|server| server.data.to_ascii_lowercase()).collect();
        servers.sort_by_key(|server| !name::is_within(server, place.name));
        for server in servers.iter().filter(|server| !hosted.steered.contains(*server)) {
            let (undo, is_glue) = (self.reply.mark(), !matches!(zone.find(server, kind::A), Found::Exact(_)));
            let own =
                Place { name: server, records: zone.at(server), hosted: place.hosted.filter(|_| !is_glue), ..place };
            [kind::A, kind::AAAA].into_iter().for_each(|kind| self.own_set(Section::Additional, own, kind));
            if !(is_referral && name::is_within(server, place.name)) {
                undo(self.reply);
            }
        }
    }

    /// RFC 6672.
    fn redirect(&mut self, name: &[u8], cut: Place<'_>) -> Result<Code, Vec<u8>> {
        self.subject = cut.records.as_ptr() as usize;
        self.own_set(Section::Answer, cut, kind::DNAME);
        let Some(rule) = of_kind(cut.records, kind::DNAME).next() else { return Ok(Code::ServFail) };
        let next = [&name[..name.len() - cut.name.len()], &rule.data.to_ascii_lowercase()].concat();
        if next.len() > name::MAX_BYTES {
            return Ok(Code::YxDomain);
        }
        self.reply.record(Section::Answer, name, kind::CNAME, rule.ttl, &next);
        if self.kind == kind::CNAME { Ok(Code::NoError) } else { Err(next) }
    }
}
