//! Nodes and the fleet's settings.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use http::{Method, StatusCode};
use selvedge_model::api::{JoinTokenRequest, NewJoinToken, NodeStatus, Status};
use selvedge_model::{Name, Settings};
use serde_json::{Value, json};

use super::Client;
use super::api::Refused;
use super::output::{count, table, text};
use super::patch::{patch, say_settings};
use crate::arguments::{NodeCommand, SettingsCommand};
use crate::diagnostic::say;

const HEADING: [&str; 14] = [
    "NODE", "ROLES", "POP", "ADDRESS", "REQUESTS", "HITS", "5XX", "QUERIES", "RATE", "CPU", "WEIGHT", "SOFTWARE",
    "REVISION", "STATE",
];

fn row(NodeStatus { node, waiting_for, report }: &NodeStatus) -> [String; 14] {
    let [revision, rate, requests, hits, errors, queries] = report.as_ref().map_or_else(Default::default, |report| {
        let (counts, rate) = (report.counts, report.load.requests_per_second);
        [report.revision, rate, counts.requests, counts.hits, counts.errors, counts.dns_queries]
            .map(|count| count.to_string())
    });
    let (software, cpu) = (
        text(report.as_ref().map(|it| &it.software)),
        text(report.as_ref().map(|it| format!("{}%", it.load.cpu_percent))),
    );
    let state = waiting_for.as_deref().map_or("ready", |why| why.trim_start_matches("it is "));
    let state = if node.settings.drained { format!("drained, {state}") } else { state.to_owned() };
    let (name, roles, pop, address) =
        (node.name.to_string(), node.roles.to_string(), node.pop.to_string(), node.link.ip().to_string());
    [
        name,
        roles,
        pop,
        address,
        requests,
        hits,
        errors,
        queries,
        rate,
        cpu,
        node.weight().to_string(),
        software,
        revision,
        state,
    ]
}

impl Client {
    pub(super) async fn status(&self) -> Result<()> {
        let status: Status = self.api.get("status").await?;
        self.out.show(&status, || {
            say(format!(
                "Revision {}, {}, {}.",
                status.revision,
                count(status.sites, "site"),
                count(status.nodes.len(), "node")
            ));
            table(HEADING, status.nodes.iter().map(row));
        })?;
        let own =
            status.nodes.iter().find(|listed| listed.node.name == status.node).and_then(|own| own.report.as_ref());
        ensure!(status.outage.is_none(), "nothing can be changed: {}", text(status.outage));
        ensure!(own.is_some_and(|report| report.serving), "the control node's own roles are not serving yet");
        Ok(())
    }

    pub(super) async fn node(&self, command: NodeCommand) -> Result<()> {
        let set = async |name: Name, settings: Value, done: &str| {
            let receipt = self.api.call(Method::PATCH, format_args!("nodes/{name}")).json(&settings)?.send().await?;
            self.out.receipt(&format!("{done} {name}, which is known"), &receipt)
        };
        match command {
            NodeCommand::List => self.out.table(&self.api.list("nodes", usize::MAX).await?, HEADING, row),
            NodeCommand::Show { name } => {
                let status: NodeStatus = self.api.get(format_args!("nodes/{name}")).await?;
                self.out.show(&status, || {
                    table(HEADING, [row(&status)].into_iter());
                    say("");
                    say_settings(&status.node.settings);
                })
            }
            NodeCommand::Token { roles, ttl } => {
                let wanted = JoinTokenRequest { roles: roles.into_iter().collect(), ttl_seconds: ttl.map(Into::into) };
                let made: NewJoinToken = self.api.call(Method::POST, "join-tokens").json(&wanted)?.send().await?;
                self.out.line(&made, &made.token)
            }
            NodeCommand::Wait { name, timeout } => self.wait(&name, timeout).await,
            NodeCommand::Drain { name } => set(name, json!({ "drained": true }), "Drained").await,
            NodeCommand::Resume { name } => set(name, json!({ "drained": false }), "Resumed").await,
            NodeCommand::Set { name, settings } => set(name, patch(&settings)?, "Changed").await,
            NodeCommand::Remove { name } => {
                self.out.receipt(&format!("Locked {name} out"), &self.api.delete(format_args!("nodes/{name}")).await?)
            }
        }
    }

    async fn wait(&self, name: &Name, seconds: u32) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(seconds.into());
        loop {
            let left = deadline.saturating_duration_since(Instant::now()).as_secs_f64().ceil();
            let why = match self.api.get(format_args!("nodes/{name}?wait_seconds={left}")).await {
                Ok(NodeStatus { waiting_for: Some(why), .. }) => why,
                Ok(ready) => return self.out.line(&ready, format!("Node {name} is ready.")),
                Err(error) if Refused::is(&error, StatusCode::NOT_FOUND) => "it has not joined".to_owned(),
                Err(error) => return Err(error),
            };
            if Instant::now() >= deadline {
                bail!("node {name} is not ready after {}: {why}", count(seconds as usize, "second"));
            }
        }
    }

    pub(super) async fn settings(&self, command: SettingsCommand) -> Result<()> {
        let settings: Settings = match command {
            SettingsCommand::Show => self.api.get("settings").await?,
            SettingsCommand::Set { settings } => {
                self.api.call(Method::PATCH, "settings").json(&patch(&settings)?)?.send().await?
            }
        };
        self.out.show(&settings, || say_settings(&settings))
    }
}
