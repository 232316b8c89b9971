//! A program as one site has set it up, and its instances.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use selvedge_model::api::LogLevel;
use selvedge_model::{Name, PluginLimits, PluginSpec, SiteId};
use selvedge_net::{OpenSpan, PerCore, SpanKind, Trace};
use wasmtime::component::TypedFunc;
use wasmtime::{Store, UpdateDeadline, WasmBacktrace};

use crate::filter::{OnRequest, OnResponse};
use crate::guest::Guest;
use crate::handler::Handle;
use crate::program::{Export, Signature};
use crate::share::{Room, SiteShare};
use crate::{Around, Failure, Host, Program};

/// How many instances of a reusable plugin wait on each core.
const MAX_IDLE: usize = 8;
/// One that no request has needed for this long is dropped.
const IDLE_LIFE: Duration = Duration::from_secs(30);
/// The most that one call into the host, or one result, may have it copy.
const MAX_COPIED_BYTES: usize = 40 << 20;

pub struct Plugin {
    pub program: Arc<Program>,
    pub(crate) setup: Arc<Setup>,
    idle: Option<Arc<PerCore<Mutex<Idle>>>>,
}

/// What its instances know of a plugin.
pub(crate) struct Setup {
    pub name: Name,
    pub label: String,
    pub spec: PluginSpec,
    pub share: Arc<SiteShare>,
}

impl Setup {
    pub fn limits(&self) -> impl Deref<Target = Arc<PluginLimits>> {
        self.share.tenant.limits.load()
    }
}

#[derive(Default)]
struct Idle {
    instances: Vec<Instance>,
    /// How many at the bottom have not been taken lately.
    untouched: usize,
}

pub(crate) type Function<S> = TypedFunc<<S as Signature>::Params, <S as Signature>::Results>;
pub(crate) type Instance = Box<Instantiated>;

pub(crate) struct Instantiated {
    pub store: Store<Guest>,
    pub instance: wasmtime::component::Instance,
    /// Those that may run on every request are looked up once.
    pub handle: Option<Function<Handle>>,
    pub on_request: Option<Function<OnRequest>>,
    pub on_response: Option<Function<OnResponse>>,
}

impl<S: Signature> Export<S> {
    pub(crate) fn of(&self, instance: &mut Instantiated) -> Result<Function<S>, Failure> {
        Ok(instance.instance.get_typed_func(&mut instance.store, self.index)?)
    }
}

impl Plugin {
    pub fn new(host: &Host, program: Arc<Program>, site: &SiteId, name: &Name, spec: &PluginSpec) -> Self {
        let share = host.share(site);
        let label = format!("plugin {name} of site {}", share.id);
        let idle = spec.reuse.then(Arc::default);
        idle.as_ref().map(Arc::downgrade).map(retire_idle).map(tokio::spawn);
        Self { program, setup: Arc::new(Setup { name: name.clone(), label, spec: spec.clone(), share }), idle }
    }

    pub fn name(&self) -> &Name {
        &self.setup.name
    }

    pub fn spec(&self) -> &PluginSpec {
        &self.setup.spec
    }

    /// For a call on behalf of a request that is being traced.
    #[inline]
    pub fn span(&self, request: &http::request::Parts) -> Option<Box<OpenSpan>> {
        Trace::span(request, SpanKind::Internal, || format!("plugin {}", self.name()))
    }

