//! Building a project's component with its language's own tools.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use tokio::process::Command;
use wit_component::ComponentEncoder;

const TARGET: &str = "wasm32-unknown-unknown";
const JS_BUNDLER: &str = "rolldown.config.js";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "javascript")]
    Js,
    #[value(alias = "py")]
    Python,
}

const MANIFESTS: [(&str, Language); 3] =
    [("Cargo.toml", Language::Rust), ("package.json", Language::Js), ("pyproject.toml", Language::Python)];

/// A program that a build needs.
struct Tool {
    name: &'static str,
    /// Where a project may have its own.
    local: Option<&'static str>,
    install: &'static str,
}

const RUSTUP: &str = "curl https://sh.rustup.rs -sSf | sh";
const CARGO: Tool = Tool { name: "cargo", local: None, install: RUSTUP };
const RUSTC: Tool = Tool { name: "rustc", local: None, install: RUSTUP };
const JCO: Tool =
    Tool { name: "jco", local: Some("node_modules/.bin"), install: "npm install --global @bytecodealliance/jco" };
const COMPONENTIZE_PY: Tool =
    Tool { name: "componentize-py", local: Some(".venv/bin"), install: "pip install componentize-py" };

pub struct Project {
    /// As the user named it.
    pub folder: PathBuf,
    absolute: PathBuf,
    language: Language,
}

impl Project {
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        let absolute = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        let Some((_, language)) = MANIFESTS.into_iter().find(|(manifest, _)| folder.join(manifest).is_file()) else {
            bail!(
                "{} has no Cargo.toml, package.json or pyproject.toml: `selvedge plugin new` makes a project",
                folder.display()
            );
        };
        Ok(Self { folder: folder.to_owned(), absolute, language })
    }

    /// The one that builds the component at `path`, if any.
    pub fn behind(path: &Path) -> Option<Self> {
        Self::open(path.parent()?).ok().filter(|project| project.component().file_name() == path.file_name())
    }

    pub fn component(&self) -> PathBuf {
        self.folder.join(self.absolute.file_name().unwrap_or_default()).with_added_extension("wasm")
    }

    /// Returns the component's size. The last one stays if the build fails.
    pub async fn build(&self) -> Result<usize> {
        let scratch = tempfile::tempdir()?;
        let made = scratch.path().join("plugin.wasm");
        let out = made.to_str().context("the folder for temporary files has a name that is not UTF-8")?;
        let component = match self.language {
            Language::Rust => self.build_rust().await?,
            Language::Js => {
                let settings =
                    ["--bundle-config", JS_BUNDLER].into_iter().filter(|_| self.absolute.join(JS_BUNDLER).exists());
                let arguments = "componentize src/index.js --bundle --wit wit --world-name plugin".split(' ');
                let arguments: Vec<_> = arguments.chain(settings).chain(["--out", out]).collect();
                self.run(&JCO, &arguments).await.and_then(|_| Ok(std::fs::read(&made)?))?
            }
            Language::Python => {
                let arguments =
                    ["-q", "-d", "wit", "-w", "plugin", "componentize", "-p", ".", "-p", "sdk", "app", "-o", out];
                self.run(&COMPONENTIZE_PY, &arguments).await.and_then(|_| Ok(std::fs::read(&made)?))?
            }
        };
        let (path, unfinished) = (self.component(), self.component().with_added_extension("new"));
        if !std::fs::read(&path).is_ok_and(|old| old == component) {
            let writing = std::fs::write(&unfinished, &component).and_then(|()| std::fs::rename(&unfinished, &path));
            writing.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(component.len())
    }

    /// Returns its standard output. Its messages go to the user.
    async fn run(&self, tool: &Tool, arguments: &[&str]) -> Result<String> {
        let local = tool.local.map(|folder| self.absolute.join(folder).join(tool.name)).filter(|path| path.exists());
        let mut command = Command::new(local.unwrap_or_else(|| tool.name.into()));
        command
            .args(arguments)
            .current_dir(&self.absolute)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let output = match command.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(
                    "this plugin is built with {}, which is not installed. To install it: {}",
                    tool.name,
                    tool.install
                )
            }
            child => child.with_context(|| format!("cannot run {}", tool.name))?.wait_with_output().await?,
        };
        let said = String::from_utf8_lossy(&output.stdout).into_owned();
        if !output.status.success() && self.language != Language::Rust {
            eprint!("{said}");
        }
        ensure!(output.status.success(), "{} could not build {}", tool.name, self.folder.display());
        Ok(said)
    }

    async fn build_rust(&self) -> Result<Vec<u8>> {
        #[derive(Deserialize)]
        struct Artifact {
            manifest_path: PathBuf,
            filenames: Vec<PathBuf>,
        }
        let libraries = self.run(&RUSTC, &["--print", "target-libdir", "--target", TARGET]).await?;
        ensure!(
            Path::new(libraries.trim()).exists(),
            "this plugin is built for Rust's {TARGET} target, which is not installed. To install it: rustup target add {TARGET}"
        );
        let arguments = ["build", "--release", "--lib", "--target", TARGET, "--message-format=json-render-diagnostics"];
        let (messages, manifest) = (self.run(&CARGO, &arguments).await?, self.absolute.join("Cargo.toml"));
        let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
        let mut files =
            artifacts.filter(|artifact| artifact.manifest_path == manifest).flat_map(|artifact| artifact.filenames);
        let module = files.find(|file| file.extension().is_some_and(|extension| extension == "wasm"));
        let module = std::fs::read(
            module.context("cargo made no Wasm: Cargo.toml needs [lib] with crate-type = [\"cdylib\"]")?,
        )?;
        let wrapping =
            ComponentEncoder::default().validate(true).module(&module).and_then(|mut encoder| encoder.encode());
        wrapping.context("cannot make a component of it, perhaps because a dependency needs a browser's JavaScript")
    }
}
