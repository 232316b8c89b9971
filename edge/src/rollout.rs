//! A site version's part in a preview or a canary.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, StatusCode};
use selvedge_cache::Outcome;
use selvedge_model::rollout::{Branch, Tally, Trial, TrialReport};
use selvedge_model::{Counts, Deployment, SiteId, now};
use selvedge_net::{Refusal, Response};
use selvedge_origin_shield::Counters;
use selvedge_plugin_host::{Host, Visit};

use crate::Edge;
use crate::site::Site;

const ROBOTS: HeaderName = HeaderName::from_static("x-robots-tag");

pub(crate) enum Part {
    Preview {
        stands_for: HeaderValue,
        expires: i64,
    },
    /// The site's own version, or its canary.
    Trial {
        trial: Trial,
        id: SiteId,
        other: SiteId,
        counters: Counters,
        earlier_traps: u64,
    },
}

impl Part {
    pub fn of(Deployment { site, trial, .. }: &Deployment, plugins: &Host) -> Option<Self> {
        if let Some(Branch::Preview { expires, .. }) = site.branch {
            return Some(Self::Preview { stands_for: site.spec.a_host().try_into().ok()?, expires });
        }
        let (trial, id) = (trial.clone()?, site.id());
        let other = if id.branch.is_some() { id.with_branch(None) } else { id.canary() };
        Some(Self::Trial { trial, earlier_traps: plugins.failures(&id), id, other, counters: Counters::default() })
    }

    /// The other version of a site that is on trial.
    pub fn other(&self, edge: &Edge) -> Option<Arc<Site>> {
        if let Self::Trial { other, .. } = self { edge.sites.get(other) } else { None }
    }

    /// The canary, if the visitor is one of its own. To a preview, the request is then one for the site's real host.
    pub fn receive(&self, edge: &Edge, visit: &mut Visit) -> Result<Option<Arc<Site>>, Refusal> {
        match self {
            Self::Preview { expires, .. } if now() >= *expires => {
                Err(Refusal::new(StatusCode::NOT_FOUND, "This preview has expired."))
            }
            Self::Preview { stands_for, .. } => {
                visit.authority = stands_for.clone();
                Ok(None)
            }
            Self::Trial { trial, .. } => {
                let canary = self.other(edge).filter(|_| trial.takes(visit.client, &edge.place.pop));
                Ok(canary.filter(|canary| canary.upstreams.version.number == trial.version))
            }
        }
    }

    pub fn send(&self, response: &mut Response, outcome: Outcome) {
        match self {
            Self::Preview { .. } => drop(response.headers_mut().insert(ROBOTS, HeaderValue::from_static("noindex"))),
            Self::Trial { counters, .. } => counters.count(outcome, response.status()),
        }
    }

    pub fn report(&self, plugins: &Host) -> Option<TrialReport> {
        let (Self::Trial { trial, id, counters, earlier_traps, .. }, mut counts) = (self, Counts::default()) else {
            return None;
        };
        counters.add_to(&mut counts);
        let tally = Tally {
            requests: counts.requests,
            errors: counts.errors,
            traps: plugins.failures(id).saturating_sub(*earlier_traps),
        };
        Some(TrialReport { site: id.clone(), trial: trial.version, tally })
    }
}
