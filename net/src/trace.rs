//! The story of one request, for `selvedge explain`. Other requests have none and pay nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::request::Parts;
use parking_lot::Mutex;

/// Travels in a request's extensions.
#[derive(Clone)]
pub struct Trace(Arc<Story>);

struct Story {
    node: String,
    began: Instant,
    steps: Mutex<Vec<Step>>,
}

/// The time since the request began, the node, and what happened there.
pub type Step = (Duration, String, String);

impl Trace {
    pub fn start(request: &mut Parts, node: impl ToString) -> Self {
        let trace = Self(Arc::new(Story { node: node.to_string(), began: Instant::now(), steps: Mutex::default() }));
        request.extensions.insert(trace.clone());
        trace
    }

    #[inline]
    pub fn of(request: &Parts) -> Option<&Self> {
        request.extensions.get()
    }

    #[inline]
    pub fn note(request: &Parts, what: impl FnOnce() -> String) {
        Self::of(request).inspect(|trace| trace.push(what()));
    }

    pub fn push(&self, what: String) {
        self.0.steps.lock().push((self.0.began.elapsed(), self.0.node.clone(), what));
    }

    /// Adds what another node did for the request, which was sent to it at this trace's last step.
    pub fn adopt(&self, theirs: Vec<Step>) {
        let mut steps = self.0.steps.lock();
        let sent = steps.last().map(|step| step.0).unwrap_or_default();
        steps.extend(theirs.into_iter().map(|(time, node, what)| (sent + time, node, what)));
    }

    pub fn steps(&self) -> Vec<Step> {
        self.0.steps.lock().clone()
    }
}
