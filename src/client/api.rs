//! Calls to the control plane's API.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::{Method, StatusCode};
use reqwest::{Certificate, RequestBuilder};
use selvedge_model::api::Problem;
use selvedge_net::causes;
use serde::de::DeserializeOwned;
use url::Host;

use crate::credentials::Credentials;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For calls that wait for nothing else.
pub const QUICK: Duration = Duration::from_secs(15);
/// For uploads, and for calls that wait for the fleet.
pub const SLOW: Duration = Duration::from_secs(600);

pub struct Api {
    http: reqwest::Client,
    credentials: Credentials,
}

/// The control plane's own account of why it did not do something.
#[derive(Debug)]
pub struct Refused(pub Problem);

impl std::error::Error for Refused {}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.detail.fmt(f)
    }
}

impl Refused {
    pub fn is(error: &anyhow::Error, status: StatusCode) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refused| refused.0.status == status)
    }
}

impl Api {
    pub fn new(credentials: Credentials) -> Result<Self> {
        let mut http =
            reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if let Some(path) = &credentials.ca {
            let pem = std::fs::read(path).with_context(|| format!("cannot read SELVEDGE_CA ({})", path.display()))?;
            let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
            http = http.tls_certs_only(
                roots.with_context(|| format!("SELVEDGE_CA ({}) holds no certificate", path.display()))?,
            );
        }
        if matches!(credentials.url.host(), Some(Host::Ipv4(address)) if address.is_loopback())
            || matches!(credentials.url.host_str(), Some("localhost" | "[::1]"))
        {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, credentials })
    }

    pub fn request(&self, method: Method, path: impl fmt::Display, patience: Duration) -> RequestBuilder {
        let url = format!("{}/v1/{path}", self.credentials.base());
        self.http.request(method, url).bearer_auth(&self.credentials.token).timeout(patience)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: impl fmt::Display) -> Result<T> {
        self.send(self.request(Method::GET, path, QUICK)).await
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let base = self.credentials.base();
        let unreachable = |error: reqwest::Error| {
            let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
            let hint = if cause.contains("certificate") {
                "SELVEDGE_CA is its ca.pem"
            } else {
                "it is running and that SELVEDGE_URL is right"
            };
            anyhow!("cannot reach the control plane at {base} ({cause}): check that {hint}")
        };
        let response = request.send().await.map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unreachable)?);
        let stranger = |_| anyhow!("{base} answered {status}, and does not seem to be a Selvedge control plane");
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(stranger);
        }
        let mut problem: Problem = serde_json::from_slice(&body).map_err(stranger)?;
        if status == StatusCode::UNAUTHORIZED {
            problem.detail = format!("the control plane at {base} does not accept this token: check SELVEDGE_TOKEN");
        }
        Err(Refused(problem).into())
    }
}
