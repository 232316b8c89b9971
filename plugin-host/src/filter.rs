//! Running a plugin as a filter.

use std::mem::swap;

use selvedge_net::{Response, Trace};
use wasmtime::component::Resource;

use crate::bindings::selvedge::plugin::http as wit;
use crate::heads::{Heads, respond};
use crate::plugin::Instance;
use crate::program::Signature;
use crate::{Around, Failure, Plugin, Visit};

const MAX_ANSWER_BYTES: usize = 1 << 20;

pub(crate) struct OnRequest;

impl Signature for OnRequest {
    const INTERFACE: &str = "selvedge:plugin/request-filter@0.1.0";
    const FUNCTION: &str = "on-request";
    type Params = (Resource<wit::Request>,);
    type Results = (Option<wit::Answer>,);
}

pub(crate) struct OnResponse;

impl Signature for OnResponse {
    const INTERFACE: &str = "selvedge:plugin/response-filter@0.1.0";
    const FUNCTION: &str = "on-response";
    type Params = (Resource<wit::Request>, Resource<wit::Response>);
    type Results = ();
}

/// One filter's part in one request. After a failure, the heads that it was lent are lost.
pub struct FilterRun<'a> {
    pub plugin: &'a Plugin,
    around: Around,
    instance: Option<Instance>,
}

impl<'a> FilterRun<'a> {
    pub fn new(plugin: &'a Plugin, around: Around) -> Self {
        Self { plugin, around, instance: None }
    }

    pub fn sees_requests(&self) -> bool {
        self.plugin.program.on_request.is_some()
    }

    pub fn sees_responses(&self) -> bool {
        self.plugin.program.on_response.is_some()
    }

    /// A response if the filter answers the request itself.
    pub async fn on_request(&mut self, visit: &mut Visit) -> Result<Option<Response>, Failure> {
        let trace = Trace::of(&visit.head).cloned();
        let call = async {
            let instance = self.plugin.instance(&mut self.instance, self.around.clone()).await?;
            let (Some(function), store) = (instance.on_request, &mut instance.store) else { return Ok(None) };
            let heads = &mut store.data_mut().heads;
            heads.begin_call(false);
            swap(&mut heads.visit, visit);
            let outcome = function.call_async(&mut *store, (Resource::new_borrow(0),)).await;
            swap(&mut store.data_mut().heads.visit, visit);
            let answer = outcome?.0;
            store.data_mut().call.end();
            answer.map(|answer| respond(answer, MAX_ANSWER_BYTES).ok_or(Failure::NoResponse)).transpose()
        };
        let outcome = self.plugin.metered(std::pin::pin!(call)).await;
        let ending =
            |answer: &Option<Response>| if answer.is_some() { "answered the request" } else { "saw the request" };
        self.plugin.tell(trace.as_ref(), outcome.as_ref().map(ending));
        match outcome {
            Ok(None) if self.sees_responses() => Ok(None),
            outcome => self.plugin.conclude(outcome, self.instance.take()),
        }
    }

    pub async fn on_response(&mut self, visit: &mut Visit, response: &mut Response) -> Result<(), Failure> {
        let trace = Trace::of(&visit.head).cloned();
        let call = async {
            let instance = self.plugin.instance(&mut self.instance, self.around.take()).await?;
            let (Some(function), store) = (instance.on_response, &mut instance.store) else { return Ok(()) };
            let mut exchange = |heads: &mut Heads| {
                heads.begin_call(true);
                swap(&mut heads.visit, visit);
                swap(&mut heads.status, response.status_mut());
                swap(&mut heads.response, response.headers_mut());
            };
            exchange(&mut store.data_mut().heads);
            let outcome = function.call_async(&mut *store, (Resource::new_borrow(0), Resource::new_borrow(0))).await;
            exchange(&mut store.data_mut().heads);
            Ok(outcome?)
        };
        let outcome = self.plugin.metered(std::pin::pin!(call)).await;
        self.plugin.tell(trace.as_ref(), outcome.as_ref().map(|()| "saw the response"));
        self.plugin.conclude(outcome, self.instance.take())
    }
}
