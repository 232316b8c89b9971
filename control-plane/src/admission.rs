//! What a site must pass before any version of it is stored.

use std::collections::BTreeSet;

use http::StatusCode;
use selvedge_model::data::Kind;
use selvedge_model::{API_PORT, Fault, Fleet, LINK_PORT, Member, Name, Server, SiteId, SiteSpec, TcpSpec, Tenant};
use selvedge_upstream::{Callee, Forbidden, Guard, Tls};

use crate::ControlPlane;
use crate::actor::{Actor, folder, forbidden};
use crate::domains::check_hosts;
use crate::plugins::not_uploaded;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::state::Transaction;

const MAX_PREVIEWS: usize = 20;

pub(crate) fn over_quota(what: std::fmt::Arguments<'_>) -> Error {
    Error::Refused(StatusCode::FORBIDDEN, format!("that would pass your quota of {what}"))
}

fn check_ports(fleet: &Fleet, tenant: &Tenant, id: &SiteId, spec: &SiteSpec) -> Result<(), Fault> {
    for (name, TcpSpec { port, .. }) in &spec.tcp {
        let others = fleet.sites.iter().filter(|(other, _)| (&other.tenant, &other.name) != (&id.tenant, &id.name));
        let why = if !tenant.name.is_operator() && !tenant.settings.ports.contains(port) {
            "has not been granted to you: the operator can do that"
        } else if [API_PORT, LINK_PORT].contains(port) {
            "is the fleet's own"
        } else if others.flat_map(|(_, other)| other.site.spec.tcp.values()).any(|other| other.port == *port) {
            "is another site's"
        } else {
            continue;
        };
        return Err(Fault::at(format!("/tcp/{name}/port"), format!("port {port} {why}")));
    }
    Ok(())
}

