//! Counting a response for its site, and logging and tracing the few for which that is wanted.

use std::sync::Arc;
use std::time::Instant;

use http::Uri;
use http::header::{REFERER, USER_AGENT};
use http_body_util::BodyExt;
use selvedge_cache::Outcome;
use selvedge_model::report::{AccessLine, CacheResult, LogRecord, Metric, redacted};
use selvedge_net::{Body, Geo, Response, Span, Trace};
use selvedge_plugin_host::Visit;
use selvedge_telemetry::{Meter, NODE};

use crate::profile::device;
use crate::site::Site;

/// A request that is counted however it ends.
pub(crate) struct Watched<'a> {
    pub visit: &'a mut Visit,
    site: &'a Site,
    geo: &'a Geo,
    arrival: Option<Arrival>,
}

impl<'a> Watched<'a> {
    #[inline]
    pub fn new(site: &'a Site, visit: &'a mut Visit, geo: &'a Geo, is_counted: bool) -> Self {
        Self { arrival: is_counted.then(|| Arrival::at(site, visit)), visit, site, geo }
    }

    #[inline]
    pub fn end(&mut self, response: &mut Response, outcome: Outcome) {
        if let Some(arrival) = self.arrival.take() {
            arrival.observe(&self.site.upstreams.meter, self.visit, response, outcome, self.geo);
        }
    }
}

impl Drop for Watched<'_> {
    /// The visitor has left before the answer. The status is the one that nginx logs for that.
    #[inline]
    fn drop(&mut self) {
        if self.arrival.is_some()
            && let Ok(mut response) = http::Response::builder().status(499).body(Body::empty())
        {
            self.end(&mut response, Outcome::Passed);
        }
    }
}

/// How a request came.
struct Arrival {
    began: Instant,
    /// If the site may change that.
    uri: Option<Uri>,
}

/// A line that is written once the body has ended or been given up.
struct Unwritten {
    meter: Arc<Meter>,
    line: Option<AccessLine>,
    is_delivered: bool,
    is_sampled: bool,
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        self.line
            .take()
            .into_iter()
            .for_each(|line| self.meter.log(LogRecord::Access(line), self.is_delivered, self.is_sampled));
    }
}

/// It counts as far as it is read.
pub(crate) fn counted(meter: &Arc<Meter>, body: Body) -> Body {
    count_stream(meter.clone(), body, None)
}

fn count_stream(meter: Arc<Meter>, body: Body, mut unwritten: Option<Box<Unwritten>>) -> Body {
    Body::stream(body.inspect_frame(move |frame| {
        let bytes = frame.data_ref().map_or(0, |data| data.len() as u64);
        meter.add(Metric::Bytes, bytes);
        unwritten.iter_mut().flat_map(|it| &mut it.line).for_each(|line| line.bytes += bytes);
    }))
}

impl Arrival {
    #[inline]
    fn at(site: &Site, visit: &mut Visit) -> Self {
        let spec = &site.upstreams.version.spec;
        if spec.traces.as_ref().is_some_and(|traces| fastrand::u32(..traces.one_in) == 0) {
            let parent = visit.head.headers.get(Span::PARENT).cloned();
            NODE.get()
                .map(|node| Trace::follow(&mut visit.head, node, parent.as_ref().map_or(&[], |it| it.as_bytes())));
        }
        Self {
            began: Instant::now(),
            uri: (!spec.rules.is_empty() || !spec.plugins.is_empty()).then(|| visit.head.uri.clone()),
        }
    }

    #[inline]
    fn observe(&self, meter: &Arc<Meter>, visit: &Visit, response: &mut Response, outcome: Outcome, geo: &Geo) {
        let cache = match outcome {
            Outcome::Hit => CacheResult::Hit,
            Outcome::Filled => CacheResult::Miss,
            Outcome::Passed => CacheResult::Pass,
        };
        let (status, bytes) =
            (response.status().as_u16(), if let Body::Whole(bytes) = response.body() { bytes.len() as u64 } else { 0 });
        let (weight, is_delivered) = (meter.count_request(status, cache, bytes), meter.draws_for_delivery());
        let is_logged =
            weight > 0 || is_delivered || meter.is_tailed() || status >= 500 || Trace::of(&visit.head).is_some();
        let unwritten = is_logged.then(|| {
            let line = self.line(visit, status, cache, bytes, geo);
            line.as_ref().inspect(|line| sample(meter, visit, line, weight));
            Box::new(Unwritten { meter: meter.clone(), line, is_delivered, is_sampled: weight > 0 || status >= 500 })
        });
        if let body @ Body::Stream(_) = response.body_mut() {
            *body = count_stream(meter.clone(), std::mem::take(body), unwritten);
        }
    }

    fn line(&self, visit: &Visit, status: u16, cache: CacheResult, bytes: u64, geo: &Geo) -> Option<AccessLine> {
        let (head, target) = (&visit.head, self.uri.as_ref().unwrap_or(&visit.head.uri).path_and_query());
        let referer = |url: Uri| Some(format!("{}://{}{}", url.scheme_str()?, url.host()?, redacted(url.path())));
        Some(AccessLine {
            milliseconds: selvedge_telemetry::milliseconds(),
            node: NODE.get()?.clone(),
            client: visit.client,
            method: head.method.as_str()[..head.method.as_str().len().min(20)].to_owned(),
            host: visit.host().to_owned(),
            target: redacted(target.map_or("/", |target| target.as_str())),
            protocol: format!("{:?}", head.version),
            status,
            bytes,
            cache,
            microseconds: self.began.elapsed().as_micros() as u64,
            country: geo.country(visit.client).map(str::to_owned),
            user_agent: head
                .headers
                .get(USER_AGENT)
                .map(|it| String::from_utf8_lossy(&it.as_bytes()[..it.len().min(300)]).into_owned()),
            referer: head.headers.get(REFERER).and_then(|it| referer(it.as_bytes().try_into().ok()?)),
            trace_id: Trace::of(head).and_then(Trace::root).map(|root| format!("{:032x}", root.trace)),
        })
    }
}

fn sample(meter: &Arc<Meter>, visit: &Visit, line: &AccessLine, weight: u64) {
    let path = line.target.split('?').next().unwrap_or_default();
    if weight > 0 {
        let device = device(&visit.head.headers);
        meter.with(|tally| {
            tally.summary.latency.add(line.microseconds, weight);
            tally.summary.urls.add(path, weight);
            tally.summary.devices.add(device, weight);
            line.country.iter().for_each(|country| tally.summary.countries.add(country, weight));
        });
    }
    if let Some(trace) = Trace::of(&visit.head) {
        let attributes = [
            ("http.request.method", line.method.as_str()),
            ("server.address", &line.host),
            ("url.path", path),
            ("selvedge.cache", line.cache.as_str()),
        ];
        let spans = trace.finish(
            line.method.clone(),
            line.status,
            attributes.map(|(key, value)| (key.into(), value.into())).into(),
        );
        meter.with(|tally| tally.add_spans(spans));
    }
}
