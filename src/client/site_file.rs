//! A site file, with the files that it names. Nothing is sent until the whole file has been checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bytes::Bytes;
use http::{Method, StatusCode};
use selvedge_model::api::{Deployed, StoredPlugin};
use selvedge_model::site_file::Wanted;
use selvedge_model::{Digest, Fault, PluginLimits, SiteSpec, site_file};
use serde::de::DeserializeOwned;

use super::api::{Api, Call, Refused};
use super::output::progress;
use crate::diagnostic::{TextFile, read_at_most, word};
use crate::plugin::Project;

pub struct SiteFile {
    file: TextFile,
    pub spec: SiteSpec,
    components: BTreeMap<Digest, Bytes>,
}

impl SiteFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_with(path, true)
    }

    /// A secret whose file is not there, as in CI, is left empty.
    pub fn read_for_tests(path: &Path) -> Result<Self> {
        Self::read_with(path, false)
    }

    /// The files that it names, as far as it can be read. They need not exist.
    pub fn named_files(path: &Path) -> Vec<PathBuf> {
        let (Ok(file), mut named) = (TextFile::read(path), Vec::new()) else { return Vec::new() };
        _ = site_file::parse(&file.text, |path, _| {
            named.push(file.resolve(path));
            Ok(String::new())
        });
        named
    }

    pub fn component(&self, digest: Digest) -> Bytes {
        self.components.get(&digest).cloned().unwrap_or_default()
    }

    fn read_with(path: &Path, needs_secrets: bool) -> Result<Self> {
        let (file, mut components) = (TextFile::read(path)?, BTreeMap::new());
        let mut read = |path: &Path, wanted| match wanted {
            Wanted::Secret if !needs_secrets && !path.exists() => Ok(String::new()),
            Wanted::Text | Wanted::Secret => Ok(TextFile::read(path)?.text.trim().to_owned()),
            Wanted::Digest if let Some(project) = Project::behind(path).filter(|_| !path.exists()) => {
                bail!("{} has not been built: run `selvedge plugin build {}`", path.display(), word(&project.folder))
            }
            Wanted::Digest => {
                let bytes = read_at_most(path, PluginLimits::MOST.wasm_bytes() as u64)?;
                let digest = Digest::of(&bytes);
                components.insert(digest, bytes.into());
                anyhow::Ok(digest.to_string())
            }
        };
        let spec = site_file::parse(&file.text, |path, wanted| {
            read(&file.resolve(path), wanted).map_err(|error| format!("{error:#}"))
        });
        Ok(Self { spec: spec.map_err(|error| file.error(error))?, file, components })
    }

    pub async fn deploy(&self, api: &Api) -> Result<Deployed> {
        self.upload(api).await?;
        let call = api.call(Method::PUT, format_args!("sites/{}", self.spec.name)).json(&self.spec)?;
        self.send(call).await
    }

    /// The plugins that the control plane lacks.
    pub(super) async fn upload(&self, api: &Api) -> Result<()> {
        for (name, plugin) in &self.spec.plugins {
            let (path, wasm) = (format!("plugins/{}", plugin.wasm), self.component(plugin.wasm));
            let stored: Result<StoredPlugin> = match api.get(&path).await {
                Err(error) if Refused::is(&error, StatusCode::NOT_FOUND) => {
                    let bar = progress(
                        format!("Uploading and compiling {name}"),
                        wasm.len() as u64,
                        "{prefix} {bar:20} {bytes}/{total_bytes} ({elapsed})",
                    );
                    api.call(Method::PUT, &path).upload(wasm, bar).send().await
                }
                known => known,
            };
            stored.map_err(|error| match error.downcast_ref() {
                Some(Refused(problem)) if matches!(problem.status, 413 | 422) => self.error(Fault::at(
                    format!("/plugins/{name}/wasm"),
                    format!("plugin `{name}` cannot be used: {}", problem.detail),
                )),
                _ => error,
            })?;
        }
        Ok(())
    }

    /// For a call that has the site, so that a fault is shown in the file.
    pub(super) async fn send<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T> {
        call.send().await.map_err(|error| match error.downcast_ref::<Refused>() {
            Some(Refused(problem)) if let Some(pointer) = problem.pointer.clone() => {
                self.error(Fault { pointer, message: problem.detail.clone(), help: problem.help.clone() })
            }
            _ => error,
        })
    }

    pub fn error(&self, fault: Fault) -> anyhow::Error {
        self.file.error(site_file::locate(&self.file.text, fault))
    }
}
