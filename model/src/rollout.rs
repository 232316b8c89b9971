//! Versions that run beside a site's own: previews and canaries. Each is a site of its own to the nodes, and so has
//! its own cache.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Host, Name, SiteId};
use crate::rendezvous::Point;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Branch {
    /// It has no hosts: the site's own version hands it some visitors.
    Canary,
    /// It answers only at `host`, as if that were the site's first host. `expires` is in seconds since 1970.
    Preview { label: Name, host: Host, expires: i64 },
}

impl Branch {
    pub fn label(&self) -> Name {
        match self {
            Self::Canary => Name::known("canary"),
            Self::Preview { label, .. } => label.clone(),
        }
    }
}

/// A canary that is running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Trial {
    pub version: u64,
    pub audience: Audience,
    /// When it is judged, in seconds since 1970.
    pub ends: i64,
    pub seconds: u32,
    /// With fewer by then, it is rolled back.
    pub requests: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// Of the visitors, by their address, so that each stays with one version.
    Percent(u8),
    Pop(Name),
}

impl Trial {
    pub fn takes(&self, client: IpAddr, pop: &Name) -> bool {
        match &self.audience {
            Audience::Pop(chosen) => chosen == pop,
            Audience::Percent(share) => {
                Point::of(format!("{} {client}", self.version)).percentile() < u64::from(*share)
            }
        }
    }
}

/// What one version has served during a trial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub requests: u64,
    /// Responses with a 5xx status.
    pub errors: u64,
    /// Failures of plugins, those in mid-body included.
    pub traps: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TrialReport {
    pub site: SiteId,
    /// The version that is on trial, whether `site` is that or the one that it is compared with.
    pub trial: u64,
    pub tally: Tally,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Wait,
    Promote,
    RollBack(String),
}

impl Tally {
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            errors: self.errors + other.errors,
            traps: self.traps + other.traps,
        }
    }
}

impl Trial {
    /// A canary may fail this much more of its requests than the site's own version.
    const TOLERANCE: f64 = 0.01;

    /// Before the end it is looked at again and again, so it takes stronger evidence to roll it back.
    pub fn judge(&self, canary: Tally, stable: Tally, now: i64) -> Verdict {
        let is_over = now >= self.ends;
        let (deviations, fewest) = if is_over { (1.5, 1) } else { (4.0, 5) };
        for (what, own, others) in
            [("plugin failures", canary.traps, stable.traps), ("errors", canary.errors, stable.errors)]
        {
            let (count, other_count) = (canary.requests as f64, stable.requests as f64);
            let allowed = (others as f64 / other_count.max(1.0) + Self::TOLERANCE).min(1.0);
            // The share that is allowed is itself only measured.
            let variance =
                count * allowed * (1.0 - allowed) * (1.0 + if others > 0 { count / other_count.max(1.0) } else { 0.0 });
            if own >= fewest && own.min(canary.requests) as f64 - count * allowed > deviations * variance.sqrt() {
                return Verdict::RollBack(format!(
                    "it had {own} {what} in {} requests, against {others} in {}",
                    canary.requests, stable.requests
                ));
            }
        }
        match is_over {
            false => Verdict::Wait,
            true if canary.requests >= self.requests.into() => Verdict::Promote,
            true => Verdict::RollBack(format!(
                "it had {} requests, and {} are needed to judge it",
                canary.requests, self.requests
            )),
        }
    }
}
