//! A backup: the whole state as of one revision, and the object store, as lines of JSON. Keys stay sealed in it.
//!
//! It does not depend on the kind of state, so it is also the way from one control node to several.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::ObjectStoreExt;
use selvedge_link::calls::Cursor;
use selvedge_link::storage;
use selvedge_model::{Digest, Item, Node, Role};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::ControlPlane;
use crate::backend::{Backend, Storage};
use crate::records::{self, Records};
use crate::seal::MasterKey;
use crate::state::{Operation, SPILLED, Transaction};
use crate::trust::Trust;
use crate::zones::{ZONES, location};

const FORMAT: u64 = 1;
/// What belongs to a moment or to one set of control nodes.
const LEFT_OUT: [&str; 9] = [
    "answers/",
    "control-flags/",
    "fleet/history",
    "fleet/items/challenge/",
    "fleet/items/tickets",
    "join-tokens/",
    "leader",
    "object-store",
    "restoring",
];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    SelvedgeBackup {
        format: u64,
        history: u64,
        revision: u64,
    },
    Record {
        key: String,
        value: String,
    },
    Object {
        path: String,
        base64: String,
    },
    /// Of all the lines before it.
    End(Digest),
}

fn chain(before: Digest, line: &[u8]) -> Digest {
    Digest::of([before.0, Digest::of(line).0].concat())
}

impl ControlPlane {
    /// A zone's record and its object. If that has been replaced since, they are the newer ones, or none.
    async fn whole_zone(&self, key: &str, mut value: Bytes) -> Result<Option<(Bytes, Option<Line>)>> {
        loop {
            let Item::Zone(zone) = serde_json::from_slice(&value)? else { bail!("{key} is no zone") };
            let Some(path) = zone.content.map(|content| location(&zone.name, content.object)) else {
                return Ok(Some((value, None)));
            };
            match async { self.plugins.objects.get(&path).await?.bytes().await }.await {
                Ok(bytes) => {
                    return Ok(Some((
                        value,
                        Some(Line::Object { path: path.to_string(), base64: BASE64_STANDARD.encode(bytes) }),
                    )));
                }
                Err(error) => match self.records.0.get(key).await? {
                    Some(newer) if newer.value != value => value = newer.value,
                    Some(_) => return Err(error.into()),
                    None => return Ok(None),
                },
            }
        }
    }

    /// Without its last line, which it then does not send, a backup shows that it is not whole.
    pub(crate) async fn back_up(self: Arc<Self>, lines: mpsc::Sender<Bytes>) -> Result<()> {
        let mut sum = Digest([0; 32]);
        let mut next = |line: Option<Line>| {
            let bytes = crate::link::line(&line.unwrap_or(Line::End(sum)))?;
            sum = chain(sum, bytes.trim_ascii_end());
            anyhow::Ok(bytes)
        };
        let (_, entries) = self.records.0.range("").await?;
        let find = |key: String| entries.iter().find(|entry| entry.key == key).context("the state is not whole");
        let (history, revision) =
            (serde_json::from_slice(&find(records::history().0)?.value)?, find(records::changed().0)?.revision);
        lines.send(next(Some(Line::SelvedgeBackup { format: FORMAT, history, revision }))?).await?;
        let nodes = entries
            .iter()
            .filter(|entry| entry.key.starts_with(records::NODES))
            .filter_map(|entry| serde_json::from_slice::<Node>(&entry.value).ok());
        let controls: Vec<_> = nodes
            .filter(|node| node.roles.has(Role::Control))
            .flat_map(|node| [records::node(&node.name).0, records::node_key(&node.name).0])
            .collect();
        for mut entry in entries.into_iter().filter(|entry| {
            !LEFT_OUT.iter().any(|start| entry.key.starts_with(start)) && !controls.contains(&entry.key)
        }) {
            if entry.key.starts_with(&records::item(Item::ZONES).0) {
                let Some((value, object)) = self.whole_zone(&entry.key, entry.value).await? else { continue };
                entry.value = value;
                if let Some(line) = object {
                    lines.send(next(Some(line))?).await?;
                }
            }
            lines
                .send(next(Some(Line::Record { key: entry.key, value: String::from_utf8(entry.value.into())? }))?)
                .await?;
        }
        let objects = &self.plugins.objects;
        let paths: Vec<_> = objects.list(Some(&"v1".into())).map_ok(|object| object.location).try_collect().await?;
        for path in paths
            .into_iter()
            .filter(|path| ![SPILLED, ZONES, "v1/fleets"].iter().any(|start| path.as_ref().starts_with(start)))
        {
            let base64 = match objects.get(&path).await {
                Err(object_store::Error::NotFound { .. }) => continue,
                found => BASE64_STANDARD.encode(found?.bytes().await?),
            };
            lines.send(next(Some(Line::Object { path: path.to_string(), base64 }))?).await?;
        }
        Ok(lines.send(next(None)?).await?)
    }
}

