//! Control nodes tell each other what their nodes report, so that any of them can give a receipt for the whole fleet.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use selvedge_link::calls::{Call, HEARTBEAT, SILENCE};
use selvedge_link::{Channel, LinkTls};
use selvedge_model::{Digest, Node};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::ControlPlane;
use crate::link::line;
use crate::presence::Relayed;

impl ControlPlane {
    /// Keeps listening to every other control node.
    pub(crate) async fn listen_to_peers(self: Arc<Self>, tls: LinkTls) {
        let (mut listening, mut controls) = (BTreeMap::new(), self.mirror.controls.subscribe());
        loop {
            let others: Vec<_> =
                controls.borrow_and_update().iter().filter(|node| node.name != self.name).cloned().collect();
            listening.retain(|key, _| others.iter().any(|node| (node.name.clone(), node.link) == *key));
            for node in others {
                let key = (node.name.clone(), node.link);
                listening
                    .entry(key)
                    .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(self.clone().listen(tls.clone(), node))));
            }
            if controls.changed().await.is_err() {
                return;
            }
        }
    }

    async fn listen(self: Arc<Self>, tls: LinkTls, node: Node) {
        loop {
            let channel = Channel::to_node(&tls, &node);
            if let Ok(lines) = channel.lines::<Vec<Relayed>, _>(Call::Presence, &()).await {
                let mut lines = pin!(lines);
                while let Some(Ok(reports)) = lines.next().await {
                    self.presence.hear_of(reports);
                }
            }
            tokio::time::sleep(HEARTBEAT / 4).await;
        }
    }

    /// Sends another control node each report as it comes, and a heartbeat when none does.
    pub(crate) async fn relay_reports(self: Arc<Self>, key: Digest, lines: mpsc::Sender<Bytes>) -> anyhow::Result<()> {
        let mut sent = 0;
        while !self.mirror.view().is_revoked(key) {
            let room = lines.reserve().await?;
            self.presence.wait(HEARTBEAT, || self.presence.serial() > sent).await;
            room.send(line(&self.presence.heard_since(&mut sent))?);
        }
        Ok(())
    }

    /// A control node that cannot reach the state may be the only such one, so it has its nodes try the others.
    pub(crate) async fn watch_own_touch(self: Arc<Self>) {
        while self.records.0.is_shared() {
            tokio::time::sleep(HEARTBEAT).await;
            let is_in_touch = matches!(tokio::time::timeout(SILENCE, self.catch_up()).await, Ok(Ok(_)));
            self.is_cut_off.send_replace(!is_in_touch);
        }
    }
}
