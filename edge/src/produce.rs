//! Getting a route's content when it is not a plain hit: from the highest level that is cached, through the transforms
//! above that.

use std::sync::Arc;

use http::header::{ACCEPT_ENCODING, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE};
use http::request::Parts;
use http::{Method, StatusCode};
use selvedge_cache::{Fetch, Lineage, Policy, Served, Source, Tier};
use selvedge_net::{Body, Refusal, Response, Trace, fields};

use crate::Edge;
use crate::made::Made;
use crate::route::{Maker, Order, Route};
use crate::surroundings::{Caller, Job};
use crate::transform::Transforming;

pub(crate) struct Errand<'a> {
    pub edge: &'a Edge,
    pub route: &'a Route,
    pub policy: &'a Arc<Policy>,
    pub order: &'a Order,
    /// Only there if a plugin on the route needs it.
    pub caller: Option<Caller>,
}

impl Errand<'_> {
    fn fetch(&self, level: usize, source: Arc<dyn Source>) -> Fetch {
        let (cache, scope, key) =
            (self.edge.cache.clone(), self.route.scope(level).clone(), self.order.key(level).clone());
        Fetch { cache, scope, policy: self.policy.clone(), source, key, tier: Tier::Edge }
    }

    fn job(&self, level: usize) -> Option<Job> {
        let profile = self.order.levels().get(level).map(|level| level.profile.clone()).unwrap_or_default();
        let output = Some((self.route.scope(level).clone(), self.order.key(level).clone()));
        Some(Job {
            caller: self.caller.clone()?,
            installed: self.route.stage(level)?.installed.clone(),
            profile,
            output,
        })
    }

    /// The way to level 0.
    pub fn first(&self) -> Fetch {
        let source = match &self.route.maker {
            Maker::Origin(outlet) => outlet.source.clone(),
            Maker::Handler(stage) => Arc::new(Made::Handler(stage.installed.plugin.clone(), self.job(0))),
            Maker::Aggregator(_) => Arc::new(Made::Aggregator(self.job(0))),
        };
        self.fetch(0, source)
    }

    /// `request` has been announced.
    pub async fn run(&self, request: &Parts, body: Body) -> Result<Served, Refusal> {
        Trace::note(request, || format!("cache key: {}", self.order.key(self.route.transforms.len()).as_str()));
        let (level, mut served) = match self.route.transforms.is_empty() {
            true => (0, self.first().run(request, body).await?),
            false => Box::pin(self.transformed(request, body)).await?,
        };
        self.route.announce_profile(level, &mut served.response);
        Ok(served)
    }

    /// Also returns the level of the last transform that applied.
    async fn transformed(&self, request: &Parts, body: Body) -> Result<(usize, Served), Refusal> {
        // The client's validators are those of the output, and one copy of the original should serve all clients.
        let mut asked = request.clone();
        asked.headers.remove(ACCEPT_ENCODING);
        // A write reaches the origin with all its conditions and parameters.
        if request.method.is_safe() {
            asked.uri = self.order.levels()[0].uri.clone();
            [IF_NONE_MATCH, IF_MODIFIED_SINCE].into_iter().for_each(|name| drop(asked.headers.remove(name)));
        }
        let mut whole = asked.clone();
        [RANGE, IF_RANGE].into_iter().for_each(|name| drop(whole.headers.remove(name)));
        whole.method = if asked.method == Method::HEAD { Method::GET } else { asked.method.clone() };

        let mut stages = Vec::new();
        for level in 1..=self.route.transforms.len() {
            let job = self.job(level).ok_or(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "A plugin failed."))?;
            stages
                .push(Arc::new(Transforming::new(job, Lineage::begin(self.route.scope(level), self.order.key(level)))));
        }
        let (mut found, has_body) = (None, !body.is_empty());
        for level in (1..=stages.len()).rev().filter(|_| !has_body) {
            if let Some(served) = self.fetch(level, stages[level - 1].clone()).fresh(&whole).await? {
                found = Some((level, served));
                break;
            }
        }
        let (mut level, mut served) = match found {
            Some(found) => found,
            None => (0, self.original(&asked, &whole, body).await?),
        };
        for (index, stage) in stages.into_iter().enumerate().skip(level) {
            if self.route.transforms[index].applies_to(&served.response) {
                let is_shared = served.terms().is_some();
                stage.give(self.order.key(level), served);
                level = index + 1;
                served = match is_shared {
                    true => self.fetch(level, stage).run(&whole, Body::empty()).await?,
                    false => stage.fetch(&whole, Body::empty(), None).await?.into(),
                };
            }
        }
        Ok((level, served))
    }

    /// A range or a HEAD is first tried as it came, since most such responses, like films, are not for transforms.
    async fn original(&self, asked: &Parts, whole: &Parts, body: Body) -> Result<Served, Refusal> {
        let is_repeatable = body.is_empty() && asked.method.is_safe();
        let served = self.first().run(if is_repeatable { asked } else { whole }, body).await?;
        if is_repeatable && !served.has_content() && self.may_be_part_of_an_input(asked, &served.response) {
            drop(served);
            return self.first().run(whole, Body::empty()).await;
        }
        Ok(served)
    }

    fn may_be_part_of_an_input(&self, request: &Parts, response: &Response) -> bool {
        let is_wanted = || self.route.transforms.iter().any(|stage| stage.applies_to(response));
        match response.status() {
            // Neither this nor a list of ranges shows the type of the content.
            StatusCode::RANGE_NOT_SATISFIABLE => true,
            StatusCode::PARTIAL_CONTENT => {
                fields::media_type(response.headers()).starts_with(b"multipart/") || is_wanted()
            }
            _ => request.method == Method::HEAD && is_wanted(),
        }
    }
}
