//! The one way in which the state is changed: a conditional transaction that also holds its entry in the audit log and,
//! for a request that may be repeated, its outcome.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::Context;
use http::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::ControlPlane;
use crate::actor::{Actor, Retry};
use crate::problem::{Error, Outcome};
use crate::records::{self, Answered};
use crate::state::{Leases, Revision, Transaction};

/// How often a change is planned anew because another has come between.
const MAX_TRIES: u64 = 60;

pub(crate) struct Plan<T> {
    transaction: Transaction,
    /// For the audit log. Without it there is nothing to do.
    what: Option<String>,
    outcome: T,
}

impl Transaction {
    pub(crate) fn doing<T>(self, what: String, outcome: T) -> Outcome<Plan<T>> {
        Ok(Plan { transaction: self, what: Some(what), outcome })
    }
}

impl<T> Plan<T> {
    /// For a dry run.
    pub fn into_outcome(self) -> T {
        self.outcome
    }

    pub fn nothing(outcome: T) -> Outcome<Self> {
        Ok(Self { transaction: Transaction::default(), what: None, outcome })
    }
}

pub(crate) struct Writers {
    /// Transactions are conditional, so these only keep a tenant's writers on one node from making each other retry.
    turns: [Mutex<()>; 64],
    hasher: RandomState,
    answers: Leases,
}

impl Writers {
    pub fn new() -> Self {
        let answers = Leases::lasting(Duration::from_secs(3600));
        Self { turns: std::array::from_fn(|_| Mutex::default()), hasher: RandomState::new(), answers }
    }
}

impl ControlPlane {
    /// Also returns the revision that nodes must reach for it to be in force, which is 0 if it does not concern them.
    pub(crate) async fn change<T, F>(&self, actor: &Actor, plan: impl Fn() -> F) -> Outcome<(Revision, T)>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Outcome<Plan<T>>>,
    {
        let writers = &self.writers;
        let turn = writers.turns[writers.hasher.hash_one(&actor.tenant) as usize % writers.turns.len()].lock().await;
        for tries in 0..MAX_TRIES {
            let planned = match self.answered(actor.retry).await? {
                Some(earlier) => return Ok(earlier),
                None => plan().await,
            };
            let Plan { mut transaction, what, outcome } = match planned {
                Ok(planned) => planned,
                // The first request may have been carried out just now, through another control node.
                Err(error) => return self.answered(actor.retry).await?.ok_or(error),
            };
            let (Some(what), concerns_nodes) = (what, transaction.concerns_nodes()) else { return Ok((0, outcome)) };
            if let Some(Retry { key, request }) = actor.retry {
                let outcome = serde_json::to_string(&outcome).context("the outcome is not JSON")?;
                let answered =
                    Answered { request, concerns_nodes, outcome: self.trust.master.seal(&key.to_string(), &outcome)? };
                let (key, lease) = (records::answered(key), writers.answers.get(&*self.records.0).await?);
                transaction = transaction.unless_there(&key).put_leased(&key, &answered, Some(lease))?;
            }
            let committed = self.records.commit(self.audit.record(transaction, actor, what)?).await;
            if let Some(revision) = committed.inspect_err(|_| writers.answers.forget())? {
                drop(turn);
                self.audit.written(actor);
                let revision = if concerns_nodes { revision } else { 0 };
                _ = self.mirror.reach(revision).await;
                return Ok((revision, outcome));
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..=tries * 2))).await;
        }
        Err(Error::Refused(StatusCode::CONFLICT, "other changes keep coming between, so try again".to_owned()))
    }

    async fn answered<T: DeserializeOwned>(&self, retry: Option<Retry>) -> Outcome<Option<(Revision, T)>> {
        let Some(Retry { key, request }) = retry else { return Ok(None) };
        let read = self.records.get(&records::answered(key)).await?;
        let Some(answered) = read.value else { return Ok(None) };
        if answered.request != request {
            return Err(Error::invalid("this Idempotency-Key has been used for another request"));
        }
        let outcome = serde_json::from_str(&self.trust.master.open(&key.to_string(), &answered.outcome)?)
            .context("an outcome is damaged")?;
        Ok(Some((if answered.concerns_nodes { read.revision } else { 0 }, outcome)))
    }
}
