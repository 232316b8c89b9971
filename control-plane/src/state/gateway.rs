//! Calls to etcd's JSON gateway, which every etcd has and which needs no generated code.
//!
//! A member may be dead, hung or cut off. So a call that is not answered soon is also made to the next member, and the
//! first answer counts. Only calls that are safe to make twice are made.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use reqwest::{Certificate, Identity};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::Unavailable;

/// Long enough to outlast an election.
const PATIENCE: Duration = Duration::from_secs(5);
const BEFORE_THE_NEXT: Duration = Duration::from_millis(700);
const AFTER_A_FAILURE: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub struct EtcdOptions {
    pub endpoints: Vec<Url>,
    /// In PEM.
    pub ca: Option<Vec<u8>>,
    /// A certificate and its key, in PEM.
    pub identity: Option<Vec<u8>>,
    /// A user and a password.
    pub login: Option<(String, String)>,
}

/// What etcd answers to a call that it does not carry out. `code` is gRPC's.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{message}")]
pub(super) struct Refused {
    pub code: u32,
    pub message: String,
}

impl Refused {
    pub const NOT_FOUND: u32 = 5;
    pub const ALREADY_SO: u32 = 9;
    pub const OUT_OF_RANGE: u32 = 11;
    const UNAUTHENTICATED: u32 = 16;

    pub fn is(error: &anyhow::Error, code: u32) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refused| refused.code == code)
    }

    fn wants_a_new_token(&self) -> bool {
        self.code == Self::UNAUTHENTICATED || self.message.contains("revision of auth store is old")
    }

    /// Cancelled, unknown, past its deadline, internal or unavailable.
    fn may_pass(&self) -> bool {
        matches!(self.code, 1 | 2 | 4 | 13 | 14)
            || self.message.contains("too many requests")
            || self.wants_a_new_token()
    }
}

pub(super) struct Gateway {
    http: reqwest::Client,
    pub endpoints: Vec<Url>,
    /// The one that answered last.
    preferred: AtomicUsize,
    login: Option<(String, String)>,
    token: Mutex<Option<String>>,
}

impl Gateway {
    pub fn new(options: EtcdOptions) -> Result<Self> {
        let mut http = reqwest::Client::builder().no_proxy().http1_only().connect_timeout(PATIENCE);
        if let Some(pem) = &options.ca {
            let roots = Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
            http = http.tls_certs_only(roots.context("--etcd-ca holds no certificate")?);
        }
        if let Some(pem) = &options.identity {
            http = http.identity(
                Identity::from_pem(pem).context("--etcd-cert and --etcd-key are not a certificate and its key")?,
            );
        }
        let preferred = fastrand::usize(..options.endpoints.len().max(1)).into();
        Ok(Self {
            http: http.build()?,
            endpoints: options.endpoints,
            preferred,
            login: options.login,
            token: Mutex::default(),
        })
    }

    pub fn preferred(&self) -> usize {
        self.preferred.load(Relaxed)
    }

    async fn post(&self, member: usize, path: &str, body: &Value, token: Option<&str>) -> Result<reqwest::Response> {
        let url = self.endpoints[member % self.endpoints.len()].join("/v3/")?.join(path)?;
        // Without a leader, a member then refuses at once and ends its watches.
        let mut request = self.http.post(url).header("grpc-metadata-hasleader", "true").json(body);
        if let Some(token) = token {
            request = request.header(http::header::AUTHORIZATION, token);
        }
        let response = request.send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let text = response.text().await?;
        Err(serde_json::from_str::<Refused>(&text)
            .map_or_else(|_| anyhow!("it answered {status}: {:.200}", text.trim()), Into::into))
    }

    /// One try, with one member.
    pub async fn send(&self, member: usize, path: &str, body: &Value) -> Result<reqwest::Response> {
        #[derive(Deserialize)]
        struct Authenticated {
            token: String,
        }
        let mut token = self.token.lock().clone();
        if let (Some((name, password)), None) = (&self.login, &token) {
            let answer =
                self.post(member, "auth/authenticate", &json!({ "name": name, "password": password }), None).await?;
            token = Some(answer.json::<Authenticated>().await?.token);
            self.token.lock().clone_from(&token);
        }
        let outcome = self.post(member, path, body, token.as_deref()).await;
        if outcome.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(Refused::wants_a_new_token)) {
            self.token.lock().take_if(|stale| Some(&*stale) == token.as_ref());
        }
        outcome
    }

    pub async fn call<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        let attempt =
            async |member| (member, async { anyhow::Ok(self.send(member, path, &body).await?.json().await?) }.await);
        let (mut attempts, mut next, mut due) = (FuturesUnordered::new(), self.preferred(), Instant::now());
        let (deadline, mut why) = (due + PATIENCE, "no member answers".to_owned());
        loop {
            if Instant::now() >= due {
                attempts.push(attempt(next % self.endpoints.len()));
                (next, due) = (next + 1, Instant::now() + BEFORE_THE_NEXT);
            }
            tokio::select! {
                biased;
                Some((member, outcome)) = attempts.next() => match outcome {
                    Ok(answer) => {
                        self.preferred.store(member, Relaxed);
                        return Ok(answer);
                    }
                    Err(error) if error.downcast_ref::<Refused>().is_some_and(|refused| !refused.may_pass()) => return Err(error),
                    Err(error) => {
                        // What a living member says tells more than that another is dead.
                        if error.is::<Refused>() || !why.contains("etcdserver") {
                            why = format!("{}: {}", self.endpoints[member].authority(), error.root_cause());
                        }
                        due = due.min(Instant::now() + AFTER_A_FAILURE);
                    }
                },
                () = sleep_until(deadline) => return Err(Unavailable(why).into()),
                () = sleep_until(due) => {}
            }
        }
    }
}
