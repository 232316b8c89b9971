//! Making, changing and deleting tenants.

use std::collections::BTreeSet;

use anyhow::Result;
use selvedge_model::api::{TenantRequest, TenantStatus};
use selvedge_model::{Item, Name, Quotas, Tenant, TenantSettings};
use serde_json::Value;

use crate::ControlPlane;
use crate::actor::{Actor, folder};
use crate::domains::check_domain;
use crate::patch::patched;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::state::Transaction;

pub(crate) fn no_tenant(name: &Name) -> Error {
    Error::not_found(format_args!("tenant named {name}"))
}

impl ControlPlane {
    /// As the mirror has it.
    pub(crate) fn tenant(&self, name: &Name) -> Outcome<Tenant> {
        let own = name.is_operator().then(Tenant::operator);
        own.or_else(|| self.mirror.view().fleet.tenant(name).cloned()).ok_or_else(|| no_tenant(name))
    }

    /// As the state has it, with a transaction that depends on that.
    pub(crate) async fn read_tenant(&self, name: &Name) -> Outcome<(Tenant, Transaction)> {
        if name.is_operator() {
            return Ok((Tenant::operator(), Transaction::default()));
        }
        let read = self.records.get(&records::item(&Item::tenant_key(name))).await?;
        let transaction = Transaction::default().unless_changed(&read);
        if let Some(Item::Tenant(tenant)) = read.value { Ok((tenant, transaction)) } else { Err(no_tenant(name)) }
    }

    pub(crate) fn put_tenant(&self, transaction: Transaction, tenant: &Tenant) -> Outcome<Transaction> {
        if tenant.name.is_operator() {
            return Err(Error::invalid(
                "the operator's own tenant has no quotas or domains: its sites may use any host",
            ));
        }
        Ok(self.put_item(transaction, Item::Tenant(tenant.clone()))?)
    }

    pub(crate) async fn create_tenant(
        &self,
        actor: &Actor,
        TenantRequest { name, domains }: TenantRequest,
    ) -> Outcome<Tenant> {
        let settings = TenantSettings { quotas: Quotas::INITIAL, ..TenantSettings::default() };
        let tenant = Tenant { name, id: crate::random_number()?, domains, settings, exhausted: false, is_full: false };
        let plan = || async {
            let (name, key) = (&tenant.name, records::item(&Item::tenant_key(&tenant.name)));
            let transaction = self.claiming(Transaction::default().unless_there(&key)).await?;
            if self.tenant(name).is_ok() || *name == Name::fleet() {
                return Err(Error::conflict(format!("there is already a tenant named {name}")));
            }
            tenant.domains.iter().try_for_each(|domain| check_domain(&self.mirror.view(), &tenant, domain))?;
            let domains = if tenant.domains.is_empty() {
                String::new()
            } else {
                format!(" with {}", crate::listed(&tenant.domains))
            };
            self.put_tenant(transaction, &tenant)?.doing(format!("created tenant {name}{domains}"), tenant.clone())
        };
        let (revision, tenant) = self.change(&actor.within(&Tenant::operator()), plan).await?;
        self.applied(revision).await;
        Ok(tenant)
    }

    pub(crate) async fn patch_tenant(&self, actor: &Actor, name: &Name, patch: &Value) -> Outcome<Tenant> {
        let plan = || async {
            let (mut tenant, transaction) = self.read_tenant(name).await?;
            tenant.settings = patched(&tenant.settings, patch)?;
            tenant.exhausted = self.is_exhausted(&tenant).await?;
            self.put_tenant(transaction, &tenant)?.doing(format!("set {patch} for tenant {name}"), tenant)
        };
        let (revision, tenant) = self.change(&actor.within(&self.tenant(name)?), plan).await?;
        self.applied(revision).await;
        Ok(tenant)
    }

    /// Its tokens are void at once. Its audit log and its transfer stay, under a name that no later tenant has.
    pub(crate) async fn delete_tenant(&self, actor: &Actor, name: &Name) -> Outcome<Tenant> {
        let plan = || async {
            let (tenant, transaction) = self.read_tenant(name).await?;
            let (transaction, folder) = (self.claiming(transaction).await?, folder(name, tenant.id));
            if name.is_operator() {
                return Err(Error::invalid("the operator's own tenant cannot be deleted"));
            } else if let Some(zone) = self.mirror.view().fleet.zones().find(|zone| zone.tenant == *name) {
                return Err(Error::conflict(format!(
                    "{name} still has the zone {}: delete its zones first",
                    zone.name
                )));
            } else if let Some(data) = self.mirror.view().fleet.datasets_of(name).find(|it| !it.is_deleted) {
                return Err(Error::conflict(format!(
                    "{name} still has the {}: delete its data first",
                    data.data_name()
                )));
            } else if let Some((site, _)) = self.mirror.view().fleet.sites_of(name).next() {
                return Err(Error::conflict(format!(
                    "{name} still has the site or preview {}: delete its sites first",
                    site.name
                )));
            }
            let transaction = transaction
                .delete(records::item(&Item::tenant_key(name)))
                .delete_prefix(records::users(&folder).0)
                .delete_prefix(records::deleted_sites(&folder).0);
            transaction
                .delete(records::uploads(&folder))
                .delete(records::purge_pace(name))
                .delete(records::alert_settings().key(&folder))
                .doing(format!("deleted tenant {name}"), tenant)
        };
        let (_, tenant) = self.change(&actor.within(&Tenant::operator()), plan).await?;
        self.clear_tokens(&folder(name, tenant.id), |_| true).await?;
        if self.tenant(name).is_err() {
            self.plugins.delete_all(name).await?;
        }
        Ok(tenant)
    }

    pub(crate) async fn tenant_status(&self, tenant: Tenant) -> Result<TenantStatus> {
        let (sites, plugins) = {
            let view = self.mirror.view();
            let sites = view.fleet.sites_of(&tenant.name).filter(|(id, _)| id.branch.is_none()).count();
            (sites, view.plugins_of(&tenant.name, None).collect::<BTreeSet<_>>().len())
        };
        let uploads =
            self.records.get(&records::uploads(&folder(&tenant.name, tenant.id))).await?.value.unwrap_or_default();
        let (storage_bytes, transfer_bytes) =
            (uploads.values().map(|upload| upload.bytes).sum(), self.transfer(&tenant).await?);
        let data_bytes = self.data_bytes().remove(&tenant.name).unwrap_or(0);
        Ok(TenantStatus { tenant, sites, plugins, storage_bytes, data_bytes, transfer_bytes })
    }
}
