//! What stands in for every server while plugins are tested.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use http::header::{DATE, HOST};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use selvedge_cache::{Fetch, Source};
use selvedge_model::Glob;
use selvedge_model::values::{FieldName, FieldValue, MethodName};
use selvedge_net::{Body, Refusal, Response, fields};
use serde::Deserialize;

use crate::diagnostic::{TextFile, read_at_most};

pub const MAX_BODY_BYTES: usize = 256 << 20;

pub type Headers = BTreeMap<FieldName, FieldValue>;

pub fn header_map(headers: &Headers) -> HeaderMap {
    headers.iter().map(|(name, value)| (name.0.clone(), value.0.clone())).collect()
}

/// The content of `body` or `body_file`.
pub fn content(file: &TextFile, text: Option<&String>, path: Option<&PathBuf>) -> Result<Option<Bytes>> {
    let read = |path| read_at_most(&file.resolve(path), MAX_BODY_BYTES as u64).map(Bytes::from);
    anyhow::ensure!(text.is_none() || path.is_none(), "give `body` or `body_file`, not both");
    Ok(path.map(read).transpose()?.or_else(|| text.cloned().map(Into::into)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fixture {
    /// A target on any server, or a whole URL. A star stands for any run of characters.
    url: String,
    method: Option<MethodName>,
    status: Option<u16>,
    #[serde(default)]
    headers: Headers,
    body: Option<String>,
    body_file: Option<PathBuf>,
    #[serde(default)]
    delay_ms: u32,
    #[serde(default)]
    unreachable: bool,
}

/// A request that has left the edge.
pub struct Sent {
    /// Its host and target.
    pub url: String,
    pub headers: HeaderMap,
    pub had_fixture: bool,
}

pub struct Fixtures {
    all: Vec<(Fixture, StatusCode, Bytes)>,
    sent: Mutex<Vec<Sent>>,
}

/// `url` is a host and a target.
pub fn url_matches(pattern: &str, url: &str) -> bool {
    match pattern.split_once("://").filter(|_| !pattern.starts_with('/')) {
        Some((_, rest)) if rest.contains('/') => Glob::new(rest).matches(url.as_bytes()),
        Some((_, host)) => Glob::new(&format!("{host}/")).matches(url.as_bytes()),
        None => url.find('/').is_some_and(|at| Glob::new(pattern).matches(&url.as_bytes()[at..])),
    }
}

impl Fixtures {
    pub fn new(file: &TextFile, fixtures: Vec<Fixture>) -> Result<Self> {
        let load = |(index, fixture): (usize, Fixture)| {
            let fault = |error: anyhow::Error| file.fault(format!("/fixtures/{index}"), error);
            let status = StatusCode::from_u16(fixture.status.unwrap_or(200)).map_err(|error| fault(error.into()))?;
            let body = content(file, fixture.body.as_ref(), fixture.body_file.as_ref()).map_err(fault)?;
            Ok((fixture, status, body.unwrap_or_default()))
        };
        Ok(Self { all: fixtures.into_iter().enumerate().map(load).collect::<Result<_>>()?, sent: Mutex::default() })
    }

    /// Those since it was last asked.
    pub fn take_sent(&self) -> Vec<Sent> {
        self.sent.lock().map(|mut sent| std::mem::take(&mut *sent)).unwrap_or_default()
    }
}

#[async_trait]
impl Source for Fixtures {
    async fn fetch(&self, request: &Parts, upload: Body, _: Option<&Fetch>) -> Result<Response, Refusal> {
        let host = request.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let url = format!("{host}{}", request.uri.path_and_query().map_or("/", |target| target.as_str()));
        let found = self.all.iter().find(|(fixture, ..)| {
            url_matches(&fixture.url, &url) && fixture.method.as_ref().is_none_or(|method| method.0 == request.method)
        });
        if let Ok(mut sent) = self.sent.lock() {
            sent.push(Sent { url, headers: request.headers.clone(), had_fixture: found.is_some() });
        }
        let unreachable = || Refusal::new(StatusCode::BAD_GATEWAY, "The origin cannot be reached.");
        let (fixture, status, body) = found.ok_or_else(unreachable)?;
        upload.read(MAX_BODY_BYTES).await.map_err(|_| unreachable())?;
        if fixture.delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(fixture.delay_ms.into())).await;
        }
        let mut response = Response::new(body.clone().into());
        (*response.status_mut(), *response.headers_mut()) = (*status, header_map(&fixture.headers));
        response.headers_mut().entry(DATE).or_insert_with(fields::date_now);
        if fixture.unreachable { Err(unreachable()) } else { Ok(response) }
    }
}
