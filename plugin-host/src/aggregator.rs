//! Running a plugin as an aggregator: ask all the sources at once, and stop at the deadline.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use http::Method;
use http_body_util::BodyExt;
use selvedge_model::api::LogLevel;
use selvedge_model::data::{needed, quality};
use selvedge_net::{Request, Response, fields};
use tokio::time::{Instant, sleep_until};
use url::{Position, Url};
use wasmtime::component::InstancePre;

use crate::bindings::exports::selvedge::plugin::aggregator::{Answer, Coverage, Gathering, Part, Source};
use crate::guest::Guest;
use crate::heads::{header_map, respond};
use crate::partitions::kind_of;
use crate::plugin::{Instance, Instantiated};
use crate::program::{Export, Signature};
use crate::{Failure, Plugin, Surroundings, Unfit};

const MAX_BODY_BYTES: usize = 16 << 20;

macro_rules! step {
    ($step:ident, $function:literal, $params:ty, $result:ty) => {
        pub(crate) struct $step;

        impl Signature for $step {
            const INTERFACE: &str = Steps::INTERFACE;
            const FUNCTION: &str = $function;
            type Params = $params;
            type Results = ($result,);
        }
    };
}

step!(Plan, "plan", (String,), Result<Gathering, Answer>);
step!(Map, "map", (Vec<u8>, Part), Result<Vec<u8>, String>);
step!(Reduce, "reduce", (Vec<u8>, Vec<u8>, Vec<u8>), Vec<u8>);
step!(Finish, "finish", (Vec<u8>, Option<Vec<u8>>, Coverage), Answer);

pub(crate) struct Steps {
    plan: Export<Plan>,
    pub map: Export<Map>,
    pub reduce: Export<Reduce>,
    finish: Export<Finish>,
}

impl Steps {
    pub const INTERFACE: &str = "selvedge:plugin/aggregator@0.1.1";

    pub fn find(linked: &InstancePre<Guest>) -> Result<Option<Self>, Unfit> {
        let found = (Export::find(linked)?, Export::find(linked)?, Export::find(linked)?, Export::find(linked)?);
        let (Some(plan), Some(map), Some(reduce), Some(finish)) = found else { return Ok(None) };
        Ok(Some(Self { plan, map, reduce, finish }))
    }
}

pub(crate) async fn call<S>(
    export: &Export<S>,
    instance: &mut Instantiated,
    arguments: S::Params,
) -> Result<S::Results, Failure>
where
    S: Signature<Params: Send + Sync, Results: Send + Sync + 'static>,
{
    Ok(export.of(instance)?.call_async(&mut instance.store, arguments).await?)
}

pub struct Aggregated {
    pub response: Response,
    /// Some source has not contributed.
    pub is_partial: bool,
}

/// What comes from one source.
enum Arrival {
    Chunk(Bytes),
    End,
    /// With the reason, unless that has been logged.
    Failed(Option<String>),
}

/// What has come of a plan.
pub(crate) struct Collected {
    pub total: Option<Vec<u8>>,
    pub sources: usize,
    pub contributed: Vec<u32>,
}

impl Plugin {
    pub async fn aggregate(&self, url: &str, around: Arc<dyn Surroundings>) -> Result<Aggregated, Failure> {
        let (mut slot, trace) = (None, around.trace().cloned());
        let outcome = self.metered(std::pin::pin!(self.call_aggregator(url, around, &mut slot))).await;
        let ending = |done: &Aggregated| if done.is_partial { "answered without some sources" } else { "answered" };
        self.tell(trace.as_ref(), outcome.as_ref().map(ending));
        self.conclude(outcome, slot)
    }

    async fn call_aggregator(
        &self,
        url: &str,
        around: Arc<dyn Surroundings>,
        slot: &mut Option<Instance>,
    ) -> Result<Aggregated, Failure> {
        let (began, steps) = (Instant::now(), self.steps()?);
        let (instance, respond) = (self.instance(slot, Some(around)).await?, |it| respond(it, MAX_BODY_BYTES));
        let mut plan = match call(&steps.plan, instance, (url.to_owned(),)).await?.0 {
            Ok(plan) => plan,
            Err(answer) => {
                return Ok(Aggregated { response: respond(answer).ok_or(Failure::NoResponse)?, is_partial: false });
            }
        };
        if !(0.0..=1.0).contains(&plan.quality) {
            return Err(Failure::Reported(format!(
                "its plan has the quality {}, which is not from 0 to 1",
                plan.quality
            )));
        }
        let deadline = began + Duration::from_millis(plan.deadline_ms.into());
        let Collected { total, sources, contributed } =
            match plan.sources.iter().find_map(|source| kind_of(&source.url)) {
                Some(kind) => self.over_partitions(instance, kind, &plan, deadline).await?,
                None => self.over_http(instance, url, &mut plan, deadline).await?,
            };
        let (share, is_partial) = (quality(contributed.len(), sources), contributed.len() < sources);
        let arguments = (plan.query, total, Coverage { sources: sources as u32, contributed });
        let mut response = respond(call(&steps.finish, instance, arguments).await?.0).ok_or(Failure::NoResponse)?;
        fields::set(response.headers_mut(), fields::QUALITY, share.to_string().try_into().ok());
        Ok(Aggregated { response, is_partial })
    }

    pub(crate) fn steps(&self) -> Result<&Steps, Failure> {
        self.program.aggregate.as_ref().ok_or(Failure::NoResponse)
    }

