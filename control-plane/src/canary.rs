//! Canaries. The control plane judges them, so one ends well even if whoever started it has gone.

use std::sync::Arc;

use selvedge_model::api::{CanaryRequest, Rollout, RolloutState};
use selvedge_model::rollout::{Audience, Branch, Trial, Verdict};
use selvedge_model::{Fault, Name, Role, SiteId, SiteVersion, now};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};
use crate::records::{self, LiveSite};
use crate::sites::Terms;
use crate::state::Transaction;

/// How a canary ends: with the reason if it is rolled back.
type Ending = Result<(), String>;

impl ControlPlane {
    pub(crate) async fn start_canary(
        &self,
        actor: &Actor,
        id: &SiteId,
        request: CanaryRequest,
        terms: Terms,
    ) -> Outcome<Rollout> {
        let CanaryRequest { site: spec, audience, seconds, requests } = request;
        let has_edges = |pop: &Name| {
            self.mirror.view().fleet.nodes.values().any(|node| node.pop == *pop && node.roles.has(Role::Edge))
        };
        match &audience {
            _ if !(1..=86_400).contains(&seconds) => {
                return Err(Error::invalid("a canary is watched for one second to a day"));
            }
            Audience::Percent(0 | 101..) => {
                return Err(Error::invalid("a canary gets from 1 to 100 percent of the visitors"));
            }
            Audience::Pop(pop) if !has_edges(pop) => {
                return Err(Error::invalid(format!("no edge is in a PoP named {pop}")));
            }
            _ => self.admit(id, &spec).await?,
        }
        let canary = id.canary();
        let plan = || async {
            let (read, live) = self.live_site(id).await?;
            if !live.version.spec.has_the_names_of(&spec) {
                return Err(Fault::at("/hosts", "a canary has the same hosts as the live version")
                    .help("change those in a deploy of their own")
                    .into());
            }
            let transaction = self.make_room(actor, &canary, None, &spec).await?;
            let (transaction, version) = self.next_version(actor, &read, spec.clone(), &terms, transaction).await?;
            let (newest, ends) = (version.number, now() + 1 + i64::from(seconds));
            let trial = Some(Trial { version: newest, audience: audience.clone(), ends, seconds, requests });
            let version = Arc::new(SiteVersion {
                epoch: crate::random_number()?,
                branch: Some(Branch::Canary),
                ..Arc::unwrap_or_clone(version)
            });
            (transaction
                .put(&records::site(&canary), &LiveSite { version, certificate: None, newest, trial: trial.clone() })?)
            .put(&records::site(id), &LiveSite { newest, trial, ..live })?
            .doing(format!("put version {newest} of site {} on trial", id.name), newest)
        };
        let (revision, version) = self.change(actor, plan).await?;
        let receipt = self.loaded(revision, &[(&canary, version), (id, version)]).await;
        if let Some(failure) = receipt.failed.first() {
            let (system, why) = (
                Actor::system(&self.tenant(&id.tenant)?),
                format!("{} cannot load it: {}", failure.node, failure.reason),
            );
            _ = self.end_canary(&system, id, Some(version), Err(why)).await;
        }
        self.rollout(id).await
    }

    fn running(&self, id: &SiteId, trial: Trial) -> Rollout {
        let [canary, stable] = [&id.canary(), id].map(|site| self.presence.tallies.of(site, trial.version));
        Rollout { trial, state: RolloutState::Running, reason: None, canary, stable, receipt: None }
    }

    /// One that has ended is returned when the nodes have followed.
    pub(crate) async fn rollout(&self, id: &SiteId) -> Outcome<Rollout> {
        let live = self.live_site(id).await?.1;
        if let Some(trial) = live.trial {
            return Ok(self.running(id, trial));
        }
        let ended = self.records.get(&records::rollout(id)).await?;
        let rollout = ended.value.ok_or_else(|| Error::not_found(format_args!("canary of the site {}", id.name)))?;
        let revision = ended.revision.min(self.catch_up().await?);
        Ok(Rollout { receipt: Some(self.loaded(revision, &[(id, live.version.number)]).await), ..rollout })
    }

    /// With a `version`, only if that is still the one on trial.
    pub(crate) async fn end_canary(
        &self,
        actor: &Actor,
        id: &SiteId,
        version: Option<u64>,
        ending: Ending,
    ) -> Outcome<()> {
        let plan = || async {
            let (read, mut live) = self.live_site(id).await?;
            let trial = live.trial.take().filter(|trial| version.is_none_or(|version| version == trial.version));
            let mut rollout =
                self.running(id, trial.ok_or_else(|| Error::conflict("the site has no canary on trial"))?);
            let (number, name) = (rollout.trial.version, &id.name);
            let what = match &ending {
                Ok(()) => {
                    let tried = Arc::unwrap_or_clone(self.version(id, number).await?);
                    (live.version, rollout.state) =
                        (Arc::new(SiteVersion { epoch: live.version.epoch, ..tried }), RolloutState::Promoted);
                    format!("promoted version {number} of site {name}")
                }
                Err(why) => {
                    (rollout.state, rollout.reason) = (RolloutState::RolledBack, Some(why.clone()));
                    format!("rolled back the canary, version {number}, of site {name}: {why}")
                }
            };
            let transaction = self.claiming(Transaction::default().unless_changed(&read)).await?.retire(&id.canary());
            transaction.put(&records::site(id), &live)?.put(&records::rollout(id), &rollout)?.doing(what, ())
        };
        self.change(actor, plan).await.map(drop)
    }

    pub(crate) async fn judge_canaries(&self) -> Outcome<()> {
        let trials: Vec<_> = {
            let view = self.mirror.view();
            view.branches.iter().filter_map(|id| Some((id.clone(), view.fleet.sites.get(id)?.trial.clone()?))).collect()
        };
        // Before every node has been heard from, a canary would seem to have had no requests.
        for (canary, trial) in trials.into_iter().filter(|_| self.presence.has_settled()) {
            let (id, mut unloaded, mut is_loading) = (canary.with_branch(None), None, false);
            self.presence.each_report(|node, report| {
                let failure =
                    report.failed.iter().find(|failure| failure.site == canary && failure.version == trial.version);
                unloaded =
                    unloaded.take().or(failure.map(|failure| format!("{node} cannot load it: {}", failure.reason)));
                is_loading |= report.loading.contains(&canary) && now() < trial.ends + 300;
            });
            let Rollout { trial, canary, stable, .. } = self.running(&id, trial);
            let ending = match unloaded
                .map_or_else(|| trial.judge(canary, stable, if is_loading { 0 } else { now() }), Verdict::RollBack)
            {
                Verdict::Wait => continue,
                Verdict::Promote => Ok(()),
                Verdict::RollBack(why) => Err(why),
            };
            self.end_canary(&Actor::system(&self.tenant(&id.tenant)?), &id, Some(trial.version), ending).await?;
        }
        Ok(())
    }
}
