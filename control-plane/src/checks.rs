//! Asks nodes whether a site is ready for its visitors, and why DNS answers as it does.

use std::collections::BTreeMap;
use std::net::IpAddr;

use futures_util::future::join_all;
use selvedge_link::calls::{Checked, Explain};
use selvedge_model::api::{CertificateSource, DnsExplanation, DnsQuestion, Finding, HostCertificate, Readiness};
use selvedge_model::{Holder, Host, Node, Role, SiteId};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};

impl ControlPlane {
    pub(crate) fn serving(&self, role: Role) -> Vec<Node> {
        let is_serving = |node: &&Node| {
            node.roles.has(role) && self.presence.report(&node.name).is_some_and(|report| report.serving)
        };
        self.mirror.view().fleet.nodes.values().filter(is_serving).cloned().collect()
    }

    pub(crate) async fn explain_dns(
        &self,
        actor: &Actor,
        DnsQuestion { host, from }: DnsQuestion,
    ) -> Outcome<DnsExplanation> {
        let is_own = {
            let (view, is_mine) =
                (self.mirror.view(), |site: &SiteId| site.tenant == actor.tenant && actor.may_touch(&site.name));
            let zone = host.and_parents().find_map(|above| view.fleet.zone(above));
            let is_platform_name = |site: &SiteId| {
                view.fleet
                    .settings
                    .platform_domain
                    .as_ref()
                    .is_some_and(|domain| host.as_str() == format!("{}.{domain}", site.name))
            };
            view.site_at(host.as_str()).is_some_and(is_mine)
                || zone.is_some_and(|zone| zone.tenant == actor.tenant && actor.rights.sites.is_none())
                || view.fleet.sites_of(&actor.tenant).any(|(site, _)| is_mine(site) && is_platform_name(site))
        };
        if !is_own && !actor.is_operator() {
            return Err(Error::not_found(format_args!("site or zone of yours with the name {host}")));
        }
        let node =
            self.serving(Role::Dns).into_iter().next().ok_or_else(|| Error::not_found("DNS node that is serving"))?;
        self.ask(&node, &Explain::Steering(host.to_string(), from.to_canonical())).await
    }

    /// From one edge of each PoP.
    pub(crate) async fn check_site(&self, site: &SiteId) -> Outcome<Vec<Finding>> {
        let (certificates, question) =
            (self.certificates(&Holder::Site(site.clone())).await?, Explain::Site(site.clone()));
        let edges: BTreeMap<_, _> = self.serving(Role::Edge).into_iter().map(|edge| (edge.pop.clone(), edge)).collect();
        let all: Vec<_> =
            self.mirror.view().fleet.nodes.values().filter(|node| node.roles.has(Role::Edge)).cloned().collect();
        let pops: BTreeMap<_, _> = all.iter().map(|edge| (&edge.pop, edges.get(&edge.pop))).collect();
        let answers =
            join_all(pops.values().map(async |edge| self.ask::<Checked>((*edge)?, &question).await.ok())).await;
        let mut findings = Vec::new();
        for (&pop, answer) in pops.keys().zip(answers) {
            let mut add =
                |(subject, verdict, detail)| findings.push(Finding { pop: pop.clone(), subject, verdict, detail });
            let Some(Checked { origins, hosts }) = answer else {
                add(("the PoP".to_owned(), Readiness::Bad, "none of its edges answers".to_owned()));
                continue;
            };
            origins.into_iter().for_each(&mut add);
            for (host, has_certificate, addresses) in hosts {
                certificates
                    .iter()
                    .find(|it| it.host == host)
                    .map(|it| certificate(it, has_certificate))
                    .into_iter()
                    .for_each(&mut add);
                add(leads_here(&host, &addresses, &all));
            }
        }
        Ok(findings)
    }
}

fn certificate(it: &HostCertificate, is_at_the_edge: bool) -> (String, Readiness, String) {
    let (verdict, detail) = match (it.source, &it.issuer) {
        (CertificateSource::Fleet, _) | (_, None) => {
            (Readiness::Bad, format!("it has no public one: {}", it.problem.as_deref().unwrap_or("it is on order")))
        }
        _ if !is_at_the_edge => (Readiness::Bad, "the edge does not have it yet".to_owned()),
        (_, Some(issuer)) => (Readiness::Good, format!("from {issuer}")),
    };
    (format!("certificate of {}", it.host), verdict, detail)
}

fn leads_here(host: &Host, addresses: &[IpAddr], edges: &[Node]) -> (String, Readiness, String) {
    let others: Vec<_> =
        addresses.iter().filter(|address| !edges.iter().any(|edge| edge.public.contains(address))).collect();
    let (verdict, detail) = match (addresses, others.is_empty()) {
        ([], _) => (Readiness::Elsewhere, "it has no address".to_owned()),
        (_, true) => (Readiness::Good, "it leads to the edges".to_owned()),
        (_, false) => (Readiness::Elsewhere, format!("it leads to {}", crate::listed(others))),
    };
    (format!("DNS of {host}"), verdict, detail)
}
