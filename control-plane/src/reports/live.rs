//! The last minutes by the second, from the nodes that follow this control node.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use selvedge_model::now;
use selvedge_model::report::{Metric, Payer, Summary};
use serde::{Deserialize, Serialize};

pub(super) const LIVE_SECONDS: i64 = 180;

#[derive(Default)]
pub struct Live(Mutex<BTreeMap<Payer, Recent>>);

#[derive(Default)]
struct Recent {
    seconds: BTreeMap<i64, Second>,
    health: Summary,
}

#[derive(Default)]
struct Second {
    requests: u64,
    errors: u64,
    /// A summary as postcard, which takes a tenth of the memory.
    figures: Vec<u8>,
}

/// How a site has fared in the last minute, and the latest of its origins and monitors.
#[derive(Default, Serialize, Deserialize)]
pub struct Vitals {
    pub requests: u64,
    pub errors: u64,
    pub health: Option<Summary>,
}

impl Live {
    pub(super) fn add(&self, second: i64, summaries: Vec<(Payer, Summary)>) {
        let (mut all, now) = (self.0.lock(), now());
        for (payer, summary) in summaries.into_iter().filter(|((account, _), _)| account.site.is_some()) {
            let recent = all.entry(payer).or_default();
            recent.health.merge_health(&summary);
            if second > now - LIVE_SECONDS {
                let own = recent.seconds.entry(second.min(now)).or_default();
                let mut figures: Summary = postcard::from_bytes(&own.figures).unwrap_or_default();
                figures.merge_figures(&summary);
                let (requests, errors) = (figures.count(Metric::Requests), figures.count(Metric::Status5xx));
                *own = Second { requests, errors, figures: postcard::to_allocvec(&figures).unwrap_or_default() };
            }
        }
    }

    pub(super) fn forget_the_old(&self) {
        let now = now();
        self.0.lock().retain(|_, Recent { seconds, health }| {
            *seconds = seconds.split_off(&(now - LIVE_SECONDS));
            health.sick.retain(|_, time| *time > now - LIVE_SECONDS);
            health.runs.retain(|runs| runs.last.time > now - 3 * 86_400);
            !seconds.is_empty() || *health != Summary::default()
        });
    }

    pub fn seconds(&self, payer: &Payer) -> Vec<(i64, Summary)> {
        let all = self.0.lock();
        let seconds = all.get(payer).into_iter().flat_map(|recent| &recent.seconds);
        seconds.filter_map(|(time, second)| Some((*time, postcard::from_bytes(&second.figures).ok()?))).collect()
    }

    pub fn vitals(&self) -> Vec<(Payer, Vitals)> {
        let vitals = |recent: &Recent| {
            let minute = || recent.seconds.range(now() - 60..).map(|(_, second)| second);
            let health = Some(recent.health.clone()).filter(|health| *health != Summary::default());
            Vitals {
                requests: minute().map(|it| it.requests).sum(),
                errors: minute().map(|it| it.errors).sum(),
                health,
            }
        };
        self.0.lock().iter().map(|(payer, recent)| (payer.clone(), vitals(recent))).collect()
    }
}
