//! What is wrong at this moment.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use selvedge_link::calls::Explain;
use selvedge_model::report::{Account, Alert, AlertKind, AlertSettings, Payer, Runs};
use selvedge_model::{Certificate, Holder, Item, Name, SiteId, SiteSpec, now};

use crate::reports::Vitals;
use crate::{ControlPlane, listed};

const FEWEST_ERRORS: u64 = 10;
/// Longer than a restart takes.
const LOST: Duration = Duration::from_secs(10);
/// How long a server counts as sick after a node has found it so.
const SICK_SECONDS: i64 = 10;

type Settings<'a> = &'a (dyn Fn(&Name) -> AlertSettings + Sync);

fn alert(account: Account, kind: AlertKind, subject: impl ToString, message: String) -> Alert {
    Alert {
        tenant: account.tenant,
        kind,
        site: account.site,
        subject: subject.to_string(),
        message,
        began: now(),
        ended: None,
        problem: None,
    }
}

fn of_site(
    account: &Account,
    spec: &SiteSpec,
    vitals: &Vitals,
    settings: &AlertSettings,
    open: &[&Alert],
) -> Vec<Alert> {
    let (Vitals { requests, errors, health }, site, mut found) = (vitals, &spec.name, Vec::new());
    let mut add = |kind, subject: &str, message| found.push(alert(account.clone(), kind, subject, message));
    if *errors >= FEWEST_ERRORS && errors * 100 >= requests * u64::from(settings.error_percent) {
        add(
            AlertKind::ErrorRate,
            site.as_str(),
            format!("Site {site} has answered {errors} of {requests} requests in a minute with a 5xx status."),
        );
    }
    for (origin, _) in health.iter().flat_map(|health| &health.sick).filter(|(_, time)| **time > now() - SICK_SECONDS) {
        add(AlertKind::Origin, origin, format!("Origin {origin} of site {site} has a server that is not healthy."));
    }
    for (name, monitor) in &spec.monitors {
        let is_recent = |runs: &&Runs| {
            runs.monitor == name.as_str() && runs.last.time > now() - 2 * i64::from(monitor.every_seconds) - 180
        };
        let recent: Vec<_> = health.iter().flat_map(|health| &health.runs).filter(is_recent).collect();
        let is_open = open
            .iter()
            .any(|it| (&it.tenant, &it.site, it.subject.as_str()) == (&account.tenant, &account.site, name.as_str()));
        // One that has begun ends only when its monitor is known to pass.
        let failing: Vec<_> = recent.iter().filter(|runs| runs.last.streak >= if is_open { 1 } else { 2 }).collect();
        if !failing.is_empty() || (is_open && recent.is_empty()) {
            let why = failing.first().and_then(|runs| runs.last.problem.as_deref()).unwrap_or_default();
            add(
                AlertKind::Monitor,
                name.as_str(),
                format!(
                    "Monitor {name} of site {site} fails from {}: {why}.",
                    listed(failing.iter().map(|runs| &runs.pop))
                ),
            );
        }
    }
    found
}

