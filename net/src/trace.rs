//! The story of one request: its steps for `selvedge explain`, and its spans for a site's collector. Other requests have none
//! and pay nothing.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use http::request::Parts;
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const MAX_SPANS: usize = 256;

/// Travels in a request's extensions.
#[derive(Clone)]
pub struct Trace(Arc<Story>);

struct Story {
    node: String,
    began: Instant,
    steps: Mutex<Vec<Step>>,
    /// This node's own span, if the request has any.
    root: Option<Span>,
    spans: Mutex<Vec<Span>>,
}

/// The time since the request began, the node, and what happened there.
pub type Step = (Duration, String, String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SpanKind {
    Internal = 1,
    Server,
    Client,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub trace: u128,
    pub id: u64,
    pub parent: Option<u64>,
    pub kind: SpanKind,
    pub name: String,
    pub node: String,
    /// In nanoseconds since 1970.
    pub time: std::ops::Range<u64>,
    pub status: Option<u16>,
    pub attributes: Vec<(String, String)>,
}

/// It ends when it is dropped.
pub struct OpenSpan {
    trace: Trace,
    pub span: Span,
}

fn nanoseconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// The trace and the span that W3C's `traceparent` names.
fn context(field: &[u8]) -> Option<(u128, u64)> {
    let [version, trace, span, flags, ref more @ ..] = str::from_utf8(field).ok()?.split('-').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let is_hex = |(text, length): (&str, usize)| {
        text.len() == length && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_valid = [(version, 2), (trace, 32), (span, 16), (flags, 2)].into_iter().all(is_hex)
        && version != "ff"
        && (version != "00" || more.is_empty());
    let ids = (u128::from_str_radix(trace, 16).ok()?, u64::from_str_radix(span, 16).ok()?);
    Some(ids).filter(|_| is_valid && ids.0 != 0 && ids.1 != 0)
}

impl Span {
    pub const PARENT: HeaderName = HeaderName::from_static("traceparent");

    fn begin(trace: u128, parent: Option<u64>, kind: SpanKind, name: String, node: String) -> Self {
        let (id, time) = (fastrand::u64(1..), nanoseconds()..0);
        Self { trace, id, parent, kind, name, node, time, status: None, attributes: Vec::new() }
    }

    /// The `traceparent` of what it causes.
    pub fn as_parent(&self) -> String {
        format!("00-{:032x}-{:016x}-01", self.trace, self.id)
    }

    pub fn as_field(&self) -> Option<HeaderValue> {
        self.as_parent().try_into().ok()
    }
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        self.trace.adopt_spans(vec![Span { time: self.span.time.start..nanoseconds(), ..self.span.clone() }]);
    }
}

impl Trace {
    pub fn start(request: &mut Parts, node: impl ToString) -> Self {
        Self::with_root(request, node.to_string(), None)
    }

    /// One with spans. They join the trace that `parent` names, if that is valid.
    pub fn follow(request: &mut Parts, node: impl ToString, parent: &[u8]) -> Self {
        let (trace, parent) = context(parent).unzip();
        let trace = trace.unwrap_or_else(|| fastrand::u128(1..));
        Self::with_root(
            request,
            node.to_string(),
            Some(Span::begin(trace, parent, SpanKind::Server, String::new(), node.to_string())),
        )
    }

    fn with_root(request: &mut Parts, node: String, root: Option<Span>) -> Self {
        let trace = Self(Arc::new(Story {
            node,
            began: Instant::now(),
            steps: Mutex::default(),
            root,
            spans: Mutex::default(),
        }));
        request.extensions.insert(trace.clone());
        trace
    }

    #[inline]
    pub fn of(request: &Parts) -> Option<&Self> {
        request.extensions.get()
    }

    #[inline]
    pub fn note(request: &Parts, what: impl FnOnce() -> String) {
        Self::of(request).filter(|trace| trace.root().is_none()).inspect(|trace| trace.push(what()));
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

    pub fn root(&self) -> Option<&Span> {
        self.0.root.as_ref()
    }

    #[inline]
    pub fn span(request: &Parts, kind: SpanKind, name: impl FnOnce() -> String) -> Option<Box<OpenSpan>> {
        let trace = Self::of(request)?;
        let root = trace.root()?;
        Some(Box::new(OpenSpan {
            trace: trace.clone(),
            span: Span::begin(root.trace, Some(root.id), kind, name(), root.node.clone()),
        }))
    }

    pub fn adopt_spans(&self, more: Vec<Span>) {
        let mut spans = self.0.spans.lock();
        spans.extend(more);
        spans.truncate(MAX_SPANS);
    }

    /// Ends this node's own span, and returns it with all that have ended within it.
    pub fn finish(&self, name: String, status: u16, attributes: Vec<(String, String)>) -> Vec<Span> {
        let ended = |root: &Span| Span {
            name,
            status: Some(status),
            attributes,
            time: root.time.start..nanoseconds(),
            ..root.clone()
        };
        self.root().map(ended).into_iter().chain(std::mem::take(&mut *self.0.spans.lock())).collect()
    }
}
