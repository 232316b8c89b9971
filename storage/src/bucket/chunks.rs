//! Storing chunks, counting their uses, and collecting those that have none.
//!
//! Each upload makes a blob with a new name, so deleting one never races with storing the same bytes again.

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::StatusCode;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use selvedge_model::{Digest, now};
use selvedge_store_client::wire::decode;
use serde::{Deserialize, Serialize};

use crate::tablet::{Tablet, Work};
use crate::timers::Timer;
use crate::transaction::Transaction;
use crate::{ROOT, aside, keys, refuse};

/// Each has a checksum, so that a range is verified without the rest of its chunk.
pub const BLOCK: usize = 64 << 10;
/// An upload can be resumed for so many times the grace.
const RESUMABLE: u64 = 24;
/// In seconds: how long storing a blob may take. One that is no chunk's after twice that is deleted.
const UPLOAD: u64 = 600;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    digest: Digest,
    /// The second in which its upload began.
    began: u64,
    salt: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Chunk {
    pub blob: Blob,
    pub size: u32,
    pub checksums: Vec<u32>,
    uses: u64,
    /// An upload may name it until this second.
    promised: u64,
    /// While it has no use: the second until which it is kept, during which it counts towards the quota if it is awaited.
    idle: Option<(u64, bool)>,
}

#[derive(Serialize, Deserialize)]
pub enum Extent {
    Chunk(Digest),
    Record(Bytes),
}

impl Chunk {
    fn awaited_bytes(&self) -> i64 {
        if matches!(self.idle, Some((_, true))) { self.size.into() } else { 0 }
    }

    fn save(mut self, transaction: &mut Transaction<'_>, is_awaited: bool) -> Result<()> {
        let (digest, before, had_timer) = (self.blob.digest, self.awaited_bytes(), self.idle.is_some());
        self.promised = if is_awaited { transaction.second() + transaction.grace * RESUMABLE } else { self.promised };
        let until = transaction.second().max(self.promised);
        self.idle = (self.uses == 0).then_some((until, is_awaited));
        if self.idle.is_some() && !had_timer {
            transaction.set_timer(until, &Timer::Chunk(digest))?;
        }
        transaction.count(0, self.awaited_bytes() - before);
        transaction.set(keys::chunk(&digest), Some(&self))
    }
}

/// Returns those that the bucket lacks.
pub async fn keep(transaction: &mut Transaction<'_>, digests: Vec<Digest>) -> Result<Vec<Digest>> {
    transaction.read_ahead(digests.iter().map(keys::chunk).collect()).await?;
    let mut missing = Vec::new();
    for digest in digests {
        match transaction.get::<Chunk>(&keys::chunk(&digest)).await? {
            Some(chunk) => chunk.save(transaction, true)?,
            None => missing.push(digest),
        }
    }
    Ok(missing)
}

/// Says whether it came in time. If the bucket has the chunk already, the blob's timer removes it.
pub async fn register(transaction: &mut Transaction<'_>, digest: Digest, new: Chunk) -> Result<bool> {
    transaction.may_grow()?;
    let is_in_time = transaction.second() < new.blob.began + UPLOAD;
    if is_in_time {
        transaction.get(&keys::chunk(&digest)).await?.unwrap_or(new).save(transaction, true)?;
    }
    Ok(is_in_time)
}

/// Makes new content of these chunks, and returns it and its size.
pub async fn assemble(transaction: &mut Transaction<'_>, digests: &[Digest]) -> Result<(u128, u64)> {
    let (content, mut size) = (fastrand::u128(..), 0);
    for digest in digests {
        let missing = || refuse(StatusCode::CONFLICT, format!("the bucket has no chunk {digest}: upload it first"));
        let chunk: Chunk = transaction.get(&keys::chunk(digest)).await?.ok_or_else(missing)?;
        size += u64::from(chunk.size);
        transaction.set(keys::extent(content, size), Some(&Extent::Chunk(*digest)))?;
        // The upload that has brought it needs no promise any more.
        Chunk { uses: chunk.uses + 1, promised: if chunk.uses == 0 { 0 } else { chunk.promised }, ..chunk }
            .save(transaction, false)?;
    }
    Ok((content, size))
}

pub async fn release(transaction: &mut Transaction<'_>, content: u128) -> Result<()> {
    let mut extents = transaction.db.scan(keys::extent(content, 0)..keys::extent(content, u64::MAX)).await?;
    for _ in 0..2000 {
        let Some(entry) = extents.next().await? else { return Ok(()) };
        if let Some(Extent::Chunk(digest)) = transaction.get(&entry.key).await?
            && let Some(chunk) = transaction.get::<Chunk>(&keys::chunk(&digest)).await?
        {
            Chunk { uses: chunk.uses.saturating_sub(1), ..chunk }.save(transaction, false)?;
        }
        transaction.delete(entry.key.into())?;
    }
    transaction.set_timer(transaction.second() + 1, &Timer::Content(content))
}

pub async fn collect(transaction: &mut Transaction<'_>, digest: Digest) -> Result<()> {
    match transaction.get::<Chunk>(&keys::chunk(&digest)).await? {
        Some(Chunk { idle: Some((until, _)), .. }) if until > transaction.second() => {
            transaction.set_timer(until, &Timer::Chunk(digest))
        }
        Some(chunk @ Chunk { idle: Some(_), .. }) => {
            transaction.count(0, -chunk.awaited_bytes());
            transaction.set_timer(0, &Timer::Blob(chunk.blob))?;
            transaction.delete(keys::chunk(&digest))
        }
        _ => Ok(()),
    }
}

pub async fn is_in_use(transaction: &Transaction<'_>, blob: Blob) -> Result<bool> {
    Ok(transaction.get::<Chunk>(&keys::chunk(&blob.digest)).await?.is_some_and(|chunk| chunk.blob == blob))
}

impl Tablet {
    pub fn blob_path(&self, Blob { digest, salt, .. }: Blob) -> Path {
        format!("{ROOT}/{:x}/blobs/{digest:.2}/{digest}-{salt:x}", self.dataset().id).into()
    }

    pub async fn put_chunk(&self, bytes: Bytes) -> Result<Digest> {
        let summed = bytes.clone();
        let (digest, checksums) =
            aside(move || Ok((Digest::of(&summed), summed.chunks(BLOCK).map(crc32fast::hash).collect()))).await?;
        let blob = Blob { digest, began: now() as u64, salt: fastrand::u64(..) };
        let chunk = Chunk { blob, size: bytes.len() as u32, checksums, uses: 0, promised: 0, idle: None };
        if self.get::<Chunk>(&keys::chunk(&digest)).await?.is_some() {
            let kept = self
                .submit(Work::Write(fastrand::u128(..), selvedge_store_client::wire::Write::Keep(vec![digest])))
                .await?;
            if decode::<Vec<Digest>>(&kept)?.is_empty() {
                return Ok(digest);
            }
        }
        self.submit(Work::Timer(2 * UPLOAD, Timer::Blob(blob))).await?;
        self.store.objects.store.put(&self.blob_path(blob), bytes.into()).await?;
        ensure!(
            decode::<bool>(&self.submit(Work::Register(digest, chunk)).await?)?,
            "storing a chunk has taken too long"
        );
        Ok(digest)
    }
}
