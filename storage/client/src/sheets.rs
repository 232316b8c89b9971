//! Tables as CSV and as JSON Lines.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use selvedge_model::data::{MAX_ROW_BYTES, Row, RowChange, RowOutcome, TableSpec, Value};

use crate::cells::Records;
use serde_json::value::RawValue;

/// Above any row that a table takes, however it is escaped.
pub(crate) const MAX_LINE_BYTES: u64 = 8 * MAX_ROW_BYTES as u64;

const MAX_COLUMNS: usize = 16_384;

pub type Changes<'a> = Box<dyn Iterator<Item = Result<RowChange>> + Send + 'a>;
/// Each row's line, and its columns in order.
type Fields<'a> = Box<dyn Iterator<Item = Result<(u64, Vec<(String, Option<Value>)>)>> + Send + 'a>;

fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| b",;\t \r\n".contains(byte))
}

/// The rows of a file in either format. `key` is the column of their keys: by default `key`, or else a CSV file's first.
pub fn read<'a>(mut file: impl BufRead + Send + 'a, key: Option<String>, table: &'a TableSpec) -> Result<Changes<'a>> {
    let (mut first, mut skipped) = (Vec::new(), 0);
    while file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut first)? > 0 {
        first.drain(..if first.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 });
        if !is_blank(&first) {
            break;
        }
        (first, skipped) = (Vec::new(), skipped + 1);
    }
    ensure!(!first.starts_with(b"PK\x03\x04"), "the file is a workbook: save it as CSV");
    ensure!(!first.contains(&0), "the file is not UTF-8 text: save it as \"CSV UTF-8\"");
    let is_array =
        first.trim_ascii().strip_prefix(b"[").is_some_and(|rest| matches!(rest.trim_ascii(), [] | [b'{' | b']', ..]));
    ensure!(!is_array, "the file is one JSON array: write one object on each line");
    let is_json = first.trim_ascii_start().starts_with(b"{");
    let (rows, columns) = if is_json {
        (json_lines(std::io::Cursor::new(first).chain(file)), Vec::new())
    } else {
        csv_rows(first, file)?
    };
    let has_key = columns.iter().any(|name| name.eq_ignore_ascii_case("key"));
    let key = key.or(columns.into_iter().find(|name| !name.is_empty() && !has_key));
    let mut seen = HashMap::new();
    let mut change = move |line: u64, mut fields: Vec<(String, Option<Value>)>| {
        let wanted = key.as_deref().unwrap_or("key");
        let place = fields
            .iter()
            .position(|(name, _)| name == wanted)
            .or_else(|| fields.iter().position(|(name, _)| name.eq_ignore_ascii_case(wanted)));
        let place = place.with_context(|| format!("it has no column {wanted:?} for its key"))?;
        let key = String::from_utf8(fields.remove(place).1.context("its key is empty")?.0.into())?;
        let change = RowChange { key, set: fields.into_iter().collect(), ..RowChange::default() };
        change.check(table)?;
        let earlier = seen.insert(selvedge_model::data::hash(&change.key), line);
        earlier.map_or(Ok(change), |earlier| bail!("its key is that of line {earlier} too"))
    };
    Ok(Box::new(rows.map(move |row| {
        let (line, fields) = row.map_err(|error| match error.downcast::<Misread>() {
            Ok(Misread(line, why)) => anyhow!("line {}: {why}", line + skipped),
            Err(other) => other,
        })?;
        change(line + skipped, fields).map_err(|why: anyhow::Error| anyhow!("line {}: {why}", line + skipped))
    })))
}

#[derive(Debug)]
pub(crate) struct Misread(pub u64, pub String);

impl std::error::Error for Misread {}

impl std::fmt::Display for Misread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.1.fmt(f)
    }
}

/// Numbers, booleans, lists and objects are kept as they are written.
fn json_lines<'a>(file: impl BufRead + Send + 'a) -> Fields<'a> {
    let value = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| Some(Value::text(raw.get())));
    let row = move |(bytes, line): (std::io::Result<Vec<u8>>, u64)| {
        let bytes = bytes?;
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(&bytes).map_err(|error| Misread(line, format!("it is no JSON object: {error}")))?;
        Ok((line, fields.into_iter().map(|(name, raw)| (name, value(raw))).collect()))
    };
    Box::new(
        file.split(b'\n').zip(1..).filter(|(bytes, _)| !bytes.as_ref().is_ok_and(|bytes| is_blank(bytes))).map(row),
    )
}

