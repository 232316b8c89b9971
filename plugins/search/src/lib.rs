//! A page of search results, and the same as JSON.

mod page;

use selvedge_sdk::data::{DataError, Index, Query, Results};
use selvedge_sdk::http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use selvedge_sdk::http::{Method, Request, StatusCode};
use selvedge_sdk::{Answer, Body, Result, answer, config, handler, log, only_settings, setting};
use serde_json::{Map, Value, json};

handler!(handle);

const MAX_OFFSET: u32 = 10_000;

struct Settings {
    index: String,
    link: String,
    facets: Vec<String>,
    per_page: u32,
}

/// What the visitor has asked for.
#[derive(Clone)]
struct Asked {
    text: String,
    filters: Vec<(String, String)>,
    page: u32,
    wants_json: bool,
}

impl Settings {
    fn read() -> Result<Self> {
        only_settings(&["index", "link", "facets", "per_page", "quality", "deadline_ms", "title", "stylesheet"])?;
        let per_page = setting("per_page")?.unwrap_or(10);
        if !(1..=100).contains(&per_page) {
            return Err("the setting `per_page` is from 1 to 100".into());
        }
        let index = config("index").ok_or("the setting `index` is missing")?;
        Ok(Self {
            index,
            link: config("link").unwrap_or("/{key}".into()),
            facets: setting("facets")?.unwrap_or_default(),
            per_page,
        })
    }

    /// The key stays a path, whatever is in it.
    fn url(&self, key: &str) -> String {
        let key =
            key.strip_suffix("index.html").filter(|folder| folder.is_empty() || folder.ends_with('/')).unwrap_or(key);
        let parts = key
            .trim_start_matches('/')
            .split('/')
            .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
        self.link.replace("{key}", &parts.collect::<Vec<_>>().join("/").replace('+', "%20"))
    }
}

impl Asked {
    fn read(query: &str, settings: &Settings) -> Self {
        let mut asked = Self { text: String::new(), filters: Vec::new(), page: 1, wants_json: false };
        for (name, value) in form_urlencoded::parse(query.as_bytes()).into_owned() {
            match name.as_str() {
                "q" => asked.text = value.trim().to_owned(),
                "page" => asked.page = value.parse().unwrap_or(1).clamp(1, MAX_OFFSET / settings.per_page + 1),
                "format" => asked.wants_json = value == "json",
                _ if settings.facets.contains(&name) => asked.filters.push((name, value)),
                _ => {}
            }
        }
        asked
    }
}

fn as_json(results: &Results, asked: &Asked, settings: &Settings) -> String {
    let hits = results.hits.iter().map(|hit| {
        let facets: Map<_, _> = hit.facets.iter().filter(|(name, _)| settings.facets.contains(name)).map(|(name, value)| (name.clone(), json!(value))).collect();
        json!({"key": hit.key, "url": settings.url(&hit.key), "title": hit.title, "snippet": hit.snippet, "score": hit.score, "facets": facets})
    });
    let counts = |facet: &String| {
        results
            .counts
            .iter()
            .filter(|it| it.facet == *facet)
            .map(|it| json!({"value": it.value, "count": it.count}))
            .collect()
    };
    let facets: Map<_, Value> = settings.facets.iter().map(|facet| (facet.clone(), counts(facet))).collect();
    json!({"total": results.total, "page": asked.page, "hits": hits.collect::<Value>(), "facets": facets, "quality": results.quality}).to_string()
}

fn handle(request: Request<Body>) -> Result<Answer> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = answer(StatusCode::METHOD_NOT_ALLOWED, "Search with GET.\n");
        refusal.headers_mut().insert(ALLOW, "GET, HEAD".parse()?);
        return Ok(refusal);
    }
    let settings = Settings::read()?;
    let asked = Asked::read(request.uri().query().unwrap_or_default(), &settings);
    let query = Query {
        filters: asked.filters.clone(),
        facets: settings.facets.clone(),
        offset: (asked.page - 1) * settings.per_page,
        limit: settings.per_page,
        quality: setting("quality")?.unwrap_or(0.8),
        deadline_ms: setting("deadline_ms")?.unwrap_or(1000),
        ..Query::new(&asked.text)
    };
    let is_blank = asked.text.is_empty() && asked.filters.is_empty() && !asked.wants_json;
    let results = match (!is_blank).then(|| Index(&settings.index).search(&query)).transpose() {
        Err(DataError::Invalid(why)) => return Ok(answer(StatusCode::BAD_REQUEST, why + "\n")),
        Err(DataError::Unavailable(why)) => {
            log::warning(why);
            return Ok(answer(StatusCode::SERVICE_UNAVAILABLE, "Search is not available just now.\n"));
        }
        found => found?,
    };
    let (kind, body) = match results.as_ref().filter(|_| asked.wants_json) {
        Some(results) => ("application/json", as_json(results, &asked, &settings)),
        None => ("text/html; charset=utf-8", page::render(results.as_ref(), &asked, &settings)),
    };
    // The edge keeps it until the index changes, which a browser would not hear of.
    let head =
        selvedge_sdk::http::Response::builder().header(CONTENT_TYPE, kind).header(X_CONTENT_TYPE_OPTIONS, "nosniff");
    Ok(head
        .header(CACHE_CONTROL, "public, max-age=0, must-revalidate")
        .header("cdn-cache-control", "max-age=86400")
        .body(body.into())?)
}
