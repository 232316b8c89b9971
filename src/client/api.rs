//! Calls to the control plane's API. Each goes on to another control node when one fails, and takes effect once.

use std::fmt;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::stream;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, LINK, RETRY_AFTER};
use http::{HeaderMap, HeaderName, Method, StatusCode};
use indicatif::ProgressBar;
use reqwest::{Certificate, Response};
use selvedge_model::Name;
use selvedge_model::api::{Problem, SignInLink};
use selvedge_net::causes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::credentials::{Authority, Credentials};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long an answer may be silent. A deploy may have to wait for every node to compile its plugins.
const READ_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a call may wait in all, when it is told that it comes too soon.
const MOST_WAITING: Duration = Duration::from_secs(20);

pub struct Api {
    /// Each control node's URL, and a client that leads to that one.
    ways: Vec<(String, reqwest::Client)>,
    /// The one that answered last.
    preferred: AtomicUsize,
    token: String,
    /// For an operator: whom to act as.
    pub tenant: Option<Name>,
}

/// The control plane's own account of why it did not do something.
#[derive(Debug)]
pub struct Refused(pub Problem);

impl std::error::Error for Refused {}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.detail.fmt(f)?;
        self.0.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl Refused {
    /// Whether the control plane was away, as opposed to saying no.
    pub fn may_pass(error: &anyhow::Error) -> bool {
        !error.is::<Self>() || Self::is(error, StatusCode::SERVICE_UNAVAILABLE)
    }

    pub fn is(error: &anyhow::Error, status: StatusCode) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refused| refused.0.status == status)
    }
}

/// Of the parameters that have a value.
pub fn query<const N: usize>(parameters: [(&str, Option<String>); N]) -> String {
    let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
}

fn is_local(url: &str) -> bool {
    url.parse().is_ok_and(|url: Url| {
        matches!(url.host(), Some(Host::Ipv4(address)) if address.is_loopback())
            || matches!(url.host_str(), Some("localhost" | "[::1]"))
    })
}

impl Api {
    pub fn new(Credentials { url, fallback_urls, token, ca }: Credentials, tenant: Option<Name>) -> Result<Self> {
        let read = |ca| {
            let (what, pem) = match ca {
                Authority::File(path) => (format!("SELVEDGE_CA ({})", path.display()), std::fs::read(path)),
                Authority::Pem(pem) => ("--ca".to_owned(), Ok(pem.into())),
            };
            let roots = Certificate::from_pem_bundle(&pem.with_context(|| format!("cannot read {what}"))?);
            roots.ok().filter(|roots| !roots.is_empty()).with_context(|| format!("{what} holds no certificate"))
        };
        let (roots, parsed): (_, Url) = (ca.map(read).transpose()?, url.parse()?);
        let client = || {
            let http = (reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT))
                .http2_keep_alive_interval(Duration::from_secs(2))
                .http2_keep_alive_timeout(Duration::from_secs(10))
                .redirect(reqwest::redirect::Policy::none());
            let http = roots.iter().fold(http, |http, roots| http.tls_certs_only(roots.clone()));
            if is_local(&url) { http.no_proxy() } else { http }
        };
        let http = client().build()?;
        let mut ways: Vec<_> = [url.clone()].into_iter().chain(fallback_urls).map(|url| (url, http.clone())).collect();
        // A public name leads to all control nodes, and the one that answers first may be the one that is cut off.
        if let Some((name, Ok(addresses @ [_, _, ..]))) = parsed
            .domain()
            .map(|name| (name, parsed.socket_addrs(|| None)))
            .as_ref()
            .map(|(name, all)| (name, all.as_deref()))
        {
            for &address in addresses.iter().take(6) {
                ways.push((url.clone(), client().resolve(name, address).build()?));
            }
        }
        Ok(Self { ways, preferred: 0.into(), token, tenant })
    }

    pub fn call(&self, method: Method, path: impl fmt::Display) -> Call<'_> {
        let key = (!method.is_safe()).then(|| ("idempotency-key", format!("{:032x}", fastrand::u128(..))));
        let headers = key.into_iter().chain(self.tenant.as_ref().map(|tenant| ("selvedge-tenant", tenant.to_string())));
        let headers =
            headers.filter_map(|(name, value)| Some((HeaderName::from_static(name), value.parse().ok()?))).collect();
        Call {
            api: self,
            method,
            path: path.to_string(),
            query: Vec::new(),
            headers,
            body: Bytes::new(),
            progress: None,
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: impl fmt::Display) -> Result<T> {
        self.call(Method::GET, path).send().await
    }

    pub async fn delete<T: DeserializeOwned>(&self, path: impl fmt::Display) -> Result<T> {
        self.call(Method::DELETE, path).send().await
    }

    pub async fn sign_in_link(&self) -> Result<String> {
        let SignInLink { path } = self.call(Method::POST, "sign-in-links").send().await?;
        Ok(format!("{}{path}", self.ways[self.preferred.load(Relaxed) % self.ways.len()].0))
    }

    /// Up to `most`, from as many pages as that takes.
    pub async fn list<T: DeserializeOwned>(&self, path: impl fmt::Display, most: usize) -> Result<Vec<T>> {
        let whole = path.to_string();
        let (path, given) = whole.split_once('?').unwrap_or((&whole, ""));
        let (mut query, mut all) = (Some(format!("?limit={}&{given}", most.min(1000))), Vec::new());
        while let Some(page) = query.filter(|_| all.len() < most) {
            let read = async |response: Response| {
                let next = response
                    .headers()
                    .get(LINK)
                    .and_then(|link| Some(link.to_str().ok()?.strip_prefix('<')?.split_once('>')?.0.to_owned()));
                Ok((next, response.json::<Vec<T>>().await?))
            };
            let items;
            (query, items) = self.call(Method::GET, format_args!("{path}{page}")).run(read).await?;
            all.extend(items);
        }
        all.truncate(most);
        Ok(all)
    }
}

