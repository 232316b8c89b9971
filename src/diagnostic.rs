//! Showing errors: one sentence, or for a mistake in a file, the place in it.

use std::fmt;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use selvedge_model::toml_file::{self, FileError};

/// Far above what a site with the most routes and hosts needs.
const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct TextFile {
    pub path: PathBuf,
    pub text: String,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = read_at_most(path, MAX_FILE_BYTES)?;
        let Some(text) = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) else {
            bail!("{} is not UTF-8 text: save it with that encoding", path.display());
        };
        Ok(Self { path: path.to_owned(), text: text.trim_start_matches('\u{feff}').to_owned() })
    }

    /// A path that is written in this file.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path.with_file_name("").join(path)
    }

    pub fn error(&self, error: FileError) -> anyhow::Error {
        InFile { place: self.place_of(&error), text: self.text.clone(), error }.into()
    }

    pub fn place_of(&self, error: &FileError) -> String {
        let (line, column) = error.line_and_column(&self.text);
        format!("{}:{line}:{column}", self.path.display())
    }

    fn at(&self, pointer: &str, message: String) -> FileError {
        FileError { span: toml_file::locate(&self.text, pointer), message, help: None }
    }

    /// Where the value is that a JSON pointer names.
    pub fn place(&self, pointer: &str) -> String {
        self.place_of(&self.at(pointer, String::new()))
    }

    pub fn fault(&self, pointer: String, error: anyhow::Error) -> anyhow::Error {
        self.error(self.at(&pointer, format!("{error:#}")))
    }
}

pub fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    if read.with_context(|| format!("cannot read {}", path.display()))? as u64 > limit {
        bail!("{} is larger than the limit of {} MiB", path.display(), limit >> 20);
    }
    Ok(bytes)
}

#[derive(Debug)]
struct InFile {
    place: String,
    text: String,
    error: FileError,
}

impl std::error::Error for InFile {}

impl fmt::Display for InFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FileError { span, message, help } = &self.error;
        write!(f, "{}: {message}", self.place)?;
        // Only the line at fault, and only if it is short enough to read.
        let start = self.text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        if !line.trim().is_empty() && line.len() <= 200 {
            let width = |text: Option<&str>| text.unwrap_or_default().chars().count();
            let (before, marked) = (
                width(self.text.get(start..span.start)),
                width(self.text.get(span.start..span.end.min(start + line.len()))),
            );
            write!(f, "\n    {}\n    {}{}", line.replace('\t', " "), " ".repeat(before), "^".repeat(marked.max(1)))?;
        }
        help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

/// Text from files and servers may hold escape sequences, which must not reach the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

pub fn print(error: &anyhow::Error) {
    _ = writeln!(std::io::stderr(), "error: {}", printable(&format!("{error:#}")));
}

/// A path as one word of a shell command.
pub fn word(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}

/// Prints a line of results. A reader that has gone away, as `head` does, is no failure.
pub fn say(line: impl AsRef<str>) {
    _ = writeln!(std::io::stdout(), "{}", printable(line.as_ref()));
}

/// JSON may have controls that a terminal obeys.
pub fn printable_json(json: &str) -> String {
    let is_control = |it: char| matches!(it, '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    json.chars().fold(String::with_capacity(json.len()), |mut text, it| {
        if is_control(it) {
            text += &format!("\\u{:04x}", u32::from(it))
        } else {
            text.push(it)
        }
        text
    })
}