/// Also returns the heading.
fn csv_rows<'a>(mut first: Vec<u8>, mut rest: impl BufRead + Send + 'a) -> Result<(Fields<'a>, Vec<String>)> {
    // A heading may have line ends within its quotes.
    rest.by_ref().take(64 << 10).read_to_end(&mut first)?;
    let outside_quotes: Vec<_> = first.split(|byte| *byte == b'"').step_by(2).flatten().copied().collect();
    let heading = outside_quotes.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default().trim_ascii_end();
    // In a tie the last wins: a comma is the likeliest to be part of a name.
    let frequency = |separator: &u8| heading.iter().filter(|byte| *byte == separator).count();
    let (separator, is_stated) = match heading {
        [b's', b'e', b'p', b'=', stated] => (*stated, true),
        _ => (b"|,;\t".iter().copied().max_by_key(frequency).unwrap_or(b','), false),
    };
    let mut records = Records::new(std::io::Cursor::new(first).chain(rest), separator)
        .skip(is_stated.into())
        .filter(|it| !it.as_ref().is_ok_and(|(_, cells)| cells.iter().all(|cell| cell.trim().is_empty())));
    let (_, heading) = records.next().context("the file has no rows")??;
    let names: Vec<_> = heading.iter().map(|name| unguarded(name.trim()).to_owned()).collect();
    let mut seen = BTreeSet::new();
    if let Some(twice) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        bail!("the heading has the column {twice:?} twice");
    }
    ensure!(
        seen.len() > 1,
        "the first line names only one column: it must name the key and at least one more, with no title above it"
    );
    ensure!(names.len() <= MAX_COLUMNS, "the heading has over 16,384 columns");
    let columns = names.clone();
    let row = move |record: Result<(u64, Vec<String>)>| {
        let ((line, cells), mut fields) = (record?, Vec::new());
        for (at, cell) in cells.iter().enumerate() {
            match names.get(at).filter(|name| !name.is_empty()) {
                Some(name) => fields.push((name.clone(), (!cell.is_empty()).then(|| Value::text(unguarded(cell))))),
                None if cell.trim().is_empty() => {}
                None => bail!(Misread(
                    line,
                    format!("its cell {} has no heading: a cell with the separator in it needs quotes", at + 1)
                )),
            }
        }
        Ok((line, fields))
    };
    Ok((Box::new(records.map(row)), columns))
}

/// Whether a spreadsheet would take it for a formula, or an import would take an apostrophe from it.
fn needs_guard(cell: &str) -> bool {
    let bare = cell.trim_start_matches('\'');
    bare.starts_with(['=', '+', '-', '@', '\t', '\r']) && !bare.parse::<f64>().is_ok_and(f64::is_finite)
}

fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|_| needs_guard(cell)).unwrap_or(cell)
}

/// One line of CSV. It has the key, and then these columns.
pub fn write_csv<'a>(cells: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) -> Result<()> {
    let guarded = |cell: &[u8]| {
        let text = str::from_utf8(cell).context("a value is not text, so export the table as JSON Lines")?;
        Ok(if needs_guard(text) { format!("'{text}") } else { text.to_owned() })
    };
    let mut writer = csv::WriterBuilder::new().buffer_capacity(256).terminator(csv::Terminator::CRLF).from_writer(out);
    writer.write_record(cells.map(guarded).collect::<Result<Vec<_>>>()?)?;
    Ok(writer.flush()?)
}

pub fn write_json(Row { key, mut cells }: Row, out: &mut Vec<u8>) -> Result<()> {
    cells.insert("key".to_owned(), Value::text(key));
    serde_json::to_writer(&mut *out, &cells)?;
    out.push(b'\n');
    Ok(())
}

/// Each small enough for one call.
pub fn batches<'a>(mut changes: Changes<'a>) -> impl Iterator<Item = Result<Vec<RowChange>>> + Send + 'a {
    let size = |change: &RowChange| {
        change
            .set
            .iter()
            .map(|(column, value)| 32 + column.len() + value.as_ref().map_or(0, |it| it.0.len()))
            .sum::<usize>()
    };
    std::iter::from_fn(move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < 5000 && bytes < 2 << 20 {
            match changes.next() {
                Some(Ok(change)) => {
                    bytes += change.key.len() + size(&change);
                    batch.push(change);
                }
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            }
        }
        (!batch.is_empty()).then_some(Ok(batch))
    })
}

pub fn count_applied(keys: &[String], outcomes: &[RowOutcome]) -> Result<u64> {
    let problem = keys.iter().zip(outcomes).find_map(|(key, outcome)| Some((key, outcome.problem.as_ref()?)));
    problem.map_or(Ok(outcomes.len() as u64), |(key, why)| bail!("the import has stopped at the row {key:?}: {why}"))
}
