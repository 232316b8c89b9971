//! Asks nodes what only they know: one request's story, and what a site's plugins have done.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use selvedge_link::Channel;
use selvedge_link::calls::{Call, Explain, SILENCE};
use selvedge_model::api::{DnsExplanation, ExplainRequest, Explanation, PluginActivity, Step};
use selvedge_model::{Node, Role, SiteId};
use serde::de::DeserializeOwned;
use url::{Position, Url};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};

impl ControlPlane {
    pub(crate) async fn explain(&self, actor: &Actor, mut request: ExplainRequest) -> Outcome<Explanation> {
        let url = Url::parse(&request.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::invalid("give a whole URL, like https://www.example.com/page"))?;
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        request.url = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        // Another tenant's site is as good as none.
        if !self
            .mirror
            .view()
            .site_at(host)
            .is_some_and(|site| site.tenant == actor.tenant && actor.may_touch(&site.name))
        {
            return Err(Error::not_found(format_args!("site of yours with the host {host}")));
        }
        let (mut steps, mut named) = (Vec::new(), Vec::<IpAddr>::new());
        if let Some(dns) = self.serving(Role::Dns).first() {
            let question = Explain::Steering(host.to_owned(), request.from.unwrap_or([192, 0, 2, 1].into()));
            named = self.ask::<DnsExplanation>(dns, &question).await?.addresses;
            let addresses: Vec<_> = named.iter().map(IpAddr::to_string).collect();
            let what = format!(
                "DNS answers {host} with {}",
                if named.is_empty() { "no address".to_owned() } else { addresses.join(", ") }
            );
            steps.push(Step { microseconds: 0, node: dns.name.to_string(), what });
        }
        let nodes = self.serving(Role::Edge);
        let edges = nodes.iter().filter(|node| request.edge.as_ref().is_none_or(|name| *name == node.name));
        let edge = edges.min_by_key(|edge| !edge.public.iter().any(|address| named.contains(address)));
        let edge = edge.ok_or_else(|| Error::not_found("such edge that is serving"))?;
        let mut explanation: Explanation = self.ask(edge, &Explain::Edge(request)).await?;
        explanation.steps.splice(..0, steps);
        Ok(explanation)
    }

    pub(crate) async fn plugin_activity(&self, site: &SiteId) -> Outcome<PluginActivity> {
        self.live_site(site).await?;
        let edges: Vec<_> = self
            .mirror
            .view()
            .fleet
            .nodes
            .values()
            .filter(|node| node.roles.has(Role::Edge) || node.roles.has(Role::Store))
            .cloned()
            .collect();
        let (question, mut all) = (Explain::Plugins(site.clone()), PluginActivity::default());
        let answers =
            edges.iter().map(|edge| tokio::time::timeout(SILENCE, self.ask::<PluginActivity>(edge, &question)));
        for (edge, answer) in edges.iter().zip(join_all(answers).await) {
            let Ok(Ok(PluginActivity { log, counters, .. })) = answer else {
                all.unreachable.push(edge.name.clone());
                continue;
            };
            all.log.extend(log);
            for (plugin, counters) in &counters {
                counters.iter().for_each(|(name, amount)| all.count(plugin, name, *amount));
            }
        }
        all.log.sort_by_key(|line| line.milliseconds);
        Ok(all)
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, node: &Node, question: &Explain) -> Outcome<T> {
        let asking = async { Channel::to_node(self.tls.get()?, node).ask(Call::Explain, question).await.ok() };
        let answer = tokio::time::timeout(Duration::from_secs(100), asking).await.ok().flatten();
        answer.ok_or_else(|| {
            Error::Refused(StatusCode::SERVICE_UNAVAILABLE, format!("node {} did not answer", node.name))
        })
    }
}
