//! A site's log from the whole fleet: its newest lines, and those to come.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use selvedge_link::Channel;
use selvedge_link::calls::{Call, Explain, HEARTBEAT, SILENCE};
use selvedge_model::api::AccessRole;
use selvedge_model::report::{Account, LogFilter, LogRecord};
use selvedge_model::{Digest, Node, Role, SiteId};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::ControlPlane;
use crate::link::line;

impl ControlPlane {
    fn logging(&self, filter: &LogFilter) -> Vec<Node> {
        let stores = self.serving(Role::Store).into_iter().filter(|node| !node.roles.has(Role::Edge));
        let all = self.serving(Role::Edge).into_iter().chain(stores);
        all.filter(|node| filter.node.as_ref().is_none_or(|wanted| *wanted == node.name)).collect()
    }

    pub(crate) async fn recent_lines(&self, site: &SiteId, filter: LogFilter, most: usize) -> Vec<LogRecord> {
        let mut all = self
            .ask_all::<Vec<LogRecord>>(&self.logging(&filter), &Explain::Lines(site.into(), filter, most))
            .await
            .concat();
        all.sort_by_key(LogRecord::milliseconds);
        all.split_off(all.len().saturating_sub(most))
    }

    /// For as long as somebody reads, and `token` may. An empty line now and then shows that it goes on.
    pub(crate) async fn follow_lines(
        self: Arc<Self>,
        token: Digest,
        site: SiteId,
        filter: LogFilter,
        lines: mpsc::Sender<Bytes>,
    ) -> Option<()> {
        let mut tails = BTreeMap::new();
        loop {
            let rights = self.authenticate(token).await.ok()??.0.rights;
            let may_read =
                rights.role.includes(AccessRole::Viewer) && rights.sites.is_none_or(|sites| sites.contains(&site.name));
            (may_read && self.mirror.view().fleet.sites.contains_key(&site)).then_some(())?;
            let nodes = self.logging(&filter);
            tails.retain(|name, _| nodes.iter().any(|node| node.name == *name));
            for node in nodes {
                let (channel, question) =
                    (Channel::to_node(self.tls.get()?, &node), (Account::from(&site), filter.clone()));
                tails
                    .entry(node.name)
                    .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(tail(channel, question, lines.clone()))));
            }
            _ = tokio::time::timeout(SILENCE, lines.closed()).await;
            lines.send("\n".into()).await.ok()?;
        }
    }
}

async fn tail(channel: Channel, question: (Account, LogFilter), lines: mpsc::Sender<Bytes>) {
    loop {
        if let Ok(reads) = channel.lines::<Vec<LogRecord>, _>(Call::Tail, &question).await {
            let mut reads = pin!(reads);
            while let Some(Ok(records)) = reads.next().await {
                if !records.is_empty() {
                    _ = lines.send(records.iter().flat_map(line).collect::<Vec<_>>().concat().into()).await;
                }
            }
        }
        tokio::time::sleep(HEARTBEAT).await;
    }
}
