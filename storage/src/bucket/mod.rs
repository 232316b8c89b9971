//! A bucket's tablet. A name has versions, each of some content. Content is extents, each a chunk or an appended record.
//! A chunk is one blob in the object store, which all content that has the same bytes shares.

mod chunks;
mod names;
mod read;

use anyhow::{Result, bail};
use bytes::Bytes;
use selvedge_store_client::wire::{Write, encode};

pub use self::chunks::{Blob, Chunk, collect, is_in_use, register, release};
pub use self::names::prune_names;
use crate::transaction::Transaction;

pub async fn write(transaction: &mut Transaction<'_>, write: Write) -> Result<Bytes> {
    Ok(match write {
        Write::Objects(change) => encode(&names::change(transaction, change).await?)?,
        Write::Append { name, content_type, record } => {
            encode(&names::append(transaction, name, content_type, record).await?)?
        }
        Write::Keep(digests) => encode(&chunks::keep(transaction, digests).await?)?,
        Write::Snapshot(name) => encode(&names::snapshot(transaction, name).await?)?,
        Write::DeleteSnapshot(name) => encode(&names::delete_snapshot(transaction, &name).await?)?,
        Write::Rows(_) => bail!("a bucket has no rows"),
    })
}