pub struct Call<'a> {
    api: &'a Api,
    method: Method,
    path: String,
    query: Vec<(&'static str, String)>,
    headers: HeaderMap,
    body: Bytes,
    progress: Option<ProgressBar>,
}

impl Call<'_> {
    pub fn query(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub fn header(mut self, name: HeaderName, value: &str) -> Result<Self> {
        self.headers.insert(name, value.parse()?);
        Ok(self)
    }

    pub fn json(self, body: &impl Serialize) -> Result<Self> {
        Self { body: serde_json::to_vec(body)?.into(), ..self }.header(CONTENT_TYPE, "application/json")
    }

    pub fn bytes(self, body: Bytes) -> Self {
        Self { body, ..self }
    }

    /// Writes the answer to standard output as it comes. A reader that has gone away is no failure.
    pub async fn print(self) -> Result<()> {
        let mut response = self.run(async |response| Ok(response)).await?;
        let mut out = std::io::stdout().lock();
        while let Some(piece) =
            response.chunk().await.context("the answer has broken off, so the output is not whole")?
        {
            match out.write_all(&piece).and_then(|()| out.flush()) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => break,
                written => written.context("cannot write the output")?,
            }
        }
        Ok(())
    }

    pub fn upload(mut self, body: Bytes, progress: ProgressBar) -> Self {
        self.headers.insert(CONTENT_LENGTH, body.len().into());
        Self { body, progress: Some(progress), ..self }
    }

    pub async fn send<T: DeserializeOwned>(self) -> Result<T> {
        self.run(async |response| response.json().await).await
    }

    /// `read` gets the answer if that is a success. It is run anew if the answer breaks off.
    pub async fn run<T>(self, read: impl AsyncFn(Response) -> reqwest::Result<T>) -> Result<T> {
        let Api { ways, preferred, .. } = self.api;
        let (mut failures, mut waited, mut told) = (0, Duration::ZERO, None::<anyhow::Error>);
        loop {
            let ((base, http), mut wait) = (&ways[preferred.load(Relaxed) % ways.len()], None);
            let attempt = async {
                let response = self.request(http, base).send().await?;
                wait = response
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|seconds| seconds.to_str().ok()?.parse().ok())
                    .map(Duration::from_secs);
                if response.status().is_success() {
                    read(response).await.map(Ok)
                } else {
                    response.json().await.map(Err)
                }
            };
            let error = match attempt.await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(Problem { status: 429, .. }))
                    if let Some(wait) = wait.filter(|wait| waited + *wait <= MOST_WAITING) =>
                {
                    waited += wait;
                    tokio::time::sleep(wait).await;
                    continue;
                }
                Ok(Err(problem @ Problem { status: 401, .. })) => {
                    let detail = format!(
                        "the control plane at {base} does not accept this token: check SELVEDGE_TOKEN, or log in again"
                    );
                    return Err(Refused(Problem { detail, ..problem }).into());
                }
                Ok(Err(problem)) if problem.status != 503 => return Err(Refused(problem).into()),
                Ok(Err(problem)) => Refused(problem).into(),
                Err(error) => unreachable(base, &error),
            };
            // What a living control node says tells more than that another is dead.
            let error = told.take().filter(|first| first.is::<Refused>() || !error.is::<Refused>()).unwrap_or(error);
            failures += 1;
            if failures >= ways.len() {
                return Err(error);
            }
            told = Some(error);
            preferred.fetch_add(1, Relaxed);
        }
    }

    fn request(&self, http: &reqwest::Client, base: &str) -> reqwest::RequestBuilder {
        const PIECE: usize = 64 * 1024;
        let request = http.request(self.method.clone(), format!("{base}/v1/{}", self.path));
        let (request, body) =
            (request.query(&self.query).headers(self.headers.clone()).bearer_auth(&self.api.token), self.body.clone());
        let Some(progress) = self.progress.clone() else { return request.body(body) };
        let pieces = (0..body.len()).step_by(PIECE).map(move |start| {
            let end = body.len().min(start + PIECE);
            progress.set_position(end as u64);
            Ok::<_, std::io::Error>(body.slice(start..end))
        });
        request.body(reqwest::Body::wrap_stream(stream::iter(pieces)))
    }
}

fn unreachable(base: &str, error: &reqwest::Error) -> anyhow::Error {
    if causes(error).any(|cause| cause.is::<serde_json::Error>()) {
        return anyhow!("{base} does not seem to be a Selvedge control plane");
    }
    let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
    let hint = if cause.contains("certificate") {
        "SELVEDGE_CA, or --ca, is its ca.pem"
    } else {
        "it is running and that SELVEDGE_URL is right"
    };
    anyhow!("cannot reach the control plane at {base} ({cause}): check that {hint}")
}