    async fn over_http(
        &self,
        instance: &mut Instantiated,
        url: &str,
        plan: &mut Gathering,
        deadline: Instant,
    ) -> Result<Collected, Failure> {
        let (count, most) = (plan.sources.len(), self.setup.spec.subrequests.min(self.setup.limits().subrequests));
        if count > most as usize {
            return Err(Failure::Reported(format!("its plan has {count} sources, and its `subrequests` is {most}")));
        }
        let mut arrivals = SelectAll::new();
        for (index, source) in plan.sources.drain(..).enumerate() {
            let invalid = || Failure::Reported(format!("source {index} of its plan has no valid URL or headers"));
            let fetching = instance.store.data_mut().call.fetch(request(url, source).ok_or_else(invalid)?);
            arrivals.push(arrive(fetching.map(Result::ok)).map(move |arrival| (index, arrival)).boxed());
        }
        let gather = Gather { steps: self.steps()?, query: &plan.query, needed: needed(plan.quality, count), deadline };
        let (total, contributed) = gather.run(instance, arrivals).await?;
        Ok(Collected { total, sources: count, contributed })
    }
}

fn request(base: &str, source: Source) -> Option<Request> {
    let url = Url::parse(base).ok()?.join(&source.url).ok()?;
    let method = if source.body.is_some() { Method::POST } else { Method::GET };
    let mut request = Request::new(source.body.unwrap_or_default().into());
    (*request.method_mut(), *request.uri_mut()) = (method, url[..Position::AfterQuery].parse().ok()?);
    *request.headers_mut() = header_map(source.headers)?;
    Some(request)
}

/// Ends with an `End` or a `Failed`.
fn arrive(
    response: impl Future<Output = Option<Response>> + Send + 'static,
) -> impl futures_util::Stream<Item = Arrival> {
    let open = response.map(|response| {
        let response = response.ok_or(None)?;
        if !response.status().is_success() {
            return Err(Some(format!("it answered {}", response.status().as_u16())));
        }
        let body = selvedge_net::decoded(response).map_err(|refusal| Some(refusal.to_string()))?.into_body();
        Ok(body.into_data_stream().map(|chunk| chunk.map_err(|_| Some("its body broke off".to_owned()))))
    });
    stream::unfold(Some((Box::pin(open.try_flatten_stream()), 0)), async |state| {
        let (mut chunks, length) = state?;
        Some(match chunks.next().await {
            Some(Ok(chunk)) if length + chunk.len() > MAX_BODY_BYTES => {
                (Arrival::Failed(Some("it has more than 16 MiB".to_owned())), None)
            }
            Some(Ok(chunk)) => (Arrival::Chunk(chunk.clone()), Some((chunks, length + chunk.len()))),
            Some(Err(why)) => (Arrival::Failed(why), None),
            None => (Arrival::End, None),
        })
    })
}

struct Gather<'a> {
    steps: &'a Steps,
    query: &'a [u8],
    needed: usize,
    deadline: Instant,
}

impl Gather<'_> {
    /// The total, and the sources that are in it. Parts count as the instance's memory while they arrive.
    async fn run(
        self,
        instance: &mut Instantiated,
        mut arrivals: SelectAll<BoxStream<'static, (usize, Arrival)>>,
    ) -> Result<(Option<Vec<u8>>, Vec<u32>), Failure> {
        let (count, mut deadline) = (arrivals.len(), Box::pin(sleep_until(self.deadline)));
        let (mut parts, mut total, mut contributed, mut failed) = (vec![Vec::new(); count], None, Vec::new(), 0);
        loop {
            let (source, arrival) = tokio::select! {
                biased;
                () = &mut deadline => break,
                arrival = arrivals.next() => if let Some(arrival) = arrival { arrival } else { break },
            };
            let room = &mut instance.store.data_mut().room;
            if let Arrival::Chunk(chunk) = arrival {
                if !room.grow(chunk.len()) {
                    return Err(room.refusal.take().unwrap_or(Failure::Memory));
                }
                parts[source].extend_from_slice(&chunk);
                continue;
            }
            let part = Part { source: source as u32, content: std::mem::take(&mut parts[source]) };
            room.shrink(part.content.len());
            let partial = match arrival {
                Arrival::Failed(why) => Err(why),
                _ => call(&self.steps.map, instance, (self.query.to_vec(), part)).await?.0.map_err(Some),
            };
            match (partial, total.take()) {
                (Ok(partial), others) => {
                    contributed.push(source as u32);
                    total = Some(match others {
                        Some(others) => {
                            call(&self.steps.reduce, instance, (self.query.to_vec(), others, partial)).await?.0
                        }
                        None => partial,
                    });
                }
                (Err(why), others) => {
                    (total, failed) = (others, failed + 1);
                    if let Some(why) = why {
                        let mut pen = instance.store.data_mut().call.pen().lock();
                        pen.write(LogLevel::Warning, format_args!("source {source} does not contribute: {why}"));
                    }
                    if count - failed < self.needed {
                        return Err(Failure::Sources(failed, count));
                    }
                }
            }
        }
        instance.store.data_mut().room.shrink(parts.iter().map(Vec::len).sum());
        if contributed.len() < self.needed {
            return Err(Failure::Late(contributed.len(), count));
        }
        contributed.sort_unstable();
        Ok((total, contributed))
    }
}
