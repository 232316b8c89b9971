//! Deploying and deleting sites. Each is one transaction, followed by a wait for the nodes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use selvedge_model::api::{Deployed, Receipt};
use selvedge_model::values::Label;
use selvedge_model::{Holder, Item, Made, SiteId, SiteSpec, SiteVersion, now};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::presence::Goal;
use crate::problem::{Error, Outcome};
use crate::records::{self, LiveSite, Read};
use crate::state::{Revision, Transaction};

const APPLY_PATIENCE: Duration = Duration::from_secs(10);
const RENEW_WITHIN_SECONDS: i64 = 90 * 86_400;
/// How many versions a site's history has.
pub(crate) const RETAINED_VERSIONS: u64 = 1000;

/// What a change to a site says besides the site.
#[derive(Clone, Default)]
pub(crate) struct Terms {
    /// The version that must be live, or 0 if the site must not exist.
    pub expected: Option<u64>,
    pub note: Option<Label>,
    pub dry_run: bool,
}

impl Terms {
    pub fn check(&self, live: &Read<LiveSite>) -> Outcome<()> {
        let version = live.value.as_ref().map(|live| &live.version);
        let Some(expected) = self.expected.filter(|&expected| expected != version.map_or(0, |version| version.number))
        else {
            return Ok(());
        };
        let found = version.map_or("the site does not exist".to_owned(), |version| {
            let by = version.made.as_ref().map(|made| format!(" by {}", made.by)).unwrap_or_default();
            format!("version {}{by} is live", version.number)
        });
        let expected = if expected == 0 { "a new site".to_owned() } else { format!("version {expected}") };
        Err(Error::Refused(StatusCode::PRECONDITION_FAILED, format!("{expected} was expected, but {found}")))
    }
}

pub(crate) fn no_site(id: &SiteId) -> Error {
    Error::not_found(format_args!("site named {}", id.name))
}

fn is_due(site: &LiveSite) -> bool {
    site.certificate.as_ref().is_some_and(|certificate| certificate.expires < now() + RENEW_WITHIN_SECONDS)
}

impl Transaction {
    /// Removes what nodes run of a site, a canary or a preview.
    pub(crate) fn retire(self, id: &SiteId) -> Self {
        self.delete(records::site(id))
            .delete(records::last_purge(id))
            .delete(records::data_purged(id))
            .delete_prefix(records::purges(id))
    }
}

impl ControlPlane {
    pub(crate) async fn deploy(&self, actor: &Actor, id: &SiteId, spec: SiteSpec, terms: Terms) -> Outcome<Deployed> {
        self.admit(id, &spec).await?;
        let plan = || self.plan_deploy(actor, id, spec.clone(), &terms, "deployed");
        if terms.dry_run {
            return Ok(Deployed { version: plan().await?.into_outcome(), receipt: Receipt::default() });
        }
        let (revision, version) = self.change(actor, plan).await?;
        Ok(Deployed { version, receipt: self.loaded(revision, &[(id, version)]).await })
    }

    pub(crate) async fn plan_deploy(
        &self,
        actor: &Actor,
        id: &SiteId,
        spec: SiteSpec,
        terms: &Terms,
        verb: &str,
    ) -> Outcome<crate::change::Plan<u64>> {
        let live = self.records.get(&records::site(id)).await?;
        let old = live.value.as_ref();
        let transaction = self.make_room(actor, id, old.map(|old| &old.version.spec), &spec).await?;
        let (transaction, version) = self.next_version(actor, &live, spec, terms, transaction).await?;
        let certificate = match old.filter(|old| old.version.spec.hosts == version.spec.hosts && !is_due(old)) {
            Some(old) => old.certificate.clone(),
            None => (!version.spec.hosts.is_empty()).then(|| self.trust.issue_site(&version)).transpose()?,
        };
        let number = version.number;
        let transaction =
            transaction.put(&records::site(id), &LiveSite { version, certificate, newest: number, trial: None })?;
        transaction.doing(format!("{verb} version {number} of site {}", id.name), number)
    }

