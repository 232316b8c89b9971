//! The plugins that a node has downloaded, kept so that it can restart without the control plane.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use selvedge_model::{Digest, Name};
use tokio::task::spawn_blocking;

use crate::{Control, storage};

pub struct Plugins {
    dir: PathBuf,
    control: Arc<Control>,
}

impl Plugins {
    pub(crate) fn new(node_dir: &Path, control: Arc<Control>) -> Self {
        Self { dir: node_dir.join("plugins"), control }
    }

    pub async fn get(&self, tenant: &Name, digest: Digest) -> Result<Bytes> {
        let (dir, path) = (self.dir.clone(), self.dir.join(digest.to_string()));
        let kept = path.clone();
        let intact = move || storage::read(&kept).map(|bytes| bytes.filter(|bytes| Digest::of(bytes) == digest));
        if let Some(bytes) = spawn_blocking(intact).await?? {
            return Ok(bytes.into());
        }
        let bytes = self.control.plugin(tenant, digest).await.context("cannot download it")?;
        spawn_blocking(move || storage::create_dir(&dir).and_then(|()| storage::write(&path, &bytes)).map(|()| bytes))
            .await?
    }

    pub(crate) fn retain(&self, needed: &BTreeSet<Digest>) {
        for file in std::fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            if file.file_name().to_string_lossy().parse().is_ok_and(|digest| !needed.contains(&digest)) {
                _ = std::fs::remove_file(file.path());
            }
        }
    }
}
