//! A compiled component, and the kinds of plugin that it can be.

use std::marker::PhantomData;
use std::sync::Arc;

use selvedge_model::{Fault, Name, PluginLimits, PluginSpec, SiteSpec};
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentExportIndex, ComponentNamedList, InstancePre, Lift, Lower};

use crate::aggregator::Steps;
use crate::engine::Runtime;
use crate::filter::{OnRequest, OnResponse};
use crate::guest::Guest;
use crate::handler::{Handle, HandleConcurrently};
use crate::transform::Transform;

/// Why some bytes cannot be run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unfit {
    #[error("it is not WebAssembly")]
    NotWasm,
    #[error("it is a core WebAssembly module, and a plugin is a component (`selvedge plugin build` makes one)")]
    Module,
    #[error("it is not a valid component: {0}")]
    Invalid(String),
    #[error("compiling it takes more time or memory than a plugin may")]
    TooHard,
    #[error("it imports something that Selvedge does not provide: {0}")]
    Import(String),
    #[error("its export {0} has the wrong type: {1}")]
    Export(&'static str, String),
    #[error("the WebAssembly engine cannot work: {0}")]
    Host(String),
}

const AROUND: [&str; 6] = [
    "selvedge:plugin/client",
    "selvedge:plugin/profile",
    "selvedge:plugin/tables",
    "selvedge:plugin/objects",
    "selvedge:plugin/search",
    "wasi:keyvalue/",
];

pub struct Program {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) linked: InstancePre<Guest>,
    pub(crate) handle: Option<Export<Handle>>,
    pub(crate) handle_concurrently: Option<Export<HandleConcurrently>>,
    pub(crate) on_request: Option<Export<OnRequest>>,
    pub(crate) on_response: Option<Export<OnResponse>>,
    pub(crate) transform: Option<Export<Transform>>,
    pub(crate) aggregate: Option<Steps>,
    /// Whether it can send requests of its own.
    pub fetches: bool,
    /// Whether it can do that, ask about its visitor, or use data.
    pub looks_around: bool,
}

/// An exported function. Any version of the interface that is compatible with the one named will do.
pub(crate) trait Signature {
    const INTERFACE: &str;
    const FUNCTION: &str;
    type Params: ComponentNamedList + Lower;
    type Results: ComponentNamedList + Lift;
}

/// Proof that a program exports the function with the right type.
pub(crate) struct Export<S> {
    pub index: ComponentExportIndex,
    signature: PhantomData<fn() -> S>,
}

impl<S: Signature> Export<S> {
    /// `None` if the program does not have the interface.
    pub fn find(linked: &InstancePre<Guest>) -> Result<Option<Self>, Unfit> {
        let Some(instance) = linked.component().get_export_index(None, S::INTERFACE) else { return Ok(None) };
        let found = linked.component().get_export(Some(&instance), S::FUNCTION);
        let Some((ComponentItem::ComponentFunc(kind), index)) = found else {
            return Err(Unfit::Export(S::INTERFACE, format!("it has no function `{}`", S::FUNCTION)));
        };
        match kind.typecheck::<S::Params, S::Results>(&linked.instance_type()) {
            Ok(()) => Ok(Some(Self { index, signature: PhantomData })),
            Err(error) => Err(Unfit::Export(S::INTERFACE, format!("`{}`: {error:#}", S::FUNCTION))),
        }
    }
}

impl Program {
    pub(crate) fn link(runtime: Arc<Runtime>, component: &Component) -> Result<Self, Unfit> {
        let linked = runtime.linker.instantiate_pre(component).map_err(|error| Unfit::Import(format!("{error:#}")))?;
        let kind = component.component_type();
        let imports = |starts: &[&str]| {
            kind.imports(&runtime.engine).any(|(name, _)| starts.iter().any(|start| name.starts_with(start)))
        };
        let aggregate = Steps::find(&linked)?;
        let fetches = aggregate.is_some() || imports(&["wasi:http/outgoing-handler", "wasi:http/client"]);
        Ok(Self {
            handle: Export::find(&linked)?,
            handle_concurrently: Export::find(&linked)?,
            on_request: Export::find(&linked)?,
            on_response: Export::find(&linked)?,
            transform: Export::find(&linked)?,
            looks_around: fetches || imports(&AROUND),
            aggregate,
            fetches,
            linked,
            runtime,
        })
    }

