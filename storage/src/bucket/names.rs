//! Changing what names stand for. A snapshot is a version number, and keeps what was there at that version.

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use http::StatusCode;
use selvedge_model::data::{Appended, BucketChange, BucketChanged, Condition, ObjectInfo, Snapshot, tag_of};
use selvedge_model::{Digest, Name};
use serde::{Deserialize, Serialize};

use super::chunks::{Extent, assemble};
use crate::timers::Timer;
use crate::transaction::Transaction;
use crate::{keys, refuse};

const MAX_SNAPSHOTS: usize = 100;

/// An append makes a longer one of the same content.
#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    /// The bucket has it in these of its own versions.
    life: std::ops::Range<u64>,
    pub content: u128,
    pub size: u64,
    /// The greatest size that its content has had, all of which is kept.
    stored: u64,
    tag: Digest,
    content_type: String,
    cache_control: Option<String>,
    modified: i64,
}

/// The newest last.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Versions(Vec<Version>);

impl Version {
    pub fn info(&self, name: &str) -> ObjectInfo {
        let Self { size, tag, content_type, cache_control, modified, .. } = self.clone();
        ObjectInfo { name: name.to_owned(), size, tag, content_type, cache_control, modified }
    }
}

impl Versions {
    /// Without a version, the present one.
    pub fn at(&self, version: Option<u64>) -> Option<&Version> {
        self.0.iter().find(|it| it.life.contains(&version.unwrap_or(u64::MAX - 1)))
    }

    /// Each content, with its greatest size.
    fn contents(&self) -> Vec<(u128, u64)> {
        self.0
            .chunk_by(|one, next| one.content == next.content)
            .filter_map(<[_]>::last)
            .map(|it| (it.content, it.stored))
            .collect()
    }

    fn bytes(&self, name: &str) -> i64 {
        self.contents().iter().map(|(_, size)| (name.len() as u64 + size) as i64).sum()
    }

    /// Ends the present version with `new`, or leaves it with no `new` at all, and drops those that no snapshot has.
    fn save(
        &self,
        transaction: &mut Transaction<'_>,
        snapshots: &[Snapshot],
        name: &str,
        new: Option<Option<Version>>,
    ) -> Result<()> {
        let (mut after, version) = (self.clone(), transaction.header.version);
        if let Some(new) = new {
            after.0.iter_mut().for_each(|old| old.life.end = old.life.end.min(version));
            after.0.extend(new);
            transaction.note_change(name.to_owned());
        }
        for same in after.0.chunk_by_mut(|one, next| one.content == next.content) {
            let stored = same[same.len() - 1].stored;
            same.iter_mut().for_each(|it| it.stored = stored);
        }
        after.0.retain(|it| {
            it.life.end == u64::MAX || snapshots.iter().any(|snapshot| it.life.contains(&snapshot.version))
        });
        for (content, _) in
            self.contents().into_iter().filter(|(old, _)| after.0.iter().all(|kept| kept.content != *old))
        {
            transaction.set_timer(transaction.second() + transaction.grace, &Timer::Content(content))?;
        }
        transaction.count(
            i64::from(after.at(None).is_some()) - i64::from(self.at(None).is_some()),
            after.bytes(name) - self.bytes(name),
        );
        transaction.set(keys::item(name), Some(&after).filter(|after| !after.0.is_empty()))
    }
}

fn type_of(name: &str) -> String {
    let guessed = mime_guess::from_path(name).first_raw().or(name.ends_with(".jsonl").then_some("application/jsonl"));
    let kind = guessed.unwrap_or("application/octet-stream");
    if kind.starts_with("text/") { format!("{kind}; charset=utf-8") } else { kind.to_owned() }
}

fn new_version(
    transaction: &Transaction<'_>,
    (content, size): (u128, u64),
    tag: Digest,
    content_type: String,
) -> Version {
    let (life, modified) = (transaction.header.version..u64::MAX, transaction.second() as i64);
    Version { life, content, size, stored: size, tag, content_type, cache_control: None, modified }
}

async fn snapshots(transaction: &Transaction<'_>) -> Result<Vec<Snapshot>> {
    Ok(transaction.get(keys::SNAPSHOTS).await?.unwrap_or_default())
}

