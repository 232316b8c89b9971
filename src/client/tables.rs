//! Tables and their rows.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use selvedge_model::Name;
use selvedge_model::data::{Cell, DatasetStatus, Imported, Kind, Row, RowChange, RowOutcome, TableSpec, Value};
use selvedge_store_client::sheets;

use super::Client;
use super::api::{Refused, query};
use super::output::{count, list, progress, table, time};
use crate::arguments::{RowCommand, TableCommand};

fn shown(value: &Value) -> String {
    str::from_utf8(&value.0).map_or_else(|_| format!("({} bytes)", value.0.len()), str::to_owned)
}

/// No text is no value.
fn value(text: String) -> Option<Value> {
    (!text.is_empty()).then(|| Value::text(text))
}

impl Client {
    async fn table_spec(&self, name: &Name) -> Result<Option<TableSpec>> {
        match self.api.get::<DatasetStatus>(format_args!("tables/{name}")).await {
            Err(error) if Refused::is(&error, StatusCode::NOT_FOUND) => Ok(None),
            found => Ok(found?.table),
        }
    }

    async fn put_table(&self, name: &Name, spec: &TableSpec) -> Result<DatasetStatus> {
        self.api.call(Method::PUT, format_args!("tables/{name}")).json(spec)?.send().await
    }

    async fn change_rows(&self, table: &Name, changes: &[RowChange]) -> Result<Vec<RowOutcome>> {
        self.api.call(Method::POST, format_args!("tables/{table}/changes")).json(&changes)?.send().await
    }

    pub(super) async fn table(&self, command: TableCommand) -> Result<()> {
        match command {
            TableCommand::Any(command) => self.dataset(Kind::Table, command).await,
            TableCommand::Import { name, file, key } => self.import_table(&name, &file, key).await,
            TableCommand::Export { name, csv } => {
                self.api
                    .call(Method::GET, format_args!("tables/{name}/file"))
                    .query("format", csv.then_some("csv"))
                    .print()
                    .await
            }
            TableCommand::Create { name, family, mut split } => {
                let mut spec = self.table_spec(&name).await?.unwrap_or_default();
                split.sort();
                spec.families.extend(family);
                spec.splits = if split.is_empty() { spec.splits } else { split };
                let status = self.put_table(&name, &spec).await?;
                self.out
                    .line(&status, format!("The table {name} is ready, with {}.", count(status.parts.len(), "tablet")))
            }
        }
    }

    /// It reads the file twice, so that one with a fault changes nothing.
    async fn import_table(&self, name: &Name, path: &Path, key: Option<String>) -> Result<()> {
        let known = self.table_spec(name).await?;
        let (spec, in_file) = (known.clone().unwrap_or_default(), || path.display().to_string());
        let read = || {
            let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(file.metadata()?.is_file(), "{} is not a plain file", path.display());
            sheets::read(BufReader::with_capacity(1 << 16, file), key.clone(), &spec).with_context(in_file)
        };
        let total = read()?.try_fold(0, |count, change| change.map(|_| count + 1)).with_context(in_file)?;
        if known.is_none() {
            self.put_table(name, &spec).await?;
        }
        let bar = &progress("Importing".to_owned(), total, "{prefix} {bar:20} {pos}/{len} rows ({elapsed})");
        let send = |batch: Vec<RowChange>| async move {
            let outcomes = self.change_rows(name, &batch).await?;
            sheets::count_applied(&batch.into_iter().map(|change| change.key).collect::<Vec<_>>(), &outcomes)
                .map(|rows| bar.inc(rows))
        };
        stream::iter(sheets::batches(read()?))
            .map(|batch| async { send(batch?).await })
            .buffer_unordered(3)
            .try_collect::<()>()
            .await?;
        self.out.line(&Imported { rows: total }, format!("Imported {} into {name}.", count(total as usize, "row")))
    }

    pub(super) async fn row(&self, command: RowCommand) -> Result<()> {
        let (name, change, done) = match command {
            RowCommand::Get { table: name, key, history: false } => {
                let row: Row = self
                    .api
                    .call(Method::GET, format_args!("tables/{name}/row"))
                    .query("key", Some(key))
                    .send()
                    .await?;
                return self.out.show(&row, || {
                    table(["COLUMN", "VALUE"], row.cells.iter().map(|(column, value)| [column.clone(), shown(value)]))
                });
            }
            RowCommand::Get { table: name, key, history: true } => {
                let cells: Vec<Cell> = self
                    .api
                    .call(Method::GET, format_args!("tables/{name}/history"))
                    .query("key", Some(key))
                    .send()
                    .await?;
                return self.out.table(&cells, ["COLUMN", "TIME", "VALUE"], |it| {
                    [it.column.clone(), time((it.time / 1_000_000) as i64), shown(&it.value)]
                });
            }
            RowCommand::List { table: name, prefix, start, end, limit } => {
                let only = query([("prefix", prefix), ("start", start), ("end", end)]);
                let row = |it: &Row| {
                    [
                        it.key.clone(),
                        list(it.cells.iter().map(|(column, value)| format!("{column}={:.60}", shown(value)))),
                    ]
                };
                return self.out.table(
                    &self.api.list(format_args!("tables/{name}/rows?{only}"), limit).await?,
                    ["KEY", "CELLS"],
                    row,
                );
            }
            RowCommand::Delete { table: name, key } => {
                (name, RowChange { key, clear: true, ..RowChange::default() }, "Deleted")
            }
            RowCommand::Set { table: name, key, cells, expect } => {
                let mut change = RowChange {
                    key,
                    expect: expect.into_iter().map(|(column, text)| (column, value(text))).collect(),
                    ..RowChange::default()
                };
                for (column, text) in cells {
                    match column.strip_suffix('+') {
                        Some(counter) => {
                            _ = change.add.insert(
                                counter.to_owned(),
                                text.parse().with_context(|| format!("{text:?} is no whole number"))?,
                            )
                        }
                        None => _ = change.set.insert(column, value(text)),
                    }
                }
                (name, change, "Changed")
            }
        };
        match self.change_rows(&name, &[change]).await?.pop().unwrap_or_default() {
            RowOutcome { problem: Some(why), .. } => bail!(why),
            RowOutcome { applied: false, .. } => bail!("the row is not as --if says, so it has not been changed"),
            outcome => {
                let counters: String =
                    outcome.counters.iter().map(|(column, count)| format!(" {column} is {count}.")).collect();
                self.out.line(&outcome, format!("{done} the row.{counters}"))
            }
        }
    }
}