    pub fn is_filter(&self) -> bool {
        self.on_request.is_some() || self.on_response.is_some()
    }

    pub fn is_transform(&self) -> bool {
        self.transform.is_some()
    }

    fn is_handler(&self) -> bool {
        self.handle.is_some() || self.handle_concurrently.is_some()
    }

    /// Checks that it can do all that the site asks of the plugin `name`.
    pub fn check_use(
        &self,
        site: &SiteSpec,
        name: &Name,
        spec: &PluginSpec,
        limits: &PluginLimits,
    ) -> Result<(), Fault> {
        limits.admit(name, spec)?;
        let at = |key| format!("/plugins/{name}/{key}");
        let pages = self.linked.component().resources_required().and_then(|needs| needs.max_initial_memory_size);
        let needed_mb = pages.unwrap_or(0).div_ceil(16);
        if needed_mb > spec.memory_mb.min(limits.memory_mb).into() {
            let message = format!("plugin `{name}` needs {needed_mb} MiB of memory to start");
            let help = format!("raise its memory_mb, which the operator allows up to {}", limits.memory_mb);
            return Err(Fault::at(at("memory_mb"), message).help(help));
        }
        for (index, route) in site.routes.iter().enumerate() {
            let listed = route.plugins.iter().position(|listed| listed == name);
            let (key, kind, interfaces) = if route.handler.as_ref() == Some(name) && !self.is_handler() {
                ("handler".to_owned(), "a handler", vec![Handle::INTERFACE, HandleConcurrently::INTERFACE])
            } else if route.aggregator.as_ref() == Some(name) && self.aggregate.is_none() {
                ("aggregator".to_owned(), "an aggregator", vec![Steps::INTERFACE])
            } else if let Some(at) = listed.filter(|_| !self.is_filter() && !self.is_transform()) {
                let interfaces = vec![OnRequest::INTERFACE, OnResponse::INTERFACE, Transform::INTERFACE];
                (format!("plugins/{at}"), "a filter or a transform", interfaces)
            } else {
                continue;
            };
            let message = format!("plugin `{name}` is not {kind}: it does not export {}", interfaces.join(" or "));
            return Err(Fault::at(format!("/routes/{index}/{key}"), message).help(self.what_it_is()));
        }
        let for_transforms = [("query", spec.query.is_empty()), ("types", spec.types.is_empty())];
        match for_transforms.into_iter().find(|(_, is_unset)| !is_unset && !self.is_transform()) {
            Some((key, _)) => Err(Fault::at(at(key), format!("`{key}` is for a transform, and `{name}` is not one"))),
            None => Ok(()),
        }
    }

    fn what_it_is(&self) -> String {
        let kinds = [
            (self.is_handler(), "it is a handler: name it as `handler`"),
            (self.aggregate.is_some(), "it is an aggregator: name it as `aggregator`"),
            (self.is_filter(), "it is a filter: list it under `plugins`"),
            (self.is_transform(), "it is a transform: list it under `plugins`"),
        ];
        kinds.into_iter().find_map(|(is, advice)| is.then(|| advice.to_owned())).unwrap_or_else(|| {
            let kind = self.linked.component().component_type();
            let exports: Vec<_> =
                kind.exports(&self.runtime.engine).map(|(name, _)| format!("{name:.100}")).take(10).collect();
            format!("it exports {}", if exports.is_empty() { "nothing".to_owned() } else { exports.join(", ") })
        })
    }
}
