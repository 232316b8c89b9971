//! What a tenant's standing and quotas mean for its visitors.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use http::StatusCode;
use http_body_util::BodyStream;
use parking_lot::Mutex;
use selvedge_model::{Name, Tenant};
use selvedge_net::{Body, Pace, Refusal, Response};

use crate::rules::too_many;

const OPEN: u64 = u64::MAX;
const SUSPENDED: u64 = u64::MAX - 1;
const EXHAUSTED: u64 = u64::MAX - 2;

pub(crate) struct Gate {
    /// One of the three above, or else the requests that it may have in a second.
    state: AtomicU64,
    pace: Pace,
    pub ports: Mutex<BTreeSet<u16>>,
}

#[derive(Default)]
pub(crate) struct Gates(Mutex<BTreeMap<Name, Arc<Gate>>>);

impl Gates {
    pub fn of(&self, tenant: &Name) -> Arc<Gate> {
        let open = || Arc::new(Gate { state: OPEN.into(), pace: Pace::default(), ports: Mutex::default() });
        self.0.lock().entry(tenant.clone()).or_insert_with(open).clone()
    }

    pub fn update(&self, tenant: &Tenant, is_gone: bool) {
        let state = match tenant.settings.quotas.requests_per_second {
            _ if is_gone => return drop(self.0.lock().remove(&tenant.name)),
            _ if tenant.settings.suspended => SUSPENDED,
            _ if tenant.exhausted => EXHAUSTED,
            rate => rate.map_or(OPEN, u64::from),
        };
        let gate = self.of(&tenant.name);
        gate.state.store(state, Relaxed);
        gate.ports.lock().clone_from(&tenant.settings.ports);
    }
}

impl Gate {
    /// The response for a request that may not go on.
    #[inline]
    pub fn refusal(&self) -> Option<Response> {
        match self.state.load(Relaxed) {
            OPEN => None,
            SUSPENDED => Some(Refusal::new(StatusCode::FORBIDDEN, "This site is suspended.").into()),
            EXHAUSTED => Some(too_many(Duration::from_secs(3599), "This site has used up its transfer for the month.")),
            rate => {
                let wait = self.pace.take(rate as u32, Duration::from_secs(1)).err()?;
                Some(too_many(wait, "This site has too many requests."))
            }
        }
    }

    pub fn is_stopped(&self) -> bool {
        [SUSPENDED, EXHAUSTED].contains(&self.state.load(Relaxed))
    }

    /// For what a tunnel sends, which could go on for ever: it ends when the tenant is stopped.
    pub fn watch(self: &Arc<Self>, body: Body) -> Body {
        let gate = self.clone();
        let is_open = move |_: &_| std::future::ready(!gate.is_stopped());
        Body::frames(BodyStream::new(body).take_while(is_open), None)
    }
}
