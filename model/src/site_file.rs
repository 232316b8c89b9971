//! The site file: a [`SiteSpec`] in TOML, which names each plugin by its path instead of its digest.

use toml::de::{DeTable, DeValue};

use crate::names::Digest;
use crate::site::{Fault, SiteSpec};
use crate::toml_file::{self, FileError};

/// `digest_of` reads the plugin at a path, or says why it cannot.
pub fn parse(text: &str, mut digest_of: impl FnMut(&str) -> Result<Digest, String>) -> Result<SiteSpec, FileError> {
    let mut table = DeTable::parse(text)?;
    for (section, named) in table.get_mut().iter_mut() {
        let DeValue::Table(named) = named.get_mut() else { continue };
        refuse_twins(named)?;
        if section.get_ref() != "plugins" {
            continue;
        }
        for (_, plugin) in named.iter_mut() {
            let DeValue::Table(plugin) = plugin.get_mut() else { continue };
            let Some(wasm) = plugin.get_mut("wasm") else { continue };
            let path = wasm.get_ref().as_str().ok_or_else(|| "`wasm` is the path of a file, in quotes".to_owned());
            let digest = path.and_then(&mut digest_of).map_err(|message| FileError {
                span: wasm.span(),
                message,
                help: None,
            })?;
            *wasm.get_mut() = DeValue::String(digest.to_string().into());
        }
    }
    let spec: SiteSpec = toml_file::interpret(table)?;
    spec.check().map_err(|fault| locate(text, fault))?;
    Ok(spec)
}

/// Names ignore letter case, so one of `[origins.Main]` and `[origins.main]` would be lost.
fn refuse_twins(named: &DeTable<'_>) -> Result<(), FileError> {
    let mut seen = std::collections::BTreeSet::new();
    match named.keys().find(|name| !seen.insert(name.get_ref().to_ascii_lowercase())) {
        Some(twin) => Err(FileError {
            span: twin.span(),
            message: format!("`{}` is defined twice", twin.get_ref()),
            help: Some("names that differ only in letter case are the same name".to_owned()),
        }),
        None => Ok(()),
    }
}

/// Finds the place in the file of a fault in the site that it describes.
pub fn locate(text: &str, fault: Fault) -> FileError {
    FileError { span: toml_file::locate(text, &fault.pointer), message: fault.message, help: fault.help }
}
