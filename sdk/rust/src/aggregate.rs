//! Aggregators, with their own types in place of the bytes that pass between the steps.

use std::marker::PhantomData;
use std::time::Duration;

use http::{HeaderMap, Uri};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::aggregates::exports::selvedge::plugin::aggregator as host;
use crate::data::Span;
use crate::exports::{fail, log_panics};
use crate::heads::{fields, for_host};
use crate::{Answer, Result};

/// Makes one answer from many sources. The steps share only their arguments, which travel as JSON.
pub trait Aggregator {
    /// What the later steps need to know of the request.
    type Query: Serialize + DeserializeOwned;
    /// The result from one source, or from several together.
    type Partial: Serialize + DeserializeOwned;

    fn plan(url: &Uri) -> Result<Planned<Self::Query>>;

    /// Gets what the source at this place in the plan has answered with a 2xx status. After an error, which goes to
    /// the log, that source has not contributed.
    fn map(query: &Self::Query, source: usize, content: Vec<u8>) -> Result<Self::Partial>;

    /// Sources answer in any order, so neither order nor grouping may matter.
    fn reduce(query: &Self::Query, one: Self::Partial, other: Self::Partial) -> Self::Partial;

    /// Runs only if the quality is met. There is no total if no source has contributed.
    fn finish(query: &Self::Query, total: Option<Self::Partial>, coverage: Coverage) -> Result<Answer>;
}

pub enum Planned<Q> {
    Gather(Plan<Q>),
    /// For a request that needs no source, such as one that makes no sense.
    Answer(Answer),
}

pub struct Plan<Q> {
    pub sources: Vec<Source>,
    /// The share of them that must contribute, from 0 to 1.
    pub quality: f64,
    /// When to stop waiting for the others.
    pub deadline: Duration,
    pub query: Q,
}

#[derive(Clone, Debug, Default)]
pub struct Source {
    /// It may be relative to the request's URL.
    pub url: String,
    pub headers: HeaderMap,
    /// With a body the source is asked with POST, and otherwise with GET, through the cache.
    pub body: Option<Vec<u8>>,
}

impl Source {
    pub fn get(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// As a plan's only source, it stands for the table's tablets. `map` runs beside each, on one page of rows at a time:
    /// see [`Row::all_in`](crate::data::Row::all_in).
    pub fn table(name: &str, Span { prefix, start, end }: &Span) -> Self {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query
            .append_pair("prefix", prefix)
            .append_pair("start", start)
            .extend_pairs(end.as_ref().map(|end| ("end", end)));
        Self::get(format!("table:{name}?{}", query.finish()))
    }

    /// The same for an index's shards. `map` gets each one's best hits, as JSON.
    pub fn index(name: &str, text: &str, limit: u32) -> Self {
        Self::get(format!(
            "index:{name}?limit={limit}&q={}",
            form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
        ))
    }
}

#[derive(Clone, Debug)]
pub struct Coverage {
    /// How many sources the plan had.
    pub sources: usize,
    /// The places of those that contributed, in order.
    pub contributed: Vec<usize>,
}

pub struct Steps<A>(PhantomData<A>);

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_else(|error| fail(error))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    log_panics();
    serde_json::from_slice(bytes).unwrap_or_else(|error| fail(error))
}

impl<A: Aggregator> host::Guest for Steps<A> {
    fn plan(url: String) -> Result<host::Gathering, host::Answer> {
        log_panics();
        let source = |Source { url, headers, body }| host::Source { url, headers: fields(&headers), body };
        match url.parse().map_err(Into::into).and_then(|url| A::plan(&url)).unwrap_or_else(|error| fail(error)) {
            Planned::Answer(answer) => Err(for_host(answer)),
            Planned::Gather(Plan { sources, quality, deadline, query }) => Ok(host::Gathering {
                sources: sources.into_iter().map(source).collect(),
                quality,
                deadline_ms: deadline.as_millis().try_into().unwrap_or(u32::MAX),
                query: encode(&query),
            }),
        }
    }

    fn map(query: Vec<u8>, part: host::Part) -> Result<Vec<u8>, String> {
        let partial = A::map(&decode(&query), part.source as usize, part.content);
        partial.map(|partial| encode(&partial)).map_err(|error| error.to_string())
    }

    fn reduce(query: Vec<u8>, one: Vec<u8>, other: Vec<u8>) -> Vec<u8> {
        encode(&A::reduce(&decode(&query), decode(&one), decode(&other)))
    }

    fn finish(query: Vec<u8>, total: Option<Vec<u8>>, coverage: host::Coverage) -> host::Answer {
        let contributed = coverage.contributed.into_iter().map(|place| place as usize).collect();
        let coverage = Coverage { sources: coverage.sources as usize, contributed };
        for_host(A::finish(&decode(&query), total.as_deref().map(decode), coverage).unwrap_or_else(|error| fail(error)))
    }
}
