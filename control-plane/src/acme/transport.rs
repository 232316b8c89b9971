//! HTTP for the ACME client, which notes how long the authority has asked us to wait.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use selvedge_model::api::AcmeAccount;
use selvedge_model::now;

#[derive(Clone)]
pub(super) struct Transport {
    http: reqwest::Client,
    /// The time that the last refusal named, in seconds since 1970.
    pub retry_after: Arc<AtomicI64>,
}

impl Transport {
    pub fn new(account: &AcmeAccount) -> Result<Self> {
        let mut http = reqwest::Client::builder().timeout(Duration::from_secs(30)).https_only(true);
        if let Some(pem) = &account.ca {
            let roots = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
            http = http.tls_certs_only(roots.context("`ca` holds no certificate")?);
        }
        Ok(Self { http: http.build()?, retry_after: Arc::default() })
    }

    async fn send(self, request: http::Request<BodyWrapper<Bytes>>) -> Result<BytesResponse> {
        let (head, body) = request.into_parts();
        let response =
            self.http.execute(http::Request::from_parts(head, body.collect().await?.to_bytes()).try_into()?).await?;
        let time = |text: &str| {
            let date = || Some(httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs() as i64);
            text.parse::<u32>().ok().map(|seconds| now() + i64::from(seconds)).or_else(date)
        };
        if matches!(response.status().as_u16(), 429 | 503) {
            self.retry_after.store(
                response.headers().get(RETRY_AFTER).and_then(|value| time(value.to_str().ok()?)).unwrap_or(0),
                Relaxed,
            );
        }
        Ok(http::Response::<reqwest::Body>::from(response).into())
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let sending = self.clone().send(request);
        Box::pin(async { sending.await.map_err(|error| Error::Other(error.root_cause().to_string().into())) })
    }
}
