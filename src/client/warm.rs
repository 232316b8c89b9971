//! `selvedge warm`, and reading lists and sitemaps for it.

use std::collections::{BTreeSet, VecDeque};
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use selvedge_model::api::{WarmRequest, Warmed};

use super::Client;
use super::output::{count, progress};
use crate::arguments::WarmArguments;
use crate::diagnostic::{read_at_most, say};

/// What the sitemap protocol allows.
const MAX_BYTES: u64 = 50 << 20;
const MAX_SITEMAPS: usize = 50_000;

async fn read(source: &str) -> Result<String> {
    let mut bytes = Vec::new();
    if source.contains("://") {
        let client = reqwest::Client::builder().timeout(Duration::from_secs(120)).build()?;
        let mut response = client.get(source).send().await?.error_for_status()?;
        while let Some(piece) = response.chunk().await?.filter(|_| bytes.len() as u64 <= MAX_BYTES) {
            bytes.extend(piece);
        }
    } else {
        bytes = read_at_most(source.as_ref(), MAX_BYTES)?;
    }
    if bytes.starts_with(b"\x1f\x8b") {
        flate2::read::MultiGzDecoder::new(std::mem::take(&mut bytes).as_slice())
            .take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)?;
    }
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it has over 50 MiB");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).context("it is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

/// What it lists, and whether those are further sitemaps.
fn entries(text: &str) -> Result<(Vec<String>, bool)> {
    if !text.starts_with('<') {
        let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        return Ok((lines.map(str::to_owned).collect(), false));
    }
    let document = roxmltree::Document::parse(text)?;
    let is_index = match document.root_element().tag_name().name() {
        "urlset" => false,
        "sitemapindex" => true,
        _ => bail!("it is no sitemap"),
    };
    let places = document
        .root_element()
        .children()
        .flat_map(|entry| entry.children())
        .filter(|node| node.tag_name().name() == "loc");
    Ok((places.filter_map(|node| Some(node.text()?.trim().to_owned())).collect(), is_index))
}

impl Client {
    pub(super) async fn warm(&self, WarmArguments { site, mut urls, from, pop }: WarmArguments) -> Result<()> {
        let (mut sources, mut seen) = (VecDeque::from(from), BTreeSet::new());
        while let Some(source) = sources.pop_front() {
            ensure!(seen.len() < MAX_SITEMAPS, "there are over 50,000 sitemaps");
            if seen.insert(source.clone()) {
                let (listed, is_index) = read(&source)
                    .await
                    .and_then(|text| entries(&text))
                    .with_context(|| format!("cannot use {source}"))?;
                ensure!(
                    !is_index || listed.iter().all(|url| url.starts_with("http") && url.contains("://")),
                    "{source} lists a sitemap that is no URL"
                );
                if is_index { sources.extend(listed) } else { urls.extend(listed) }
            }
        }
        urls.retain(|url| seen.insert(format!(" {url}")));
        ensure!(!urls.is_empty(), "there is no URL to warm");
        let (bar, mut all) = (
            progress("Warming".to_owned(), urls.len() as u64, "{prefix} {bar:20} {pos}/{len} ({elapsed})"),
            Vec::<Warmed>::new(),
        );
        for batch in urls.chunks(32) {
            let call = self.api.call(Method::POST, format_args!("sites/{site}/warmings"));
            all.extend(
                call.json(&WarmRequest { urls: batch.to_vec(), pops: pop.clone() })?.send::<Vec<Warmed>>().await?,
            );
            bar.inc(batch.len() as u64);
        }
        drop(bar);
        let failures: Vec<_> =
            all.iter().filter_map(|it| Some(format!("{} in {}: {}.", it.url, it.pop, it.problem.as_ref()?))).collect();
        self.out.show(&all, || {
            failures.iter().for_each(say);
            let (pops, bytes) =
                (all.iter().map(|it| &it.pop).collect::<BTreeSet<_>>().len(), all.iter().map(|it| it.bytes).sum());
            say(format!(
                "Asked for {} in {}, and read {}.",
                count(urls.len(), "URL"),
                count(pops, "PoP"),
                indicatif::HumanBytes(bytes)
            ));
        })?;
        ensure!(!all.is_empty(), "no edge is serving");
        ensure!(failures.is_empty(), "{} of {} are not cached", failures.len(), all.len());
        Ok(())
    }
}
