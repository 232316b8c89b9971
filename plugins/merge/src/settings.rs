//! The sources as the site file describes them.

use std::collections::BTreeMap;
use std::time::Duration;

use selvedge_sdk::http::{HeaderMap, HeaderName};
use selvedge_sdk::{Result, only_settings, secret, setting};
use serde::Deserialize;

use crate::pointer::Pointer;
use crate::ranking::Reader;
use crate::template::Template;

pub struct Settings {
    pub apis: Vec<Api>,
    pub quality: f64,
    pub deadline: Duration,
    pub limit: usize,
    pub max_limit: usize,
}

pub struct Api {
    pub url: Template,
    pub headers: HeaderMap,
    pub reader: Reader,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    url: Template,
    #[serde(default)]
    items: Pointer,
    score: Option<Pointer>,
    key: Option<Pointer>,
    weight: Option<f64>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

fn check(key: &str, holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(format!("the setting `{key}` {rule}").into()) }
}

/// Replaces each `{secret:NAME}`.
fn with_secrets(mut rest: &str) -> Result<String> {
    let mut value = String::new();
    while let Some((before, after)) = rest.split_once("{secret:") {
        let (name, after) = after.split_once('}').ok_or("the setting `sources` has a {secret: without a }")?;
        value += before;
        value += secret(name).ok_or_else(|| format!("the plugin has no secret `{name}`"))?.trim();
        rest = after;
    }
    Ok(value + rest)
}

impl Api {
    fn new(Written { name, url, items, score, key, weight, headers: written }: Written) -> Result<Self> {
        let (weight, mut headers) = (weight.unwrap_or(1.0), HeaderMap::new());
        check("sources", weight > 0.0, "needs weights above 0")?;
        let are_pointers = score.iter().chain(&key).chain([&items]).all(Pointer::is_valid);
        check("sources", are_pointers, "needs JSON pointers, which begin with /, in `items`, `score` and `key`")?;
        headers.insert("accept", "application/json".parse()?);
        for (header, value) in written {
            let invalid = || format!("the header {header:?} of the source `{name}` is not valid");
            let value = with_secrets(&value)?.parse().map_err(|_| invalid())?;
            headers.insert(header.parse::<HeaderName>().map_err(|_| invalid())?, value);
        }
        Ok(Self { url, headers, reader: Reader { name, items, score, key, weight } })
    }
}

impl Settings {
    pub fn read() -> Result<Self> {
        only_settings(&["sources", "quality", "deadline_ms", "limit", "max_limit"])?;
        let written: Vec<Written> = setting("sources")?.unwrap_or_default();
        check("sources", !written.is_empty(), "needs at least one source")?;
        let is_first = |place: usize| written[..place].iter().all(|other| other.name != written[place].name);
        check("sources", (0..written.len()).all(is_first), "has a name twice")?;
        let max_limit = setting("max_limit")?.unwrap_or(100);
        let settings = Self {
            apis: written.into_iter().map(Api::new).collect::<Result<_>>()?,
            quality: setting("quality")?.unwrap_or(0.5),
            deadline: Duration::from_millis(setting("deadline_ms")?.unwrap_or(1000)),
            limit: setting("limit")?.unwrap_or(max_limit.min(20)),
            max_limit,
        };
        check("quality", (0.0..=1.0).contains(&settings.quality), "must be from 0 to 1")?;
        check("deadline_ms", !settings.deadline.is_zero(), "must be above 0")?;
        check("max_limit", (1..=1000).contains(&max_limit), "must be from 1 to 1000")?;
        check("limit", (1..=max_limit).contains(&settings.limit), "must be from 1 to `max_limit`")?;
        Ok(settings)
    }
}
