//! Which tenant may use which names.
//!
//! A name belongs to the tenant with the longest domain at or above it, so a child zone can be another's than its parent.

use http::StatusCode;
use selvedge_model::{Fault, Host, SiteId, SiteSpec, Tenant};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::change::Plan;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::state::Transaction;
use crate::view::View;

const MAX_DOMAINS: usize = 2000;

fn is_within(host: &Host, domain: &Host) -> bool {
    host.and_parents().any(|name| name == domain.as_str())
}

impl View {
    /// The longest domain over a host, and whose it is.
    fn domain_of<'a>(&'a self, host: &'a Host) -> Option<(&'a str, &'a selvedge_model::Name)> {
        host.and_parents().find_map(|name| Some((name, self.domains.get(name)?)))
    }

    pub fn is_within_domains(&self, tenant: &selvedge_model::Name, host: &Host) -> bool {
        self.domain_of(host).is_some_and(|(_, holder)| holder == tenant)
    }

    pub fn is_reserved(&self, host: &Host) -> bool {
        let settings = &self.fleet.settings;
        settings.platform_domain.iter().chain([&settings.preview_domain]).any(|domain| is_within(host, domain))
            || settings.api_host.as_ref() == Some(host)
    }
}

/// Whether the tenant can be given a domain without taking a name from another's site.
pub(crate) fn check_domain(view: &View, tenant: &Tenant, domain: &Host) -> Outcome<()> {
    let is_taken = |(host, owner): (&Host, &selvedge_model::Name)| {
        let stays_theirs = view
            .domain_of(host)
            .is_some_and(|(longest, holder)| longest.len() > domain.as_str().len() && holder == owner);
        // An exact name wins over a wildcard, so the domain's own name would be taken from one.
        *owner != tenant.name && (is_within(host, domain) || host.covers(domain)) && !stays_theirs
    };
    let mut used = view
        .owners
        .iter()
        .map(|(host, site)| (host, &site.tenant))
        .chain(view.fleet.zones().map(|zone| (&zone.name, &zone.tenant)));
    if domain.is_wildcard() {
        Err(Error::invalid("give the domain without a star: it covers all the names below it"))
    } else if tenant.domains.len() > MAX_DOMAINS {
        Err(Error::invalid(format!("a tenant has up to {MAX_DOMAINS} domains")))
    } else if view.is_reserved(domain) || view.domains.get(domain).is_some_and(|holder| *holder != tenant.name) {
        Err(Error::conflict(format!("{domain} is not free")))
    } else if used.any(is_taken) {
        Err(Error::conflict(format!("another tenant has a site in {domain}, or a zone")))
    } else {
        Ok(())
    }
}

/// Whether a site may have its hosts. A preview does not answer at them, so another site may have them too.
pub(crate) fn check_hosts(view: &View, actor: &Actor, id: &SiteId, spec: &SiteSpec) -> Outcome<()> {
    for (pointer, host) in spec.claimed() {
        let refuse = |status, message, help| Err(Error::Site(status, Fault::at(&pointer, message).help(help)));
        let owner = view.owners.get(host).filter(|owner| owner.name != id.name || owner.tenant != id.tenant);
        if !id.tenant.is_operator() && !view.is_within_domains(&id.tenant, host) {
            let help = format!(
                "prove that it is yours with `selvedge domain add {}`",
                host.and_parents().next().unwrap_or_default()
            );
            return refuse(StatusCode::FORBIDDEN, format!("{host} is not in one of your domains"), help);
        } else if view.owners.get(host) == Some(id) || id.branch.is_some() {
            continue;
        } else if let Some(owner) = owner {
            let whose =
                if owner.tenant == id.tenant { format!("the site {}", owner.name) } else { "another site".to_owned() };
            return refuse(
                StatusCode::CONFLICT,
                format!("{host} belongs to {whose}"),
                "remove it there first".to_owned(),
            );
        } else if view.is_reserved(host) {
            return refuse(
                StatusCode::CONFLICT,
                format!("{host} is kept for the API, for previews or as the platform's"),
                "choose another".to_owned(),
            );
        }
        // An exact name wins over a wildcard, so this would take visitors from a site that the asker has no say over.
        let over = Host::wildcard_over(host.as_str()).and_then(|wildcard| view.owners.get(wildcard.as_str()));
        if let Some(over) = over.filter(|over| over.tenant == id.tenant && !actor.may_touch(&over.name)) {
            let message = format!("{host} is served by the site {}, which this token is not for", over.name);
            return refuse(StatusCode::FORBIDDEN, message, "deploy it with a token for all sites".to_owned());
        }
    }
    Ok(())
}

