//! [`State`] on etcd, for a fleet with several control nodes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use url::Url;

use super::gateway::{EtcdOptions, Gateway, Refused};
use super::{Batch, Entry, Lease, Leases, Operation, Revision, State, Transaction};

/// All that is watched.
pub(super) const LIVE: &str = "/selvedge/live/";
pub(super) const KEYS: &str = "/selvedge/live/keys/";
/// Every transaction writes it, so that a watch can be told to be behind.
pub(super) const HEAD: &str = "/selvedge/live/head";
/// A mark for each recent transaction, by which a repeated one finds that it has been carried out.
const SENT: &str = "/selvedge/sent/";
const PAGE: usize = 500;

pub struct Etcd {
    gateway: Arc<Gateway>,
    marks: Leases,
    /// The revision at the last tidying.
    compactable: Mutex<Option<Revision>>,
}

pub(super) fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// The keys from `first` to the last that starts with `prefix`. No UTF-8 text has the byte 0xff.
pub(super) fn span(first: &str, prefix: &str) -> Value {
    json!({ "key": encode(first), "range_end": encode([prefix.as_bytes(), &[0xff]].concat()) })
}

/// The gateway writes 64-bit numbers as strings, and leaves out those that are zero.
pub(super) fn number<'de, D: Deserializer<'de>>(text: D) -> Result<u64, D::Error> {
    Ok(String::deserialize(text)?.parse::<i64>().map_err(serde::de::Error::custom)?.max(0) as u64)
}

