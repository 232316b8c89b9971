//! Making a bucket the same as a folder. Only missing chunks are sent, and then all names change at once.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::ETAG;
use http::{Method, StatusCode};
use indicatif::HumanBytes;
use selvedge_model::data::{
    BucketChange, BucketChanged, CHUNK_BYTES, DatasetStatus, ObjectChange, ObjectInfo, check_object_name, tag_of,
};
use selvedge_model::{Digest, Name};
use serde::Serialize;
use walkdir::WalkDir;

use super::api::{Refused, query};
use super::output::{count, progress};
use super::{Api, Client};
use crate::arguments::SyncArguments;
use crate::diagnostic::say;

const AT_ONCE: usize = 16;
const BAR: &str = "{prefix} {bar:20} {bytes}/{total_bytes} ({bytes_per_sec})";

pub(super) struct Local {
    path: PathBuf,
    size: u64,
    pub chunks: Vec<Digest>,
}

impl Local {
    pub fn read(path: PathBuf) -> Result<Self> {
        let (mut size, mut chunks, mut chunk) = (0, Vec::new(), Vec::new());
        let mut read = || {
            let file = File::open(&path)?;
            ensure!(file.metadata()?.is_file(), "it is not a plain file");
            while (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? > 0 {
                size += chunk.len() as u64;
                chunks.push(Digest::of(&chunk));
                chunk.clear();
            }
            Ok(())
        };
        read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path, size, chunks })
    }
}

pub(super) struct Upload<'a> {
    pub api: &'a Api,
    pub bucket: &'a Name,
    pub files: Vec<&'a Local>,
}

impl Upload<'_> {
    /// Returns how many bytes it has had to send.
    async fn send_missing(&self) -> Result<u64> {
        let place = |file: &Local, at: u64| {
            (at * CHUNK_BYTES as u64, (file.size - at * CHUNK_BYTES as u64).min(CHUNK_BYTES as u64))
        };
        let places: BTreeMap<_, _> = self
            .files
            .iter()
            .flat_map(|file| {
                file.chunks.iter().zip(0..).map(move |(digest, at)| (*digest, (&file.path, place(file, at))))
            })
            .collect();
        let (bucket, mut missing) = (self.bucket, Vec::<Digest>::new());
        for some in places.keys().collect::<Vec<_>>().chunks(10_000) {
            missing.extend(
                self.api
                    .call(Method::POST, format_args!("buckets/{bucket}/missing-chunks"))
                    .json(&some)?
                    .send::<Vec<Digest>>()
                    .await?,
            );
        }
        let wanted: Vec<_> = missing.iter().filter_map(|digest| places.get_key_value(digest)).collect();
        let total = wanted.iter().map(|(_, (_, (_, length)))| length).sum();
        let bar = &progress("Uploading".to_owned(), total, BAR);
        let send = |(digest, &(path, (offset, length))): (&Digest, &(&PathBuf, (u64, u64)))| {
            let (mut chunk, call) = (
                vec![0; length as usize],
                self.api.call(Method::PUT, format_args!("buckets/{bucket}/chunks/{digest}")),
            );
            let read = File::open(path)
                .and_then(|file| file.read_exact_at(&mut chunk, offset))
                .with_context(|| format!("cannot read {}", path.display()));
            let name = path.display().to_string();
            async move {
                read?;
                let changed = |error| {
                    if Refused::is(&error, StatusCode::UNPROCESSABLE_ENTITY) {
                        anyhow::anyhow!("{name} has changed meanwhile, so try again")
                    } else {
                        error
                    }
                };
                call.bytes(chunk.into()).send::<Digest>().await.map(|_| bar.inc(length)).map_err(changed)
            }
        };
        stream::iter(wanted).map(send).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        Ok(total)
    }

    pub async fn commit(&self, objects: Vec<ObjectChange>, if_version: Option<u64>) -> Result<(u64, BucketChanged)> {
        let (sent, change) = (self.send_missing().await?, BucketChange { objects, if_version });
        Ok((
            sent,
            self.api.call(Method::POST, format_args!("buckets/{}/changes", self.bucket)).json(&change)?.send().await?,
        ))
    }
}

#[derive(Default, Serialize)]
pub struct Synced {
    written: Vec<String>,
    deleted: Vec<String>,
    /// For their leading dot.
    left_out: Vec<PathBuf>,
    sent_bytes: u64,
}

