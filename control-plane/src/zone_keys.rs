//! A zone's keys for DNSSEC. All of them sign everything, so a rollover adds one, changes the parent's DS record, and
//! removes the other (RFC 6781, 4.1.3).

use anyhow::Result;
use selvedge_model::api::{KeyStatus, ZoneChanged};
use selvedge_model::dns::{Zone, ZoneKey};
use selvedge_model::{Host, now};
use selvedge_zone::keys::Key;
use selvedge_zone::{Record, kind, name};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::zones::Edit;

/// That of the DNSKEY records.
const KEY_TTL: u32 = 3600;

fn ready(zone: &Zone, key: &ZoneKey) -> i64 {
    key.made + i64::from(zone.content.as_ref().map_or(0, |content| content.longest_ttl).max(KEY_TTL))
}

pub(crate) fn describe(zone: &Zone) -> Result<Vec<KeyStatus>> {
    let owner = name::of(&zone.name);
    let line = |kind, data: &[u8]| Record { owner: &owner, kind, ttl: KEY_TTL, data }.to_string().replace('\t', " ");
    let status = |stored: &ZoneKey| {
        let key = Key::open(stored)?;
        Ok(KeyStatus {
            tag: key.tag,
            made: stored.made,
            ready: ready(zone, stored),
            ds: line(kind::DS, &key.delegation(&owner)),
            dnskey: line(kind::DNSKEY, &key.record),
        })
    };
    zone.keys.iter().map(status).collect()
}

impl ControlPlane {
    pub(crate) async fn add_zone_key(&self, actor: &Actor, name: &Host) -> Outcome<ZoneChanged> {
        let edit = |mut zone: Zone| async move {
            if zone.keys.len() >= 2 {
                return Err(Error::conflict("the zone has two keys, so end that rollover first"));
            }
            let taken = describe(&zone)?.pop().map(|other| other.tag);
            let (key, tag) = loop {
                let key = Key::generate()?;
                let tag = Key::open(&key)?.tag;
                if Some(tag) != taken {
                    break (key, tag);
                }
            };
            zone.keys.push(key);
            Edit::of(zone, format!("added the key {tag} to"))
        };
        self.change_zone(actor, name, false, edit).await
    }

    /// Unless it is forced, it refuses what would have validating resolvers refuse the zone.
    pub(crate) async fn remove_zone_key(
        &self,
        actor: &Actor,
        name: &Host,
        tag: u16,
        is_forced: bool,
    ) -> Outcome<ZoneChanged> {
        self.zone(&actor.tenant, name)?;
        let unknown = |_| Error::conflict("DNS cannot be asked for the parent's DS records, so try again, or force it");
        let trusted = if is_forced {
            Vec::new()
        } else {
            self.outside.resolver.delegation_tags(name.as_str()).await.map_err(unknown)?
        };
        let edit = |mut zone: Zone| async {
            let mut keys = describe(&zone)?;
            let at = keys
                .iter()
                .position(|key| key.tag == tag)
                .ok_or_else(|| Error::not_found(format_args!("key with the tag {tag}")))?;
            drop((zone.keys.remove(at), keys.remove(at)));
            match keys.first().filter(|other| trusted.contains(&other.tag)) {
                _ if trusted.contains(&tag) => Err(Error::conflict(
                    "the parent zone still has this key's DS record: have that removed, and wait for its TTL",
                )),
                Some(other) if now() < other.ready => Err(Error::conflict(format!(
                    "resolvers may not know the key {} for {} more seconds",
                    other.tag,
                    other.ready - now()
                ))),
                _ => Edit::of(zone, format!("removed the key {tag} from")),
            }
        };
        self.change_zone(actor, name, false, edit).await
    }
}
