//! The commands that talk to a control plane.

pub mod activity;
mod api;
mod deploy;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http::{Method, StatusCode};
use selvedge_model::api::{
    ExplainRequest, Explanation, JoinTokenRequest, NewJoinToken, NodeStatus, Purged, Receipt, SiteSummary, Status, Step,
};
use selvedge_model::{Name, Purge};

pub use self::api::Api;
use self::api::{QUICK, Refused, SLOW};
pub use self::deploy::SiteFile;
use crate::arguments::{ClientCommand, ExplainArguments, NodeCommand, PurgeArguments, SiteCommand, Strictness};
use crate::credentials::Credentials;
use crate::diagnostic::say;

pub async fn run(command: ClientCommand) -> Result<()> {
    let connect = || Api::new(Credentials::find()?);
    match command {
        ClientCommand::Status => status(&connect()?).await,
        ClientCommand::Deploy { file, strictness } => {
            let site = SiteFile::read(&file)?;
            let deployed = site.deploy(&connect()?).await?;
            conclude(
                &format!("Deployed version {} of {}", deployed.version, site.spec.name),
                &deployed.receipt,
                strictness,
            )
        }
        ClientCommand::Purge(PurgeArguments { site, url, tag, prefix, all, soft, strictness }) => {
            let (api, purge) = (connect()?, Purge { urls: url, tags: tag, prefixes: prefix, all, soft });
            let request = api.request(Method::POST, format_args!("sites/{site}/purges"), QUICK * 2).json(&purge);
            let purged: Purged = api.send(request).await?;
            conclude(&format!("Applied purge {} of {site}", purged.position.number), &purged.receipt, strictness)
        }
        ClientCommand::Explain(arguments) => explain(&connect()?, arguments).await,
        ClientCommand::Site(SiteCommand::List) => {
            let sites: Vec<SiteSummary> = connect()?.get("sites").await?;
            let row = |site: SiteSummary| [site.name.to_string(), site.version.to_string(), list(&site.hosts)];
            table(["SITE", "VERSION", "HOSTS"], sites.into_iter().map(row));
            Ok(())
        }
        ClientCommand::Site(SiteCommand::Delete { site, strictness }) => {
            let api = connect()?;
            let receipt = api.send(api.request(Method::DELETE, format_args!("sites/{site}"), QUICK * 2)).await?;
            conclude(&format!("Deleted {site}"), &receipt, strictness)
        }
        ClientCommand::Node(NodeCommand::Token { roles, ttl }) => {
            let (api, wanted) = (connect()?, JoinTokenRequest { roles: roles.into_iter().collect(), ttl_seconds: ttl });
            let made: NewJoinToken = api.send(api.request(Method::POST, "join-tokens", QUICK).json(&wanted)).await?;
            say(made.token);
            Ok(())
        }
        ClientCommand::Node(NodeCommand::Wait { name, timeout }) => wait(&connect()?, &name, timeout).await,
    }
}

fn list(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for row in &rows {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.len()))).collect();
        say(cells.join("  ").trim_end());
    }
}

/// Prints a receipt, and fails if it falls short.
pub fn conclude(done: &str, receipt: &Receipt, strictness: Strictness) -> Result<()> {
    say(format!("{done} on {}.", count(receipt.applied.len(), "node")));
    if !receipt.unreachable.is_empty() {
        say(format!("Unreachable, and will catch up on return: {}.", list(&receipt.unreachable)));
    }
    let failures: Vec<_> =
        receipt.failed.iter().map(|failure| format!("{} ({})", failure.node, failure.reason)).collect();
    ensure!(failures.is_empty(), "it is not in force on {}", list(&failures));
    ensure!(!strictness.strict || receipt.unreachable.is_empty(), "it has not reached {}", list(&receipt.unreachable));
    Ok(())
}

async fn status(api: &Api) -> Result<()> {
    let status: Status = api.get("status").await?;
    let row = |NodeStatus { node, waiting_for, report }: &NodeStatus| {
        let counts = report.as_ref().map(|report| report.counts);
        let [requests, hits, errors, queries] = counts.map_or_else(Default::default, |counts| {
            [counts.requests, counts.hits, counts.errors, counts.dns_queries].map(|count| count.to_string())
        });
        let state = waiting_for.as_deref().map_or("ready", |why| why.trim_start_matches("it is ")).to_owned();
        let (name, roles, pop) = (node.name.to_string(), node.roles.to_string(), node.pop.to_string());
        [name, roles, pop, node.link.ip().to_string(), requests, hits, errors, queries, state]
    };
    say(format!(
        "Revision {}, {}, {}.",
        status.revision,
        count(status.sites, "site"),
        count(status.nodes.len(), "node")
    ));
    table(
        ["NODE", "ROLES", "POP", "ADDRESS", "REQUESTS", "HITS", "5XX", "QUERIES", "STATE"],
        status.nodes.iter().map(row),
    );
    let own = status.nodes.iter().find(|listed| listed.node.name == status.node).and_then(|own| own.report.as_ref());
    ensure!(own.is_some_and(|report| report.serving), "the control node's own roles are not serving yet");
    Ok(())
}

async fn explain(api: &Api, ExplainArguments { url, header, from, edge }: ExplainArguments) -> Result<()> {
    let field = |line: &String| {
        let (name, value) =
            line.split_once(':').with_context(|| format!("write the header {line:?} as 'Name: value'"))?;
        anyhow::Ok((name.parse()?, value.parse()?))
    };
    let url = if url.contains("://") { url } else { format!("https://{url}") };
    let asked = ExplainRequest { url, headers: header.iter().map(field).collect::<Result<_>>()?, from, edge };
    let story: Explanation = api.send(api.request(Method::POST, "explanations", SLOW).json(&asked)).await?;
    let row = |step: Step| [format!("{:>8.2}", step.microseconds as f64 / 1000.0), step.node, step.what];
    table(["      MS", "NODE", "STEP"], story.steps.into_iter().map(row));
    say(format!("\nHTTP {}\n{}", story.status, story.headers.join("\n")));
    Ok(())
}

async fn wait(api: &Api, name: &Name, seconds: u32) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    loop {
        let left = deadline.saturating_duration_since(Instant::now()).as_secs_f64().ceil();
        let request = api.request(Method::GET, format_args!("nodes/{name}?wait_seconds={left}"), SLOW);
        let why = match api.send(request).await {
            Ok(NodeStatus { waiting_for: None, .. }) => {
                say(format!("Node {name} is ready."));
                return Ok(());
            }
            Ok(NodeStatus { waiting_for: Some(why), .. }) => why,
            Err(error) if Refused::is(&error, StatusCode::NOT_FOUND) => "it has not joined".to_owned(),
            Err(error) => return Err(error),
        };
        if Instant::now() >= deadline {
            bail!("node {name} is not ready after {}: {why}", count(seconds as usize, "second"));
        }
    }
}
