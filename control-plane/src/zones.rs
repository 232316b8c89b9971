//! Hosted zones: making, changing and deleting them. Their records are in the object store.

use anyhow::{Context, Result};
use bytes::Bytes;
use http::StatusCode;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use selvedge_model::api::{ZoneChanged, ZoneRequest, ZoneStatus};
use selvedge_model::dns::{TransferKey, Zone, ZoneContent};
use selvedge_model::{Digest, Host, Item, Name, Tenant};
use selvedge_zone::{Draft, Records, name, transfer};
use serde_json::Value;

use crate::ControlPlane;
use crate::actor::{Actor, forbidden};
use crate::admission::over_quota;
use crate::patch::patched;
use crate::presence::Goal;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::state::{Transaction, Unavailable};

pub(crate) const ZONES: &str = "v1/zones";
const MAX_SERVERS: usize = 20;

pub(crate) fn location(zone: &Host, object: u64) -> Path {
    format!("{ZONES}/{zone}/{object:x}").into()
}

pub(crate) fn no_zone(zone: &Host) -> Error {
    Error::not_found(format_args!("zone named {zone}"))
}

/// Off the thread that serves the API. Its error is the caller's fault.
pub(crate) async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Outcome<T> {
    tokio::task::spawn_blocking(work)
        .await
        .context("reading records has failed")?
        .map_err(|why| Error::invalid(format!("{why:#}")))
}

pub(crate) fn most_records(tenant: &Tenant) -> usize {
    tenant.settings.quotas.zone_records.map_or(Records::MOST, |most| most as usize)
}

/// What a change has made of a zone.
pub(crate) struct Edit {
    pub zone: Zone,
    pub records: Option<Records>,
    /// For the audit log.
    pub what: String,
}

impl Edit {
    pub fn of(zone: Zone, what: String) -> Outcome<Self> {
        Ok(Self { zone, records: None, what })
    }
}

impl ControlPlane {
    /// Another tenant's is as good as none.
    pub(crate) fn zone(&self, tenant: &Name, zone: &Host) -> Outcome<Zone> {
        self.mirror
            .view()
            .fleet
            .zone(zone.as_str())
            .filter(|own| own.tenant == *tenant)
            .cloned()
            .ok_or_else(|| no_zone(zone))
    }

    pub(crate) async fn zone_bytes(&self, zone: &Host, object: u64) -> Outcome<Bytes> {
        match async { self.plugins.objects.get(&location(zone, object)).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => {
                Err(Error::conflict("the zone has changed meanwhile, so try again"))
            }
            found => Ok(found.map_err(anyhow::Error::from)?),
        }
    }

    pub(crate) async fn records_of(&self, zone: &Zone) -> Outcome<Option<Records>> {
        let Some(ZoneContent { object, digest, .. }) = zone.content else { return Ok(None) };
        let bytes = self.zone_bytes(&zone.name, object).await?;
        let read = move || {
            anyhow::ensure!(Digest::of(&bytes) == digest, "the stored records are damaged: import the zone again");
            Records::from_stored(bytes)
        };
        aside(read).await.map(Some)
    }

    pub(crate) fn name_servers(&self) -> Vec<Vec<u8>> {
        self.mirror.view().fleet.settings.name_servers.iter().map(name::of).collect()
    }

    pub(crate) async fn zone_status(&self, zone: Zone) -> Result<ZoneStatus> {
        let is_secondary = !zone.settings.primaries.is_empty();
        let problem =
            if is_secondary { self.records.get(&records::zone_problem(&zone.name)).await?.value } else { None };
        let (keys, content) = (crate::zone_keys::describe(&zone)?, zone.content.as_ref());
        let (serial, records) = (content.map(|content| content.serial), content.map_or(0, |content| content.records));
        let Zone { name, settings, steered, transfer_key, expires, .. } = zone;
        Ok(ZoneStatus {
            name,
            serial,
            records,
            settings,
            steered,
            transfer_key: transfer_key.map(|key| key.name),
            keys,
            expires,
            problem,
        })
    }

    /// Whether the tenant may have one more zone, and this one.
    pub(crate) async fn claim_zone(
        &self,
        tenant: &Tenant,
        zone: &Host,
        transaction: Transaction,
    ) -> Outcome<Transaction> {
        let (transaction, view) = (self.claiming(transaction).await?, self.mirror.view());
        let others = view.fleet.zones().filter(|other| other.tenant == tenant.name).count();
        if zone.is_wildcard() {
            Err(Error::invalid("a zone's name has no star"))
        } else if !tenant.name.is_operator() && (!view.is_within_domains(&tenant.name, zone) || view.is_reserved(zone))
        {
            Err(forbidden(format!(
                "{zone} is not in one of your domains: prove that it is yours with `selvedge domain add {zone}`"
            )))
        } else if view.fleet.zone(zone.as_str()).is_some() {
            Err(Error::conflict(format!("{zone} is another's zone")))
        } else if let Some(most) = tenant.settings.quotas.zones.filter(|&most| others >= most as usize) {
            Err(over_quota(format_args!("{most} zones")))
        } else {
            Ok(transaction)
        }
    }

