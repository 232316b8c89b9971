//! Running a plugin as a `wasi:http` handler, of version 0.2 or 0.3.

use std::future::poll_fn;
use std::sync::Arc;

use http::Method;
use http::header::HOST;
use http::request::Parts;
use http_body_util::BodyExt;
use selvedge_net::{Body, Request, Response, Trace};
use tokio::sync::oneshot;
use wasmtime::component::{Accessor, Resource};
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;
use wasmtime_wasi_http::p2::types::{HostIncomingRequest, HostResponseOutparam};
use wasmtime_wasi_http::{WasiHttpView, p3};

use crate::guest::Guest;
use crate::outgoing::for_guest;
use crate::output::Head;
use crate::plugin::Function;
use crate::program::Signature;
use crate::{Around, Failure, Plugin};

pub(crate) struct Handle;

impl Signature for Handle {
    const INTERFACE: &str = "wasi:http/incoming-handler@0.2.0";
    const FUNCTION: &str = "handle";
    type Params = (Resource<HostIncomingRequest>, Resource<HostResponseOutparam>);
    type Results = ();
}

pub(crate) struct HandleConcurrently;

impl Signature for HandleConcurrently {
    const INTERFACE: &str = "wasi:http/handler@0.3.0";
    const FUNCTION: &str = "handle";
    type Params = (Resource<p3::Request>,);
    type Results = (Result<Resource<p3::Response>, p3::bindings::http::types::ErrorCode>,);
}

impl Plugin {
    /// `head` has a `Host`.
    pub async fn handle(
        self: &Arc<Self>,
        head: &Parts,
        body: Body,
        https: bool,
        around: Around,
    ) -> Result<Response, Failure> {
        let mut request = Request::new(body);
        (*request.method_mut(), *request.headers_mut()) = (head.method.clone(), head.headers.clone());
        *request.uri_mut() = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
        let (sender, receiver) = oneshot::channel();
        let call = self.clone().call_handler(request, https, around, sender);
        let outcome = self.output(call, receiver, head.method != Method::HEAD).await;
        self.tell(Trace::of(head), outcome.as_ref().map(|_| "answered"));
        outcome
    }

    async fn call_handler(
        self: Arc<Self>,
        request: Request,
        https: bool,
        around: Around,
        head: oneshot::Sender<Head>,
    ) -> Result<(), Failure> {
        let mut slot = None;
        let call = async {
            let instance = self.instance(&mut slot, around).await?;
            if let Some(export) = &self.program.handle_concurrently {
                let function = export.of(instance)?;
                let call = async |store: &_| call_concurrently(store, function, request, https, head).await;
                return Box::pin(instance.store.run_concurrent(call)).await?;
            }
            let (function, store) = (instance.handle.ok_or(Failure::NoResponse)?, &mut instance.store);
            let mut http = store.data_mut().http();
            let scheme = if https { Scheme::Https } else { Scheme::Http };
            let request = http.new_incoming_request(scheme, request.map(for_guest))?;
            let out = http.new_response_outparam(head)?;
            Ok(function.call_async(store, (request, out)).await?)
        };
        let outcome = self.metered(std::pin::pin!(call)).await;
        self.conclude(outcome, slot)
    }
}

/// In 0.3 the function returns the head, and the store has to run on for as long as the body is wanted.
async fn call_concurrently(
    store: &Accessor<Guest>,
    function: Function<HandleConcurrently>,
    request: Request,
    https: bool,
    head: oneshot::Sender<Head>,
) -> Result<(), Failure> {
    let authority = request.headers().get(HOST).and_then(|host| host.as_bytes().try_into().ok());
    let scheme = Some(if https { http::uri::Scheme::HTTPS } else { http::uri::Scheme::HTTP });
    let request = store.with(|mut store| {
        let http = store.data_mut().http();
        let (mut request, _) = p3::Request::from_http(http.hooks, request.map(for_guest));
        (request.scheme, request.authority) = (scheme, authority);
        http.table.push(request).map_err(wasmtime::Error::from)
    })?;
    let (response,) = function.call_concurrent(store, (request,)).await?;
    let response = response.map_err(|code| Failure::Reported(code.to_string()))?;
    let response =
        store.with(|mut store| store.data_mut().table.delete(response)?.into_http(store, async { Ok(()) }))?;
    let (held, dropped) = oneshot::channel::<()>();
    _ = head.send(Ok(response.map(|body| body.inspect_frame(move |_| _ = &held).boxed_unsync())));
    _ = dropped.await;
    poll_fn(|cx| store.poll_no_interesting_tasks(cx)).await;
    Ok(())
}
