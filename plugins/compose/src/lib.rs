//! Edge-side includes. The page is sent only once it is whole: that lets a failure have a status of its own, and lets
//! the host tie the page's lifetime and purges to those of every fragment.

mod address;
mod fragments;
mod markup;
mod settings;

use selvedge_sdk::http::{StatusCode, Uri};
use selvedge_sdk::{Pipe, Response, Result, count, transform};

use crate::fragments::Fragments;
use crate::markup::Piece;
use crate::settings::Settings;

transform!(compose);

fn is_page(response: &Response) -> bool {
    let kind = response.header("content-type").and_then(|line| Some(line.to_str().ok()?.to_ascii_lowercase()));
    let kind = kind.as_deref().and_then(|line| line.split(';').next()).unwrap_or_default().trim();
    // An error page has the site's header and footer too.
    let is_whole = response.status() == StatusCode::OK || response.status().as_u16() >= 400;
    is_whole && matches!(kind, "text/html" | "application/xhtml+xml")
}

fn compose(url: &Uri, response: &mut Response, body: &mut Pipe) -> Result<()> {
    if !is_page(response) {
        body.pass();
        return Ok(());
    }
    let settings = Settings::read()?;
    let too_large = || format!("the page has more than the {} KiB of `max_page_kb`", settings.max_page >> 10);
    let mut page = Vec::new();
    while let Some(chunk) = body.chunk() {
        if page.len() + chunk.len() > settings.max_page {
            return Err(too_large().into());
        }
        page.extend(chunk);
    }

    let pieces = markup::parse(&page)?;
    let includes: Vec<_> = pieces.iter().filter_map(Piece::include).collect();
    let fragments = Fragments::fetch(url, &settings, &includes);
    let mut output = Vec::with_capacity(page.len());
    for piece in &pieces {
        let bytes = match piece {
            Piece::Text(text) => text,
            Piece::Include(include) => fragments.content(include)?,
        };
        if output.len() + bytes.len() > settings.max_page {
            return Err(too_large().into());
        }
        output.extend_from_slice(bytes);
    }

    if includes.iter().any(|include| fragments.falls_short(include)) {
        count("compose.incomplete", 1);
        response.set_header("cache-control", "no-store")?;
        ["cdn-cache-control", "surrogate-control", "expires"].iter().try_for_each(|it| response.remove_header(it))?;
    }
    body.send(output);
    Ok(())
}