impl ControlPlane {
    /// Brings the mirror up to date with who has which names and how many sites, and has the transaction depend on that.
    pub(crate) async fn claiming(&self, transaction: Transaction) -> Outcome<Transaction> {
        let claims = self.records.get(&records::claims()).await?;
        self.mirror.reach(claims.revision).await?;
        Ok(transaction.unless_changed(&claims).put(&records::claims(), &())?)
    }

    /// An operator grants it. Anyone else has to have proven it.
    pub(crate) async fn add_domain(&self, actor: &Actor, domain: &Host) -> Outcome<Host> {
        let known = self.tenant(&actor.tenant)?;
        if !actor.is_operator() && !known.domains.contains(domain) && !domain.is_wildcard() && !known.name.is_operator()
        {
            let (name, text) = known.proof(domain);
            let found = self.outside.resolver.texts(&name).await;
            if !found.as_ref().is_ok_and(|found| found.iter().any(|record| record.trim_ascii() == text.as_bytes())) {
                let why = if found.is_ok() { "has no such record yet" } else { "cannot be asked for it" };
                let fault = Fault::at("", format!("{domain} is not proven to be yours: DNS {why}"));
                return Err(Error::Site(
                    StatusCode::UNPROCESSABLE_ENTITY,
                    fault.help(format!("add this, then ask again: {name}. TXT \"{text}\"")),
                ));
            }
        }
        let plan = || async {
            let (mut tenant, transaction) = self.read_tenant(&actor.tenant).await?;
            if !tenant.domains.insert(domain.clone()) {
                return Plan::nothing(domain.clone());
            }
            let transaction = self.put_tenant(self.claiming(transaction).await?, &tenant)?;
            check_domain(&self.mirror.view(), &tenant, domain)?;
            transaction.doing(
                format!("{} the domain {domain}", if actor.is_operator() { "granted" } else { "proved" }),
                domain.clone(),
            )
        };
        Ok(self.change(actor, plan).await?.1)
    }

    pub(crate) async fn remove_domain(&self, actor: &Actor, domain: &Host) -> Outcome<Host> {
        let plan = || async {
            let (mut tenant, transaction) = self.read_tenant(&actor.tenant).await?;
            if !tenant.domains.remove(domain) {
                return Err(Error::not_found(format_args!("domain {domain} of yours")));
            }
            let (transaction, view) = (self.claiming(transaction).await?, self.mirror.view());
            let is_orphaned = |host: &&Host| {
                let mut left = host.and_parents().filter(|name| *name != domain.as_str());
                left.find_map(|name| view.domains.get(name)) != Some(&tenant.name)
            };
            if let Some(zone) = view.fleet.zones().find(|zone| zone.tenant == tenant.name && is_orphaned(&&zone.name)) {
                return Err(Error::conflict(format!("you still have the zone {}", zone.name)));
            }
            for (id, deployment) in view.fleet.sites_of(&tenant.name).filter(|(id, _)| id.branch.is_none()) {
                if let Some(host) = deployment.site.names().find(is_orphaned) {
                    return Err(Error::conflict(format!("the site {} still has {host}", id.name)));
                }
            }
            self.put_tenant(transaction, &tenant)?.doing(format!("gave up the domain {domain}"), domain.clone())
        };
        Ok(self.change(actor, plan).await?.1)
    }
}
