//! Tables as CSV and as JSON Lines.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use selvedge_model::data::{MAX_ROW_BYTES, Row, RowChange, RowOutcome, TableSpec, Value};
use serde_json::value::RawValue;

/// Above any row that a table takes, however it is escaped.
const MAX_LINE_BYTES: u64 = 8 * MAX_ROW_BYTES as u64;

/// An empty row that follows a CSV file. It shows in a cell whose quote is not closed.
const END: &str = "\n\u{2003}\u{205f}\n";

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
    ensure!(!first.trim_ascii_start().starts_with(b"["), "the file is one JSON array: write one object on each line");
    let is_json = first.trim_ascii_start().starts_with(b"{");
    let rows = if is_json { json_lines(std::io::Cursor::new(first).chain(file)) } else { csv_rows(first, file)? };
    let mut seen = HashMap::new();
    let mut change = move |line: u64, mut fields: Vec<(String, Option<Value>)>| {
        let wanted = key.as_deref().unwrap_or("key");
        let place = fields
            .iter()
            .position(|(name, _)| name == wanted)
            .or_else(|| fields.iter().position(|(name, _)| name.eq_ignore_ascii_case(wanted)));
        let place = place
            .or((key.is_none() && !is_json).then_some(0))
            .with_context(|| format!("it has no column {wanted:?} for its key"))?;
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
struct Misread(u64, String);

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

fn csv_rows<'a>(first: Vec<u8>, rest: impl Read + Send + 'a) -> Result<Fields<'a>> {
    let heading = first.split(|byte| *byte == b'\r').next().unwrap_or_default().trim_ascii_end();
    let outside_quotes: Vec<_> = heading.split(|byte| *byte == b'"').step_by(2).flatten().copied().collect();
    let frequency = |separator: &u8| outside_quotes.iter().filter(|byte| *byte == separator).count();
    let (separator, is_stated) = match heading {
        [b's', b'e', b'p', b'=', stated] => (*stated, true),
        _ => (b"\t;,".iter().copied().max_by_key(frequency).unwrap_or(b','), false),
    };
    let mut builder = csv::ReaderBuilder::new();
    let records = builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(std::io::Cursor::new(first).chain(rest).chain(END.as_bytes()))
        .into_byte_records();
    let text = |record: csv::Result<csv::ByteRecord>| {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        let record = csv::StringRecord::from_byte_record(record)
            .map_err(|_| Misread(line, "it is not UTF-8 text: save the file as \"CSV UTF-8\"".to_owned()))?;
        anyhow::Ok((line, record))
    };
    let mut records = records
        .skip(is_stated.into())
        .map(text)
        .filter(|it| !it.as_ref().is_ok_and(|(_, record)| record.iter().all(|cell| cell.trim().is_empty())));
    let (_, heading) = records.next().context("the file has no rows")??;
    let names: Vec<_> = heading.iter().map(|name| unguarded(name.trim()).to_owned()).collect();
    let mut seen = BTreeSet::new();
    if let Some(twice) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        bail!("the heading has the column {twice:?} twice");
    }
    let row = move |record: Result<(u64, csv::StringRecord)>| {
        let (line, record) = record?;
        if let Some(stray) =
            (0..record.len()).find(|at| !record[*at].trim().is_empty() && names.get(*at).is_none_or(String::is_empty))
        {
            bail!(Misread(
                line,
                format!("its cell {} has no heading: a cell with the separator in it needs quotes", stray + 1)
            ));
        } else if record.iter().next_back().is_some_and(|last| last.ends_with(END)) {
            bail!(Misread(line, "a quote is not closed".to_owned()));
        }
        let value = |at: usize| record.get(at).filter(|cell| !cell.is_empty()).map(|cell| Value::text(unguarded(cell)));
        Ok((
            line,
            names
                .iter()
                .enumerate()
                .filter(|(_, name)| !name.is_empty())
                .map(|(at, name)| (name.clone(), value(at)))
                .collect(),
        ))
    };
    Ok(Box::new(records.map(row)))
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
