//! Deploying a site in one of its ways, and looking at and going back in its history.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use http::header::IF_MATCH;
use selvedge_model::api::{
    CanaryRequest, Deployed, Difference, Preview, PreviewRequest, Previewed, RollbackRequest, Rollout, RolloutState,
    VersionSummary,
};
use selvedge_model::rollout::{Audience, Tally};
use selvedge_model::{Name, now};
use serde_json::json;

use super::api::{Call, Refused};
use super::output::{progress, text, time, waiting};
use super::{Client, SiteFile};
use crate::arguments::{
    CanaryCommand, DeployArguments, DiffArguments, PreviewCommand, RollbackArguments, Strictness, Terms,
};
use crate::diagnostic::say;

const FOR_THE_NODES: &str = "Waiting for the nodes";

fn tallies(Rollout { canary, stable, .. }: &Rollout) -> String {
    let one = |tally: &Tally| {
        format!("{} requests, {} errors, {} plugin failures", tally.requests, tally.errors, tally.traps)
    };
    format!("canary: {}; live version: {}", one(canary), one(stable))
}

impl Client {
    fn change(&self, method: Method, path: String, terms: &Terms) -> Result<Call<'_>> {
        let call = self.api.call(method, path).query("note", terms.note.as_ref());
        match terms.if_version {
            Some(number) => call.header(IF_MATCH, &format!("\"{number}\"")),
            None => Ok(call),
        }
    }

    pub(super) async fn deploy(&self, site: &SiteFile, arguments: DeployArguments) -> Result<()> {
        let DeployArguments { terms, dry_run, preview, ttl, canary, watch, min_requests, .. } = arguments;
        let (spec, name) = (site.spec.clone(), &site.spec.name);
        site.upload(&self.api).await?;
        if preview {
            let request = PreviewRequest { site: spec, ttl_seconds: ttl.unwrap_or(86_400) };
            let call = self.api.call(Method::POST, format_args!("sites/{name}/previews")).json(&request)?;
            let made: Previewed = waiting(FOR_THE_NODES, site.send(call)).await?;
            let done = format!(
                "A preview of {name} is at https://{}/ until {},",
                made.preview.host,
                time(made.preview.expires)
            );
            return self.out.conclude(&made, &done, &made.receipt, terms.strictness);
        } else if let Some(audience) = canary {
            let request = CanaryRequest {
                site: spec,
                audience,
                seconds: watch.unwrap_or(60),
                requests: min_requests.unwrap_or(20),
            };
            let call = self.change(Method::POST, format!("sites/{name}/canary"), &terms)?.json(&request)?;
            return self.watch_canary(name, waiting(FOR_THE_NODES, site.send(call)).await?, terms.strictness).await;
        }
        let call = self
            .change(Method::PUT, format!("sites/{name}"), &terms)?
            .query("dry_run", dry_run.then_some(true))
            .json(&spec)?;
        let deployed: Deployed = waiting(FOR_THE_NODES, site.send(call)).await?;
        if dry_run {
            let Difference { diff, .. } = self.compare(site).await?;
            let text = format!("{diff}It passes all checks, and would be version {} of {name}.", deployed.version);
            return self.out.line(&json!({ "version": deployed.version, "diff": diff }), text);
        }
        self.out.conclude(
            &deployed,
            &format!("Deployed version {} of {name}", deployed.version),
            &deployed.receipt,
            terms.strictness,
        )
    }

    /// Fails unless it is promoted.
    async fn watch_canary(&self, site: &Name, mut rollout: Rollout, strictness: Strictness) -> Result<()> {
        let (version, seconds) = (rollout.trial.version, u64::from(rollout.trial.seconds));
        let bar =
            progress(format!("Version {version} on trial"), seconds, "{prefix} {bar:20} {pos}/{len} s, {wide_msg}");
        while rollout.state == RolloutState::Running {
            bar.set_position(seconds.saturating_sub((rollout.trial.ends - now()).max(0) as u64));
            bar.set_message(tallies(&rollout));
            tokio::time::sleep(Duration::from_millis(500)).await;
            rollout = match self.api.get(format_args!("sites/{site}/canary")).await {
                Err(error) if Refused::may_pass(&error) && now() < rollout.trial.ends + 300 => continue,
                found => found.with_context(|| {
                    format!("the outcome is not known, and `selvedge canary status {site}` will tell it")
                })?,
            };
            ensure!(
                rollout.trial.version == version,
                "another canary has followed version {version}: see `selvedge history {site}`"
            );
        }
        drop(bar);
        if rollout.state == RolloutState::RolledBack {
            self.out.show(&rollout, || ())?;
            bail!("version {version} of {site} has been rolled back: {}", text(rollout.reason));
        }
        let done = format!("Promoted version {version} of {site} ({})", tallies(&rollout));
        self.out.conclude(&rollout, &done, &rollout.receipt.clone().unwrap_or_default(), strictness)
    }

    pub(super) async fn canary(&self, command: CanaryCommand) -> Result<()> {
        let rollout: Rollout = match command {
            CanaryCommand::Status { site } => self.api.get(format_args!("sites/{site}/canary")).await?,
            CanaryCommand::Promote { site } => {
                self.api.call(Method::POST, format_args!("sites/{site}/canary/promotion")).send().await?
            }
            CanaryCommand::Stop { site } => self.api.delete(format_args!("sites/{site}/canary")).await?,
        };
        let state = match (rollout.state, &rollout.trial.audience) {
            (RolloutState::Running, Audience::Percent(share)) => {
                format!("is on trial with {share}% of the visitors until {}", time(rollout.trial.ends))
            }
            (RolloutState::Running, Audience::Pop(pop)) => {
                format!("is on trial in {pop} until {}", time(rollout.trial.ends))
            }
            (RolloutState::Promoted, _) => "has been promoted".to_owned(),
            (RolloutState::RolledBack, _) => format!("has been rolled back: {}", text(rollout.reason.as_ref())),
        };
        self.out.line(&rollout, format!("Version {} {state}.\n{}", rollout.trial.version, tallies(&rollout)))
    }

    pub(super) async fn preview(&self, command: PreviewCommand) -> Result<()> {
        match command {
            PreviewCommand::List { site } => {
                let previews: Vec<Preview> = self.api.get(format_args!("sites/{site}/previews")).await?;
                self.out.table(&previews, ["LABEL", "URL", "EXPIRES"], |it| {
                    [it.label.to_string(), format!("https://{}/", it.host), time(it.expires)]
                })
            }
            PreviewCommand::Delete { site, label } => {
                let ended: Previewed = self.api.delete(format_args!("sites/{site}/previews/{label}")).await?;
                self.out.conclude(&ended, "Deleted the preview", &ended.receipt, Strictness::default())
            }
        }
    }

    async fn compare(&self, site: &SiteFile) -> Result<Difference> {
        self.api.call(Method::POST, format_args!("sites/{}/diff", site.spec.name)).json(&site.spec)?.send().await
    }

    pub(super) async fn diff(&self, DiffArguments { target, from, to }: DiffArguments) -> Result<()> {
        // A site's name has no dot and no slash.
        let difference = match target.parse::<Name>() {
            Ok(site) => {
                self.api
                    .call(Method::GET, format_args!("sites/{site}/diff"))
                    .query("from", from)
                    .query("to", to)
                    .send()
                    .await?
            }
            Err(_) if from.or(to).is_some() => bail!("--from and --to go with a site's name, not with a file"),
            Err(_) => self.compare(&SiteFile::read(Path::new(&target))?).await?,
        };
        self.out.show(&difference, || {
            say(if difference.diff.is_empty() { "Nothing differs." } else { difference.diff.trim_end() })
        })
    }

    pub(super) async fn history(&self, site: &Name, limit: usize) -> Result<()> {
        let row = |VersionSummary { number, is_live, made }: &VersionSummary| {
            let [when, by, note] = made
                .as_ref()
                .map_or_else(Default::default, |made| [time(made.time), made.by.clone(), text(made.note.as_ref())]);
            [format!("{number}{}", if *is_live { " (live)" } else { "" }), when, by, note]
        };
        self.out.table(
            &self.api.list(format_args!("sites/{site}/versions"), limit).await?,
            ["VERSION", "TIME", "BY", "NOTE"],
            row,
        )
    }

    pub(super) async fn roll_back(&self, RollbackArguments { site, to, terms }: RollbackArguments) -> Result<()> {
        let call =
            self.change(Method::POST, format!("sites/{site}/rollbacks"), &terms)?.json(&RollbackRequest { to })?;
        let deployed: Deployed = waiting(FOR_THE_NODES, call.send()).await?;
        self.out.conclude(
            &deployed,
            &format!("Rolled {site} back, as version {},", deployed.version),
            &deployed.receipt,
            terms.strictness,
        )
    }
}
