//! Asking a tablet's owner, through a change of owner.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::future::join_all;
use http::StatusCode;
use selvedge_link::Channel;
use selvedge_link::calls::Call;
use selvedge_model::data::{Assignment, Dataset, Usage};
use selvedge_model::{Digest, Name};
use selvedge_net::{Body, Refusal};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use crate::wire::{ANSWER, Ask, Envelope, MAX_MESSAGE_BYTES, Write, decode, encode};
use crate::{Outcome, Stores, unavailable};

/// How long a call is repeated. It is well above the time that a new owner takes.
const RETRYING: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);

#[async_trait]
pub trait Answerer: Send + Sync {
    /// The answer, and any content. A 503 means that the call may be repeated.
    async fn answer(self: Arc<Self>, envelope: Envelope) -> Outcome<(Bytes, Body)>;
}

#[derive(Clone)]
pub struct Handle {
    pub stores: Arc<Stores>,
    pub dataset: Arc<Dataset>,
    pub is_for_site: bool,
    /// What makes a write the same as one that a client has sent before. Without it, each is new.
    pub retry: Option<u128>,
}

impl Stores {
    pub fn handle(self: &Arc<Self>, dataset: Arc<Dataset>) -> Handle {
        Handle { stores: self.clone(), dataset, is_for_site: false, retry: None }
    }

    /// `None` if the node gives no answer.
    pub(crate) async fn send(&self, node: &Name, envelope: &Envelope) -> Option<Outcome<(Bytes, Body)>> {
        if let Some(local) = self.local.get().filter(|_| *node == self.peers.me().name) {
            return Some(local.clone().answer(envelope.clone()).await);
        }
        let request = Channel::request(Call::Store, "", encode(envelope).ok()?.into()).ok()?;
        let (head, body) = self.node(node)?.channels.local().send(request).await.ok()?.into_parts();
        let body = Body::impatient(body, PATIENCE);
        if let Some(answer) = head.headers.get(ANSWER) {
            return Some(Ok((BASE64_STANDARD.decode(answer).ok()?.into(), body)));
        }
        let bytes = body.read(MAX_MESSAGE_BYTES).await.ok()?;
        Some(match head.status.is_success() {
            true => Ok((bytes, Body::empty())),
            false => Err(Refusal::new(head.status, String::from_utf8_lossy(&bytes).trim().to_owned())),
        })
    }
}

impl Handle {
    /// The newer of the handle's and the node's.
    pub(crate) fn assignment(&self, part: usize) -> Assignment {
        let (own, known) = (&self.dataset.parts[part], self.stores.by_id(self.dataset.id));
        known
            .as_ref()
            .and_then(|known| known.parts.get(part))
            .filter(|known| known.number > own.number)
            .unwrap_or(own)
            .clone()
    }

    pub(crate) fn envelope(&self, part: usize, ask: Ask) -> Envelope {
        Envelope { dataset: self.dataset.id, part: part as u32, number: 0, is_for_site: self.is_for_site, ask }
    }

    pub(crate) async fn exchange<T: DeserializeOwned>(&self, part: usize, ask: Ask) -> Outcome<(T, Body)> {
        let (mut envelope, began, mut changes) =
            (self.envelope(part, ask), Instant::now(), self.stores.changed.subscribe());
        for tries in 1.. {
            let Assignment { number, nodes } = self.assignment(part);
            envelope.number = number;
            let asking = async { self.stores.send(nodes.first()?, &envelope).await };
            let answer = tokio::select! {
                biased;
                answer = timeout(PATIENCE, asking) => answer.ok().flatten(),
                _ = changes.wait_for(|()| self.assignment(part).number != number) => continue,
            };
            match answer {
                Some(Ok((answer, body))) => return Ok((decode(&answer)?, body)),
                Some(Err(refusal)) if refusal.status != StatusCode::SERVICE_UNAVAILABLE => return Err(refusal),
                _ if began.elapsed() > RETRYING => break,
                _ => _ = timeout(Duration::from_millis(5 * u64::min(tries, 20)), changes.changed()).await,
            }
        }
        Err(unavailable(&self.dataset.data_name()))
    }

    pub async fn ask<T: DeserializeOwned>(&self, part: usize, ask: Ask) -> Outcome<T> {
        Ok(self.exchange(part, ask).await?.0)
    }

    pub(crate) async fn write<T: DeserializeOwned>(&self, part: usize, write: Write) -> Outcome<T> {
        // Another write under the same key is no repeat.
        let id = self.retry.map(|retry| encode(&(retry, &write))).transpose()?;
        let id = id.and_then(|whole| Digest::of(whole).0.first_chunk().copied());
        self.ask(part, Ask::Write(id.map_or_else(|| fastrand::u128(..), u128::from_be_bytes), write)).await
    }

    /// Of each tablet or shard. One that is not ready on all its nodes has none.
    pub async fn usage(&self) -> Vec<Option<Usage>> {
        let of_part = async |part| {
            let (envelope, mut usage) = (self.envelope(part, Ask::Usage), None);
            for node in &self.assignment(part).nodes {
                let answer = timeout(Duration::from_secs(2), self.stores.send(node, &envelope)).await.ok()??;
                usage = Some(decode(&answer.ok()?.0).ok()?);
            }
            usage
        };
        join_all((0..self.dataset.parts.len()).map(of_part)).await
    }
}
