//! Previews: a version at an address of its own that nobody can guess, for a while.

use std::sync::Arc;

use selvedge_model::api::{Preview, PreviewRequest, Previewed};
use selvedge_model::rollout::Branch;
use selvedge_model::{Host, Name, SiteId, SiteVersion, now};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::records::{self, LiveSite};
use crate::state::Transaction;

const MAX_SECONDS: u32 = 30 * 86_400;

fn preview(version: &SiteVersion) -> Option<Preview> {
    let Some(Branch::Preview { label, host, expires }) = version.branch.clone() else { return None };
    Some(Preview { label, host, expires })
}

impl ControlPlane {
    pub(crate) async fn create_preview(
        &self,
        actor: &Actor,
        site: &SiteId,
        request: PreviewRequest,
    ) -> Outcome<Previewed> {
        let PreviewRequest { site: spec, ttl_seconds } = request;
        if !(1..=MAX_SECONDS).contains(&ttl_seconds) {
            return Err(Error::invalid("a preview lasts from one second to 30 days"));
        }
        self.admit(site, &spec).await?;
        let plan = || async {
            let label: Name = hex::encode(crate::random::<10>()?).parse().map_err(Error::invalid)?;
            let host = format!(
                "{:.40}-{label}.{}",
                site.name.as_str().replace('_', "-").trim_matches('-'),
                self.settings().preview_domain
            );
            let (host, id): (Host, _) =
                (host.trim_start_matches('-').parse().map_err(Error::invalid)?, site.with_branch(Some(label.clone())));
            let (transaction, expires) =
                (self.make_room(actor, &id, None, &spec).await?, now() + i64::from(ttl_seconds));
            let mut version = SiteVersion::first(site.tenant.clone(), crate::random_number()?, spec.clone());
            version.branch = Some(Branch::Preview { label: label.clone(), host: host.clone(), expires });
            let (certificate, version) =
                (Some(self.trust.issue_site(&version)?), Arc::new(self.trust.seal_secrets(version)?));
            let transaction =
                transaction.put(&records::site(&id), &LiveSite { version, certificate, newest: 1, trial: None })?;
            transaction.doing(format!("made a preview of site {}", site.name), Preview { label, host, expires })
        };
        let (revision, preview) = self.change(actor, plan).await?;
        let receipt = self.loaded(revision, &[(&site.with_branch(Some(preview.label.clone())), 1)]).await;
        Ok(Previewed { preview, receipt })
    }

    pub(crate) fn previews(&self, site: &SiteId) -> Vec<Preview> {
        self.mirror.view().fleet.branches_of(site).filter_map(|(_, deployment)| preview(&deployment.site)).collect()
    }

    pub(crate) async fn delete_preview(&self, actor: &Actor, id: &SiteId) -> Outcome<Previewed> {
        let plan = || async {
            let read = self.records.get(&records::site(id)).await?;
            let preview = read
                .value
                .as_ref()
                .and_then(|live| preview(&live.version))
                .ok_or_else(|| Error::not_found("such preview"))?;
            let what = format!(
                "{} a preview of site {}",
                if preview.expires <= now() { "cleared away" } else { "deleted" },
                id.name
            );
            self.claiming(Transaction::default().unless_changed(&read)).await?.retire(id).doing(what, preview)
        };
        let (revision, preview) = self.change(actor, plan).await?;
        Ok(Previewed { preview, receipt: self.applied(revision).await })
    }

    pub(crate) async fn clear_expired_previews(&self) -> Outcome<()> {
        let expired: Vec<_> = {
            let view = self.mirror.view();
            let is_over = |id: &&SiteId| {
                view.fleet.sites.get(id).and_then(|it| preview(&it.site)).is_some_and(|it| it.expires <= now())
            };
            view.branches.iter().filter(is_over).cloned().collect()
        };
        for id in expired {
            self.delete_preview(&Actor::system(&self.tenant(&id.tenant)?), &id).await?;
        }
        Ok(())
    }
}
