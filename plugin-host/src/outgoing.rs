//! A guest's own requests, from `wasi:http` to its surroundings.

use std::sync::Arc;

use http::{HeaderName, Method, StatusCode};
use http_body_util::BodyExt;
use selvedge_model::api::LogLevel;
use selvedge_net::{Body, Refusal, Request, Response, fields};
use tokio_util::task::AbortOnDropHandle;
use wasmtime_wasi_http::{Error, ForbiddenHeaderFilter, RequestOptions, WasiBody, WasiHttpHooks};

use crate::FetchError;
use crate::guest::Call;

type Sending = Box<dyn Future<Output = Result<(), Error>> + Send>;

fn is_forbidden(name: &HeaderName) -> bool {
    fields::is_hop_by_hop(name) || fields::is_internal(name)
}

impl Call {
    /// Says whether the call had one left.
    pub fn take_subrequest(&mut self) -> bool {
        self.subrequests = self.subrequests.saturating_add(1);
        self.subrequests <= self.setup.spec.subrequests.min(self.setup.limits().subrequests)
    }

    /// It runs in a task of its own: a plugin that answers it must not wait for its turn inside this one's.
    pub fn fetch(&mut self, request: Request) -> impl Future<Output = Result<Response, FetchError>> + use<> {
        let is_allowed = self.take_subrequest();
        // Neither the path nor a user's name, which may hold secrets.
        let (uri, pen) = (request.uri(), self.pen().clone());
        let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
        let server = format!("{}://{}{port}", uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default());
        let around = self.around.clone().filter(|_| is_allowed);
        let task = around.map(|around| AbortOnDropHandle::new(tokio::spawn(around.fetch(request))));
        async move {
            let lost = |_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "The fetch failed.").into();
            let outcome = match task {
                Some(task) => task.await.map_err(lost).flatten(),
                None => Err(FetchError::TooMany),
            };
            outcome.inspect_err(|why| {
                pen.lock().write(LogLevel::Warning, format_args!("cannot fetch from {server}: {why}"))
            })
        }
    }
}

impl From<FetchError> for Error {
    fn from(error: FetchError) -> Self {
        match error {
            FetchError::Unlisted | FetchError::TooMany => Self::HttpRequestDenied,
            FetchError::Failed(refusal) => match refusal.status {
                StatusCode::GATEWAY_TIMEOUT => Self::HttpResponseTimeout,
                StatusCode::LOOP_DETECTED => Self::LoopDetected,
                StatusCode::NOT_FOUND => Self::DestinationNotFound,
                StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => Self::DestinationUnavailable,
                _ => Self::InternalError(Some(refusal.reason.into())),
            },
        }
    }
}

pub(crate) fn for_guest(body: Body) -> WasiBody {
    body.map_err(|_| Error::ConnectionTerminated).boxed_unsync()
}

impl WasiHttpHooks for Call {
    fn is_forbidden_header(&mut self, name: &HeaderName) -> bool {
        is_forbidden(name)
    }

    fn forbidden_header_filter(&mut self) -> ForbiddenHeaderFilter {
        Arc::new(is_forbidden)
    }

    fn set_host_header(&mut self) -> bool {
        false
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Sending,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Sending), Error>> + Send> {
        // Some guests open a body for every request, which would keep their reads from the cache.
        let (is_read, options) = (matches!(*request.method(), Method::GET | Method::HEAD), options.unwrap_or_default());
        let fetching = self.fetch(request.map(|body| if is_read { Body::empty() } else { Body::stream(body) }));
        Box::new(async move {
            // Connections are pooled, so the time for connecting only adds to that for the first byte.
            let patience =
                options.first_byte_timeout.map(|it| it.saturating_add(options.connect_timeout.unwrap_or_default()));
            let response = match patience {
                Some(patience) => {
                    tokio::time::timeout(patience, fetching).await.map_err(|_| Error::HttpResponseTimeout)?
                }
                None => fetching.await,
            };
            let response = response?.map(|body| match options.between_bytes_timeout {
                Some(patience) => Body::impatient(body, patience.min(std::time::Duration::from_secs(3600))),
                None => body,
            });
            Ok((response.map(for_guest), Box::new(async { Ok(()) }) as Sending))
        })
    }

    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        8
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        64 * 1024
    }

    fn p3_outgoing_body_chunk_size(&mut self) -> usize {
        64 * 1024
    }
}
