//! Taking nodes' batches in. A node keeps each until it is told that it is durable, so this control node may die at any time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use selvedge_model::Role;
use selvedge_model::report::{Batch, Intake, Shipment};

use crate::ControlPlane;
use crate::leader::every;

/// Beyond it, nodes keep their batches for later.
const MAX_WAITING_BYTES: usize = 128 << 20;
const BETWEEN_WRITES: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Intakes(Mutex<Runs>);

#[derive(Default)]
struct Runs {
    by_id: BTreeMap<u64, Run>,
    bytes: usize,
}

struct Run {
    progress: Intake,
    /// All that it has received and that are not durable, in order.
    waiting: Vec<Batch>,
    heard: Instant,
}

impl ControlPlane {
    pub(crate) fn take_in(&self, Shipment { run, settled, offered, batches }: Shipment) -> Intake {
        let Runs { by_id, bytes } = &mut *self.intake.0.lock();
        let run = by_id.entry(run).or_insert_with(|| Run {
            progress: Intake::default(),
            waiting: Vec::new(),
            heard: Instant::now(),
        });
        let Intake { received, durable } = &mut run.progress;
        (*received, *durable, run.heard) = (settled.max(*received), settled.max(*durable), Instant::now());
        for batch in batches {
            // Rows remember only the highest number of each run, so none may be left out.
            if batch.number == *received + 1 && *bytes < MAX_WAITING_BYTES {
                if batch.number > offered {
                    self.live.add(batch.second, postcard::from_bytes(&batch.content).unwrap_or_default());
                }
                (*received, *bytes) = (batch.number, *bytes + batch.content.len());
                run.waiting.push(batch);
            }
        }
        run.progress
    }

    pub(crate) async fn keep_writing_reports(self: Arc<Self>) {
        every(BETWEEN_WRITES, "store reports", || self.write_reports()).await;
    }

    async fn write_reports(&self) -> Result<()> {
        self.live.forget_the_old();
        let all: Vec<_> = self.intake.0.lock().by_id.iter().map(|(id, run)| (*id, run.waiting.clone())).collect();
        let has_store = self.mirror.view().fleet.nodes.values().any(|node| node.roles.has(Role::Store));
        if has_store && all.iter().any(|(_, batches)| !batches.is_empty()) {
            self.add_to_history(all.clone()).await?;
        }
        let Runs { by_id, bytes } = &mut *self.intake.0.lock();
        for (id, written) in all {
            let Some(run) = by_id.get_mut(&id) else { continue };
            for batch in run.waiting.drain(..written.len()) {
                (run.progress.durable, *bytes) = (batch.number.max(run.progress.durable), *bytes - batch.content.len());
            }
        }
        by_id.retain(|_, run| !run.waiting.is_empty() || run.heard.elapsed() < 12 * BETWEEN_WRITES);
        Ok(())
    }
}