fn bytes<'de, D: Deserializer<'de>>(text: D) -> Result<Bytes, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(text)?).map(Into::into).map_err(serde::de::Error::custom)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Header {
    #[serde(deserialize_with = "number")]
    pub revision: Revision,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Pair {
    #[serde(deserialize_with = "bytes")]
    key: Bytes,
    #[serde(deserialize_with = "bytes")]
    pub value: Bytes,
    #[serde(deserialize_with = "number")]
    pub mod_revision: Revision,
}

impl Pair {
    /// `None` for one that is not the state's.
    pub fn key(&self) -> Option<&str> {
        str::from_utf8(&self.key).ok()?.strip_prefix(KEYS)
    }

    fn into_entry(self) -> Option<Entry> {
        Some(Entry { key: self.key()?.to_owned(), value: self.value, revision: self.mod_revision })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Range {
    pub header: Header,
    pub kvs: Vec<Pair>,
    more: bool,
}

impl Etcd {
    pub fn open(options: EtcdOptions) -> Result<Arc<Self>> {
        let (gateway, marks) = (Arc::new(Gateway::new(options)?), Leases::lasting(Duration::from_secs(300)));
        Ok(Arc::new(Self { gateway, marks, compactable: Mutex::default() }))
    }

    /// A revision of 0 is the newest.
    async fn read(&self, prefix: &str, after: Option<&str>, limit: usize, revision: Revision) -> Result<Range> {
        let prefix = format!("{KEYS}{prefix}");
        let mut request = span(&after.map_or_else(|| prefix.clone(), |after| format!("{KEYS}{after}\0")), &prefix);
        (request["limit"], request["revision"]) = (limit.into(), revision.into());
        self.gateway.call("kv/range", request).await
    }

    async fn try_commit(&self, transaction: &Transaction) -> Result<Option<Revision>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Answer {
            header: Header,
            succeeded: bool,
            responses: Vec<Part>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Part {
            response_range: Range,
        }
        let (mark, own) =
            (format!("{SENT}{}", hex::encode(crate::random::<16>()?)), |key: &str| format!("{KEYS}{key}"));
        let put = |key: &str, value: &[u8], lease: Option<Lease>| json!({ "request_put": { "key": encode(key), "value": encode(value), "lease": lease.map_or(0, |lease| lease.0) } });
        let conditions =
            transaction.conditions.iter().map(|(key, revision)| (own(key), *revision)).chain([(mark.clone(), 0)]);
        let compare: Vec<_> = conditions
            .map(|(key, revision)| json!({ "key": encode(key), "target": "MOD", "mod_revision": revision }))
            .collect();
        let operations = transaction.operations.iter().map(|operation| match operation {
            Operation::Put { key, value, lease } => put(&own(key), value, *lease),
            Operation::Delete(key) => json!({ "request_delete_range": { "key": encode(own(key)) } }),
            Operation::DeletePrefix(prefix) => json!({ "request_delete_range": span(&own(prefix), &own(prefix)) }),
        });
        let success: Vec<_> =
            operations.chain([put(HEAD, b"", None), put(&mark, b"", Some(self.marks.get(self).await?))]).collect();
        let request = json!({ "compare": compare, "success": success, "failure": [{ "request_range": { "key": encode(&mark) } }] });
        let answer: Answer = self.gateway.call("kv/txn", request).await?;
        let earlier = || Some(answer.responses.first()?.response_range.kvs.first()?.mod_revision);
        Ok(answer.succeeded.then_some(answer.header.revision).or_else(earlier))
    }
}

#[async_trait]
impl State for Etcd {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let found: Range = self.gateway.call("kv/range", json!({ "key": encode(format!("{KEYS}{key}")) })).await?;
        Ok(found.kvs.into_iter().find_map(Pair::into_entry))
    }

    async fn range(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)> {
        let (mut revision, mut entries) = (0, Vec::<Entry>::new());
        loop {
            let page = self.read(prefix, entries.last().map(|last| last.key.as_str()), PAGE, revision).await?;
            revision = if revision == 0 { page.header.revision } else { revision };
            entries.extend(page.kvs.into_iter().filter_map(Pair::into_entry));
            if !page.more {
                return Ok((revision, entries));
            }
        }
    }

    async fn page(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>> {
        Ok(self.read(prefix, after, limit, 0).await?.kvs.into_iter().filter_map(Pair::into_entry).collect())
    }

    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>> {
        match self.try_commit(&transaction).await {
            // The lease of the marks may have been lost with a restored etcd.
            Err(error) if Refused::is(&error, Refused::NOT_FOUND) => {
                self.marks.forget();
                self.try_commit(&transaction).await
            }
            outcome => outcome,
        }
    }

    fn watch(&self, prefix: &str, after: Revision) -> BoxStream<'static, Result<Batch>> {
        super::watch::watch(self.gateway.clone(), prefix.to_owned(), after)
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease> {
        let lease = crate::random_number()? + 1;
        match self.gateway.call::<Value>("lease/grant", json!({ "ID": lease, "TTL": ttl.as_secs().max(1) })).await {
            Err(error) if !Refused::is(&error, Refused::ALREADY_SO) => Err(error),
            _ => Ok(Lease(lease)),
        }
    }

    async fn renew(&self, Lease(lease): Lease) -> Result<bool> {
        #[derive(Deserialize)]
        struct Answer {
            result: Renewed,
        }
        #[derive(Deserialize)]
        struct Renewed {
            #[serde(rename = "TTL", default, deserialize_with = "number")]
            ttl: u64,
        }
        Ok(self.gateway.call::<Answer>("lease/keepalive", json!({ "ID": lease })).await?.result.ttl > 0)
    }

    fn is_shared(&self) -> bool {
        true
    }

    /// Unless it is told to, etcd keeps every revision until it is full.
    async fn tidy(&self) -> Result<()> {
        let now = self.read("", None, 1, 0).await?.header.revision;
        let Some(revision) = self.compactable.lock().replace(now) else { return Ok(()) };
        match self.gateway.call::<Value>("kv/compaction", json!({ "revision": revision })).await {
            Err(error) if !Refused::is(&error, Refused::OUT_OF_RANGE) => Err(error),
            _ => Ok(()),
        }
    }

    async fn addresses(&self) -> Result<Vec<SocketAddr>> {
        #[derive(Deserialize)]
        struct Cluster {
            members: Vec<Member>,
        }
        #[derive(Deserialize)]
        struct Member {
            #[serde(rename = "clientURLs", default)]
            clients: Vec<String>,
            #[serde(rename = "peerURLs", default)]
            peers: Vec<String>,
        }
        let cluster: Cluster = self.gateway.call("cluster/member/list", json!({})).await?;
        let listed = cluster.members.into_iter().flat_map(|member| [member.clients, member.peers].concat());
        let urls: Vec<Url> = listed.filter_map(|url| url.parse().ok()).chain(self.gateway.endpoints.clone()).collect();
        let resolve = move || urls.iter().filter_map(|url| url.socket_addrs(|| None).ok()).flatten().collect();
        tokio::task::spawn_blocking(resolve).await.context("cannot resolve etcd's members")
    }
}
