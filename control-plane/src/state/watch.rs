//! A watch on etcd that moves on to another member when its own dies, hangs or falls behind.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::etcd::{HEAD, LIVE, Pair, Range, encode, number, span};
use super::gateway::Gateway;
use super::{Batch, Revision};

/// How often the watch is compared with what a quorum has, and how long it may be behind that.
const CHECK: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Line {
    result: News,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct News {
    events: Vec<Event>,
    canceled: bool,
    #[serde(deserialize_with = "number")]
    compact_revision: Revision,
}

#[derive(Deserialize)]
struct Event {
    /// Only a deletion has one.
    r#type: Option<String>,
    kv: Pair,
}

struct Watch {
    gateway: Arc<Gateway>,
    prefix: String,
    seen: watch::Sender<Revision>,
    batches: mpsc::Sender<Result<Batch>>,
}

pub(super) fn watch(gateway: Arc<Gateway>, prefix: String, after: Revision) -> BoxStream<'static, Result<Batch>> {
    let (batches, mut receiver) = mpsc::channel(64);
    let watch = Watch { gateway, prefix, seen: watch::Sender::new(after), batches };
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let Err(error) = watch.run().await;
        _ = watch.batches.send(Err(error)).await;
    }));
    stream::poll_fn(move |cx| {
        let _running = &task;
        receiver.poll_recv(cx)
    })
    .boxed()
}

impl Watch {
    /// Fails only if it cannot go on from where it is.
    async fn run(&self) -> Result<std::convert::Infallible> {
        let mut member = self.gateway.preferred();
        loop {
            tokio::select! {
                ended = self.listen(member) => ended?,
                behind = self.falls_behind() => behind?,
            }
            tokio::time::sleep(CHECK / 10).await;
            let (preferred, count) = (self.gateway.preferred(), self.gateway.endpoints.len());
            member = if preferred == member { (member + 1) % count } else { preferred };
        }
    }

    /// Returns when the member fails.
    async fn listen(&self, member: usize) -> Result<()> {
        let mut request = span(LIVE, LIVE);
        request["start_revision"] = (*self.seen.borrow() + 1).into();
        let Ok(response) = self.gateway.send(member, "watch", &json!({ "create_request": request })).await else {
            return Ok(());
        };
        let mut lines = FramedRead::new(
            StreamReader::new(response.bytes_stream().map_err(std::io::Error::other)),
            LinesCodec::new(),
        );
        while let Some(Line { result: news }) =
            lines.next().await.and_then(|line| serde_json::from_str(&line.ok()?).ok())
        {
            ensure!(
                news.compact_revision == 0,
                "the changes after revision {} are no longer known",
                *self.seen.borrow()
            );
            if news.canceled {
                break;
            }
            for events in news.events.chunk_by(|one, next| one.kv.mod_revision == next.kv.mod_revision) {
                let change = |Event { r#type, kv }: &Event| {
                    let key = kv.key().filter(|key| key.starts_with(&self.prefix))?;
                    Some((key.to_owned(), (r#type.as_deref() != Some("DELETE")).then(|| kv.value.clone())))
                };
                let batch =
                    Batch { revision: events[0].kv.mod_revision, changes: events.iter().filter_map(change).collect() };
                let room = self.batches.reserve().await?;
                self.seen.send_replace(batch.revision);
                if !batch.changes.is_empty() {
                    room.send(Ok(batch));
                }
            }
        }
        Ok(())
    }

    /// Returns when something was written that the watch has stayed silent about.
    async fn falls_behind(&self) -> Result<()> {
        loop {
            tokio::time::sleep(CHECK).await;
            let (mut seen, before) = (self.seen.subscribe(), *self.seen.borrow());
            let Ok(head) = self.gateway.call::<Range>("kv/range", json!({ "key": encode(HEAD) })).await else {
                continue;
            };
            if head.header.revision < before {
                bail!("etcd has gone back from revision {before} to {}", head.header.revision);
            }
            let written = head.kvs.first().map_or(0, |pair| pair.mod_revision);
            // One that is catching up is not silent.
            while *seen.borrow_and_update() < written {
                if tokio::time::timeout(CHECK, seen.changed()).await.is_err() {
                    return Ok(());
                }
            }
        }
    }
}
