//! Purging what was made from data that has changed, in few entries of each site's log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use selvedge_model::data::{DataName, Subject};
use selvedge_model::{Name, Purge, SiteId};
use tokio::sync::Mutex;

use crate::problem::Outcome;
use crate::state::Transaction;
use crate::{ControlPlane, records};

/// Between two such entries of one site, on all control nodes together.
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Pending(parking_lot::Mutex<BTreeMap<SiteId, Arc<Line>>>);

/// Whoever has the turn writes all that is waiting.
#[derive(Default)]
struct Line {
    /// How many callers there have been, and each change with the last of them that has named it.
    waiting: parking_lot::Mutex<(u64, Changes)>,
    /// How many of those have been written.
    turn: Mutex<u64>,
}

type Changes = BTreeMap<(DataName, Subject), u64>;

fn purge_of(all: &Changes) -> Result<Purge> {
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    all.keys().for_each(|(name, subject)| changes.entry(name).or_default().push(*subject));
    let share = Purge::MAX_TARGETS / changes.len().max(1);
    let tags = changes.into_iter().flat_map(|(name, subjects)| {
        let subjects =
            if subjects.len() > share || subjects.contains(&Subject::All) { vec![Subject::All] } else { subjects };
        subjects.into_iter().map(|subject| name.tag(subject).parse())
    });
    Ok(Purge { tags: tags.collect::<Result<_, _>>()?, ..Purge::default() })
}

impl ControlPlane {
    /// Returns when it is in the log of each site that binds the data.
    pub(crate) async fn purge_data(&self, tenant: &Name, name: &DataName, subjects: BTreeSet<Subject>) -> Outcome<()> {
        self.catch_up().await?;
        let sites: Vec<_> = self
            .mirror
            .view()
            .fleet
            .sites_of(tenant)
            .filter(|(_, it)| it.site.spec.bound().contains(name))
            .map(|(id, _)| id.clone())
            .collect();
        Ok(try_join_all(sites.iter().map(|site| self.purge_site_data(site, name, &subjects))).await.map(drop)?)
    }

    async fn purge_site_data(&self, site: &SiteId, name: &DataName, subjects: &BTreeSet<Subject>) -> Result<()> {
        let line = {
            let mut lines = self.pending.0.lock();
            lines.retain(|_, line| Arc::strong_count(line) > 1);
            lines.entry(site.clone()).or_default().clone()
        };
        let own = {
            let (count, waiting) = &mut *line.waiting.lock();
            *count += 1;
            waiting.extend(subjects.iter().map(|subject| ((name.clone(), *subject), *count)));
            *count
        };
        let mut written = line.turn.lock().await;
        if *written >= own {
            return Ok(());
        }
        for _ in 0..100 {
            let (read, last) = (records::site(site), records::data_purged(site));
            let (read, last) = tokio::try_join!(self.records.get(&read), self.records.get(&last))?;
            let Some(live) = &read.value else { return Ok(()) };
            tokio::time::sleep(
                INTERVAL
                    .saturating_sub(Duration::from_nanos(crate::nanoseconds().saturating_sub(last.value.unwrap_or(0)))),
            )
            .await;
            // They stay until they are written, so that a caller who leaves loses nobody's.
            let (count, changes) = {
                let (count, waiting) = &*line.waiting.lock();
                (*count, waiting.clone())
            };
            let transaction = Transaction::default()
                .unless_changed(&read)
                .unless_changed(&last)
                .put(&records::data_purged(site), &crate::nanoseconds())?;
            if self
                .records
                .commit(self.append(transaction, &live.version, &purge_of(&changes)?).await?.0)
                .await?
                .is_some()
            {
                line.waiting.lock().1.retain(|_, caller| *caller > count);
                *written = count;
                return Ok(());
            }
        }
        bail!("other purges keep coming between")
    }
}
