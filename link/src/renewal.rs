//! Keeps a node's certificate young. Its key stays, because that is what the fleet knows the node by.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use selvedge_model::now;
use tokio::sync::watch;

use crate::{Control, Identity};

/// Clocks jump and machines sleep, so no wait is longer.
const LONGEST_WAIT_SECONDS: i64 = 3600;
/// How far the control plane's clock may be ahead.
const SKEW_SECONDS: i64 = 86_400;

/// `life` is how long a certificate should last. One that would last much longer than that is replaced too.
pub(crate) async fn keep_renewing(
    dir: PathBuf,
    mut identity: Identity,
    control: Arc<Control>,
    mut life: watch::Receiver<u32>,
) -> Result<()> {
    loop {
        let (seconds, left) = (i64::from(*life.borrow_and_update()), identity.expires()? - now());
        let mut wait = left - seconds * 2 / 3;
        if wait <= 0 || left > seconds + SKEW_SECONDS {
            let renewing = async {
                let renewed = Identity { certificate: control.renew().await?.certificate, ..identity.clone() };
                control.tls.present(&renewed).and_then(|()| renewed.save(&dir)).map(|()| renewed)
            };
            match renewing.await {
                Ok(renewed) => identity = renewed,
                Err(error) if left < seconds / 3 => tracing::warn!("cannot renew this node's certificate: {error:#}"),
                Err(_) => {}
            }
            wait = (seconds / 1000).min(60);
        }
        let wait = Duration::from_secs(wait.clamp(1, LONGEST_WAIT_SECONDS) as u64);
        tokio::time::timeout(wait, life.changed()).await.unwrap_or(Ok(()))?;
    }
}
