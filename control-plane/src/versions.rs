//! A site's history: listing it, comparing versions, and going back to one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use selvedge_model::api::{Deployed, Difference, VersionSummary};
use selvedge_model::{SiteId, SiteSpec, SiteVersion};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::records;
use crate::sites::{RETAINED_VERSIONS, Terms};

/// Either may be absent. Both have their secrets in the open, and neither text shows them.
fn diff(old: Option<SiteSpec>, mut new: SiteSpec, names: [&str; 2]) -> Result<String> {
    let (mut old, mut known) = (old, Vec::new());
    let mut render = |spec: &mut SiteSpec| {
        for secret in spec.secrets_mut() {
            let text = std::mem::take(&mut secret.0);
            let index = known.iter().position(|seen| *seen == text).unwrap_or(known.len());
            known.extend((index == known.len()).then_some(text));
            secret.0 = format!("(secret {})", index + 1);
        }
        toml::to_string_pretty(spec)
    };
    let (old, new) = (old.as_mut().map(&mut render).transpose()?.unwrap_or_default(), render(&mut new)?);
    let lines = similar::TextDiff::configure().timeout(Duration::from_millis(50)).diff_lines(&old, &new);
    Ok(lines.unified_diff().header(names[0], names[1]).to_string())
}

impl ControlPlane {
    /// With its secrets sealed.
    pub(crate) async fn version(&self, id: &SiteId, number: u64) -> Outcome<Arc<SiteVersion>> {
        let version = self.records.get(&records::version(id, number)).await?.value;
        version.ok_or_else(|| Error::not_found(format_args!("version {number} of a site named {}", id.name)))
    }

    pub(crate) fn unseal(&self, version: Arc<SiteVersion>) -> Result<SiteSpec> {
        Ok(self.trust.open_secrets(Arc::unwrap_or_clone(version))?.spec)
    }

    /// Newest first, from below the number `before`.
    pub(crate) async fn versions(
        &self,
        id: &SiteId,
        before: Option<u64>,
        limit: usize,
    ) -> Outcome<Vec<VersionSummary>> {
        let live = self.live_site(id).await?.1;
        let (live_number, end) = (live.version.number, live.newest() + 1);
        let numbers = (end.saturating_sub(RETAINED_VERSIONS).max(1)..before.map_or(end, |before| before.min(end)))
            .rev()
            .take(limit);
        let read = |number| async move { self.records.get(&records::version(id, number)).await };
        // A site that was made anew does not begin at 1.
        let found = stream::iter(numbers).map(read).buffered(8).try_filter_map(async |read| Ok(read.value));
        let summary = |version: Arc<SiteVersion>| VersionSummary {
            number: version.number,
            is_live: version.number == live_number,
            made: version.made.clone(),
        };
        Ok(found.map_ok(summary).try_collect().await?)
    }

    /// `to` defaults to the live version, and `from` to the one that was live before `to`.
    pub(crate) async fn diff_versions(&self, id: &SiteId, from: Option<u64>, to: Option<u64>) -> Outcome<Difference> {
        let new = match to {
            Some(number) => self.version(id, number).await?,
            None => self.live_site(id).await?.1.version,
        };
        let (from, to) = (from.unwrap_or(predecessor(&new)), new.number);
        let old = if from == 0 { None } else { Some(self.unseal(self.version(id, from).await?)?) };
        Ok(Difference {
            from,
            to: Some(to),
            diff: diff(old, self.unseal(new)?, [&format!("version {from}"), &format!("version {to}")])?,
        })
    }

    pub(crate) async fn diff_with_live(&self, id: &SiteId, spec: SiteSpec) -> Outcome<Difference> {
        let live = self.records.get(&records::site(id)).await?.value.map(|live| live.version);
        let from = live.as_ref().map_or(0, |live| live.number);
        let old = live.map(|live| self.unseal(live)).transpose()?;
        Ok(Difference { from, to: None, diff: diff(old, spec, [&format!("version {from}"), "new"])? })
    }

    /// Deploys an earlier version's site as a new version, if it still passes all checks.
    pub(crate) async fn roll_back(
        &self,
        actor: &Actor,
        id: &SiteId,
        to: Option<u64>,
        terms: Terms,
    ) -> Outcome<Deployed> {
        // The checks may compile plugins, which should not keep the tenant's other writers waiting.
        _ = self.earlier(id, to).await;
        let plan = || async {
            let (live, number, spec) = self.earlier(id, to).await?;
            let note = terms.note.clone().or(format!("back to version {number}").parse().ok());
            let terms = Terms { expected: terms.expected.or(Some(live)), note, dry_run: false };
            self.plan_deploy(actor, id, spec, &terms, &format!("rolled back to version {number} as")).await
        };
        let (revision, version) = self.change(actor, plan).await?;
        Ok(Deployed { version, receipt: self.loaded(revision, &[(id, version)]).await })
    }

    /// The live version's number, and the number and the site of the one to go back to.
    async fn earlier(&self, id: &SiteId, to: Option<u64>) -> Outcome<(u64, u64, SiteSpec)> {
        let live = self.live_site(id).await?.1.version;
        let number = to.or(Some(predecessor(&live)).filter(|&number| number > 0));
        let number = number.ok_or_else(|| Error::conflict("the site has no earlier version"))?;
        let spec = self.unseal(self.version(id, number).await?)?;
        self.admit(id, &spec).await?;
        Ok((live.number, number, spec))
    }
}

/// The version that was live before it, which a canary that failed never was. 0 if there is none.
fn predecessor(version: &SiteVersion) -> u64 {
    version.made.as_ref().map_or(version.number - 1, |made| made.follows.unwrap_or(0))
}
