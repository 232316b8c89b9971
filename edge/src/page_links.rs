//! The resources that a browser will fetch for a page without being asked.

use html5gum::{DefaultEmitter, Token, Tokenizer};
use url::Url;

/// In the page's order. `page` may end anywhere.
pub(crate) fn resources(page: &[u8], url: &Url) -> Vec<Url> {
    let (mut emitter, mut base, mut found) = (DefaultEmitter::default(), None, Vec::new());
    emitter.naively_switch_states(true);
    for Ok(token) in Tokenizer::new_with_emitter(page, emitter) {
        let Token::StartTag(tag) = token else { continue };
        let text = |name: &str| tag.attributes.get(name.as_bytes()).and_then(|value| str::from_utf8(value).ok());
        let is_needed = |kind: &str| {
            ["stylesheet", "preload", "modulepreload", "icon"].iter().any(|needed| kind.eq_ignore_ascii_case(needed))
        };
        let reference = match tag.name.as_slice() {
            b"base" if base.is_none() => {
                base = text("href").and_then(|href| url.join(href).ok());
                None
            }
            b"link" => {
                text("href").filter(|_| text("rel").is_some_and(|kinds| kinds.split_ascii_whitespace().any(is_needed)))
            }
            b"script" => text("src"),
            // Which of several sizes is wanted, or whether a lazy one is, only the browser knows.
            b"img" => text("src").filter(|_| {
                text("srcset").is_none() && !text("loading").is_some_and(|how| how.eq_ignore_ascii_case("lazy"))
            }),
            _ => None,
        };
        found.extend(
            reference
                .filter(|it| !it.trim().is_empty())
                .and_then(|reference| base.as_ref().unwrap_or(url).join(reference).ok()),
        );
    }
    found
}