impl ControlPlane {
    pub(super) async fn findings(
        &self,
        settings: Settings<'_>,
        open: impl Iterator<Item = &Alert>,
    ) -> Result<Vec<Alert>> {
        let open: Vec<_> = open.filter(|alert| alert.kind == AlertKind::Monitor).collect();
        let others: Vec<Vec<(Payer, Vitals)>> = self.ask_all(&self.other_controls(), &Explain::Vitals).await;
        let mut sites: BTreeMap<_, _> = open
            .iter()
            .map(|it| (Account { tenant: it.tenant.clone(), site: it.site.clone() }, Vitals::default()))
            .collect();
        let is_current = |((account, id), _): &(Payer, _)| self.tenant(&account.tenant).is_ok_and(|it| it.id == *id);
        for ((account, _), more) in others.into_iter().flatten().chain(self.live.vitals()).filter(is_current) {
            let sum = sites.entry(account).or_default();
            (sum.requests, sum.errors) = (sum.requests + more.requests, sum.errors + more.errors);
            more.health.inspect(|health| sum.health.get_or_insert_default().merge_health(health));
        }
        let mut found = self.quotas_near(settings).await?;
        found.extend(self.certificates_near_their_end(settings));
        let view = self.mirror.view();
        for (account, vitals) in &sites {
            if let Some(live) =
                account.site.clone().and_then(|site| view.fleet.sites.get(&SiteId::new(account.tenant.clone(), site)))
            {
                found.extend(of_site(account, &live.site.spec, vitals, &settings(&account.tenant), &open));
            }
        }
        for node in
            view.fleet.nodes.values().filter(|node| !node.settings.drained && self.presence.silence(&node.name) > LOST)
        {
            found.push(alert(
                (&Name::operator()).into(),
                AlertKind::Node,
                &node.name,
                format!("Node {} in {} is silent.", node.name, node.pop),
            ));
        }
        Ok(found)
    }

    fn certificates_near_their_end(&self, settings: Settings<'_>) -> Vec<Alert> {
        let (view, now, mut found) = (self.mirror.view(), now(), Vec::new());
        // One from ACME is renewed with a third of its life to go, however short that is.
        let all = view
            .fleet
            .items_under("certificate/")
            .filter_map(|item| if let Item::Certificate(it) = item { Some(it) } else { None });
        let near: Vec<_> = all
            .filter(|it| it.is_uploaded || it.expires - now < (it.expires - it.begins) / 4)
            .map(|it| {
                let account: Account =
                    if let Holder::Site(site) = &it.holder { site.into() } else { (&Name::operator()).into() };
                let hosts = view.hosts_of(&it.holder).unwrap_or_default();
                let covers = |other: &Certificate, host: &_| other.names.iter().any(|name| name.covers(host));
                let is_the_last = |host: &&_| {
                    covers(it, *host)
                        && !view
                            .certificates_of(&it.holder)
                            .any(|other| other.expires > it.expires && covers(other, *host))
                };
                (account, hosts.iter().find(is_the_last).cloned(), it.expires)
            })
            .collect();
        drop(view);
        for (account, host, expires) in near {
            if let Some(host) =
                host.filter(|_| expires - now < i64::from(settings(&account.tenant).certificate_days) * 86_400)
            {
                let date = httpdate::fmt_http_date(std::time::UNIX_EPOCH + Duration::from_secs(expires.max(0) as u64));
                found.push(alert(
                    account,
                    AlertKind::Certificate,
                    &host,
                    format!("The certificate of {host} is valid only until {date}."),
                ));
            }
        }
        found
    }

    async fn quotas_near(&self, settings: Settings<'_>) -> Result<Vec<Alert>> {
        let (tenants, data, mut found): (Vec<_>, _, _) =
            (self.mirror.view().fleet.tenants().cloned().collect(), self.data_bytes(), Vec::new());
        for tenant in tenants {
            let (quotas, name) = (tenant.settings.quotas, &tenant.name);
            let transfer = if quotas.transfer_mb.is_some() { self.transfer(&tenant).await? } else { 0 };
            for (quota, most, bytes) in [
                ("transfer_mb", quotas.transfer_mb, transfer),
                ("data_mb", quotas.data_mb, data.get(name).copied().unwrap_or(0)),
            ] {
                if let Some(percent) = most
                    .and_then(|most| (bytes * 100).checked_div(u64::from(most) << 20))
                    .filter(|percent| *percent >= settings(name).quota_percent.into())
                {
                    found.push(alert(
                        name.into(),
                        AlertKind::Quota,
                        quota,
                        format!("Tenant {name} has used {percent}% of its quota {quota}."),
                    ));
                }
            }
        }
        Ok(found)
    }
}