    fn check_zone(&self, zone: &Zone) -> Outcome<()> {
        let (settings, guard) = (&zone.settings, self.mirror.view().guard.clone());
        settings
            .primaries
            .iter()
            .chain(&settings.secondaries)
            .try_for_each(|server| guard.check(&zone.tenant, server.0))
            .map_err(Error::invalid)?;
        zone.transfer_key.as_ref().map(transfer::tsig_key).transpose().map_err(Error::invalid)?;
        let came_signed = zone.content.as_ref().is_some_and(|content| content.is_signed);
        let faults = [
            (
                settings.primaries.len().max(settings.secondaries.len()) > MAX_SERVERS,
                "a zone has up to 20 primaries and 20 secondaries",
            ),
            (zone.steered.len() > 10_000, "up to 10,000 of a zone's hosts can be switched to steering"),
            (
                !settings.secondaries.is_empty() && zone.transfer_key.is_none(),
                "secondaries need a key for transfers: set one with `selvedge zone transfer-key`",
            ),
            (
                !settings.secondaries.is_empty() && !zone.keys.is_empty(),
                "a zone that is signed as it is served cannot have secondaries, which would get no signatures",
            ),
            (
                came_signed && !zone.keys.is_empty(),
                "the records have signatures of their own, so the zone cannot have keys here too",
            ),
            (
                came_signed && !zone.steered.is_empty(),
                "the records have signatures of their own, which steered answers would lack",
            ),
        ];
        faults.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, why)| Err(Error::invalid(why)))
    }

    /// `edit` gets the zone as it is, or with `may_create` an empty one if there is none.
    pub(crate) async fn change_zone<F>(
        &self,
        actor: &Actor,
        name: &Host,
        may_create: bool,
        edit: impl Fn(Zone) -> F,
    ) -> Outcome<ZoneChanged>
    where
        F: Future<Output = Outcome<Edit>>,
    {
        let (objects, written) = (&self.plugins.objects, parking_lot::Mutex::new(Vec::new()));
        let plan = || async {
            let ((tenant, transaction), read) = (
                self.read_tenant(&actor.tenant).await?,
                self.records.get(&records::item(&Item::zone_key(name.as_str()))).await?,
            );
            let (transaction, old) = match read.value.clone().map(|item| self.trust.open_item(item)).transpose()? {
                Some(Item::Zone(own)) if own.tenant == actor.tenant => (transaction, own),
                _ if may_create => {
                    (self.claim_zone(&tenant, name, transaction).await?, Zone::new(name.clone(), tenant.name.clone()))
                }
                _ => return Err(no_zone(name)),
            };
            let (mut replaced, Edit { mut zone, records, what }) = (old.content.clone(), edit(old).await?);
            if let Some(records) = records {
                let (stored, object) = (records.stored().clone(), crate::random_number()?);
                Records::check_size(stored.len(), most_records(&tenant)).map_err(Error::invalid)?;
                zone.content = Some(aside(move || Ok(summary(&records, object))).await?);
                self.check_zone(&zone)?;
                written.lock().push(object);
                objects.put(&location(name, object), stored.into()).await.map_err(anyhow::Error::from)?;
            }
            self.check_zone(&zone)?;
            let (kept, replaced) = (
                zone.content.as_ref().map(|it| it.object),
                replaced.take_if(|old| Some(&*old) != zone.content.as_ref()).map(|old| old.object),
            );
            self.put_item(transaction.unless_changed(&read), Item::Zone(zone.clone()))?
                .doing(format!("{what} zone {name}"), (self.zone_status(zone).await?, kept, replaced))
        };
        let outcome = self.change(actor, plan).await;
        // After an outage it is not known whether the last was taken.
        if !matches!(&outcome, Err(Error::Internal(error)) if error.is::<Unavailable>()) {
            let (kept, replaced) = outcome.as_ref().map_or((None, None), |(_, (_, kept, replaced))| (*kept, *replaced));
            for unneeded in written.into_inner().into_iter().filter(|&object| Some(object) != kept).chain(replaced) {
                _ = objects.delete(&location(name, unneeded)).await;
            }
        }
        let (revision, (zone, ..)) = outcome?;
        Ok(ZoneChanged { zone, receipt: self.receipt(Goal { zone: Some(name), ..Goal::loading(revision, &[]) }).await })
    }

    /// An empty one, or a secondary.
    pub(crate) async fn create_zone(&self, actor: &Actor, name: &Host, request: &ZoneRequest) -> Outcome<ZoneChanged> {
        let create = |old: Zone| async move {
            if old != Zone::new(name.clone(), old.tenant.clone()) {
                return Err(Error::Refused(StatusCode::CONFLICT, format!("there is already a zone named {name}")));
            }
            let (zone, mut draft) = (
                Zone { settings: request.settings.clone(), transfer_key: request.transfer_key.clone(), ..old },
                Draft::default(),
            );
            draft.complete(&name::of(name), &self.name_servers())?;
            let records = zone.settings.primaries.is_empty().then(|| draft.finish(&name::of(name))).transpose();
            let records = records.map_err(|_| {
                Error::invalid("the operator has set no name_servers, so import a file that has NS records")
            })?;
            Ok(Edit { zone, records, what: "created".to_owned() })
        };
        let created = self.change_zone(actor, name, true, create).await?;
        if request.settings.primaries.is_empty() { Ok(created) } else { self.refresh_now(&actor.tenant, name).await }
    }

    pub(crate) async fn patch_zone(&self, actor: &Actor, name: &Host, patch: &Value) -> Outcome<ZoneChanged> {
        let edit = |mut zone: Zone| async move {
            zone.settings = patched(&zone.settings, patch)?;
            zone.expires.take_if(|_| zone.settings.primaries.is_empty());
            if zone.content.is_none() && zone.settings.primaries.is_empty() {
                return Err(Error::invalid("the zone has had no transfer, so it needs its primaries"));
            }
            Edit::of(zone, format!("set {patch} for"))
        };
        self.change_zone(actor, name, false, edit).await
    }

    pub(crate) async fn set_transfer_key(
        &self,
        actor: &Actor,
        name: &Host,
        key: Option<TransferKey>,
    ) -> Outcome<ZoneChanged> {
        let what = if key.is_some() { "set the transfer key of" } else { "removed the transfer key of" };
        self.change_zone(actor, name, false, |zone| {
            std::future::ready(Edit::of(Zone { transfer_key: key.clone(), ..zone }, what.to_owned()))
        })
        .await
    }

    pub(crate) async fn steer(&self, actor: &Actor, name: &Host, host: &Host, is_on: bool) -> Outcome<ZoneChanged> {
        let edit = |mut zone: Zone| async move {
            let is_served = self.mirror.view().site_at(host.as_str()).is_some_and(|site| site.tenant == actor.tenant);
            if is_on && !(is_served && host.and_parents().any(|above| above == name.as_str())) {
                return Err(Error::invalid(format!("{host} is not a host of one of your sites that lies in {name}")));
            }
            _ = if is_on { zone.steered.insert(host.clone()) } else { zone.steered.remove(host) };
            Edit::of(zone, format!("switched steering {} for {host} in", if is_on { "on" } else { "off" }))
        };
        self.change_zone(actor, name, false, edit).await
    }

    pub(crate) async fn delete_zone(&self, actor: &Actor, name: &Host) -> Outcome<selvedge_model::api::Receipt> {
        let key = || records::item(&Item::zone_key(name.as_str()));
        let plan = || async {
            let read = self.records.get(&key()).await?;
            let Some(Item::Zone(zone)) =
                read.value.as_ref().filter(|item| matches!(item, Item::Zone(zone) if zone.tenant == actor.tenant))
            else {
                return Err(no_zone(name));
            };
            let transaction = self
                .claiming(Transaction::default().unless_changed(&read))
                .await?
                .delete(key())
                .delete(records::zone_problem(name));
            transaction.doing(format!("deleted zone {name}"), zone.content.as_ref().map(|content| content.object))
        };
        let (revision, object) = self.change(actor, plan).await?;
        if let Some(object) = object {
            _ = self.plugins.objects.delete(&location(name, object)).await;
        }
        Ok(self.applied(revision).await)
    }
}

fn summary(records: &Records, object: u64) -> ZoneContent {
    let (count, longest_ttl) =
        records.iter().fold((0, records.soa().minimum), |(count, ttl), record| (count + 1, ttl.max(record.ttl)));
    ZoneContent {
        object,
        digest: Digest::of(records.stored()),
        serial: records.soa().serial,
        records: count,
        longest_ttl,
        is_signed: records.is_signed(),
    }
}
