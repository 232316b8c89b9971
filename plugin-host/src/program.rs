//! A compiled component, and the kinds of plugin that it can be.

use std::sync::Arc;

use selvedge_model::{Fault, Name, PluginSpec, SiteSpec};
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentExportIndex, ComponentNamedList, InstancePre, Lift, Lower};

use crate::engine::Runtime;
use crate::filter::{OnRequest, OnResponse};
use crate::guest::Guest;
use crate::handler::Handle;

const HANDLER: &str = "wasi:http/incoming-handler@0.2.0";
const REQUEST_FILTER: &str = "selvedge:plugin/request-filter@0.1.0";
const RESPONSE_FILTER: &str = "selvedge:plugin/response-filter@0.1.0";

/// Why some bytes cannot be run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unfit {
    #[error("it is not WebAssembly")]
    NotWasm,
    #[error("it is a core WebAssembly module, and a plugin is a component (`wasm-tools component new` makes one)")]
    Module,
    #[error("it is not a valid component: {0}")]
    Invalid(String),
    #[error("it imports something that Selvedge does not provide: {0}")]
    Import(String),
    #[error("its export {0} has the wrong type: {1}")]
    Export(&'static str, String),
    #[error("the WebAssembly engine cannot start: {0}")]
    Host(String),
}

pub struct Program {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) linked: InstancePre<Guest>,
    pub(crate) handle: Option<ComponentExportIndex>,
    pub(crate) on_request: Option<ComponentExportIndex>,
    pub(crate) on_response: Option<ComponentExportIndex>,
}

/// The parameters and results of an exported function.
pub(crate) trait Signature {
    type Params: ComponentNamedList + Lower;
    type Results: ComponentNamedList + Lift;
}

impl Program {
    pub(crate) fn compile(runtime: Arc<Runtime>, bytes: &[u8]) -> Result<Self, Unfit> {
        match bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => return Err(Unfit::Module),
            [0, b'a', b's', b'm', ..] => {}
            _ => return Err(Unfit::NotWasm),
        }
        let component = Component::new(&runtime.engine, bytes).map_err(|error| Unfit::Invalid(format!("{error:#}")))?;
        let linked = runtime.linker.instantiate_pre(&component).map_err(|error| Unfit::Import(format!("{error:#}")))?;
        Ok(Self {
            handle: export::<Handle>(&linked, HANDLER, "handle")?,
            on_request: export::<OnRequest>(&linked, REQUEST_FILTER, "on-request")?,
            on_response: export::<OnResponse>(&linked, RESPONSE_FILTER, "on-response")?,
            linked,
            runtime,
        })
    }

    /// Checks that it can do all that the site asks of the plugin `name`.
    pub fn check_use(&self, site: &SiteSpec, name: &Name, spec: &PluginSpec) -> Result<(), Fault> {
        let pages = self.linked.component().resources_required().and_then(|needs| needs.max_initial_memory_size);
        let needed_mb = pages.unwrap_or(0).div_ceil(16);
        if needed_mb > spec.memory_mb.into() {
            let message = format!("plugin `{name}` needs {needed_mb} MiB of memory to start");
            return Err(Fault::at(format!("/plugins/{name}/memory_mb"), message).help("raise its memory_mb"));
        }
        let filters = self.on_request.is_some() || self.on_response.is_some();
        for (index, route) in site.routes.iter().enumerate() {
            if route.handler.as_ref() == Some(name) && self.handle.is_none() {
                let message = format!("plugin `{name}` is not a handler: it does not export {HANDLER}");
                let fault = Fault::at(format!("/routes/{index}/handler"), message);
                return Err(if filters { fault.help("it is a filter: list it under `plugins`") } else { fault });
            }
            if let Some(at) = route.plugins.iter().position(|listed| listed == name).filter(|_| !filters) {
                let message = format!(
                    "plugin `{name}` is not a filter: it exports neither {REQUEST_FILTER} nor {RESPONSE_FILTER}"
                );
                let fault = Fault::at(format!("/routes/{index}/plugins/{at}"), message);
                return Err(if self.handle.is_some() {
                    fault.help("it is a handler: name it as `handler`")
                } else {
                    fault
                });
            }
        }
        Ok(())
    }
}

fn export<S: Signature>(
    linked: &InstancePre<Guest>,
    interface: &'static str,
    function: &str,
) -> Result<Option<ComponentExportIndex>, Unfit> {
    let Some(instance) = linked.component().get_export_index(None, interface) else { return Ok(None) };
    let Some((ComponentItem::ComponentFunc(kind), index)) = linked.component().get_export(Some(&instance), function)
    else {
        return Err(Unfit::Export(interface, format!("it has no function `{function}`")));
    };
    let checked = kind.typecheck::<S::Params, S::Results>(&linked.instance_type());
    checked.map(|()| Some(index)).map_err(|error| Unfit::Export(interface, format!("{error:#}")))
}
