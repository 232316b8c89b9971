//! Listing, deleting, purging and explaining sites.

use anyhow::{Context, Result, ensure};
use http::Method;
use selvedge_model::api::{ExplainRequest, Explanation, Finding, Purged, Readiness, Receipt, SiteSummary, Step};
use selvedge_model::{Purge, SiteVersion};

use super::Client;
use super::output::{list, table};
use crate::arguments::{ExplainArguments, PurgeArguments, SiteCommand};
use crate::diagnostic::say;

impl Client {
    pub(super) async fn site(&self, command: SiteCommand) -> Result<()> {
        match command {
            SiteCommand::List => {
                let row = |site: &SiteSummary| {
                    let canary = site.canary.map(|number| format!(" (canary: {number})")).unwrap_or_default();
                    [site.name.to_string(), format!("{}{canary}", site.version), list(&site.hosts)]
                };
                self.out.table(&self.api.list("sites", usize::MAX).await?, ["SITE", "VERSION", "HOSTS"], row)
            }
            SiteCommand::Show { site, version } => {
                let path = version.map(|number| format!("/versions/{number}")).unwrap_or_default();
                let shown: SiteVersion = self.api.get(format_args!("sites/{site}{path}")).await?;
                let text = format!(
                    "# Version {}, without its secrets\n{}",
                    shown.number,
                    toml::to_string_pretty(&shown.spec)?
                );
                self.out.line(&shown, text.trim_end())
            }
            SiteCommand::Check { site } => {
                let findings: Vec<Finding> =
                    self.api.call(Method::POST, format_args!("sites/{site}/checks")).send().await?;
                let row = |it: &Finding| {
                    [
                        it.pop.to_string(),
                        it.subject.clone(),
                        format!("{:?}", it.verdict).to_lowercase(),
                        it.detail.clone(),
                    ]
                };
                self.out.table(&findings, ["POP", "SUBJECT", "VERDICT", "DETAIL"], row)?;
                ensure!(
                    !findings.is_empty() && findings.iter().all(|it| it.verdict != Readiness::Bad),
                    "{site} is not ready for visitors"
                );
                Ok(())
            }
            SiteCommand::Delete { site, strictness } => {
                let receipt: Receipt = self.api.delete(format_args!("sites/{site}")).await?;
                self.out.conclude(&receipt, &format!("Deleted {site}"), &receipt, strictness)
            }
        }
    }

    pub(super) async fn purge(
        &self,
        PurgeArguments { site, url, tag, prefix, all, soft, strictness }: PurgeArguments,
    ) -> Result<()> {
        let purge = Purge { urls: url, tags: tag, prefixes: prefix, all, soft };
        let purged: Purged =
            self.api.call(Method::POST, format_args!("sites/{site}/purges")).json(&purge)?.send().await?;
        self.out.conclude(
            &purged,
            &format!("Applied purge {} of {site}", purged.position.number),
            &purged.receipt,
            strictness,
        )
    }

    pub(super) async fn explain(&self, ExplainArguments { url, header, from, edge }: ExplainArguments) -> Result<()> {
        let field = |line: &String| {
            let (name, value) =
                line.split_once(':').with_context(|| format!("write the header {line:?} as 'Name: value'"))?;
            anyhow::Ok((name.parse()?, value.parse()?))
        };
        let url = if url.contains("://") { url } else { format!("https://{url}") };
        let asked = ExplainRequest { url, headers: header.iter().map(field).collect::<Result<_>>()?, from, edge };
        let story: Explanation = self.api.call(Method::POST, "explanations").json(&asked)?.send().await?;
        let row =
            |step: &Step| [format!("{:>8.2}", step.microseconds as f64 / 1000.0), step.node.clone(), step.what.clone()];
        self.out.show(&story, || {
            table(["      MS", "NODE", "STEP"], story.steps.iter().map(row));
            say(format!("\nHTTP {}\n{}", story.status, story.headers.join("\n")));
        })
    }
}
