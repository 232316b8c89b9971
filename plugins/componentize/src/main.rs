//! `componentize MODULE COMPONENT` wraps a module that wit-bindgen has annotated.
//!
//! `componentize --wasi MODULE FOLDER` writes the WIT of WASI that a handler's module is annotated with.

use anyhow::{Context, Result, bail};
use wit_component::{ComponentEncoder, WitPrinter};

fn main() -> Result<()> {
    let read = |path: &str| std::fs::read(path).with_context(|| format!("cannot read {path}"));
    match std::env::args().collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [_, "--wasi", module, folder] => write_wasi(&read(module)?, folder),
        [_, module, component] => {
            let wrapped = ComponentEncoder::default().validate(true).module(&read(module)?)?.encode()?;
            std::fs::write(component, wrapped).with_context(|| format!("cannot write {component}"))
        }
        _ => bail!("usage: componentize MODULE COMPONENT, or componentize --wasi MODULE FOLDER"),
    }
}

fn write_wasi(module: &[u8], folder: &str) -> Result<()> {
    let resolve = wit_component::metadata::decode(module)?.1.resolve;
    for (id, package) in resolve.packages.iter().filter(|(_, package)| package.name.namespace == "wasi") {
        if ["clocks", "http", "io", "random"].contains(&package.name.name.as_str()) {
            let mut printer = WitPrinter::default();
            printer.print(&resolve, id, &[])?;
            // The worlds come last, and name packages that plugins do not need.
            let all = printer.output.to_string();
            let interfaces = all.split("\nworld ").next().unwrap_or_default();
            let text = format!("// The standard interface, generated from the wasip2 crate.\n{interfaces}");
            std::fs::write(format!("{folder}/wasi-{}.wit", package.name.name), text)?;
        }
    }
    Ok(())
}