pub async fn change(transaction: &mut Transaction<'_>, change: BucketChange) -> Result<BucketChanged> {
    let unmet = |what: &str| refuse(StatusCode::PRECONDITION_FAILED, format!("{what} is not as the condition says"));
    ensure!(
        change.if_version.is_none_or(|version| version == transaction.header.version),
        unmet("the bucket's version")
    );
    let chunks = change.objects.iter().flat_map(|object| object.chunks.iter().flatten()).map(keys::chunk);
    transaction
        .read_ahead(change.objects.iter().map(|object| keys::item(&object.name)).chain(chunks).collect())
        .await?;
    let (snapshots, bytes, mut last) = (snapshots(transaction).await?, transaction.header.usage.bytes, None);
    transaction.header.version += 1;
    for object in change.objects {
        let versions: Versions = transaction.get(&keys::item(&object.name)).await?.unwrap_or_default();
        match (object.only_if, versions.at(None)) {
            (None, _) | (Some(Condition::Absent), None) | (Some(Condition::Present), Some(_)) => {}
            (Some(Condition::Tag(tag)), Some(present)) if tag == present.tag => {}
            _ => bail!(unmet(&format!("the object {:?}", object.name))),
        }
        let mut new = None;
        if let Some(chunks) = &object.chunks {
            let (content, content_type) =
                (assemble(transaction, chunks).await?, object.content_type.unwrap_or_else(|| type_of(&object.name)));
            let version = Version {
                cache_control: object.cache_control,
                ..new_version(transaction, content, tag_of(chunks), content_type)
            };
            (last, new) = (Some(version.info(&object.name)), Some(version));
        }
        versions.save(transaction, &snapshots, &object.name, Some(new))?;
    }
    (transaction.header.usage.bytes > bytes).then(|| transaction.may_grow()).transpose()?;
    Ok(BucketChanged { version: transaction.header.version, last })
}

pub async fn append(
    transaction: &mut Transaction<'_>,
    name: String,
    content_type: Option<String>,
    record: Bytes,
) -> Result<Appended> {
    transaction.may_grow()?;
    transaction.header.version += 1;
    let versions: Versions = transaction.get(&keys::item(&name)).await?.unwrap_or_default();
    let empty = || {
        new_version(transaction, (fastrand::u128(..), 0), tag_of(&[]), content_type.unwrap_or_else(|| type_of(&name)))
    };
    let old = versions.at(None).cloned().unwrap_or_else(empty);
    let (longer, tag) = ((old.content, old.size + record.len() as u64), Digest::of([&old.tag.0, &*record].concat()));
    let new = Version { cache_control: old.cache_control, ..new_version(transaction, longer, tag, old.content_type) };
    transaction.set(keys::extent(new.content, new.size), Some(&Extent::Record(record)))?;
    let snapshots = snapshots(transaction).await?;
    versions.save(transaction, &snapshots, &name, Some(Some(new)))?;
    Ok(Appended { offset: old.size })
}

pub async fn snapshot(transaction: &mut Transaction<'_>, name: Name) -> Result<Snapshot> {
    let mut all = snapshots(transaction).await?;
    ensure!(
        all.iter().all(|other| other.name != name),
        refuse(StatusCode::CONFLICT, format!("there is already a snapshot named {name}"))
    );
    ensure!(all.len() < MAX_SNAPSHOTS, refuse(StatusCode::CONFLICT, "a bucket has up to 100 snapshots"));
    let new = Snapshot { name, version: transaction.header.version, made: transaction.second() as i64 };
    all.push(new.clone());
    transaction.set(keys::SNAPSHOTS.into(), Some(&all)).map(|()| new)
}

pub fn no_snapshot(name: &Name) -> anyhow::Error {
    refuse(StatusCode::NOT_FOUND, format!("there is no snapshot named {name}"))
}

pub async fn delete_snapshot(transaction: &mut Transaction<'_>, name: &Name) -> Result<Snapshot> {
    let mut all = snapshots(transaction).await?;
    let gone = all.remove(all.iter().position(|snapshot| snapshot.name == *name).ok_or_else(|| no_snapshot(name))?);
    // No object's name starts with a slash.
    transaction.note_change(format!("/{name}"));
    transaction.set_timer(transaction.second() + 1, &Timer::Names(String::new()))?;
    transaction.set(keys::SNAPSHOTS.into(), Some(&all)).map(|()| gone)
}

pub async fn prune_names(transaction: &mut Transaction<'_>, from: &str) -> Result<()> {
    let (snapshots, mut names) =
        (snapshots(transaction).await?, transaction.db.scan(keys::item(from)..vec![keys::ITEM + 1]).await?);
    for seen in 0.. {
        let Some(entry) = names.next().await? else { break };
        let name = str::from_utf8(&entry.key[1..])?;
        if seen == 20_000 {
            return transaction.set_timer(transaction.second() + 1, &Timer::Names(name.to_owned()));
        } else if postcard::from_bytes::<Versions>(&entry.value)?.0.iter().any(|it| it.life.end < u64::MAX) {
            let versions: Versions = transaction.get(&entry.key).await?.unwrap_or_default();
            versions.save(transaction, &snapshots, name, None)?;
        }
    }
    Ok(())
}