impl ControlPlane {
    /// The checks that depend on no other site, and may take long.
    pub(crate) async fn admit(&self, id: &SiteId, spec: &SiteSpec) -> Outcome<()> {
        if spec.name != id.name {
            return Err(
                Fault::at("/name", format!("the site is named {}, but the path says {}", spec.name, id.name)).into()
            );
        }
        spec.check()?;
        self.check_servers(&id.tenant, spec)?;
        if let Some(name) = spec.logs.as_ref().and_then(|logs| logs.bucket.as_ref())
            && self.mirror.view().fleet.dataset(&id.tenant, &Kind::Bucket.named(name)).is_none()
        {
            return Err(Fault::at("/logs/bucket", format!("there is no bucket {name}"))
                .help(format!("`selvedge bucket create {name}` makes it"))
                .into());
        }
        if let Some((name, _)) = spec.monitors.iter().find(|(_, it)| it.every_seconds < 10 && !id.tenant.is_operator())
        {
            return Err(Fault::at(
                format!("/monitors/{name}/every_seconds"),
                "a monitor runs every 10 seconds at most",
            )
            .into());
        }
        let pops: std::collections::BTreeSet<_> =
            self.mirror.view().fleet.nodes.values().map(|node| node.pop.to_string()).collect();
        for (name, monitor) in &spec.monitors {
            if let Some(pop) = monitor.pops.iter().find(|pop| !pops.contains(pop.as_str())) {
                let fault = Fault::at(format!("/monitors/{name}/pops"), format!("there is no PoP {pop}"));
                return Err(fault.help(format!("there are {}", Vec::from_iter(pops).join(", "))).into());
            }
        }
        let limits = self.settings().plugin_limits;
        for (name, plugin) in &spec.plugins {
            match self.plugins.program(&id.tenant, plugin.wasm, &limits).await {
                Ok(program) => program.check_use(spec, name, plugin, &limits)?,
                Err(Error::Refused(_, why)) => return Err(Fault::at(format!("/plugins/{name}/wasm"), why).into()),
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    /// Nodes check every address as they connect. This only tells the owner sooner.
    fn check_servers(&self, tenant: &Name, spec: &SiteSpec) -> Result<(), Fault> {
        let guard = self.mirror.view().guard.clone();
        let help = match tenant.is_operator() {
            true => "the control plane's --allow-private opens a range",
            false => "the operator can grant you a private range and port",
        };
        let check = |server: &Server, pointer: String| match server
            .address()
            .map(|it| Guard::check(&guard, tenant, (it, server.port).into()))
        {
            Some(Err(forbidden @ Forbidden::Private(_))) => Err(Fault::at(pointer, forbidden.to_string()).help(help)),
            Some(Err(forbidden)) => Err(Fault::at(pointer, forbidden.to_string())),
            _ => Ok(()),
        };
        for (at, url, ca) in spec.called() {
            let within = |fault: Fault| Fault { pointer: format!("{at}{}", fault.pointer), ..fault };
            let callee = Callee::spec(url, ca.as_ref()).map_err(within)?;
            Tls::new(&callee).map_err(within)?;
            check(&callee.servers[0].url, format!("{at}/url"))?;
        }
        for (name, origin) in &spec.origins {
            Tls::new(origin)
                .map_err(|fault| Fault { pointer: format!("/origins/{name}{}", fault.pointer), ..fault })?;
            for (index, Member { url, .. }) in origin.servers.iter().enumerate() {
                check(url, format!("/origins/{name}/servers/{index}"))?;
            }
        }
        for (name, plugin) in &spec.plugins {
            for (index, host) in plugin.hosts.iter().enumerate() {
                check(&host.0, format!("/plugins/{name}/hosts/{index}"))?;
            }
        }
        Ok(())
    }

    /// Through its site, a token that is kept from the tenant's data could otherwise reach all of it.
    fn check_bindings(&self, actor: &Actor, id: &SiteId, new: &SiteSpec) -> Outcome<()> {
        let live = self.mirror.view().fleet.sites.get(&id.with_branch(None)).map(|live| live.site.clone());
        let added = [SiteSpec::bound, SiteSpec::written].into_iter().find_map(|data| {
            (&data(new) - &live.as_ref().map(|live| data(&live.spec)).unwrap_or_default()).pop_first()
        });
        match added.filter(|_| actor.rights.sites.is_some()) {
            Some(name) => {
                Err(forbidden(format!("only a token for all sites can give a site more rights to the {name}")))
            }
            None => Ok(()),
        }
    }

    /// The checks that depend on other sites, with a transaction that holds only while they do. `old` is what `id` runs.
    pub(crate) async fn make_room(
        &self,
        actor: &Actor,
        id: &SiteId,
        old: Option<&SiteSpec>,
        new: &SiteSpec,
    ) -> Outcome<Transaction> {
        let (tenant, transaction) = self.read_tenant(&id.tenant).await?;
        self.check_bindings(actor, id, new)?;
        let components = |spec: &SiteSpec| spec.plugins.values().map(|plugin| plugin.wasm).collect::<BTreeSet<_>>();
        if old.is_some_and(|old| old.has_the_names_of(new) && components(new).is_subset(&components(old))) {
            return Ok(transaction);
        }
        let transaction = self.claiming(transaction).await?;
        // An upload that was not in use may have had to make room since it was checked.
        if let Some(uploads) = self.records.get(&records::uploads(&folder(&tenant.name, tenant.id))).await?.value {
            components(new)
                .into_iter()
                .try_for_each(|digest| uploads.get(&digest).map(drop).ok_or_else(|| not_uploaded(digest)))?;
        }
        let view = self.mirror.view();
        check_hosts(&view, actor, id, new)?;
        check_ports(&view.fleet, &tenant, id, new)?;
        let Tenant { name, settings, .. } = &tenant;
        let others = || view.fleet.sites_of(name).map(|(other, _)| other).filter(|other| *other != id);
        if let Some(most) = settings.quotas.sites.filter(|_| old.is_none() && id.branch.is_none())
            && others().filter(|other| other.branch.is_none()).count() >= most as usize
        {
            return Err(over_quota(format_args!("{most} sites")));
        }
        let is_preview = |id: &SiteId| id.branch.is_some() && *id != id.canary();
        let mut previews = others().filter(|other| is_preview(other) && (other.name == id.name || !name.is_operator()));
        if is_preview(id) && previews.nth(MAX_PREVIEWS - 1).is_some() {
            return Err(Error::conflict(format!("there are {MAX_PREVIEWS} previews already, so delete one first")));
        }
        if let Some(most) = settings.quotas.plugins {
            let count = |all: &mut dyn Iterator<Item = _>| all.collect::<BTreeSet<_>>().len();
            let after = count(&mut view.plugins_of(name, Some(id)).chain(components(new)));
            // Past a quota that has been lowered, a tenant can still replace what it has.
            if after > (most as usize).max(count(&mut view.plugins_of(name, None))) {
                return Err(over_quota(format_args!("{most} plugins")));
            }
        }
        Ok(transaction)
    }
}
