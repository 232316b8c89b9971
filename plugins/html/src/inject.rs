//! Snippets of HTML, put at the elements that selectors match.

use std::borrow::Cow;

use lol_html::html_content::{ContentType, Element};
use lol_html::{ElementContentHandlers, Selector, Settings};
use selvedge_sdk::{Result, setting};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Snippet {
    selector: String,
    at: Place,
    html: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Place {
    Before,
    Prepend,
    Append,
    After,
}

pub struct Snippets(Vec<(Selector, Snippet)>);

impl Snippets {
    pub fn read() -> Result<Self> {
        let written: Vec<Snippet> = setting("inject")?.unwrap_or_default();
        // At these places each snippet goes in front of the one before, so they are added last to first.
        let (backwards, forwards): (Vec<_>, Vec<_>) =
            written.into_iter().partition(|snippet| matches!(snippet.at, Place::Prepend | Place::After));
        let parse = |snippet: Snippet| match snippet.selector.parse() {
            Ok(selector) => Ok((selector, snippet)),
            Err(why) => Err(format!("the setting `inject` has the selector {:?}: {why}", snippet.selector)),
        };
        Ok(Self(forwards.into_iter().chain(backwards.into_iter().rev()).map(parse).collect::<Result<_, _>>()?))
    }

    pub fn attach<'a>(&'a self, settings: Settings<'a, 'a>) -> Settings<'a, 'a> {
        self.0.iter().fold(settings, |settings, (selector, Snippet { at, html, .. })| {
            let handlers = ElementContentHandlers::default().element(move |element: &mut Element| {
                match at {
                    Place::Before => element.before(html, ContentType::Html),
                    Place::Prepend => element.prepend(html, ContentType::Html),
                    Place::Append => element.append(html, ContentType::Html),
                    Place::After => element.after(html, ContentType::Html),
                }
                Ok(())
            });
            settings.append_element_content_handler((Cow::Borrowed(selector), handlers))
        })
    }
}
