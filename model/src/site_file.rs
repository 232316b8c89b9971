//! The site file: a [`SiteSpec`] in TOML, which names files where the API has their digest or text.

use std::collections::BTreeSet;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::fault::Fault;
use crate::site::SiteSpec;
use crate::toml_file::{self, FileError};

/// What a site needs of a file that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// The digest of a plugin.
    Digest,
    Text,
    /// Text that is kept from everyone.
    Secret,
}

/// The keys that name files. `*` is any key or member.
const FILES: [(&[&str], Wanted); 11] = [
    (&["plugins", "*", "wasm"], Wanted::Digest),
    (&["plugins", "*", "secrets", "*"], Wanted::Secret),
    (&["origins", "*", "ca"], Wanted::Text),
    (&["origins", "*", "client_certificate"], Wanted::Text),
    (&["origins", "*", "client_key"], Wanted::Secret),
    (&["rules", "*", "signed_with"], Wanted::Text),
    (&["routes", "*", "publish_with"], Wanted::Secret),
    (&["error_page"], Wanted::Text),
    (&["otlp", "headers", "*"], Wanted::Secret),
    (&["otlp", "ca"], Wanted::Text),
    (&["monitors", "*", "ca"], Wanted::Text),
];

/// `read` gets what is wanted of the file at a path, or says why it cannot.
pub fn parse(text: &str, mut read: impl FnMut(&str, Wanted) -> Result<String, String>) -> Result<SiteSpec, FileError> {
    let mut table = toml_file::read(text)?;
    for (key, value) in table.get_mut().iter_mut() {
        value.get_ref().as_table().map_or(Ok(()), refuse_twins)?;
        for (steps, wanted) in FILES.iter().filter(|(steps, _)| key.get_ref() == steps[0]) {
            visit(value, &steps[1..], &mut |paths| replace_paths(paths, &mut |path| read(path, *wanted)))?;
        }
    }
    if let Some((_, plugins)) = table.get_mut().iter_mut().find(|(key, _)| key.get_ref() == "plugins") {
        visit(plugins, &["*", "config", "*"], &mut |setting| {
            // As a number, 1.10 would reach the plugin as 1.1.
            if let DeValue::Float(number) = setting.get_ref() {
                *setting.get_mut() = DeValue::String(number.as_str().to_owned().into());
            }
            Ok(())
        })?;
    }
    let spec: SiteSpec = toml_file::interpret(table)?;
    spec.check().map_err(|fault| locate(text, fault))?;
    Ok(spec)
}

type Value<'a> = Spanned<DeValue<'a>>;

/// Calls `found` with each value that `steps` lead to.
fn visit(
    value: &mut Value<'_>,
    steps: &[&str],
    found: &mut dyn FnMut(&mut Value<'_>) -> Result<(), FileError>,
) -> Result<(), FileError> {
    match (value.get_mut(), steps) {
        (_, []) => found(value),
        (DeValue::Array(members), ["*", rest @ ..]) => {
            members.iter_mut().try_for_each(|member| visit(member, rest, found))
        }
        (DeValue::Table(table), [step, rest @ ..]) => {
            let mut chosen = table.iter_mut().filter(|(key, _)| *step == "*" || key.get_ref() == step);
            chosen.try_for_each(|(_, inner)| visit(inner, rest, found))
        }
        _ => Ok(()),
    }
}

fn replace_paths(value: &mut Value<'_>, read: &mut dyn FnMut(&str) -> Result<String, String>) -> Result<(), FileError> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(path) => *path = read(path).map_err(|message| FileError { span, message, help: None })?.into(),
        DeValue::Array(members) => members.iter_mut().try_for_each(|member| replace_paths(member, read))?,
        _ => {}
    }
    Ok(())
}

/// Names ignore letter case, so one of `[origins.Main]` and `[origins.main]` would be lost.
fn refuse_twins(named: &DeTable<'_>) -> Result<(), FileError> {
    let mut seen = BTreeSet::new();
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
