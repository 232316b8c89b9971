//! Deploying a site file. Nothing is sent until the whole file has been checked.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use http::{Method, StatusCode};
use selvedge_model::api::{Deployed, StoredPlugin};
use selvedge_model::site_file::Wanted;
use selvedge_model::{Digest, Fault, PluginSpec, SiteSpec, site_file};

use super::api::{Api, Refused, SLOW};
use crate::diagnostic::{TextFile, read_at_most};

pub struct SiteFile {
    file: TextFile,
    pub spec: SiteSpec,
    components: BTreeMap<Digest, Bytes>,
}

impl SiteFile {
    pub fn read(path: &Path) -> Result<Self> {
        let (file, mut components) = (TextFile::read(path)?, BTreeMap::new());
        let mut read = |path: &Path, wanted| match wanted {
            Wanted::Text => Ok(TextFile::read(path)?.text.trim().to_owned()),
            Wanted::Digest => {
                let bytes = read_at_most(path, PluginSpec::MAX_WASM_BYTES as u64)?;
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
        for (name, plugin) in &self.spec.plugins {
            self.upload(api, plugin.wasm).await.map_err(|error| match error.downcast_ref() {
                Some(Refused(problem)) if problem.status == StatusCode::UNPROCESSABLE_ENTITY => {
                    let message = format!("plugin `{name}` cannot be used: {}", problem.detail);
                    self.error(Fault::at(format!("/plugins/{name}/wasm"), message))
                }
                _ => error,
            })?;
        }
        let request = api.request(Method::PUT, format_args!("sites/{}", self.spec.name), SLOW).json(&self.spec);
        api.send(request).await.map_err(|error| match error.downcast_ref::<Refused>() {
            Some(Refused(problem)) if let Some(pointer) = problem.pointer.clone() => {
                self.error(Fault { pointer, message: problem.detail.clone(), help: problem.help.clone() })
            }
            _ => error,
        })
    }

    async fn upload(&self, api: &Api, digest: Digest) -> Result<StoredPlugin> {
        let path = format!("plugins/{digest}");
        match api.get(&path).await {
            Err(error) if Refused::is(&error, StatusCode::NOT_FOUND) => {
                api.send(api.request(Method::PUT, &path, SLOW).body(self.components[&digest].clone())).await
            }
            known => known,
        }
    }

    fn error(&self, fault: Fault) -> anyhow::Error {
        self.file.error(site_file::locate(&self.file.text, fault))
    }
}
