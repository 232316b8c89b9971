//! The control plane's end of the link.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body::Frame;
use selvedge_link::Caller;
use selvedge_link::calls::{Call, Cursor, Follow, HEARTBEAT, removed};
use selvedge_model::data::Changed;
use selvedge_model::{Digest, Name, Report};
use selvedge_net::{Body, Refusal, Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::ControlPlane;
use crate::actor::forbidden;
use crate::problem::{Error, Outcome};
use crate::state::Unavailable;

/// Anyone may try to join, so that body is kept small. A report may list every site.
const MAX_JOIN_BYTES: usize = 4096;
const MAX_CALL_BYTES: usize = 16 << 20;

/// The session that each node was last fed in, and the way to it.
#[derive(Default)]
pub(crate) struct Feeds(parking_lot::Mutex<BTreeMap<Name, (u64, mpsc::WeakSender<Bytes>)>>);

pub(crate) fn line(value: &impl Serialize) -> anyhow::Result<Bytes> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line.into())
}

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
            (Call::Join, _) => Ok(line(&self.join(read(request, MAX_JOIN_BYTES).await?).await?)?.into()),
            (_, Some(caller)) if self.mirror.view().is_revoked(caller.key_digest()) => Err(removed().into()),
            (Call::Follow, Some(caller)) => self.follow(caller, read(request, MAX_CALL_BYTES).await?).await,
            (Call::Report, Some(caller)) => {
                let mut report: Report = read(request, MAX_CALL_BYTES).await?;
                if report.history != self.mirror.view().cursor().history {
                    report.revision = 0;
                }
                self.unwritten.add(std::mem::take(&mut report.transfer));
                self.presence.hear(caller.name, report);
                Ok(Body::empty())
            }
            (Call::Summaries, Some(_)) => {
                let bytes = request.into_body().read(5 * MAX_CALL_BYTES).await.map_err(Error::invalid)?;
                Ok(line(&self.take_in(postcard::from_bytes(&bytes).map_err(Error::invalid)?))?.into())
            }
            (Call::Renew, Some(caller)) => {
                read::<()>(request, MAX_JOIN_BYTES).await?;
                Ok(line(&self.certify(&caller)?)?.into())
            }
            (Call::Presence, Some(caller)) => {
                read::<()>(request, MAX_JOIN_BYTES).await?;
                let (sender, lines) = mpsc::channel(1);
                tokio::spawn(self.clone().relay_reports(caller.key_digest(), sender));
                Ok(self.stream(lines))
            }
            (Call::Notify, Some(_)) => {
                tokio::spawn(self.refresh_soon(read(request, MAX_JOIN_BYTES).await?));
                Ok(Body::empty())
            }
            (Call::Changed, Some(_)) => {
                let Changed { tenant, name, subjects } = read(request, MAX_CALL_BYTES).await?;
                self.purge_data(&tenant, &name, subjects).await.map(|()| Body::empty())
            }
            (Call::Zone, Some(_)) => {
                let (zone, object) = request.uri().query().and_then(|query| query.split_once('/')).unwrap_or_default();
                let (zone, object) = (zone.parse().map_err(Error::invalid)?, object.parse().map_err(Error::invalid)?);
                Ok(self.zone_bytes(&zone, object).await?.into())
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

    /// It ends when this node begins to stop.
    pub(crate) fn stream(&self, mut lines: mpsc::Receiver<Bytes>) -> Body {
        let drained = self.drain.clone();
        let lines = stream::poll_fn(move |cx| lines.poll_recv(cx)).take_until(async move { drained.begins().await });
        Body::frames(lines.map(|line| Ok(Frame::data(line))), None)
    }

    async fn follow(self: Arc<Self>, caller: Caller, follow: Follow) -> Outcome<Body> {
        let name = &caller.name;
        if follow.node.name != *name || !caller.roles.include(&follow.node.roles) {
            return Err(forbidden("a node may speak only for its own name and roles"));
        }
        let (sender, lines) = mpsc::channel(1);
        {
            let mut feeds = self.feeds.0.lock();
            let is_twin = |(session, feed): &(u64, mpsc::WeakSender<Bytes>)| {
                *session != follow.session && feed.upgrade().is_some_and(|feed| !feed.is_closed())
            };
            if feeds.get(name).is_some_and(is_twin) && self.presence.report(name).is_some() {
                return Err(Error::conflict(format!(
                    "another process is running as node {name}: each node needs a folder of its own"
                )));
            }
            feeds.insert(name.clone(), (follow.session, sender.downgrade()));
        }
        if let Some(seen) = follow.since.filter(|seen| !self.mirror.view().cursor().covers(*seen)) {
            if *self.is_cut_off.borrow() {
                return Err(Error::Internal(Unavailable("this control node is behind".to_owned()).into()));
            }
            self.reconcile(seen).await?;
        }
        self.register(&follow.node, caller.key_digest()).await?;
        if self.presence.report(name).is_none() {
            // From here on a receipt must wait for this node, which is about to get an older configuration.
            self.presence.hear(name.clone(), Report::default());
        }
        tokio::spawn(self.clone().feed(follow, caller.key_digest(), sender));
        Ok(self.stream(lines))
    }

    /// Sends a node each change as it is made, and a heartbeat when there is none. It ends when the node has been
    /// removed, must be reconciled with the state anew, or may do better with another control node.
    async fn feed(self: Arc<Self>, follow: Follow, key: Digest, lines: mpsc::Sender<Bytes>) -> anyhow::Result<()> {
        let (mut sent, mut is_cut_off) = (None::<Cursor>, self.is_cut_off.subscribe());
        while !(is_cut_off.has_changed()? && *is_cut_off.borrow_and_update() && self.mirror.controls.borrow().len() > 1)
        {
            let room = lines.reserve().await?;
            let (update, cursor) = {
                let view = self.mirror.view();
                if view.is_revoked(key) || sent.is_some_and(|sent| !view.cursor().covers(sent)) {
                    break;
                }
                (
                    view.update(sent.or(follow.since.filter(|_| !follow.whole)), &follow.node, sent.is_none()),
                    view.cursor(),
                )
            };
            sent = Some(cursor);
            room.send(line(&update)?);
            _ = tokio::time::timeout(HEARTBEAT, self.mirror.until(|view| view.cursor() != cursor)).await;
        }
        Ok(())
    }
}
