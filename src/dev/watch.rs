//! `selvedge dev --site`: builds and deploys a site again whenever one of its files is saved.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use walkdir::{DirEntry, WalkDir};

use crate::client::{Api, Output, SiteFile};
use crate::diagnostic::{self, say};
use crate::plugin::Project;

/// Looking is simpler than being told, and works however an editor saves and on any file system.
const PERIOD: Duration = Duration::from_millis(150);

/// Some files, each with its length and the time of its last change.
type Look = BTreeMap<PathBuf, Option<(u64, SystemTime)>>;

fn look(files: impl IntoIterator<Item = PathBuf>) -> Look {
    let facts = |path: &Path| path.metadata().and_then(|facts| Ok((facts.len(), facts.modified()?))).ok();
    files.into_iter().map(|path| (path.clone(), facts(&path))).collect()
}

/// All that a build may read, without what builds, editors and tests leave there.
fn sources(project: &Project) -> impl Iterator<Item = PathBuf> {
    let is_source = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_made = matches!(
            &*name,
            "target" | "node_modules" | "__pycache__" | "Cargo.lock" | "tests" | "tests.toml" | "site.toml"
        );
        let is_litter =
            name.starts_with(['.', '#']) || ["~", ".wasm", ".wasm.new", ".log"].iter().any(|end| name.ends_with(end));
        entry.depth() == 0 || name == ".cargo" || !(is_made || is_litter)
    };
    let entries = WalkDir::new(&project.folder).into_iter().filter_entry(is_source).flatten();
    entries.filter(|entry| !entry.file_type().is_dir()).map(DirEntry::into_path)
}

pub struct Watch {
    site: PathBuf,
    api: Api,
    built: BTreeMap<PathBuf, Look>,
    deployed: Look,
}

impl Watch {
    pub fn new(site: PathBuf, api: Api) -> Self {
        Self { site, api, built: BTreeMap::new(), deployed: Look::new() }
    }

    /// Returns the site if it has been deployed anew. After a mistake, what was deployed before goes on serving.
    pub async fn catch_up(&mut self) -> Option<SiteFile> {
        let named = SiteFile::named_files(&self.site);
        for project in named.iter().filter_map(|path| Project::behind(path)) {
            let now = look(sources(&project));
            if self.built.insert(project.folder.clone(), now.clone()) != Some(now) {
                say(format!("Building {}.", project.component().display()));
                _ = project.build().await.inspect_err(diagnostic::print);
            }
        }
        let now = look(named.into_iter().chain([self.site.clone()]));
        (std::mem::replace(&mut self.deployed, now) != self.deployed).then_some(())?;
        self.deploy().await.inspect_err(diagnostic::print).ok()
    }

    async fn deploy(&self) -> Result<SiteFile> {
        let site = SiteFile::read(&self.site)?;
        let deployed = site.deploy(&self.api).await?;
        Output::default().conclude(
            &deployed,
            &format!("Deployed version {} of {}", deployed.version, site.spec.name),
            &deployed.receipt,
            Default::default(),
        )?;
        Ok(site)
    }

    pub async fn run(mut self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            self.catch_up().await;
        }
    }
}
