//! The fleet's own table. Each row has the sum of some batches and says which, so a batch that comes again counts once.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use selvedge_model::data::{DataName, Family, Kind, Row, RowChange, Spec, TableSpec, Value};
use selvedge_model::report::{Account, Batch, Payer, Summary};
use selvedge_model::{Item, Name, Tenant};
use selvedge_store_client::Handle;
use serde::{Deserialize, Serialize};

use crate::actor::folder;
use crate::state::Transaction;
use crate::{ControlPlane, datasets};

const FORMAT: u8 = 1;
/// A row forgets the runs that it has not heard from for longest.
const MAX_MARKS: usize = 30_000;
const ROWS_AT_ONCE: usize = 30;
const DAY: i64 = 86_400;

/// Both a family of the table and the start of its rows' keys.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub name: &'static str,
    pub step: i64,
    pub kept: i64,
}

pub(super) const LEVELS: [Level; 3] = [
    Level { name: "minute", step: 60, kept: 2 * DAY },
    Level { name: "hour", step: 3600, kept: 35 * DAY },
    Level { name: "day", step: DAY, kept: 400 * DAY },
];
/// It is kept for good.
pub(super) const USAGE: &str = "usage";

impl Level {
    pub fn key(self, folder: &str, site: &Name, time: i64) -> String {
        format!("{}/{folder}/{site}/{:012}", self.name, time - time % self.step)
    }
}

/// As in 2027-01.
pub(super) fn month(second: i64) -> String {
    let date = time::OffsetDateTime::from_unix_timestamp(second).unwrap_or(time::OffsetDateTime::UNIX_EPOCH);
    format!("{}-{:02}", date.year(), u8::from(date.month()))
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sum {
    pub summary: Summary,
    /// Runs, each with the last of its batches that is in the summary. The latest is last.
    marks: Vec<(u64, u64)>,
}

fn column(key: &str, name: &str) -> String {
    format!("{}:{name}", key.split('/').next().unwrap_or_default())
}

impl Sum {
    pub fn of(row: &Row) -> Result<Self> {
        match row.cells.get(&column(&row.key, "sum")).map(|value| &*value.0) {
            None => Ok(Self::default()),
            Some([FORMAT, rest @ ..]) => Ok(postcard::from_bytes(rest)?),
            Some(_) => bail!("a newer selvedge has written the fleet's reports, so upgrade this node"),
        }
    }
}

/// A run, the number of its batch, and what that has for one row.
type Addend = (u64, u64, std::sync::Arc<Summary>);

/// `None` if the row has all of them.
fn change(key: &str, old: Option<Row>, addends: &[Addend]) -> Result<Option<RowChange>> {
    let mut sum = old.as_ref().map(Sum::of).transpose()?.unwrap_or_default();
    let (marks, mut newer): (BTreeMap<_, _>, _) = (sum.marks.iter().copied().collect(), BTreeMap::new());
    for (run, number, summary) in addends.iter().filter(|(run, number, _)| marks.get(run) < Some(number)) {
        if key.starts_with(USAGE) {
            sum.summary.merge_counts(summary)
        } else {
            sum.summary.merge(summary)
        }
        newer.insert(*run, *number);
    }
    if newer.is_empty() {
        return Ok(None);
    }
    sum.marks.retain(|(run, _)| !newer.contains_key(run));
    sum.marks.extend(newer);
    sum.marks.drain(..sum.marks.len().saturating_sub(MAX_MARKS));
    let (version, value) = (column(key, "version"), Value(postcard::to_extend(&sum, vec![FORMAT])?.into()));
    Ok(Some(RowChange {
        key: key.to_owned(),
        expect: [(version.clone(), old.and_then(|mut row| row.cells.remove(&version)))].into(),
        set: [(column(key, "sum"), Some(value)), (version, Some(Value::text(fastrand::u64(..))))].into(),
        ..RowChange::default()
    }))
}

/// Other control nodes write to the same rows.
async fn add(table: &Handle, mut rows: Vec<(String, Vec<Addend>)>) -> Result<()> {
    for _ in 0..20 {
        let old = table.rows(rows.iter().map(|(key, _)| key.clone()).collect()).await?;
        let work = move || {
            let changes = rows
                .into_iter()
                .zip(old)
                .map(|(row, old)| Ok(change(&row.0, old, &row.1)?.map(|change| (row, change))));
            changes.filter_map(Result::transpose).collect::<Result<(Vec<_>, Vec<_>)>>()
        };
        let (tried, changes) = tokio::task::spawn_blocking(work).await??;
        let outcomes = table.change_rows(changes).await?;
        if let Some(problem) = outcomes.iter().find_map(|outcome| outcome.problem.as_ref()) {
            bail!("{problem}");
        }
        rows = tried.into_iter().zip(outcomes).filter(|(_, outcome)| !outcome.applied).map(|(row, _)| row).collect();
        if rows.is_empty() {
            return Ok(());
        }
    }
    bail!("other control nodes keep coming between")
}

fn table_name() -> DataName {
    Kind::Table.named(&Name::fleet())
}

impl ControlPlane {
    /// `None` until there has been something to store.
    pub(super) fn history(&self) -> Option<Handle> {
        let dataset = self.mirror.view().fleet.dataset(&Name::fleet(), &table_name()).cloned();
        Some(self.stores.get()?.handle(dataset?))
    }

    async fn make_history(&self) -> Result<Handle> {
        let family =
            |name: &str, seconds| Ok((name.parse()?, Family { versions: 1, ttl_seconds: seconds, compress: true }));
        let levels = LEVELS.iter().map(|level| family(level.name, Some(level.kept as u32)));
        let families = levels.chain([family(USAGE, None)]).collect::<Result<_>>()?;
        let (holder, key) =
            (Tenant { name: Name::fleet(), ..Tenant::operator() }, datasets::key(&Name::fleet(), &table_name()));
        let dataset =
            self.new_dataset(&holder, &table_name().name, Spec::Table(TableSpec { families, splits: Vec::new() }))?;
        self.records
            .commit(self.put_item(Transaction::default().unless_there(&key), Item::Dataset(dataset.into()))?)
            .await?;
        self.catch_up().await?;
        self.history().context("the table is not there yet")
    }

    pub(super) async fn add_to_history(&self, runs: Vec<(u64, Vec<Batch>)>) -> Result<()> {
        ensure!(self.stores.get().is_some(), "the node is starting");
        let table = if let Some(table) = self.history() { table } else { self.make_history().await? };
        let sort = move || {
            let mut rows = BTreeMap::<String, Vec<Addend>>::new();
            for (run, batch) in runs.iter().flat_map(|(run, batches)| batches.iter().map(move |batch| (*run, batch))) {
                for ((Account { tenant, site }, id), summary) in
                    postcard::from_bytes::<Vec<(Payer, std::sync::Arc<Summary>)>>(&batch.content).unwrap_or_default()
                {
                    let folder = &folder(&tenant, id);
                    let usage =
                        format!("{USAGE}/{}/{folder}/{}", month(batch.second), site.as_ref().map_or("", Name::as_str));
                    let periods =
                        site.iter().flat_map(|site| LEVELS.map(|level| level.key(folder, site, batch.second)));
                    periods
                        .chain([usage])
                        .for_each(|key| rows.entry(key).or_default().push((run, batch.number, summary.clone())));
                }
            }
            rows
        };
        let pieces = stream::iter(tokio::task::spawn_blocking(sort).await?).chunks(ROWS_AT_ONCE);
        pieces.map(|rows| add(&table, rows)).buffer_unordered(8).try_collect().await
    }
}
