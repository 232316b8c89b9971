//! Keeping a shard in step with its source. Each commit records how far it has read, so a restart goes on from there.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use selvedge_model::data::Spec;
use selvedge_net::Throttle;
use selvedge_store_client::wire::{Ask, Cursor, Fed, Feed};
use tantivy::indexer::IndexWriterOptions;
use tantivy::{IndexWriter, Term};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::{KEY, Shard, TABLET, document};
use crate::following::{Held, Part};
use crate::{Store, aside};

/// Changes that follow each other closely are committed together.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// A writer has threads and memory of its own, so one that has nothing to do is closed.
const IDLE: Duration = Duration::from_secs(20);

/// A shard's writer, and what it has been given.
struct Writing {
    shard: Arc<Shard>,
    writer: Option<IndexWriter>,
    cursors: Vec<Cursor>,
    is_dirty: bool,
}

impl Writing {
    fn writer(&mut self) -> Result<&mut IndexWriter> {
        let options = IndexWriterOptions::builder().memory_budget_per_thread(32 << 20).num_merge_threads(1).build();
        let writer = self.writer.take().map_or_else(|| self.shard.index.writer_with_options(options), Ok)?;
        Ok(self.writer.insert(writer))
    }

    fn take(&mut self, tablet: usize, fed: Fed) -> Result<()> {
        let is_first = std::mem::replace(&mut self.cursors[tablet], fed.cursor) == Cursor::Start;
        if fed.is_anew && !is_first {
            self.writer()?.delete_term(Term::from_field_u64(TABLET, tablet as u64));
        }
        self.is_dirty |= fed.is_anew || !fed.documents.is_empty();
        for (key, found) in fed.documents {
            let writer = self.writer()?;
            writer.delete_term(Term::from_field_text(KEY, &key));
            found.map(|found| writer.add_document(document(&key, tablet, found))).transpose()?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let cursors = serde_json::to_string(&self.cursors)?;
        let mut commit = self.writer()?.prepare_commit()?;
        commit.set_payload(&cursors);
        commit.commit()?;
        self.is_dirty = false;
        self.shard.reload()
    }

    fn rest(&mut self) -> Result<()> {
        self.writer.take().map(IndexWriter::wait_merging_threads).transpose()?;
        self.shard.reload()
    }

    async fn aside(mut self, work: impl FnOnce(&mut Self) -> Result<()> + Send + 'static) -> Result<Self> {
        aside(move || work(&mut self).map(|()| self)).await
    }
}

impl Store {
    pub(crate) fn shard_folder(&self, held: &Held) -> PathBuf {
        self.dir.join(format!("v1-{:x}-{}", held.dataset().id, held.part))
    }

    /// Runs until the assignment ends. A shard that fails is built anew.
    pub(crate) async fn keep_shard(self: Arc<Self>, held: Arc<Held>) {
        let (warnings, committed) = (Throttle::default(), Notify::new());
        // Each replica purges once it shows a change, so the last one's purge follows them all.
        let mut purging = std::pin::pin!(async {
            loop {
                committed.notified().await;
                self.announce(&held, Default::default()).await;
            }
        });
        while !held.ended.is_cancelled() {
            let following = async {
                self.has_started().await;
                self.follow(&held, &committed).await
            };
            tokio::select! {
                Err(error) = following => if warnings.allows() {
                    tracing::warn!("{held} is built anew, because: {error:#}");
                },
                () = &mut purging => {}
                () = held.ended.cancelled() => {}
            }
            held.open.send_replace(None);
            _ = tokio::fs::remove_dir_all(self.shard_folder(&held)).await;
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn follow(&self, held: &Held, committed: &Notify) -> Result<std::convert::Infallible> {
        let (dataset, folder) = (held.dataset(), self.shard_folder(held));
        let Spec::Index(spec) = dataset.spec.clone() else { anyhow::bail!("it is no index") };
        let source = &self.stores.open(&dataset.tenant, &spec.source().context("it has no source")?)?;
        let (index, tablets) = (spec.clone(), source.dataset.parts.len());
        let mut writing = aside(move || {
            let shard = Arc::new(Shard::open(&folder, &spec)?);
            let cursors = shard.index.load_metas()?.payload.map(|saved| serde_json::from_str(&saved)).transpose()?;
            Ok(Writing {
                shard,
                writer: None,
                cursors: cursors.unwrap_or_else(|| vec![Cursor::Start; tablets]),
                is_dirty: false,
            })
        })
        .await?;
        let ask = |tablet: usize, cursor: Cursor, waits: bool| {
            let feed = Ask::Feed(Box::new(Feed { index: index.clone(), shard: held.part, cursor, waits }));
            async move {
                loop {
                    match source.ask::<Fed>(tablet, feed.clone()).await {
                        Ok(fed) => return (tablet, fed),
                        Err(_) => sleep(Duration::from_secs(1)).await,
                    }
                }
            }
        };
        let mut feeds: FuturesUnordered<_> =
            writing.cursors.iter().enumerate().map(|(at, cursor)| ask(at, cursor.clone(), false)).collect();
        // It serves nothing, and shows no new scan, until it has been current with each tablet.
        let (mut behind, mut last_commit) = (vec![true; tablets], Instant::now() - COMMIT_INTERVAL);
        loop {
            let is_whole = !behind.contains(&true);
            if is_whole && writing.is_dirty && last_commit.elapsed() >= COMMIT_INTERVAL {
                (writing, last_commit) = (writing.aside(Writing::commit).await?, Instant::now());
                committed.notify_one();
            } else if !writing.is_dirty && writing.writer.is_some() && last_commit.elapsed() > IDLE {
                writing = writing.aside(Writing::rest).await?;
            }
            if is_whole && !writing.is_dirty && held.open.borrow().is_none() {
                held.open.send_replace(Some(Part::Shard(writing.shard.clone())));
                // It may have stopped between a commit and its purge.
                committed.notify_one();
            }
            let due = if is_whole && writing.is_dirty { last_commit + COMMIT_INTERVAL } else { Instant::now() + IDLE };
            if let Ok(Some((tablet, fed))) = timeout_at(due, feeds.next()).await {
                behind[tablet] = fed.is_anew || (behind[tablet] && !fed.is_current);
                feeds.push(ask(tablet, fed.cursor.clone(), fed.is_current));
                writing = writing.aside(move |writing| writing.take(tablet, fed)).await?;
            }
        }
    }
}
