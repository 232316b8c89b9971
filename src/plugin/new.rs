//! `selvedge plugin new`. A project gets its own copy of the SDK, so that it builds anywhere.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use include_dir::{Dir, DirEntry, include_dir};
use selvedge_model::{Host, Name, Server};

use super::build::Language;
use crate::dev::DEMO_ORIGIN;
use crate::diagnostic::{say, word};

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/templates");
static RUST_SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/rust/src");
static WASI: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/wasi");
const RUST_MANIFEST: &str = include_str!("../../sdk/rust/Cargo.toml");
const WIT: &str = concat!(include_str!("../../sdk/wit/plugin.wit"), "\n", include_str!("../../sdk/wit/data.wit"));

#[derive(Args)]
pub struct NewArguments {
    /// The folder to make, which names the plugin
    name: PathBuf,
    #[arg(long, value_enum, ignore_case = true, default_value = "rust")]
    lang: Language,
    #[arg(long, value_enum, ignore_case = true, default_value = "filter")]
    kind: Kind,
    /// The host name in its site file [default: NAME.localhost]
    #[arg(long)]
    host: Option<Host>,
    /// The origin in its site file [default: the demo origin of `selvedge dev`]
    #[arg(long, value_name = "URL")]
    origin: Option<Server>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Sees the head of every request and response
    Filter,
    /// Changes a body, once for each cached variant
    Transform,
    /// Makes one answer from many sources
    Aggregator,
    /// Answers in place of an origin
    Handler,
}

fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// Each by its path from `folder`, and under `to`.
fn files(folder: &Dir<'static>, to: &Path) -> Vec<(PathBuf, String)> {
    let of = |entry: &DirEntry<'static>| {
        let to = to.join(entry.path().file_name().unwrap_or_default());
        match entry {
            DirEntry::Dir(inner) => files(inner, &to),
            DirEntry::File(file) => vec![(to, file.contents_utf8().unwrap_or_default().to_owned())],
        }
    };
    folder.entries().iter().flat_map(of).collect()
}

pub fn run(NewArguments { name: folder, lang, kind, host, origin }: &NewArguments) -> Result<()> {
    let written = folder.file_name().and_then(|name| name.to_str()).context("give the plugin a name")?;
    let name: Name = written.parse()?;
    let is_free = !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} already exists, so choose another name", folder.display());
    let host = host.as_ref().map_or_else(|| format!("{name}.localhost"), Host::to_string);
    let origin = origin.as_ref().map_or_else(|| format!("http://127.0.0.1:{DEMO_ORIGIN}"), Server::to_string);

    let (language, kind) = (spelling(*lang), spelling(*kind));
    let parts =
        ["site/common".to_owned(), format!("site/{kind}"), format!("{language}/common"), format!("{language}/{kind}")];
    let mut project: Vec<_> =
        parts.iter().filter_map(|part| TEMPLATES.get_dir(part)).flat_map(|part| files(part, folder)).collect();
    for (_, text) in &mut project {
        let values =
            [("FILE", written), ("NAME", name.as_str()), ("HOST", &host), ("ORIGIN", &origin), ("KIND", &kind)];
        *text = values
            .into_iter()
            .fold(std::mem::take(text), |text, (key, value)| text.replace(&format!("PLUGIN_{key}"), value));
    }
    if *lang == Language::Rust {
        let manifest =
            RUST_MANIFEST.lines().filter(|line| !line.starts_with("workspace =")).flat_map(|line| [line, "\n"]);
        project.extend(files(&RUST_SDK, &folder.join("sdk/rust/src")));
        project.extend([
            (folder.join("sdk/rust/Cargo.toml"), manifest.collect()),
            (folder.join("sdk/wit/plugin.wit"), WIT.into()),
        ]);
    } else {
        project.extend(files(&WASI, &folder.join("wit/deps")));
        project.push((folder.join("wit/deps/selvedge.wit"), WIT.to_owned()));
    }
    for (path, text) in project {
        let writing = std::fs::create_dir_all(path.with_file_name("")).and_then(|()| std::fs::write(&path, text));
        writing.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let (site, folder) = (word(&folder.join("site.toml")), word(folder));
    say(format!(
        "Made the {kind} {folder}. Next:

  selvedge plugin build {folder}
  selvedge deploy {site}

`selvedge plugin test {folder}` runs its tests, and `selvedge dev --site {site}` reloads it whenever you save."
    ));
    Ok(())
}
