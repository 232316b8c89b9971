//! Reading and changing a bucket's objects.

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use selvedge_model::data::{
    Appended, BucketChange, BucketChanged, CHUNK_BYTES, MAX_RECORD_BYTES, ObjectChange, Snapshot, Span,
};
use selvedge_model::{Digest, Invalid, Name};
use selvedge_net::{Body, Refusal};

use crate::wire::{Ask, Fetch, Found, Listing, Write};
use crate::{Handle, Outcome, invalid};

const CHUNKS_AT_ONCE: usize = 3;

impl Handle {
    pub async fn list(&self, span: Span, limit: u32, snapshot: Option<Name>) -> Outcome<Listing> {
        self.ask(0, Ask::List(span, limit.clamp(1, 1000), snapshot)).await
    }

    pub async fn fetch(&self, fetch: Fetch) -> Outcome<Option<(Found, Body)>> {
        let (found, body): (Option<Found>, _) = self.exchange(0, Ask::Fetch(fetch)).await?;
        Ok(found.map(|found| (found, body)))
    }

    pub async fn put_chunk(&self, chunk: Bytes) -> Outcome<Digest> {
        if !(1..=CHUNK_BYTES).contains(&chunk.len()) {
            return Err(invalid(Invalid("a chunk has from 1 byte to 4 MiB".to_owned())));
        }
        self.ask(0, Ask::Chunk(chunk)).await
    }

    pub async fn missing_chunks(&self, chunks: Vec<Digest>) -> Outcome<Vec<Digest>> {
        self.write(0, Write::Keep(chunks)).await
    }

    pub async fn change_objects(&self, change: BucketChange) -> Outcome<BucketChanged> {
        change.objects.iter().try_for_each(ObjectChange::check).map_err(invalid)?;
        self.write(0, Write::Objects(change)).await
    }

    /// Stores `content` as it arrives, and then makes it the object.
    pub async fn put(&self, object: ObjectChange, content: Body) -> Outcome<BucketChanged> {
        object.check().map_err(invalid)?;
        let cut =
            stream::try_unfold((content.into_data_stream().fuse(), Bytes::new()), async |(mut content, mut rest)| {
                let mut chunk = BytesMut::new();
                while chunk.len() < CHUNK_BYTES {
                    if rest.is_empty() {
                        let broken = |_| Refusal::new(StatusCode::BAD_REQUEST, "the content has broken off");
                        let Some(more) = content.try_next().await.map_err(broken)? else { break };
                        rest = more;
                    }
                    chunk.extend_from_slice(&rest.split_to(rest.len().min(CHUNK_BYTES - chunk.len())));
                }
                Ok((!chunk.is_empty()).then(|| (chunk.freeze(), (content, rest))))
            });
        let chunks =
            cut.map_ok(|chunk| self.put_chunk(chunk)).try_buffered(CHUNKS_AT_ONCE).boxed().try_collect().await?;
        self.change_objects(BucketChange {
            objects: vec![ObjectChange { chunks: Some(chunks), ..object }],
            if_version: None,
        })
        .await
    }

    /// Records of many writers never interleave. The type is for an object that this makes.
    pub async fn append(&self, name: String, content_type: Option<String>, record: Bytes) -> Outcome<Appended> {
        let object = ObjectChange { name, content_type, ..ObjectChange::default() };
        object.check().map_err(invalid)?;
        if !(1..=MAX_RECORD_BYTES).contains(&record.len()) {
            return Err(invalid(Invalid("a record has from 1 byte to 1 MiB".to_owned())));
        }
        self.write(0, Write::Append { name: object.name, content_type: object.content_type, record }).await
    }

    pub async fn snapshots(&self) -> Outcome<Vec<Snapshot>> {
        self.ask(0, Ask::Snapshots).await
    }

    pub async fn snapshot(&self, name: Name) -> Outcome<Snapshot> {
        self.write(0, Write::Snapshot(name)).await
    }

    pub async fn delete_snapshot(&self, name: Name) -> Outcome<Snapshot> {
        self.write(0, Write::DeleteSnapshot(name)).await
    }
}
