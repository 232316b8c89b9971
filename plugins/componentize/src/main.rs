//! `componentize MODULE COMPONENT` wraps a module that wit-bindgen has annotated.

use anyhow::{Context, Result, bail};
use wit_component::ComponentEncoder;

fn main() -> Result<()> {
    let [_, module, component] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: componentize MODULE COMPONENT");
    };
    let bytes = std::fs::read(module).with_context(|| format!("cannot read {module}"))?;
    let wrapped = ComponentEncoder::default().validate(true).module(&bytes)?.encode()?;
    std::fs::write(component, wrapped).with_context(|| format!("cannot write {component}"))
}
