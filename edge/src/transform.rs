//! A transform as a source for the cache: it is given a plain body, and its output gets fields that are true of it.

use async_trait::async_trait;
use http::header::{
    ACCEPT_RANGES, AGE, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, EXPIRES, IF_NONE_MATCH, LAST_MODIFIED, TRAILER, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;
use selvedge_cache::{Fetch, Key, Lineage, Served, Source};
use selvedge_model::Digest;
use selvedge_net::{Body, Refusal, Response, fields};
use selvedge_plugin_host::Failure;

use crate::surroundings::{Job, Sight};

pub(crate) struct Transforming {
    job: Job,
    state: Mutex<(Lineage, Option<Served>)>,
}

/// Weak, because nothing makes a plugin write the same bytes twice, or on two edges.
fn weak_tag(of: impl AsRef<[u8]>) -> Option<HeaderValue> {
    format!("W/\"{:.32}\"", Digest::of(of)).try_into().ok()
}

/// Removes what described the bytes before they were changed.
fn forget_bytes(headers: &mut HeaderMap) {
    for name in [CONTENT_LENGTH, CONTENT_RANGE, ACCEPT_RANGES, ETAG, LAST_MODIFIED, TRAILER] {
        headers.remove(name);
    }
    fields::remove_digests(headers);
}

impl Transforming {
    /// `lineage` was begun before the input was fetched.
    pub fn new(job: Job, lineage: Lineage) -> Self {
        Self { job, state: Mutex::new((lineage, None)) }
    }

    pub fn give(&self, key: &Key, input: Served) {
        let (lineage, slot) = &mut *self.state.lock();
        lineage.set_original(key, &input);
        *slot = Some(input);
    }

    /// What the output is known by before it is made. It stays the same only while the origin confirms the very input
    /// that is stored, with the same fields, and then the output is not made again.
    fn tag_from(&self, input: &Served) -> Option<HeaderValue> {
        let (content, response) =
            (input.content().filter(|_| input.response.status() == StatusCode::OK)?, &input.response);
        let is_passing = |name: &HeaderName| {
            [DATE, AGE, EXPIRES, CONTENT_LENGTH].contains(name) || name == "cache-status" || fields::is_internal(name)
        };
        let lasting = response.headers().iter().filter(|(name, _)| !is_passing(name));
        let mut lines: Vec<_> =
            lasting.map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()].join(&b':')).collect();
        lines.sort_unstable();
        lines.push(format!("{content} {}", self.job.output.as_ref()?.1.as_str()).into());
        weak_tag(lines.join(&b'\n'))
    }
}

#[async_trait]
impl Source for Transforming {
    async fn fetch(&self, request: &Parts, _: Body, _: Option<&Fetch>) -> Result<Response, Refusal> {
        let (lineage, input, tag) = {
            let (lineage, slot) = &mut *self.state.lock();
            let (tag, input) =
                slot.as_ref().map(|input| (self.tag_from(input), &input.response)).ok_or(Failure::NoResponse)?;
            if tag.is_some() && request.headers.get(IF_NONE_MATCH) == tag.as_ref() {
                let mut confirmation = Response::default();
                *confirmation.status_mut() = StatusCode::NOT_MODIFIED;
                for name in [DATE, AGE, EXPIRES] {
                    fields::set(confirmation.headers_mut(), name.clone(), input.headers().get(name).cloned());
                }
                lineage.clone().bind(&mut confirmation);
                return Ok(confirmation);
            }
            (lineage.clone(), slot.take().ok_or(Failure::NoResponse)?, tag)
        };
        let is_shared = input.terms().is_some();
        let mut input = selvedge_net::decoded(input.into_whole())?;
        let varies: Vec<_> = fields::list(input.headers(), &VARY).filter_map(|name| name.try_into().ok()).collect();
        forget_bytes(input.headers_mut());
        fields::strip(input.headers_mut(), fields::is_internal);

        let (plugin, call) =
            (&self.job.installed.plugin, self.job.begin(Sight::Profile, &request.method, Some(lineage)));
        let _span = plugin.span(request);
        let mut output = plugin.transform(self.job.url().to_owned(), input, Some(call.clone())).await?;
        let lineage = call.seal().ok_or(Failure::NoResponse)?;
        // What is still running may yet fetch something, which the input's validator would not cover.
        let tag = match output.body() {
            _ if !is_shared || output.status() != StatusCode::OK => None,
            Body::Whole(bytes) => tag.filter(|_| !lineage.has_sources()).or_else(|| weak_tag(bytes)),
            Body::Stream(_) => tag.filter(|_| !plugin.program.fetches),
        };
        let headers = output.headers_mut();
        forget_bytes(headers);
        fields::set(headers, ETAG, tag);
        fields::set(headers, ACCEPT_RANGES, is_shared.then(|| HeaderValue::from_static("bytes")));
        varies.into_iter().for_each(|name| fields::vary_on(headers, name));
        lineage.bind(&mut output);
        Ok(output)
    }

    fn needs_clients(&self) -> bool {
        true
    }

    fn may_wait(&self) -> bool {
        self.job.may_wait()
    }
}
