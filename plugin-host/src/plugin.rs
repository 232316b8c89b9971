//! A program as one site has set it up, and its instances.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use selvedge_model::{Name, PluginSpec, SiteId};
use selvedge_net::{PerCore, Throttle, Trace};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime::component::{ComponentExportIndex, TypedFunc};
use wasmtime::{Store, UpdateDeadline};

use crate::filter::{OnRequest, OnResponse};
use crate::guest::{Config, Guest};
use crate::handler::Handle;
use crate::meter::{Meter, Turns};
use crate::program::Signature;
use crate::{Failure, Host, Program};

/// How many instances of a reusable plugin wait on each core.
const MAX_IDLE: usize = 8;

pub struct Plugin {
    pub(crate) program: Arc<Program>,
    pub(crate) meter: Meter,
    label: String,
    config: Config,
    memory_bytes: usize,
    turns: Arc<Turns>,
    places: Arc<Semaphore>,
    idle: Option<PerCore<Mutex<Vec<Instance>>>>,
    warnings: Throttle,
}

type Function<S> = Option<TypedFunc<<S as Signature>::Params, <S as Signature>::Results>>;

pub(crate) type Instance = Box<Instantiated>;

pub(crate) struct Instantiated {
    pub store: Store<Guest>,
    pub handle: Function<Handle>,
    pub on_request: Function<OnRequest>,
    pub on_response: Function<OnResponse>,
    _place: OwnedSemaphorePermit,
}

impl Plugin {
    pub fn new(host: &Host, program: Arc<Program>, site: &SiteId, name: &Name, spec: &PluginSpec) -> Self {
        let milliseconds = |count: u32| Duration::from_millis(count.into());
        let ticker = program.runtime.ticker.clone();
        Self {
            meter: Meter { ticker, cpu: milliseconds(spec.cpu_ms), wall: milliseconds(spec.timeout_ms) },
            program,
            label: format!("plugin {name} of site {site}"),
            config: Arc::new(spec.config.clone()),
            memory_bytes: (spec.memory_mb as usize) << 20,
            places: host.places(site),
            turns: host.turns(&site.tenant),
            idle: spec.reuse.then(PerCore::default),
            warnings: Throttle::default(),
        }
    }

    /// Fills `slot` unless it is full, and gives the instance a new slice of time.
    pub(crate) async fn instance<'a>(&self, slot: &'a mut Option<Instance>) -> Result<&'a mut Instance, Failure> {
        let instance = match slot.take().or_else(|| self.idle.as_ref()?.local().lock().pop()) {
            Some(instance) => instance,
            None => Box::pin(self.instantiate()).await?,
        };
        let instance = slot.insert(instance);
        instance.store.set_epoch_deadline(1);
        Ok(instance)
    }

    async fn instantiate(&self) -> Result<Instance, Failure> {
        let (program, place) = (&self.program, self.places.clone().try_acquire_owned().map_err(|_| Failure::Busy)?);
        let mut store = Store::new(&program.runtime.engine, Guest::new(self.config.clone(), self.memory_bytes));
        let turns = self.turns.clone();
        store.limiter(|guest| &mut guest.memory);
        store.epoch_deadline_callback(move |_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(turns.clone().wait()))));
        store.set_epoch_deadline(1);
        let instance = program.linked.instantiate_async(&mut store).await?;
        fn function<S: Signature>(
            store: &mut Store<Guest>,
            instance: wasmtime::component::Instance,
            index: Option<ComponentExportIndex>,
        ) -> wasmtime::Result<Function<S>> {
            index.map(|index| instance.get_typed_func(store, index)).transpose()
        }
        Ok(Box::new(Instantiated {
            handle: function::<Handle>(&mut store, instance, program.handle)?,
            on_request: function::<OnRequest>(&mut store, instance, program.on_request)?,
            on_response: function::<OnResponse>(&mut store, instance, program.on_response)?,
            store,
            _place: place,
        }))
    }

    /// For an instance whose every call has succeeded.
    pub(crate) fn release(&self, instance: Option<Instance>) {
        if let (Some(idle), Some(instance)) = (&self.idle, instance) {
            let mut idle = idle.local().lock();
            if idle.len() < MAX_IDLE {
                idle.push(instance);
            }
        }
    }

    pub(crate) fn tell(&self, trace: Option<Trace>, outcome: Result<&str, &Failure>) {
        trace.inspect(|trace| {
            trace.push(format!("{}: {}", self.label, outcome.map_or_else(ToString::to_string, str::to_owned)))
        });
    }

    /// Logs a failure, and discards the instance.
    #[cold]
    pub(crate) fn failed(&self, failure: Failure, instance: Option<Instance>) -> Failure {
        let failure = match failure {
            Failure::Trap(_) if instance.is_some_and(|instance| instance.store.data().memory.refused) => {
                Failure::Memory
            }
            other => other,
        };
        if self.warnings.allows() {
            let detail =
                if let Failure::Trap(trap) = &failure { trap.root_cause().to_string() } else { failure.to_string() };
            tracing::warn!("{} failed: {detail:?}", self.label);
        }
        failure
    }
}
