//! Requests that a node makes by itself to a URL that a tenant has given: tests, webhooks and deliveries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{HOST, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Method};
use selvedge_model::report::Measures;
use selvedge_model::{Fault, Name, OriginSpec, Server};
use selvedge_net::{Body, BoxError, Response, causes};
use url::{Position, Url};

use crate::connect::{Sender, handshake};
use crate::{Origin, OriginError, Outside};

/// The server of a URL.
pub struct Callee(Origin);

fn request(method: Method, url: &Url) -> Result<Parts, BoxError> {
    let request = http::Request::builder().method(method).uri(&url[Position::BeforePath..Position::AfterQuery]);
    let request = request.header(HOST, &url[Position::BeforeHost..Position::AfterPort]).header(USER_AGENT, "Selvedge");
    Ok(request.body(())?.into_parts().0)
}

fn explained(error: OriginError) -> BoxError {
    let step = match error {
        OriginError::Tls(_) => "TLS has failed: ",
        OriginError::Connect(_) => "cannot connect: ",
        OriginError::TimedOut => return "it has not answered in time".into(),
        _ => "",
    };
    format!("{step}{}", causes(&error).last().map(ToString::to_string).unwrap_or_default()).into()
}

impl Callee {
    /// Without `ca`, the system's authorities are trusted.
    pub fn spec(url: &Url, ca: Option<&String>) -> Result<OriginSpec, Fault> {
        let server: Server =
            url.origin().ascii_serialization().parse().map_err(|why| Fault::at("/url", format!("{why}")))?;
        Ok(OriginSpec { ca: ca.filter(|_| server.tls).cloned(), timeout_ms: 15_000, ..OriginSpec::of(&server) })
    }

    pub fn new(url: &Url, ca: Option<&String>, tenant: Name, outside: Arc<Outside>) -> Result<Self, Fault> {
        Origin::new(&Self::spec(url, ca)?, tenant, outside).map(Self)
    }

    /// Over a connection that is kept for the next. `url` has the same server.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: http::HeaderMap,
        body: Body,
    ) -> Result<Response, BoxError> {
        let mut request = request(method, url)?;
        request.headers.extend(headers);
        self.0.send(&request, body).await.0.map_err(explained)
    }

    pub async fn post_json(&self, url: &Url, mut headers: http::HeaderMap, json: Body) -> Result<Response, BoxError> {
        headers.insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.send(Method::POST, url, headers, json).await
    }

    /// A GET with nothing known beforehand. It notes how long each step has taken, up to the response's head.
    pub async fn examine(&self, url: &Url, times: &mut Measures) -> Result<Response, BoxError> {
        let (origin, server, mut last) = (&self.0, &self.0.members[0].server, Instant::now());
        let mut lap = || std::mem::replace(&mut last, Instant::now()).elapsed().as_micros() as u64;
        let addresses = match server.address() {
            Some(address) => vec![address],
            None => origin.outside.resolver.addresses(&server.host.to_string()).await,
        };
        times.dns = lap();
        if addresses.is_empty() {
            return Err(format!("DNS has no address for {}", server.host).into());
        }
        let (tcp, _) = origin.dial(server, &addresses).await.map_err(explained)?;
        times.connect = lap();
        let sender = match server.tls {
            true => {
                handshake(origin.secure(server, tcp, false).await.map_err(OriginError::Tls).map_err(explained)?, false)
                    .await?
            }
            false => handshake(tcp, false).await?,
        };
        times.tls = if server.tls { lap() } else { 0 };
        let Sender::Http1(mut sender) = sender else { return Err("it is not HTTP/1.1".into()) };
        let response =
            sender.send_request(http::Request::from_parts(request(Method::GET, url)?, Body::empty())).await?;
        times.first_byte = lap();
        Ok(response.map(|body| Body::impatient(body, Duration::from_secs(60))))
    }
}
