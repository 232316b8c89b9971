//! The batches that the control plane has not yet made durable. A batch never changes once it has been offered.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use anyhow::Result;
use selvedge_link::storage;
use selvedge_model::report::{Batch, Intake, Payer, Shipment, Summary};
use serde::{Deserialize, Serialize};

const FORMAT: u8 = 1;
/// Beyond it the oldest are dropped.
const MAX_BYTES: usize = 64 << 20;
const SHIPMENT_BYTES: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Spool {
    /// Each with its run.
    batches: VecDeque<(u64, Batch)>,
    #[serde(skip)]
    state: State,
}

struct State {
    run: u64,
    last: u64,
    /// Of this run.
    offered: u64,
    /// Of the first batch's run, as far as a control node has said.
    received: u64,
    dropped: u64,
}

impl Default for State {
    fn default() -> Self {
        Self { run: fastrand::u64(..), last: 0, offered: 0, received: 0, dropped: 0 }
    }
}

impl Spool {
    pub fn load(path: &Path) -> Result<Self> {
        let saved = storage::read(path)?.unwrap_or_default();
        let Some((&format, rest)) = saved.split_first() else { return Ok(Self::default()) };
        storage::check_format(path, format.into(), FORMAT.into())?;
        Ok(postcard::from_bytes(rest)
            .inspect_err(|_| tracing::warn!("the spool is damaged, and its counts are lost"))
            .unwrap_or_default())
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT]).unwrap_or_default()
    }

    pub fn waiting(&self) -> usize {
        self.batches.len()
    }

    pub fn dropped(&self) -> u64 {
        self.state.dropped
    }

    /// The longer the spool, the longer the time that one batch covers: a minute, then an hour, then a day.
    pub fn push(&mut self, second: i64, mut summaries: Vec<(Payer, Summary)>) {
        let mut bytes: usize = self.batches.iter().map(|(_, batch)| batch.content.len()).sum();
        let period = match self.batches.len().max(bytes / (MAX_BYTES / 1000)) {
            ..60 => 1,
            60..300 => 60,
            300..600 => 3600,
            _ => 86_400,
        };
        let state = &mut self.state;
        let is_open = |(run, last): &mut (u64, Batch)| {
            *run == state.run && last.number > state.offered && last.second / period == second / period
        };
        match self.batches.pop_back_if(is_open) {
            Some((_, last)) => {
                let mut all: BTreeMap<Payer, Summary> = postcard::from_bytes(&last.content).unwrap_or_default();
                summaries.into_iter().for_each(|(account, summary)| all.entry(account).or_default().merge(&summary));
                (summaries, bytes) = (all.into_iter().collect(), bytes - last.content.len());
            }
            None => state.last += 1,
        }
        let content = postcard::to_allocvec(&summaries).unwrap_or_default();
        while let Some((_, oldest)) = self.batches.pop_front_if(|_| bytes + content.len() > MAX_BYTES) {
            (bytes, state.dropped, state.received) = (bytes - oldest.content.len(), state.dropped + 1, 0);
        }
        self.batches.push_back((state.run, Batch { number: state.last, second, content: content.into() }));
    }

    /// What the control node has yet to receive. Without batches, it asks how far that has got.
    pub fn shipment(&mut self) -> Option<Shipment> {
        let (&(run, ref first), state, mut bytes) = (self.batches.front()?, &mut self.state, 0);
        let own = self.batches.iter().take_while(|(own, _)| *own == run).map(|(_, batch)| batch);
        let fits = |batch: &&Batch| {
            bytes += batch.content.len();
            bytes == batch.content.len() || bytes <= SHIPMENT_BYTES
        };
        let batches: Vec<_> = own.filter(|batch| batch.number > state.received).take_while(fits).cloned().collect();
        let offered = if run == state.run { state.offered } else { u64::MAX };
        state.offered = state.offered.max(batches.last().filter(|_| run == state.run).map_or(0, |last| last.number));
        Some(Shipment { run, settled: first.number - 1, offered, batches })
    }

    /// Says whether there is more to send at once.
    pub fn settle(&mut self, run: u64, Intake { received, durable }: Intake) -> bool {
        while self.batches.pop_front_if(|(own, batch)| *own == run && batch.number <= durable).is_some() {}
        let first = self.batches.front().map(|(run, _)| *run);
        let received = if first == Some(run) { received } else { 0 };
        let has_moved = std::mem::replace(&mut self.state.received, received) != received;
        has_moved && self.batches.iter().any(|(own, batch)| Some(*own) == first && batch.number > received)
    }
}
