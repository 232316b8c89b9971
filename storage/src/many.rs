//! Reading many keys, so that they wait neither for the object store nor for one core one after another.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use slatedb::Db;
use tokio::task::JoinSet;

const MAX_BYTES: usize = 32 << 20;
const TASKS: usize = 4;
/// Fewer are not worth a task.
const KEYS_PER_TASK: usize = 64;
const AT_ONCE: usize = 32;

pub type Found = HashMap<Vec<u8>, Option<Bytes>>;

/// Once the values are too large together, the rest of the keys are left out.
pub async fn read(db: &Db, mut keys: Vec<Vec<u8>>) -> Result<Found> {
    // Neighbours share their blocks and their way through the memtable.
    keys.sort_unstable();
    let (each, bytes) = (keys.len().div_ceil(TASKS).max(KEYS_PER_TASK), Arc::<AtomicUsize>::default());
    let (mut found, mut tasks) = (Found::with_capacity(keys.len()), JoinSet::new());
    let at_once = AT_ONCE / keys.len().div_ceil(each).max(1);
    while keys.len() > each {
        let (db, share, bytes) = (db.clone(), keys.split_off(keys.len() - each), bytes.clone());
        tasks.spawn(async move { read_share(&db, share, at_once, &bytes).await });
    }
    found.extend(read_share(db, keys, at_once, &bytes).await?);
    while let Some(share) = tasks.join_next().await {
        found.extend(share??);
    }
    Ok(found)
}

async fn read_share(
    db: &Db,
    keys: Vec<Vec<u8>>,
    at_once: usize,
    bytes: &AtomicUsize,
) -> Result<Vec<(Vec<u8>, Option<Bytes>)>> {
    let read = |key: Vec<u8>| async move {
        let value = db.get(&key).await?;
        bytes.fetch_add(value.as_ref().map_or(0, Bytes::len), Relaxed);
        Ok((key, value))
    };
    let has_room = |_: &Vec<u8>| future::ready(bytes.load(Relaxed) < MAX_BYTES);
    stream::iter(keys).take_while(has_room).map(read).buffer_unordered(at_once).try_collect().await
}