/// Ends with an error unless the file is whole.
fn read(file: &Path) -> Result<impl Iterator<Item = Result<Line>>> {
    let mut lines =
        BufReader::new(std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?)
            .split(b'\n');
    let (mut sum, mut count, mut ended) = (Digest([0; 32]), 0, false);
    let mut next = move || {
        let bytes =
            lines.by_ref().find(|line| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty())).transpose()?;
        let bytes =
            bytes.as_deref().map(|bytes| bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii());
        count += 1;
        match (bytes.map(serde_json::from_slice), count) {
            (Some(Ok(Line::SelvedgeBackup { format, .. })), 1) if format > FORMAT => {
                bail!("it has format {format}, which needs a newer selvedge")
            }
            (Some(Ok(line @ Line::SelvedgeBackup { .. })), 1)
            | (Some(Ok(line @ (Line::Record { .. } | Line::Object { .. }))), 2..) => {
                sum = chain(sum, bytes.unwrap_or_default());
                Ok(Some(line))
            }
            (_, 1) => bail!("it is not a Selvedge backup"),
            (Some(Ok(Line::End(stated))), _) if stated == sum => Ok(None),
            (None, _) => bail!("it is cut short"),
            _ => bail!("it is damaged, at or before line {count}"),
        }
    };
    Ok(std::iter::from_fn(move || {
        let line = (!ended).then(&mut next)?.transpose();
        ended = !matches!(line, Some(Ok(_)));
        line
    }))
}

pub fn verify_backup(file: &Path) -> Result<()> {
    read(file)?.try_for_each(|line| line.map(drop)).with_context(|| format!("cannot use {}", file.display()))
}

/// Into a state that holds no fleet. Returns the number of records. One that was cut short can be run again.
pub async fn restore(file: &Path, storage: &Storage) -> Result<usize> {
    verify_backup(file)?;
    let key = storage.master_key.clone().unwrap_or_else(|| storage.dir.join("master.key"));
    let master =
        MasterKey::read(&key).context("a backup does not hold the master key: give the fleet's with --master-key")?;
    let is_trust = |line| {
        if let Ok(Line::Record { key, value }) = line { (key == records::trust().0).then_some(value) } else { None }
    };
    Trust::open(master, serde_json::from_str(&read(file)?.find_map(is_trust).context("the backup has no roots")?)?)?;

    storage::create_dir(&storage.dir)?;
    let backend = Backend::open(storage).await?;
    let (state, restoring) = (&backend.records, backend.records.get(&records::restoring()).await?);
    ensure!(
        restoring.value.is_some() || state.get(&records::trust()).await?.value.is_none(),
        "there is a fleet there already: restore into an empty --dir or etcd"
    );
    // One transaction may not both delete and write a key.
    let old: Vec<_> = state
        .0
        .range("")
        .await?
        .1
        .into_iter()
        .map(|entry| entry.key)
        .filter(|key| ![records::restoring().0, records::changed().0].contains(key))
        .collect();
    state.commit(Transaction::default().put(&records::restoring(), &())?).await?;
    state.delete_all(old).await?;
    backend.check_object_store().await?;
    let count = copy(file, &backend).await?;
    state.commit(Transaction::default().delete(records::restoring())).await?;
    Ok(count)
}

async fn copy(file: &Path, Backend { records: Records(state), objects, .. }: &Backend) -> Result<usize> {
    let (mut batch, mut bytes, mut count, mut seen) = (Transaction::default(), 0, 0, None);
    for line in read(file)? {
        match line? {
            Line::SelvedgeBackup { history, revision, .. } => seen = Some(Cursor { history, revision }),
            Line::Object { path, base64 } => {
                drop(objects.put(&path.into(), BASE64_STANDARD.decode(base64)?.into()).await?)
            }
            Line::Record { key, value } => {
                (bytes, count) = (bytes + key.len() + value.len(), count + 1);
                batch.operations.push(Operation::Put { key, value: value.into(), lease: None });
            }
            Line::End(_) => {}
        }
        if batch.operations.len() == Transaction::MAX_OPERATIONS || bytes > 512 * 1024 {
            (_, bytes) = (state.commit(std::mem::take(&mut batch)).await?, 0);
        }
    }
    state.commit(batch).await?;
    // Nodes that have seen no more than the backup has keep their caches.
    let seen = seen.context("it has no header")?;
    state.commit(Transaction::default().put(&records::history_end(seen.history), &seen.revision)?).await?;
    Ok(count)
}
