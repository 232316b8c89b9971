//! Rewrites HTML as it streams by: changes links, injects snippets and highlights words.

mod charset;
mod highlight;
mod inject;
mod links;

use std::cell::RefCell;
use std::io::Read;

use lol_html::{HtmlRewriter, Settings};
use selvedge_sdk::http::{StatusCode, Uri};
use selvedge_sdk::{Pipe, Response, Result, only_settings, transform};

use crate::charset::Charset;
use crate::highlight::Highlighter;
use crate::inject::Snippets;
use crate::links::Links;

transform!(rewrite);

/// In lower case, and with all its lines.
fn header(response: &Response, name: &str) -> String {
    let headers = response.headers();
    let lines: Vec<_> = headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
    lines.join(",").to_ascii_lowercase()
}

fn may_rewrite(response: &Response, content_type: &str) -> bool {
    // An error page has links too.
    (response.status() == StatusCode::OK || response.status().as_u16() >= 400)
        && content_type.split(';').next().is_some_and(|kind| kind.trim() == "text/html")
        && !header(response, "cache-control").split(',').any(|directive| directive.trim() == "no-transform")
}

fn rewrite(url: &Uri, response: &mut Response, body: &mut Pipe) -> Result<()> {
    let content_type = header(response, "content-type");
    if !may_rewrite(response, &content_type) {
        body.pass();
        return Ok(());
    }
    only_settings(&["links", "inject", "highlight", "highlight_class"])?;
    let (links, snippets, highlighter) = (Links::read()?, Snippets::read()?, Highlighter::read(url)?);
    let mut start = Vec::new();
    body.take(charset::PRESCAN_BYTES).read_to_end(&mut start)?;
    let Some(charset) = Charset::find(&content_type, &start) else {
        body.send(start);
        body.pass();
        return Ok(());
    };
    if let Some(name) = charset.name_from_meta() {
        // A snippet may push the `<meta>` beyond where browsers look for it.
        response.set_header("content-type", format!("text/html; charset={name}"))?;
    }

    // Strict parsing would break a page off at markup that browsers put up with.
    let mut settings = snippets.attach(links.attach(charset.attach(Settings::new().with_strict(false))));
    if let Some(highlighter) = highlighter {
        settings = highlighter.attach(settings);
    }
    // The rewriter emits many small parts, and each write is a call to the host.
    let output = RefCell::new(Vec::new());
    let mut rewriter = HtmlRewriter::new(settings, |bytes: &[u8]| output.borrow_mut().extend_from_slice(bytes));
    rewriter.write(&start)?;
    while let Some(chunk) = body.chunk() {
        rewriter.write(&chunk)?;
        body.send(output.take());
    }
    rewriter.end()?;
    body.send(output.take());
    Ok(())
}
