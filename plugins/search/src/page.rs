//! The results as HTML.

use selvedge_sdk::config;
use selvedge_sdk::data::Results;

use crate::{Asked, MAX_OFFSET, Settings};

const STYLE: &str = "<style>body{font:1rem/1.5 system-ui,sans-serif;max-width:44rem;margin:2rem auto;padding:0 1rem}\
    input,button{font:inherit;padding:.3rem .6rem}ol{padding:0;list-style:none}li p{margin-top:0}nav a{margin-right:1rem}</style>";

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn link(asked: &Asked, attributes: &str, text: &str) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query
        .append_pair("q", &asked.text)
        .extend_pairs(&asked.filters)
        .extend_pairs((asked.page > 1).then(|| ("page", asked.page.to_string())));
    format!("<a{attributes} href=\"?{}\">{}</a> ", escaped(&query.finish()), escaped(text))
}

/// Each value leads to the results with it or, if it is chosen, without it.
fn facet(name: &str, results: &Results, asked: &Asked) -> String {
    let is_chosen = |value: &str| asked.filters.iter().any(|filter| filter.0 == name && filter.1 == value);
    let chosen = asked.filters.iter().filter(|filter| filter.0 == name).map(|filter| {
        let filters = asked.filters.iter().filter(|other| *other != filter).cloned().collect();
        link(&Asked { filters, page: 1, ..asked.clone() }, " aria-current=\"true\"", &format!("{} ×", filter.1))
    });
    let others = results.counts.iter().filter(|it| it.facet == name && !is_chosen(&it.value)).take(20).map(|it| {
        let filters = asked.filters.iter().cloned().chain([(name.to_owned(), it.value.clone())]).collect();
        link(&Asked { filters, page: 1, ..asked.clone() }, "", &format!("{} ({})", it.value, it.count))
    });
    let links: String = chosen.chain(others).collect();
    if links.is_empty() { links } else { format!("<nav aria-label=\"{0}\">{0}: {links}</nav>\n", escaped(name)) }
}

fn listing(results: &Results, asked: &Asked, settings: &Settings) -> String {
    let (plural, partial) =
        (if results.total == 1 { "" } else { "s" }, if results.quality < 1.0 { " Some may be missing." } else { "" });
    let mut html = format!("<p role=\"status\">{} result{plural}.{partial}</p>\n", results.total);
    html.extend(settings.facets.iter().map(|name| facet(name, results, asked)));
    html += "<ol>\n";
    for hit in &results.hits {
        let (url, title) =
            (escaped(&settings.url(&hit.key)), escaped(if hit.title.is_empty() { &hit.key } else { &hit.title }));
        html += &format!("<li><a href=\"{url}\">{title}</a><p>{}</p></li>\n", hit.snippet);
    }
    let (seen, turn) =
        (asked.page * settings.per_page, |page, how, text| link(&Asked { page, ..asked.clone() }, how, text));
    let before = (asked.page > 1).then(|| turn(asked.page - 1, " rel=\"prev\"", "Previous"));
    let after =
        (u64::from(seen) < results.total && seen <= MAX_OFFSET).then(|| turn(asked.page + 1, " rel=\"next\"", "Next"));
    html + &format!(
        "</ol>\n<nav aria-label=\"Pages\">{}{}</nav>\n",
        before.unwrap_or_default(),
        after.unwrap_or_default()
    )
}

pub fn render(results: Option<&Results>, asked: &Asked, settings: &Settings) -> String {
    let (title, text) = (escaped(&config("title").unwrap_or("Search".into())), escaped(&asked.text));
    let style = config("stylesheet")
        .map_or(STYLE.into(), |url| format!("<link rel=\"stylesheet\" href=\"{}\">", escaped(&url)));
    format!(
        "<!doctype html>\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
        <meta name=\"robots\" content=\"noindex\">\n<title>{title}</title>\n{style}\n<main>\n<h1>{title}</h1>\n\
        <form role=\"search\"><input type=\"search\" name=\"q\" value=\"{text}\" aria-label=\"Words\"> <button>Search</button></form>\n{}</main>\n",
        results.map(|results| listing(results, asked, settings)).unwrap_or_default()
    )
}
