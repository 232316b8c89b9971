//! Listing objects, and reading their content with its checksums verified.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::StatusCode;
use http_body::Frame;
use object_store::ObjectStoreExt;
use selvedge_model::Name;
use selvedge_model::data::{Snapshot, Span};
use selvedge_net::Body;
use selvedge_store_client::wire::{Document, Fetch, Found, Listing, Portion};
use tokio::sync::mpsc;

use super::chunks::{BLOCK, Chunk, Extent};
use super::names::{Version, Versions, no_snapshot};
use crate::search::documents;
use crate::tablet::Tablet;
use crate::{aside, keys, refuse};

/// Up to so much is read before the answer begins, so that damage gives an error and not a broken body.
const SMALL: u64 = 1 << 20;

fn portion(fetch: &Fetch, tag: &str, size: u64) -> Portion {
    match fetch.range.filter(|_| fetch.if_range.as_ref().is_none_or(|wanted| wanted == tag)) {
        _ if fetch.if_none_match.iter().any(|known| known == tag || known == "*") => Portion::Unchanged,
        Some(wanted) if size > 0 => Portion::Part(wanted.within(size)),
        _ => Portion::Whole,
    }
}

impl Tablet {
    pub async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        Ok(self.get(keys::SNAPSHOTS).await?.unwrap_or_default())
    }

    async fn version_of(&self, snapshot: Option<&Name>) -> Result<Option<u64>> {
        let Some(name) = snapshot else { return Ok(None) };
        Ok(Some(
            self.snapshots().await?.into_iter().find(|it| it.name == *name).ok_or_else(|| no_snapshot(name))?.version,
        ))
    }

    async fn object(&self, name: &str, version: Option<u64>) -> Result<Option<Version>> {
        Ok(self.get::<Versions>(&keys::item(name)).await?.and_then(|versions| versions.at(version).cloned()))
    }

    pub async fn list(&self, span: &Span, limit: u32, snapshot: Option<Name>) -> Result<Listing> {
        let version = self.header.borrow().version;
        let wanted = self.version_of(snapshot.as_ref()).await?;
        let read = |name: &str, stored: Bytes| {
            Ok(postcard::from_bytes::<Versions>(&stored)?.at(wanted).map(|it| (it.info(name), stored.len())))
        };
        Ok(Listing { page: self.page(span.bounds(), limit, read).await?, version })
    }

    pub async fn fetch(self: &Arc<Self>, fetch: Fetch) -> Result<Option<(Found, Body)>> {
        let version = self.version_of(fetch.snapshot.as_ref()).await?;
        for (place, name) in fetch.names.iter().enumerate() {
            let Some(object) = self.object(name, version).await? else { continue };
            let info = object.info(name);
            let portion = if place < fetch.plain {
                portion(&fetch, &format!("\"{}\"", info.tag), info.size)
            } else {
                Portion::Whole
            };
            let range = match &portion {
                Portion::Whole if !fetch.is_head => 0..info.size,
                Portion::Part(range) if !fetch.is_head && !range.is_empty() => range.clone(),
                _ => 0..0,
            };
            return Ok(Some((Found { place, info, portion }, self.body(object.content, range).await?)));
        }
        Ok(None)
    }

    async fn body(self: &Arc<Self>, content: u128, range: Range<u64>) -> Result<Body> {
        let (length, tablet, (sender, mut pieces)) = (range.end - range.start, self.clone(), mpsc::channel(1));
        if length <= SMALL {
            return Ok(self.read(content, range).await?.into());
        }
        tokio::spawn(async move {
            let mut all = std::pin::pin!(tablet.pieces(content, range));
            while let Some(piece) = all.next().await
                && sender.send(piece.map(Frame::data).map_err(Into::into)).await.is_ok()
            {}
        });
        Ok(Body::frames(stream::poll_fn(move |cx| pieces.poll_recv(cx)), Some(length)))
    }

    async fn read(&self, content: u128, range: Range<u64>) -> Result<Bytes> {
        let (length, mut pieces): (_, Vec<_>) =
            (range.end - range.start, self.pieces(content, range).try_collect().await?);
        let whole = if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() };
        ensure!(whole.len() as u64 == length, "an object has lost some of its extents");
        Ok(whole)
    }

    fn pieces(&self, content: u128, range: Range<u64>) -> impl Stream<Item = Result<Bytes>> + Send {
        let Range { start, end } = range;
        let extents = stream::try_unfold(
            (None, start),
            move |(extents, reached): (Option<slatedb::DbIterator>, u64)| async move {
                let mut extents = match extents {
                    _ if reached >= end => return Ok(None),
                    Some(begun) => begun,
                    None => self.scan(keys::extent(content, start + 1)..keys::extent(content, u64::MAX)).await?,
                };
                let entry = extents.next().await?.context("an object was deleted while it was being read")?;
                let last = keys::last_number(&entry.key);
                Ok(Some(((entry.value, reached..end.min(last), last), (Some(extents), last))))
            },
        );
        extents.map_ok(|(extent, wanted, last)| self.piece(extent, wanted, last)).try_buffered(3)
    }

    /// `wanted` and `last` are offsets in the content, the second that of the extent's end.
    async fn piece(&self, extent: Bytes, wanted: Range<u64>, last: u64) -> Result<Bytes> {
        let within =
            |size: usize| Some(size.checked_sub((last - wanted.start) as usize)?..size - (last - wanted.end) as usize);
        let digest = match postcard::from_bytes(&extent)? {
            Extent::Record(record) => return Ok(record.slice(within(record.len()).context("an extent is missing")?)),
            Extent::Chunk(digest) => digest,
        };
        let Chunk { blob, size, checksums, .. } =
            self.get(&keys::chunk(&digest)).await?.context("a chunk is missing")?;
        let (wanted, path) = (within(size as usize).context("an extent is missing")?, self.blob_path(blob));
        let blocks = wanted.start / BLOCK * BLOCK..wanted.end.next_multiple_of(BLOCK).min(size as usize);
        let bytes = match self.store.objects.store.get_range(&path, blocks.start as u64..blocks.end as u64).await {
            Err(object_store::Error::NotFound { .. }) => Bytes::new(),
            found => found?,
        };
        if bytes.len() != blocks.len()
            || !bytes
                .chunks(BLOCK)
                .zip(&checksums[blocks.start / BLOCK..])
                .all(|(block, sum)| crc32fast::hash(block) == *sum)
        {
            tracing::error!("{path} in the object store is missing or does not match its checksum");
            return Err(refuse(StatusCode::BAD_GATEWAY, "the stored content is damaged"));
        }
        Ok(bytes.slice(wanted.start - blocks.start..wanted.end - blocks.start))
    }

    /// For an index. A damaged object does not hold up the others.
    pub async fn document(&self, name: &str) -> Result<Option<Document>> {
        let found = self.object(name, None).await?.map(|object| (object.info(name), object.content));
        let Some((info, content)) = found.filter(|(info, _)| documents::is_text(info)) else { return Ok(None) };
        match self.read(content, 0..info.size.min(documents::MAX_BYTES)).await {
            Ok(bytes) => aside(move || Ok(documents::of_object(&info, &bytes))).await,
            Err(error) if error.is::<selvedge_net::Refusal>() => Ok(None),
            Err(error) => Err(error),
        }
    }
}
