//! Reading TOML so that every error has a place in the file and, where one is near, a suggestion.

use std::ops::Range;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct FileError {
    /// Bytes of the file.
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

impl FileError {
    /// Where the error starts, both counted from 1.
    pub fn line_and_column(&self, text: &str) -> (usize, usize) {
        let before = text.get(..self.span.start).unwrap_or(text).trim_start_matches('\u{feff}');
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }
}

impl From<toml::de::Error> for FileError {
    fn from(error: toml::de::Error) -> Self {
        let (message, help) = reword(error.message());
        Self { span: error.span().unwrap_or_default(), message, help }
    }
}

/// Serde's messages, in the words of someone who writes a file. They quote the word at fault, then the known ones.
fn reword(message: &str) -> (String, Option<String>) {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (Some(word), known) = (quoted.next(), quoted.collect::<Vec<_>>()) else {
        return (plainly(message), None);
    };
    let help = |kind: &str| {
        suggest(word, known.iter().copied()).or_else(|| Some(format!("the {kind} here are {}", known.join(", "))))
    };
    match message.split('`').next() {
        Some("unknown field ") => (format!("unknown key `{word}`"), help("keys")),
        Some("unknown variant ") => (format!("unknown value `{word}`"), help("values")),
        Some("missing field ") => (format!("the key `{word}` is missing"), Some(format!("add `{word} = ...`"))),
        _ => (plainly(message), None),
    }
}

fn plainly(message: &str) -> String {
    let words = [
        ("expected a sequence", "expected a list in square brackets"),
        ("sequence", "list"),
        ("expected u32", "expected a whole number"),
        ("expected u16", "expected a whole number"),
    ];
    words.into_iter().fold(message.to_owned(), |message, (serde, ours)| message.replace(serde, ours))
}

/// Syntax errors also name a character that an editor has put in unasked, and that is hard to see.
pub(crate) fn read(text: &str) -> Result<Spanned<DeTable<'_>>, FileError> {
    DeTable::parse(text).map_err(|error| {
        let mut error = FileError::from(error);
        let line = text.lines().nth(error.line_and_column(text).0 - 1).unwrap_or_default();
        if let Some(stranger) =
            line.chars().find(|&c| !c.is_ascii() && (c.is_whitespace() || "\u{200b}\u{feff}‘’“”".contains(c)))
        {
            error.help = Some(format!(
                "the line has U+{:04X}, which is not a plain space or quote: type it again",
                u32::from(stranger)
            ));
        }
        error
    })
}

/// Names the known word that is nearest to `word`, unless none is like it.
pub(crate) fn suggest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let word = word.to_lowercase();
    let (likeness, nearest) =
        known.map(|known| (strsim::jaro(&word, known), known)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.7).then(|| format!("did you mean `{nearest}`?"))
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, FileError> {
    interpret(read(text)?)
}

pub(crate) fn interpret<T: DeserializeOwned>(table: Spanned<DeTable<'_>>) -> Result<T, FileError> {
    Ok(T::deserialize(Deserializer::from(table))?)
}

/// The bytes of the value that a JSON pointer names, or of the nearest one around it.
pub fn locate(text: &str, pointer: &str) -> Range<usize> {
    let Ok(table) = DeTable::parse(text) else { return 0..0 };
    let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
    let mut value = &root;
    for step in pointer.split('/').skip(1) {
        let inner = match value.get_ref() {
            DeValue::Table(table) => {
                table.iter().find(|(key, _)| key.get_ref().eq_ignore_ascii_case(step)).map(|(_, value)| value)
            }
            other => step.parse::<usize>().ok().and_then(|index| other.get(index)),
        };
        let Some(inner) = inner else { break };
        value = inner;
    }
    value.span()
}
