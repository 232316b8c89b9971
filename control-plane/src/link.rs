//! The control plane's end of the link.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body::Frame;
use selvedge_link::Caller;
use selvedge_link::calls::Cursor;
use selvedge_link::calls::{Call, Follow, HEARTBEAT};
use selvedge_model::{Name, Report};
use selvedge_net::{Body, Refusal, Request, Response};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::ControlPlane;
use crate::problem::{Error, Outcome};

/// Anyone may try to join, so that body is kept small. A report may list every site.
const MAX_JOIN_BYTES: usize = 4096;
const MAX_CALL_BYTES: usize = 16 << 20;

/// The session that each node was last fed in, and the way to it.
#[derive(Default)]
pub(crate) struct Feeds(parking_lot::Mutex<BTreeMap<Name, (u64, mpsc::Sender<Bytes>)>>);

async fn read<T: DeserializeOwned>(request: Request, limit: usize) -> Outcome<T> {
    let bytes = request.into_body().read(limit).await.map_err(Error::invalid)?;
    serde_json::from_slice(&bytes).map_err(Error::invalid)
}

impl ControlPlane {
    /// Answers a call that has been admitted.
    pub async fn answer(self: &Arc<Self>, call: Call, caller: Option<Caller>, request: Request) -> Response {
        let work = self.home.spawn(self.clone().dispatch(call, caller, request));
        match work.await.map_err(|panic| Error::Internal(panic.into())).flatten() {
            Ok(body) => Response::new(body),
            Err(error) => Refusal::from(error).into(),
        }
    }

    async fn dispatch(self: Arc<Self>, call: Call, caller: Option<Caller>, request: Request) -> Outcome<Body> {
        match (call, caller) {
            (Call::Join, _) => {
                let joined = self.join(read(request, MAX_JOIN_BYTES).await?).await?;
                Ok(serde_json::to_vec(&joined).map_err(anyhow::Error::from)?.into())
            }
            (Call::Follow, Some(caller)) => self.follow(caller, read(request, MAX_CALL_BYTES).await?).await,
            (Call::Report, Some(caller)) => {
                let mut report: Report = read(request, MAX_CALL_BYTES).await?;
                if report.history != self.mirror.history {
                    report.revision = 0;
                }
                self.presence.hear(caller.name, report);
                Ok(Body::empty())
            }
            (Call::Plugin, Some(_)) => {
                let (tenant, digest) =
                    request.uri().query().and_then(|query| query.split_once('/')).unwrap_or_default();
                let (tenant, digest) =
                    (tenant.parse().map_err(Error::invalid)?, digest.parse().map_err(Error::invalid)?);
                Ok(self.plugins.get(&tenant, digest).await?.into())
            }
            _ => Err(Error::Refused(StatusCode::NOT_FOUND, "that is not a call to the control plane".to_owned())),
        }
    }

    async fn follow(self: Arc<Self>, caller: Caller, follow: Follow) -> Outcome<Body> {
        if follow.node.name != caller.name || !caller.roles.include(&follow.node.roles) {
            return Err(Error::Refused(
                StatusCode::FORBIDDEN,
                "a node may speak only for its own name and roles".to_owned(),
            ));
        }
        let (sender, mut lines) = mpsc::channel(1);
        {
            let mut feeds = self.feeds.0.lock();
            let is_twin =
                |(session, feed): &(u64, mpsc::Sender<Bytes>)| *session != follow.session && !feed.is_closed();
            if feeds.get(&caller.name).is_some_and(is_twin) && self.presence.report(&caller.name).is_some() {
                let why =
                    format!("another process is running as node {}: each node needs a folder of its own", caller.name);
                return Err(Error::Refused(StatusCode::CONFLICT, why));
            }
            feeds.insert(caller.name.clone(), (follow.session, sender.clone()));
        }
        if let Some(seen) = follow.since {
            self.reconcile(seen).await?;
        }
        self.register(&follow.node).await?;
        // From here on a receipt must wait for this node, which is about to get an older configuration.
        self.presence.hear(caller.name, Report::default());
        let drained = self.drain.clone();
        tokio::spawn(self.feed(follow, sender));
        let lines = stream::poll_fn(move |cx| lines.poll_recv(cx)).take_until(async move { drained.begins().await });
        Ok(Body::frames(lines.map(|line| Ok(Frame::data(line))), None))
    }

    /// Sends a node each change as it is made, and a heartbeat when there is none.
    async fn feed(self: Arc<Self>, follow: Follow, lines: mpsc::Sender<Bytes>) -> anyhow::Result<()> {
        let mut has = follow.since.filter(|_| !follow.whole);
        loop {
            let room = lines.reserve().await?;
            let update = self.mirror.update(has, &follow.node.roles);
            has = Some(Cursor { history: update.history, revision: update.revision });
            let mut line = serde_json::to_vec(&update)?;
            line.push(b'\n');
            room.send(line.into());
            _ = tokio::time::timeout(HEARTBEAT, self.mirror.reach(update.revision + 1)).await;
        }
    }
}
