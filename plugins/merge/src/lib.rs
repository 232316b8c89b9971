//! One ranked JSON result from several APIs.

mod pointer;
mod ranking;
mod settings;
mod template;

use std::collections::BTreeMap;

use selvedge_sdk::http::{Response, StatusCode, Uri};
use selvedge_sdk::{Aggregator, Answer, Coverage, Plan, Planned, Result, Source, aggregator};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::ranking::{Hit, Reader};
use crate::settings::Settings;

aggregator!(Merge);

struct Merge;

#[derive(Serialize, Deserialize)]
struct Query {
    limit: usize,
    /// One for each source.
    readers: Vec<Reader>,
}

#[derive(Serialize)]
struct Merged<'a> {
    items: Vec<Entry<'a>>,
    missing: Vec<&'a str>,
}

#[derive(Serialize)]
struct Entry<'a> {
    source: &'a str,
    score: f64,
    item: Box<RawValue>,
}

fn json(status: StatusCode, value: &impl Serialize) -> Result<Answer> {
    let head = Response::builder().status(status).header("content-type", "application/json");
    Ok(head.header("x-content-type-options", "nosniff").body(serde_json::to_vec(value)?)?)
}

/// An error is the visitor's.
fn plan(settings: Settings, url: &Uri) -> Result<Plan<Query>, String> {
    let mut parameters = BTreeMap::new();
    for (name, value) in form_urlencoded::parse(url.query().unwrap_or_default().as_bytes()) {
        if !value.is_empty() {
            parameters.entry(name.into_owned()).or_insert_with(|| value.into_owned());
        }
    }
    let asked = parameters.get("limit").map_or(Some(settings.limit), |text| text.parse().ok());
    let limit = asked.filter(|&limit| limit > 0).ok_or("`limit` must be a number above 0")?.min(settings.max_limit);
    parameters.insert("limit".into(), limit.to_string());

    let (mut sources, mut readers) = (Vec::new(), Vec::new());
    for api in settings.apis {
        sources.push(Source { url: api.url.fill(&parameters)?, headers: api.headers, body: None });
        readers.push(api.reader);
    }
    Ok(Plan { sources, quality: settings.quality, deadline: settings.deadline, query: Query { limit, readers } })
}

impl Aggregator for Merge {
    type Query = Query;
    type Partial = Vec<Hit>;

    fn plan(url: &Uri) -> Result<Planned<Query>> {
        Ok(match plan(Settings::read()?, url) {
            Ok(plan) => Planned::Gather(plan),
            Err(why) => Planned::Answer(json(StatusCode::BAD_REQUEST, &BTreeMap::from([("error", why)]))?),
        })
    }

    fn map(query: &Query, source: usize, content: Vec<u8>) -> Result<Vec<Hit>> {
        let reader = &query.readers[source];
        let hits = reader.hits(source, &content).map_err(|why| format!("`{}`: {why}", reader.name))?;
        Ok(ranking::best(hits, query.limit))
    }

    fn reduce(query: &Query, mut one: Vec<Hit>, other: Vec<Hit>) -> Vec<Hit> {
        one.extend(other);
        ranking::best(one, query.limit)
    }

    fn finish(query: &Query, total: Option<Vec<Hit>>, coverage: Coverage) -> Result<Answer> {
        let name = |source: usize| query.readers[source].name.as_str();
        let entry = |hit: Hit| Entry { source: name(hit.source), score: hit.score, item: hit.item };
        let missing = (0..coverage.sources).filter(|source| !coverage.contributed.contains(source));
        let items = total.into_iter().flatten().map(entry).collect();
        json(StatusCode::OK, &Merged { items, missing: missing.map(name).collect() })
    }
}
