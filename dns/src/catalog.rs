//! All that this node answers for: zones, and the names that sites and challenges lay over them or beside them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ahash::RandomState;
use anyhow::{Result, anyhow};
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use selvedge_model::rendezvous::Point;
use selvedge_model::{SiteId, dns};
use selvedge_telemetry::Meter;
use selvedge_zone::{Draft, Record, Records, kind, name};

use crate::pools::Pool;
use crate::signer::Signer;
use crate::zone::Zone;

type Map<T> = papaya::HashMap<Box<[u8]>, T, RandomState>;

pub(crate) struct Hosted {
    /// Without it, the zone cannot be served.
    pub zone: Option<Arc<Zone>>,
    pub about: Option<dns::Zone>,
    pub steered: HashSet<Vec<u8>, RandomState>,
    pub signer: Option<Signer>,
    pub is_platform: bool,
    pub meter: Option<Arc<Meter>>,
}

impl Hosted {
    pub fn new(zone: Option<Arc<Zone>>, about: Option<dns::Zone>) -> Result<Self> {
        let steered = about.iter().flat_map(|about| &about.steered).map(name::of).collect();
        let keys = about
            .as_ref()
            .filter(|_| zone.as_ref().is_some_and(|zone| zone.chain.is_none()))
            .map_or([].as_slice(), |about| &about.keys);
        let meter = about.as_ref().map(|about| Meter::of(&about.tenant));
        Ok(Self { signer: Signer::new(keys)?, meter, zone, about, steered, is_platform: false })
    }

    /// `None` while it has not been loaded, and for a secondary that has expired.
    #[inline]
    pub fn served(&self) -> Option<&Zone> {
        let has_expired =
            self.about.as_ref().and_then(|about| about.expires).is_some_and(|end| selvedge_model::now() >= end);
        self.zone.as_deref().filter(|_| !has_expired)
    }
}

pub(crate) struct Site {
    pub id: SiteId,
    /// Of its name, which is all that a name under the platform domain tells.
    pub point: Point,
    pub is_https_only: bool,
    pub meter: Arc<Meter>,
}

#[derive(Clone)]
pub(crate) enum Claim {
    Site(Arc<Site>),
    Pool(Arc<Pool>),
    /// The data of a TXT record.
    Text(Vec<u8>),
    /// It has a claim below it.
    Above,
}

/// The claims on one name, each with who has made it.
pub(crate) type Claims = Arc<[(Arc<str>, Claim)]>;

/// The domain that the operator has named, and the records that the fleet makes for it.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Platform {
    pub apex: Option<Vec<u8>>,
    pub name_servers: Vec<Vec<u8>>,
    /// Each a name server within the domain, and an address's bytes.
    pub glue: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Default)]
struct Sources {
    zones: BTreeMap<Vec<u8>, Arc<Hosted>>,
    claimed: BTreeMap<Arc<str>, Vec<Vec<u8>>>,
    /// How many claims are below each name.
    below: BTreeMap<Vec<u8>, usize>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub zones: Map<Arc<Hosted>>,
    /// By name in lower case. A site is also here under its own name as one label without an end.
    pub claims: Map<Claims>,
    pub platform: ArcSwap<Platform>,
    sources: Mutex<Sources>,
}

impl Catalog {
    /// Takes the place of all that `claimant` had. A name that it keeps is never missing.
    pub fn claim(&self, claimant: &str, new: Vec<(Vec<u8>, Claim)>) {
        let (Sources { claimed, below, .. }, claims, claimant) =
            (&mut *self.sources.lock(), self.claims.pin(), Arc::<str>::from(claimant));
        let set = |name: &[u8], who: &Arc<str>, claim: Option<Claim>| {
            let others =
                claims.get(name).into_iter().flat_map(|all| all.iter()).filter(|(other, _)| other != who).cloned();
            let all: Claims = claim.map(|claim| (who.clone(), claim)).into_iter().chain(others).collect();
            _ = if all.is_empty() { claims.remove(name) } else { claims.insert(name.into(), all) };
        };
        let (old, names) = (
            claimed.remove(&claimant).unwrap_or_default(),
            new.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>(),
        );
        new.into_iter().for_each(|(name, claim)| set(&name, &claimant, Some(claim)));
        old.iter().filter(|name| !names.contains(name)).for_each(|name| set(name, &claimant, None));
        for (name, step) in names.iter().map(|name| (name, 1)).chain(old.iter().map(|name| (name, -1))) {
            for above in name::and_parents(name).skip(1).filter(|above| above.len() > 1) {
                let count = below.remove(above).unwrap_or(0).saturating_add_signed(step);
                below.extend((count > 0).then(|| (above.to_vec(), count)));
                if count <= 1 {
                    set(above, &Arc::from(""), (count > 0).then_some(Claim::Above));
                }
            }
        }
        claimed.extend((!names.is_empty()).then_some((claimant, names)));
        papaya::Guard::flush(&self.claims.guard());
    }

