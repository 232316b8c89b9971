//! Marking a visitor's words in the page's text. Only the page's own characters are written, never the visitor's.

use std::cell::Cell;
use std::cmp::Reverse;
use std::rc::Rc;

use lol_html::html_content::{TextChunk, TextType};
use lol_html::{Settings, doc_text, text};
use selvedge_sdk::http::Uri;
use selvedge_sdk::{Result, config};

const MAX_WORDS: usize = 8;
const MAX_LETTERS: usize = 64;
const MAX_MARKS: usize = 1000;
const MAX_ENTITY_BYTES: usize = 40;
/// The most text that one match can span. So much is held back until the next chunk.
const REACH: usize = MAX_LETTERS * MAX_ENTITY_BYTES;
/// Their text is parsed as usual, but a `<mark>` does not belong in it.
const UNMARKED: &str = "svg, math, select, datalist, template, mark";

pub struct Highlighter {
    /// In lower case, and the longest first.
    words: Vec<Vec<char>>,
    start_tag: String,
    held: String,
    marks: usize,
}

fn fold(letter: char) -> char {
    if letter == 'ς' { 'σ' } else { letter.to_lowercase().next().unwrap_or(letter) }
}

/// The first letter of some HTML text and its length there. An entity counts as one, so that it is never split.
fn first_letter(text: &str) -> Option<(char, usize)> {
    let letter = text.chars().next()?;
    if letter != '&' {
        return Some((fold(letter), letter.len_utf8()));
    }
    let name = text[1..].bytes().take(MAX_ENTITY_BYTES - 2).take_while(|&it| it == b'#' || it.is_ascii_alphanumeric());
    let end = 1 + name.count();
    let entity = &text[..end + usize::from(text[end..].starts_with(';'))];
    let meaning = htmlize::unescape(entity);
    let mut letters = meaning.chars();
    Some(match (letters.next(), letters.next()) {
        _ if meaning == entity => ('&', 1),
        (Some(only), None) => (fold(only), entity.len()),
        // No word has a space in it, so this matches nothing.
        _ => (' ', entity.len()),
    })
}

fn match_length(text: &str, word: &[char]) -> Option<usize> {
    word.iter().try_fold(0, |at, &wanted| {
        first_letter(&text[at..]).filter(|&(letter, _)| letter == wanted).map(|(_, length)| at + length)
    })
}

impl Highlighter {
    /// `None` if there is nothing to mark.
    pub fn read(url: &Uri) -> Result<Option<Self>> {
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || "-_ ".contains(letter);
        let start_tag = match config("highlight_class") {
            None => "<mark>".to_owned(),
            Some(class) if class.chars().all(is_name) => format!("<mark class=\"{class}\">"),
            Some(_) => return Err("the setting `highlight_class` may have letters, digits, - and _".into()),
        };
        let Some(parameter) = config("highlight") else { return Ok(None) };
        let mut query = form_urlencoded::parse(url.query().unwrap_or_default().as_bytes());
        let phrase = query.find(|(name, _)| *name == parameter).map(|(_, value)| value).unwrap_or_default();
        // One ASCII letter would mark half the page, but one ideograph is a word.
        let words = phrase.split_whitespace().filter(|word| word.len() > 1 && word.chars().count() <= MAX_LETTERS);
        let mut words: Vec<Vec<_>> = words.take(MAX_WORDS).map(|word| word.chars().map(fold).collect()).collect();
        words.sort_by_key(|word| Reverse(word.len()));
        Ok((!words.is_empty()).then(|| Self { words, start_tag, held: String::new(), marks: 0 }))
    }

    pub fn attach<'h, 's>(mut self, settings: Settings<'h, 's>) -> Settings<'h, 's> {
        // For each chunk, the handlers of selectors run before those of the document.
        let is_unmarked = Rc::new(Cell::new(false));
        let flag = is_unmarked.clone();
        let settings = settings.append_element_content_handler(text!(UNMARKED, move |_| {
            flag.set(true);
            Ok(())
        }));
        settings.append_document_content_handler(doc_text!(move |chunk| {
            if !is_unmarked.take() && chunk.text_type() == TextType::Data {
                self.mark(chunk);
            }
            Ok(())
        }))
    }

    fn mark(&mut self, chunk: &mut TextChunk) {
        let text = std::mem::take(&mut self.held) + chunk.as_str();
        let settled = if chunk.last_in_text_node() { text.len() } else { text.len().saturating_sub(REACH) };
        let (mut marked, mut written, mut at) = (String::new(), 0, 0);
        while let Some((letter, length)) = first_letter(&text[at..]).filter(|_| at < settled) {
            let mut candidates = self.words.iter().filter(|word| word[0] == letter && self.marks < MAX_MARKS);
            let Some(length) = candidates.find_map(|word| match_length(&text[at..], word)) else {
                at += length;
                continue;
            };
            marked.extend([&text[written..at], &self.start_tag, &text[at..at + length], "</mark>"]);
            (written, at, self.marks) = (at + length, at + length, self.marks + 1);
        }
        chunk.set_str(marked + &text[written..at]);
        self.held = text[at..].to_owned();
    }
}
