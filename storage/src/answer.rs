//! A store node's end of the link.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::StatusCode;
use selvedge_model::data::Kind;
use selvedge_net::{Body, Refusal, Request, Response, Throttle, fields};
use selvedge_store_client::wire::{ANSWER, Ask, Envelope, MAX_MESSAGE_BYTES, decode, encode};
use selvedge_store_client::{Answerer, Outcome};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::Store;
use crate::following::Part;
use crate::tablet::{Closed, Tablet, Work};

/// How long a call waits for a tablet that is being opened.
const OPENING: Duration = Duration::from_secs(1);

impl Store {
    pub async fn respond(self: &Arc<Self>, request: Request) -> Response {
        let answering = async {
            let broken = |_| Refusal::new(StatusCode::BAD_REQUEST, "the call has broken off");
            self.clone().answer(decode(&request.into_body().read(MAX_MESSAGE_BYTES).await.map_err(broken)?)?).await
        };
        match answering.await {
            Ok((answer, content)) if content.is_empty() => Response::new(answer.into()),
            Ok((answer, content)) => {
                let mut response = Response::new(content);
                fields::set(response.headers_mut(), ANSWER, BASE64_STANDARD.encode(answer).try_into().ok());
                response
            }
            Err(refusal) => refusal.into(),
        }
    }

    /// It refuses a tablet if the caller knows of a newer assignment.
    pub(crate) async fn part(&self, dataset: u64, part: u32, number: u64, is_for_site: bool) -> Result<Part> {
        let held = self.held.read().get(&(dataset, part)).cloned().ok_or(Closed)?;
        is_for_site.then(|| held.read_by_site.store(selvedge_model::now() as u64, Relaxed));
        let (mut open, is_tablet) = (held.open.subscribe(), held.dataset().spec.kind() != Kind::Index);
        if is_tablet && held.number < number {
            bail!(Closed);
        } else if is_tablet && open.borrow().is_none() {
            _ = timeout(OPENING, open.wait_for(Option::is_some)).await;
        }
        Ok(open.borrow().clone().ok_or(Closed)?)
    }

    async fn dispatch(self: Arc<Self>, envelope: Envelope) -> Result<(Bytes, Body)> {
        let Envelope { dataset, part, number, is_for_site, ask } = envelope;
        if let Ask::Gather(gather) = ask {
            return Ok((encode(&self.gather(dataset, is_for_site, *gather).await?)?, Body::empty()));
        }
        match (self.part(dataset, part, number, is_for_site).await?, ask) {
            (Part::Tablet(tablet), ask) => tablet.answer(ask).await,
            (Part::Shard(shard), Ask::Usage) => Ok((encode(&shard.usage())?, Body::empty())),
            _ => bail!("that is not asked of an index"),
        }
    }
}

#[async_trait]
impl Answerer for Store {
    async fn answer(self: Arc<Self>, envelope: Envelope) -> Outcome<(Bytes, Body)> {
        static WARNINGS: std::sync::LazyLock<Throttle> = std::sync::LazyLock::new(Throttle::default);
        let outcome = AbortOnDropHandle::new(self.runtime.spawn(self.clone().dispatch(envelope))).await;
        outcome.map_err(Into::into).flatten().map_err(|error| {
            error.downcast().unwrap_or_else(|error| {
                if !error.is::<Closed>() && WARNINGS.allows() {
                    tracing::warn!("the store has failed a call: {error:#}");
                }
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "this node cannot answer that now")
            })
        })
    }
}

impl Tablet {
    async fn answer(self: Arc<Self>, ask: Ask) -> Result<(Bytes, Body)> {
        let answer = match ask {
            Ask::Usage => encode(&self.header.borrow().usage)?,
            Ask::Rows(keys) => encode(&self.rows(keys).await?)?,
            Ask::History(key) => encode(&self.history(&key).await?)?,
            Ask::Scan(span, limit) => encode(&self.scan_rows(&span, limit).await?)?,
            Ask::List(span, limit, snapshot) => encode(&self.list(&span, limit, snapshot).await?)?,
            Ask::Snapshots => encode(&self.snapshots().await?)?,
            Ask::Chunk(chunk) => encode(&self.put_chunk(chunk).await?)?,
            Ask::Write(id, write) => self.submit(Work::Write(id, write)).await?,
            Ask::Feed(feed) => encode(&self.feed(*feed).await?)?,
            Ask::Fetch(fetch) => {
                let (found, content) = self.fetch(fetch).await?.unzip();
                return Ok((encode(&found)?, content.unwrap_or_default()));
            }
            Ask::Gather(_) => bail!("that is not asked of one tablet"),
        };
        Ok((answer, Body::empty()))
    }
}
