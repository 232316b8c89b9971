//! Sending the spool to the control plane, and keeping it on disk while that is away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use selvedge_link::calls::SILENCE;
use selvedge_link::{Control, storage};
use tokio::time::timeout;

use crate::{Monitor, delivery};

/// More batches than wait when all is well.
const BACKLOG: usize = 12;
const BETWEEN_SAVES: Duration = Duration::from_secs(5);

impl Monitor {
    pub fn start(self: &Arc<Self>, control: Arc<Control>) {
        tokio::spawn(self.clone().keep_harvesting());
        let monitor = self.clone();
        tokio::spawn(async move {
            let (mut saved, mut has_file) = (Instant::now(), monitor.spool_file.exists());
            loop {
                _ = timeout(Duration::from_millis(1200), monitor.has_batch.notified()).await;
                let is_in_touch = monitor.ship(&control).await;
                let waiting = monitor.spool.lock().waiting();
                if (waiting > BACKLOG || (waiting > 0 && !is_in_touch)) && saved.elapsed() >= BETWEEN_SAVES {
                    monitor.save().await;
                    (saved, has_file) = (Instant::now(), true);
                } else if waiting == 0 && std::mem::take(&mut has_file) {
                    _ = tokio::fs::remove_file(&monitor.spool_file).await;
                }
            }
        });
    }

    /// Says whether a control node has answered.
    async fn ship(&self, control: &Control) -> bool {
        loop {
            let Some(shipment) = control.is_connected().then(|| self.spool.lock().shipment()).flatten() else {
                return false;
            };
            let Ok(intake) = control.ship(&shipment).await else { return false };
            if !self.spool.lock().settle(shipment.run, intake) {
                return true;
            }
        }
    }

    async fn save(&self) {
        let (path, bytes) = (self.spool_file.clone(), self.spool.lock().encode());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || storage::write(&path, bytes)).await {
            tracing::warn!("{error:#}");
        }
    }

    /// For a node that has stopped serving.
    pub async fn finish(self: &Arc<Self>, control: &Control) {
        self.harvest(selvedge_model::now());
        _ = timeout(SILENCE, self.ship(control)).await;
        if self.spool.lock().waiting() > 0 {
            self.save().await;
        }
        _ = timeout(SILENCE, self.room.acquire_many(delivery::NODE_BYTES as u32)).await;
    }
}