    /// Fills `slot` unless it is full, and begins a call.
    pub(crate) async fn instance<'a>(
        &self,
        slot: &'a mut Option<Instance>,
        around: Around,
    ) -> Result<&'a mut Instance, Failure> {
        let waiting = || {
            let idle = &mut *self.idle.as_ref()?.local().lock();
            idle.untouched = idle.untouched.min(idle.instances.len().saturating_sub(1));
            idle.instances.pop()
        };
        let Some(instance) = slot.take().or_else(waiting) else {
            return Ok(slot.insert(Box::pin(self.instantiate(around)).await?));
        };
        let instance = slot.insert(instance);
        instance.store.data_mut().call.begin(around);
        instance.store.set_epoch_deadline(1);
        Ok(instance)
    }

    async fn instantiate(&self, around: Around) -> Result<Instance, Failure> {
        let (program, room) = (&self.program, Room::take(&self.setup.share, self.setup.spec.memory_mb)?);
        let mut store = Store::new(&program.runtime.engine, Guest::new(self.setup.clone(), room, around));
        store.limiter(|guest| &mut guest.room);
        store.set_hostcall_fuel(MAX_COPIED_BYTES);
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::Yield(1)));
        store.set_epoch_deadline(1);
        let instance = program.linked.instantiate_async(&mut store).await;
        let instance =
            instance.map_err(|error| store.data_mut().room.refusal.take().unwrap_or_else(|| error.into()))?;
        let mut made = Box::new(Instantiated { store, instance, handle: None, on_request: None, on_response: None });
        made.handle = program.handle.as_ref().map(|export| export.of(&mut made)).transpose()?;
        made.on_request = program.on_request.as_ref().map(|export| export.of(&mut made)).transpose()?;
        made.on_response = program.on_response.as_ref().map(|export| export.of(&mut made)).transpose()?;
        Ok(made)
    }

    /// For an instance whose every call has succeeded.
    pub(crate) fn release(&self, instance: Option<Instance>) {
        if let (Some(idle), Some(mut instance)) = (&self.idle, instance)
            && instance.store.data_mut().tidy_up()
            && self.setup.share.has_room_for_idle()
        {
            let mut idle = idle.local().lock();
            if idle.instances.len() < MAX_IDLE {
                idle.instances.push(instance);
            }
        }
    }

    /// Ends a call that had the instance to itself.
    pub(crate) fn conclude<T>(&self, outcome: Result<T, Failure>, instance: Option<Instance>) -> Result<T, Failure> {
        match outcome {
            Ok(_) => self.release(instance),
            Err(failure) => return Err(self.failed(failure, instance)),
        }
        outcome
    }

    pub(crate) fn tell(&self, trace: Option<&Trace>, outcome: Result<&str, &Failure>) {
        trace.inspect(|trace| {
            trace.push(format!("{}: {}", self.setup.label, outcome.map_or_else(ToString::to_string, str::to_owned)))
        });
    }

    /// Logs a failure, and discards the instance.
    #[cold]
    pub(crate) fn failed(&self, failure: Failure, mut instance: Option<Instance>) -> Failure {
        let guest = instance.as_mut().map(|instance| instance.store.data_mut());
        let (trace, refusal) = guest.map(|guest| (guest.call.trace().cloned(), guest.room.refusal.take())).unzip();
        drop(instance);
        let failure = refusal.flatten().filter(|_| matches!(failure, Failure::Trap(_))).unwrap_or(failure);
        let log = |message: std::fmt::Arguments<'_>| self.setup.log(trace.flatten().as_ref(), LogLevel::Error, message);
        match &failure {
            Failure::Trap(trap) if let Some(backtrace) = trap.downcast_ref::<WasmBacktrace>() => {
                log(format_args!("failed: {}\n{}", trap.root_cause(), Frames(backtrace)))
            }
            Failure::Trap(trap) => log(format_args!("failed: {}", trap.root_cause())),
            Failure::Reported(message) => log(format_args!("failed: {message}")),
            other => log(format_args!("failed: {other}")),
        };
        self.setup.note(crate::log::FAILURES);
        self.setup.share.meter.add(selvedge_model::report::Metric::Traps, 1);
        failure
    }
}

/// A line for each function, with its place in the source if that is known. Inlined ones count too.
struct Frames<'a>(&'a WasmBacktrace);

impl std::fmt::Display for Frames<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut line = |name: Option<&str>, file: Option<&str>, number: Option<u32>| {
            let name = format!("{:#}", rustc_demangle::demangle(name.unwrap_or("a function without a name")));
            // Rust's own functions and type parameters would push the plugin's functions past the cut.
            let name =
                name.split_once('<').filter(|(before, _)| !before.is_empty()).map_or(&*name, |(before, _)| before);
            let is_plumbing = ["core::panicking::", "std::panicking::", "std::sys::", "__rustc::", "panic_abort::"];
            match file.zip(number) {
                Some((file, _)) if file.starts_with("/rustc/") => Ok(()),
                Some((file, number)) => writeln!(f, "in {name:.160} at {file}:{number}"),
                None if is_plumbing.iter().any(|start| name.starts_with(start)) => Ok(()),
                None => writeln!(f, "in {name:.160}"),
            }
        };
        self.0.frames().iter().try_for_each(|frame| match frame.symbols() {
            [] => line(frame.func_name(), None, None),
            symbols => symbols.iter().try_for_each(|symbol| line(symbol.name(), symbol.file(), symbol.line())),
        })
    }
}

async fn retire_idle(cores: Weak<PerCore<Mutex<Idle>>>) {
    loop {
        tokio::time::sleep(IDLE_LIFE).await;
        let Some(cores) = cores.upgrade() else { return };
        for core in cores.iter() {
            let retired: Vec<_> = {
                let Idle { instances, untouched } = &mut *core.lock();
                let retired = instances.drain(..*untouched).collect();
                *untouched = instances.len();
                retired
            };
            drop(retired);
        }
    }
}