    /// As it was given, without what the platform domain adds.
    pub fn source(&self, apex: &[u8]) -> Option<Arc<Hosted>> {
        self.sources.lock().zones.get(apex).cloned()
    }

    pub fn set_zone(&self, apex: Vec<u8>, hosted: Option<Hosted>) {
        let sources = &mut self.sources.lock().zones;
        sources.remove(&apex);
        sources.extend(hosted.map(|hosted| (apex.clone(), Arc::new(hosted))));
        self.publish(&apex, sources.get(&apex));
    }

    pub fn set_platform(&self, platform: Platform) {
        let sources = &self.sources.lock().zones;
        if **self.platform.load() != platform {
            let new = platform.apex.clone();
            let old = self.platform.swap(Arc::new(platform));
            old.apex.iter().chain(&new).for_each(|apex| self.publish(apex, sources.get(apex)));
        }
    }

    fn publish(&self, apex: &[u8], source: Option<&Arc<Hosted>>) {
        let platform = self.platform.load();
        let made = (platform.apex.as_deref() == Some(apex)).then(|| platform.zone(apex, source));
        let made = made.and_then(|made| {
            made.inspect_err(|error| tracing::error!("cannot make the platform's zone: {error:#}")).ok()
        });
        match made.map(Arc::new).or(source.cloned()) {
            Some(hosted) => drop(self.zones.pin().insert(apex.into(), hosted)),
            None => drop(self.zones.pin().remove(apex)),
        }
        papaya::Guard::flush(&self.zones.guard());
    }
}

impl Platform {
    /// With the records of a hosted zone of the same name, but for its NS records.
    fn zone(&self, apex: &[u8], source: Option<&Arc<Hosted>>) -> Result<Hosted> {
        let (mut draft, own) = (Draft::default(), source.and_then(|source| source.zone.as_deref()));
        let is_replaced = |record: &Record<'_>| record.kind == kind::NS && record.owner.len() == apex.len();
        own.into_iter()
            .flat_map(|own| own.records.iter())
            .filter(|record| !is_replaced(record))
            .try_for_each(|record| draft.push(record))?;
        for (owner, data) in self.glue.iter().filter(|(server, _)| own.is_none_or(|own| own.at(server).is_empty())) {
            draft.push(Record { owner, kind: if data.len() == 4 { kind::A } else { kind::AAAA }, ttl: 3600, data })?;
        }
        draft.complete(apex, &self.name_servers)?;
        let records: Records = draft.finish(apex).map_err(|flaw| anyhow!(flaw.why))?;
        Ok(Hosted {
            is_platform: true,
            ..Hosted::new(Some(Arc::new(Zone::new(records))), source.and_then(|source| source.about.clone()))?
        })
    }

    /// The records of a host that is in no zone, and so is one by itself.
    pub fn lone_host(&self, host: &[u8]) -> Vec<u8> {
        let numbers = [1, 3600, 600, 86_400, crate::STEERED_TTL].map(u32::to_be_bytes).concat();
        let (soa, mut draft) =
            ([self.name_servers.first().map_or(host, Vec::as_slice), &[0], &numbers].concat(), Draft::default());
        let servers = self.name_servers.iter().map(|server| (kind::NS, 3600, server));
        servers
            .chain([(kind::SOA, crate::STEERED_TTL, &soa)])
            .for_each(|(kind, ttl, data)| _ = draft.push(Record { owner: host, kind, ttl, data }));
        draft.into_packed()
    }
}
