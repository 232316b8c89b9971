//! Running a plugin as a filter.

use std::mem::swap;

use selvedge_net::{Response, Trace};
use wasmtime::component::Resource;

use crate::bindings::selvedge::plugin::http as wit;
use crate::heads::{Allowance, final_status};
use crate::plugin::Instance;
use crate::program::Signature;
use crate::{Failure, Plugin, Visit};

const MAX_ANSWER_BYTES: usize = 1 << 20;

pub(crate) struct OnRequest;

impl Signature for OnRequest {
    type Params = (Resource<wit::Request>,);
    type Results = (Option<wit::Answer>,);
}

pub(crate) struct OnResponse;

impl Signature for OnResponse {
    type Params = (Resource<wit::Request>, Resource<wit::Response>);
    type Results = ();
}

/// One filter's part in one request. After a failure, the heads that it was lent are lost.
pub struct FilterRun<'a> {
    plugin: &'a Plugin,
    instance: Option<Instance>,
}

impl<'a> FilterRun<'a> {
    pub fn new(plugin: &'a Plugin) -> Self {
        Self { plugin, instance: None }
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
            let instance = self.plugin.instance(&mut self.instance).await?;
            let (Some(function), store) = (instance.on_request, &mut instance.store) else { return Ok(None) };
            let heads = &mut store.data_mut().heads;
            (heads.answered, heads.allowance) = (false, Allowance::default());
            swap(&mut heads.visit, visit);
            let outcome = function.call_async(&mut *store, (Resource::new_borrow(0),)).await;
            swap(&mut store.data_mut().heads.visit, visit);
            outcome?.0.map(|answer| respond(answer).ok_or(Failure::NoResponse)).transpose()
        };
        let outcome = self.plugin.meter.run(call).await;
        let ending =
            |answer: &Option<Response>| if answer.is_some() { "answered the request" } else { "saw the request" };
        self.plugin.tell(trace, outcome.as_ref().map(ending));
        let answer = outcome.map_err(|failure| self.plugin.failed(failure, self.instance.take()))?;
        if answer.is_some() || !self.sees_responses() {
            self.plugin.release(self.instance.take());
        }
        Ok(answer)
    }

    pub async fn on_response(&mut self, visit: &mut Visit, response: &mut Response) -> Result<(), Failure> {
        let trace = Trace::of(&visit.head).cloned();
        let call = async {
            let instance = self.plugin.instance(&mut self.instance).await?;
            let (Some(function), store) = (instance.on_response, &mut instance.store) else { return Ok(()) };
            let mut exchange = |heads: &mut crate::heads::Heads| {
                (heads.answered, heads.allowance) = (true, Allowance::default());
                swap(&mut heads.visit, visit);
                swap(&mut heads.status, response.status_mut());
                swap(&mut heads.response, response.headers_mut());
            };
            exchange(&mut store.data_mut().heads);
            let outcome = function.call_async(&mut *store, (Resource::new_borrow(0), Resource::new_borrow(0))).await;
            exchange(&mut store.data_mut().heads);
            Ok(outcome?)
        };
        let outcome = self.plugin.meter.run(call).await;
        self.plugin.tell(trace, outcome.as_ref().map(|()| "saw the response"));
        outcome.map_err(|failure| self.plugin.failed(failure, self.instance.take()))?;
        self.plugin.release(self.instance.take());
        Ok(())
    }
}

fn respond(answer: wit::Answer) -> Option<Response> {
    let body = Some(answer.body).filter(|body| body.len() <= MAX_ANSWER_BYTES)?;
    let (mut response, mut allowance) = (Response::new(body.into()), Allowance::default());
    *response.status_mut() = final_status(answer.status).ok()?;
    for (name, value) in answer.headers {
        match allowance.field(response.headers(), &name, value) {
            Ok((name, value)) => drop(response.headers_mut().try_append(name, value).ok()?),
            Err(wit::Error::Forbidden) => {}
            Err(_) => return None,
        }
    }
    Some(response)
}