    /// Adds a version to a site's history, with its secrets sealed.
    pub(crate) async fn next_version(
        &self,
        actor: &Actor,
        live: &Read<LiveSite>,
        spec: SiteSpec,
        terms: &Terms,
        mut transaction: Transaction,
    ) -> Outcome<(Transaction, Arc<SiteVersion>)> {
        terms.check(live)?;
        let mut version = match &live.value {
            Some(LiveSite { trial: Some(trial), .. }) => {
                let message = format!(
                    "version {} is on trial as a canary: wait for that to end, or run `selvedge canary stop {}`",
                    trial.version, spec.name
                );
                return Err(Error::conflict(message));
            }
            Some(live) => live.version.next(live.newest() + 1, spec),
            None => {
                let deleted = self.records.get(&records::deleted_sites(&actor.folder()).key(&spec.name)).await?;
                transaction = transaction.unless_changed(&deleted);
                SiteVersion {
                    number: deleted.value.unwrap_or(0) + 1,
                    ..SiteVersion::first(actor.tenant.clone(), crate::random_number()?, spec)
                }
            }
        };
        let follows = live.value.as_ref().map(|live| live.version.number);
        version.made = Some(Made { time: now(), by: actor.name(), note: terms.note.clone(), follows });
        let (version, id) = (Arc::new(self.trust.seal_secrets(version.clone())?), version.id());
        let transaction = transaction.unless_changed(live).put(&records::version(&id, version.number), &version)?;
        Ok((transaction.delete(records::version(&id, version.number.saturating_sub(RETAINED_VERSIONS))), version))
    }

    pub(crate) async fn live_site(&self, id: &SiteId) -> Outcome<(Read<LiveSite>, LiveSite)> {
        let read = self.records.get(&records::site(id)).await?;
        let live = read.value.clone().ok_or_else(|| no_site(id))?;
        Ok((read, live))
    }

    /// With its canary, its previews and its certificates.
    pub(crate) async fn delete_site(&self, actor: &Actor, id: &SiteId, terms: Terms) -> Outcome<Receipt> {
        let plan = || async {
            let read = self.records.get(&records::site(id)).await?;
            // A site may have previews before its first deploy.
            if read.value.is_none() && self.previews(id).is_empty() {
                return Err(no_site(id));
            }
            terms.check(&read)?;
            let transaction = (self.claiming(Transaction::default().unless_changed(&read)).await?.retire(id))
                .delete_prefix(records::versions(id))
                .delete(records::rollout(id))
                .delete_prefix(records::item(&Item::certificates_of(&Holder::Site(id.clone()))).0);
            let newest =
                read.value.as_ref().map(|live| (records::deleted_sites(&actor.folder()).key(&id.name), live.newest()));
            let (transaction, view) = (
                newest
                    .into_iter()
                    .try_fold(transaction, |transaction, (key, number)| transaction.put(&key, &number))?,
                self.mirror.view(),
            );
            view.fleet
                .branches_of(id)
                .fold(transaction, |transaction, (branch, _)| transaction.retire(branch))
                .doing(format!("deleted site {}", id.name), ())
        };
        let (revision, ()) = self.change(actor, plan).await?;
        Ok(self.applied(revision).await)
    }

    pub(crate) async fn applied(&self, revision: Revision) -> Receipt {
        self.receipt(Goal { patience: APPLY_PATIENCE, ..Goal::loading(revision, &[]) }).await
    }

    pub(crate) async fn loaded(&self, revision: Revision, loads: &[(&SiteId, u64)]) -> Receipt {
        self.receipt(Goal::loading(revision, loads)).await
    }

    pub(crate) async fn receipt(&self, goal: Goal<'_>) -> Receipt {
        let nodes = self.mirror.view().fleet.nodes.keys().cloned().collect();
        self.presence.receipt(nodes, goal).await
    }

    /// Those from the fleet's own authority.
    pub(crate) async fn renew_fleet_certificates(&self) -> Result<()> {
        let due: Vec<_> = self
            .mirror
            .view()
            .expiries
            .iter()
            .filter(|(_, ends)| **ends < now() + RENEW_WITHIN_SECONDS)
            .map(|(id, _)| id.clone())
            .collect();
        for id in due {
            let read = self.records.get(&records::site(&id)).await?;
            if let Some(live) = read.value.clone().filter(is_due) {
                let renewed = LiveSite { certificate: Some(self.trust.issue_site(&live.version)?), ..live };
                self.records
                    .commit(Transaction::default().unless_changed(&read).put(&records::site(&id), &renewed)?)
                    .await?;
            }
        }
        Ok(())
    }
}