/// By their names in the bucket.
fn walk(dir: &Path, prefix: &str, hidden: bool, left_out: &mut Vec<PathBuf>) -> Result<BTreeMap<String, Local>> {
    let root = dir
        .canonicalize()
        .ok()
        .filter(|root| root.is_dir())
        .with_context(|| format!("{} is not a folder", dir.display()))?;
    let is_hidden =
        |name: &std::ffi::OsStr| !hidden && name.as_encoded_bytes().starts_with(b".") && name != ".well-known";
    let is_wanted = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !is_hidden(entry.file_name()) || (left_out.push(entry.path().to_owned()), false).1
    };
    let (mut files, bar) = (BTreeMap::new(), progress("Reading".to_owned(), 0, "{spinner} {prefix} {bytes}"));
    for entry in WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted) {
        let (entry, leads_out) = (entry?, |path: &Path| !path.canonicalize().is_ok_and(|real| real.starts_with(&root)));
        let path = entry.path();
        ensure!(
            !entry.path_is_symlink() || !leads_out(path),
            "{} is a link that leads out of the folder: copy what it should publish",
            path.display()
        );
        if entry.file_type().is_file() {
            let name = format!(
                "{prefix}{}",
                path.strip_prefix(dir)?
                    .to_str()
                    .with_context(|| format!("the name of {} is not UTF-8", path.display()))?
            );
            check_object_name(&name)?;
            bar.inc(files.entry(name).insert_entry(Local::read(path.to_owned())?).get().size);
        }
    }
    Ok(files)
}

impl Api {
    /// The bucket's version, and then its objects' tags.
    async fn tags(&self, bucket: &Name, prefix: &str) -> Result<(Option<u64>, BTreeMap<String, Digest>)> {
        let version = async |response: reqwest::Response| {
            Ok(response.headers().get(ETAG).and_then(|tag| tag.to_str().ok()?.trim_matches('"').parse().ok()))
        };
        let version = self.call(Method::GET, format_args!("buckets/{bucket}/objects?limit=1")).run(version).await?;
        let all: Vec<ObjectInfo> = self
            .list(format_args!("buckets/{bucket}/objects?{}", query([("prefix", Some(prefix.to_owned()))])), usize::MAX)
            .await?;
        Ok((version, all.into_iter().map(|object| (object.name, object.tag)).collect()))
    }

    pub async fn sync(
        &self,
        SyncArguments { dir, bucket, to, keep, hidden, dry_run }: &SyncArguments,
    ) -> Result<Synced> {
        let prefix = to
            .as_deref()
            .map(|folder| folder.trim_matches('/'))
            .filter(|folder| !folder.is_empty())
            .map(|folder| format!("{folder}/"));
        let (prefix, mut synced) = (prefix.unwrap_or_default(), Synced::default());
        let files = walk(dir, &prefix, *hidden, &mut synced.left_out)?;
        ensure!(!files.is_empty(), "{} has no files, so nothing has been changed", dir.display());
        if !dry_run {
            self.call(Method::PUT, format_args!("buckets/{bucket}")).send::<DatasetStatus>().await?;
        }
        for tries in 1.. {
            let (version, tags) = match self.tags(bucket, &prefix).await {
                Err(error) if *dry_run && Refused::is(&error, StatusCode::NOT_FOUND) => Default::default(),
                listed => listed?,
            };
            let changed: Vec<_> =
                files.iter().filter(|(name, file)| tags.get(*name) != Some(&tag_of(&file.chunks))).collect();
            synced.written = changed.iter().map(|(name, _)| (*name).clone()).collect();
            synced.deleted = tags.into_keys().filter(|name| !keep && !files.contains_key(name)).collect();
            let change = |name: &String| ObjectChange {
                name: name.clone(),
                chunks: files.get(name).map(|file| file.chunks.clone()),
                ..ObjectChange::default()
            };
            let objects: Vec<_> = synced.written.iter().chain(&synced.deleted).map(change).collect();
            if *dry_run || objects.is_empty() {
                break;
            }
            // Two at once must not leave a mixture. In a bucket that never rests, the last try goes ahead.
            let upload = Upload { api: self, bucket, files: changed.into_iter().map(|(_, file)| file).collect() };
            synced.sent_bytes += upload.send_missing().await?;
            match upload.commit(objects, version.filter(|_| tries < 5)).await {
                Err(error) if Refused::is(&error, StatusCode::PRECONDITION_FAILED) => {}
                outcome => return outcome.map(|_| synced),
            }
        }
        Ok(synced)
    }
}

impl Client {
    pub(super) async fn sync(&self, arguments: SyncArguments) -> Result<()> {
        let synced = self.api.sync(&arguments).await?;
        self.out.show(&synced, || {
            let (written, deleted) = (count(synced.written.len(), "file"), synced.deleted.len());
            if arguments.dry_run {
                synced
                    .written
                    .iter()
                    .map(|name| format!("+ {name}"))
                    .chain(synced.deleted.iter().map(|name| format!("- {name}")))
                    .for_each(say);
                say(format!("This would write {written} and delete {deleted}."));
            } else {
                say(format!(
                    "Wrote {written} to {} and deleted {deleted}, sending {}.",
                    arguments.bucket,
                    HumanBytes(synced.sent_bytes)
                ));
            }
            if let Some(first) = synced.left_out.first() {
                say(format!(
                    "Left out {} such as {}: --hidden sends them.",
                    count(synced.left_out.len(), "hidden name"),
                    first.display()
                ));
            }
        })
    }
}
