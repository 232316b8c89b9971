//! `crowd ADDRESS` joins one edge for each token on its standard input.
//!
//! To the control plane each is a real one: it has its own certificate and connection, reads every update, and reports
//! after each and twice a second. It stores nothing, and serves nobody.

use std::net::IpAddr;
use std::pin::pin;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use selvedge_link::calls::{Cursor, Follow, HEARTBEAT};
use selvedge_link::{Control, LinkTls};
use selvedge_model::{LINK_PORT, Node, NodeSettings, Report, Role};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address: IpAddr = std::env::args().nth(1).context("give an address for the edges to claim")?.parse()?;
    for (number, token) in std::io::stdin().lines().collect::<Result<Vec<_>, _>>()?.iter().enumerate() {
        let node = Node {
            name: format!("edge-{number}").parse()?,
            roles: [Role::Edge].into_iter().collect(),
            pop: format!("pop-{}", number / 10).parse()?,
            region: None,
            weight: 100,
            public: vec![address],
            link: (address, LINK_PORT).into(),
            listen: vec![address],
            settings: NodeSettings::default(),
            home: None,
            metrics: None,
        };
        let identity =
            selvedge_link::join(tempfile::tempdir()?.path(), &token.parse()?, node.name.clone(), node.roles.clone())
                .await?;
        let (control, mut request) = (
            Control::new(LinkTls::new(&identity)?, identity.controls),
            Follow { node, session: 1, since: None, whole: false },
        );
        tokio::spawn(async move {
            loop {
                _ = follow(&control, &mut request).await;
                tokio::time::sleep(HEARTBEAT).await;
            }
        });
    }
    std::future::pending().await
}

/// The control plane sends a heartbeat twice a second, so answering each update keeps a real node's pace.
async fn follow(control: &Control, request: &mut Follow) -> Result<()> {
    let mut updates = pin!(control.follow(request).await?);
    while let Some(update) = updates.next().await.transpose()? {
        let (history, revision) = (update.history, update.revision);
        request.since = Some(Cursor { history, revision });
        control
            .report(&Report {
                history,
                revision,
                serving: true,
                software: env!("CARGO_PKG_VERSION").to_owned(),
                ..Report::default()
            })
            .await?;
    }
    Ok(())
}
