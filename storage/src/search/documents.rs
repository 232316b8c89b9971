//! What is searched of a row or an object.

use html5gum::{DefaultEmitter, Token, Tokenizer};
use selvedge_model::data::{IndexSpec, ObjectInfo, Row};
use selvedge_store_client::wire::Document;

/// Of an object, only so much is read.
pub const MAX_BYTES: u64 = 1 << 20;
const MAX_TITLE_CHARACTERS: usize = 300;
const MAX_FACET_BYTES: usize = 256;
const UNSEEN: [&[u8]; 7] = [b"script", b"style", b"template", b"noscript", b"svg", b"nav", b"iframe"];
/// These do not part words.
const INLINE: &str = "a abbr b code em i kbd mark q s small span strong sub sup u wbr";

fn collapsed(text: &str) -> String {
    text.trim_start_matches('\u{feff}').split_whitespace().collect::<Vec<_>>().join(" ")
}

fn title(text: &str) -> String {
    collapsed(text).chars().take(MAX_TITLE_CHARACTERS).collect()
}

pub fn of_row(index: &IndexSpec, row: &Row) -> Document {
    let text = |column: &String| row.cells.get(column).map(|value| String::from_utf8_lossy(&value.0).into_owned());
    let facet = |column: &String| Some((column.clone(), text(column).filter(|value| value.len() <= MAX_FACET_BYTES)?));
    Document {
        title: title(&index.title.as_ref().and_then(text).unwrap_or_default()),
        text: index.text.iter().filter_map(text).collect::<Vec<_>>().join("\n"),
        facets: index.facets.iter().filter_map(facet).collect(),
    }
}

fn media_type(info: &ObjectInfo) -> String {
    info.content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn is_text(info: &ObjectInfo) -> bool {
    ["text/html", "application/xhtml+xml", "text/plain", "text/markdown", "text/x-markdown"]
        .contains(&&*media_type(info))
}

/// `None` for a page that asks robots not to index it.
pub fn of_object(info: &ObjectInfo, content: &[u8]) -> Option<Document> {
    let (kind, content) = (media_type(info), String::from_utf8_lossy(content));
    let first_line = || {
        content
            .lines()
            .map(|line| line.trim_start_matches(['\u{feff}', '#', ' ']))
            .find(|line| line.contains(char::is_alphanumeric))
    };
    let (own, text) = if kind.contains("html") {
        of_html(&content)?
    } else {
        (first_line().unwrap_or_default().to_owned(), content.to_string())
    };
    let folder = info.name.split_once('/').map(|(folder, _)| ("folder".to_owned(), folder.to_owned()));
    let facets = folder.into_iter().chain([("type".to_owned(), kind)]).collect();
    Some(Document {
        title: title(if own.trim().is_empty() { &info.name } else { &own }),
        text: collapsed(&text),
        facets,
    })
}

/// Its title, or else its first heading, and its text.
fn of_html(page: &str) -> Option<(String, String)> {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let ([mut title, mut heading, mut text], mut hidden, mut within) = (<[String; 3]>::default(), 0_usize, Vec::new());
    for Ok(token) in Tokenizer::new_with_emitter(page, emitter) {
        let (name, is_start) = match token {
            Token::String(piece) if hidden == 0 => {
                let piece = String::from_utf8_lossy(&piece);
                *if within == b"title" { &mut title } else { &mut text } += &piece;
                heading += if within == b"h1" { &piece } else { "" };
                continue;
            }
            Token::StartTag(tag) => {
                let has = |name: &[u8], word: &str| {
                    tag.attributes
                        .get(name)
                        .is_some_and(|it| String::from_utf8_lossy(it).to_ascii_lowercase().contains(word))
                };
                if *tag.name == b"meta" && has(b"name", "robots") && has(b"content", "noindex") {
                    return None;
                }
                (tag.name.0, !tag.self_closing)
            }
            Token::EndTag(tag) => (tag.name.0, false),
            _ => continue,
        };
        if UNSEEN.contains(&name.as_slice()) {
            hidden = if is_start { hidden + 1 } else { hidden.saturating_sub(1) };
        } else if !INLINE.split(' ').any(|inline| inline.as_bytes() == name) {
            text.push(' ');
            within = if is_start && (name != b"h1" || heading.is_empty()) { name } else { Vec::new() };
        }
    }
    Some((if title.trim().is_empty() { heading } else { title }, text))
}
