//! Handlers and aggregators, as sources for the cache.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::{ALLOW, CACHE_CONTROL, EXPIRES};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use selvedge_cache::{Fetch, Lineage, Source};
use selvedge_net::{Body, Refusal, Response};
use selvedge_plugin_host::{Aggregated, Failure, Plugin};

use crate::forward;
use crate::surroundings::{Job, Sight};

pub(crate) enum Made {
    /// One that asks for nothing of its surroundings has no job.
    Handler(Arc<Plugin>, Option<Job>),
    Aggregator(Option<Job>),
}

#[async_trait]
impl Source for Made {
    async fn fetch(&self, request: &Parts, body: Body, _: Option<&Fetch>) -> Result<Response, Refusal> {
        match self {
            Self::Handler(plugin, job) => {
                let call = job.as_ref().map(|job| job.begin(Sight::Client, &request.method, job.lineage()));
                let (around, _span) = (call.clone().map(|call| call as _), plugin.span(request));
                let mut response = plugin.handle(request, body, forward::is_https(request), around).await?;
                // It states its own lifetime, as an origin does.
                if let Some(lineage) = call.and_then(|call| call.seal()) {
                    lineage.unbounded().bind(&mut response);
                }
                Ok(response)
            }
            Self::Aggregator(job) => Box::pin(aggregate(job.as_ref().ok_or(Failure::NoResponse)?, request)).await,
        }
    }

    fn needs_clients(&self) -> bool {
        true
    }

    fn may_wait(&self) -> bool {
        let (Self::Handler(_, job) | Self::Aggregator(job)) = self;
        job.as_ref().is_none_or(Job::may_wait)
    }
}

async fn aggregate(job: &Job, request: &Parts) -> Result<Response, Refusal> {
    if !matches!(request.method, Method::GET | Method::HEAD) {
        let mut response = Response::from(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "This can only be read."));
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return Ok(response);
    }
    let (call, _span) = (job.begin(Sight::Profile, &request.method, job.lineage()), job.installed.plugin.span(request));
    let Aggregated { mut response, is_partial } = job.installed.plugin.aggregate(job.url(), call.clone()).await?;
    let mut lineage: Lineage = call.seal().ok_or(Failure::NoResponse)?;
    if is_partial {
        lineage.add_gap();
    } else if [CACHE_CONTROL, EXPIRES].iter().any(|name| response.headers().contains_key(name)) {
        lineage = lineage.unbounded();
    } else {
        lineage.lend_lifetime(response.headers_mut());
    }
    lineage.bind(&mut response);
    Ok(response)
}
