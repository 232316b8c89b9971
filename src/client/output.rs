//! Showing results: as sentences and tables, or as the API's own JSON.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use selvedge_model::api::Receipt;
use serde::Serialize;

use crate::arguments::{Globals, Strictness};
use crate::diagnostic::say;

#[derive(Clone, Copy, Default)]
pub struct Output {
    pub json: bool,
}

impl From<&Globals> for Output {
    fn from(globals: &Globals) -> Self {
        Self { json: globals.json }
    }
}

impl Output {
    pub fn show(self, value: &(impl Serialize + ?Sized), as_text: impl FnOnce()) -> Result<()> {
        if self.json {
            _ = writeln!(
                std::io::stdout(),
                "{}",
                crate::diagnostic::printable_json(&serde_json::to_string_pretty(value)?)
            );
        } else {
            as_text();
        }
        Ok(())
    }

    /// For what the JSON has already.
    pub fn aside(self, as_text: impl FnOnce()) {
        (!self.json).then(as_text);
    }

    pub fn line(self, value: &impl Serialize, text: impl AsRef<str>) -> Result<()> {
        self.show(value, || say(text))
    }

    pub fn table<T: Serialize, const N: usize>(
        self,
        items: &[T],
        heading: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        self.show(items, || table(heading, items.iter().map(row)))
    }

    /// Also fails if the receipt falls short.
    pub fn conclude(self, value: &impl Serialize, done: &str, receipt: &Receipt, strictness: Strictness) -> Result<()> {
        self.show(value, || {
            say(format!("{done} on {}.", count(receipt.applied.len(), "node")));
            if !receipt.unreachable.is_empty() {
                say(format!("Unreachable, and will catch up on return: {}.", list(&receipt.unreachable)));
            }
        })?;
        let failures = list(receipt.failed.iter().map(|failure| format!("{} ({})", failure.node, failure.reason)));
        ensure!(failures.is_empty(), "it is not in force on {failures}");
        ensure!(
            !strictness.strict || receipt.unreachable.is_empty(),
            "it has not reached {}",
            list(&receipt.unreachable)
        );
        Ok(())
    }

    pub fn receipt(self, done: &str, receipt: &Receipt) -> Result<()> {
        self.conclude(receipt, done, receipt, Strictness::default())
    }
}

pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Nothing for what is absent.
pub fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn time(seconds: i64) -> String {
    const LAST_OF_9999: i64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, LAST_OF_9999) as u64))
        .to_string()
}

pub fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows: Vec<_> = [heading.map(str::to_owned)]
        .into_iter()
        .chain(rows.map(|row| row.map(|cell| cell.replace('\n', " "))))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in &rows {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())))
            .collect();
        say(cells.join("  ").trim_end());
    }
}

/// It shows only on a terminal, and goes away when it is dropped.
pub fn progress(what: String, length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(length).with_style(style).with_prefix(what).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

pub async fn waiting<T>(what: &str, work: impl Future<Output = T>) -> T {
    let _spinner = progress(what.to_owned(), 0, "{spinner} {prefix} ({elapsed})");
    work.await
}
