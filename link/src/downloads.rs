//! The plugins and zones that a node has downloaded, kept so that it can restart without the control plane.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use selvedge_model::dns::ZoneContent;
use selvedge_model::{Digest, Host, Name};
use tokio::task::spawn_blocking;

use crate::calls::Call;
use crate::{Control, storage};

pub(crate) const FOLDERS: [&str; 2] = ["plugins", "zones"];

pub struct Downloads {
    dir: PathBuf,
    control: Arc<Control>,
}

impl Downloads {
    pub(crate) fn new(node_dir: &Path, control: Arc<Control>) -> Self {
        Self { dir: node_dir.to_owned(), control }
    }

    pub fn control(&self) -> Arc<Control> {
        self.control.clone()
    }

    pub async fn plugin(&self, tenant: &Name, digest: Digest) -> Result<Bytes> {
        self.get(FOLDERS[0], Call::Plugin, format!("{tenant}/{digest}"), digest).await
    }

    pub async fn zone(&self, zone: &Host, content: &ZoneContent) -> Result<Bytes> {
        self.get(FOLDERS[1], Call::Zone, format!("{zone}/{}", content.object), content.digest).await
    }

    async fn get(&self, folder: &str, call: Call, query: String, digest: Digest) -> Result<Bytes> {
        let (dir, path) = (self.dir.join(folder), self.dir.join(folder).join(digest.to_string()));
        let kept = path.clone();
        let intact = move || storage::read(&kept).map(|bytes| bytes.filter(|bytes| Digest::of(bytes) == digest));
        if let Some(bytes) = spawn_blocking(intact).await?? {
            return Ok(bytes.into());
        }
        let bytes = self.control.download(call, &query).await.context("cannot download it")?;
        let keep = move || {
            anyhow::ensure!(Digest::of(&bytes) == digest, "the download does not match its digest");
            storage::create_dir(&dir).and_then(|()| storage::write(&path, &bytes)).map(|()| bytes)
        };
        spawn_blocking(keep).await?
    }

    pub(crate) fn retain(&self, needed: &BTreeSet<Digest>) {
        for file in FOLDERS.into_iter().flat_map(|folder| std::fs::read_dir(self.dir.join(folder))).flatten().flatten()
        {
            if file.file_name().to_string_lossy().parse().is_ok_and(|digest| !needed.contains(&digest)) {
                _ = std::fs::remove_file(file.path());
            }
        }
    }
}
