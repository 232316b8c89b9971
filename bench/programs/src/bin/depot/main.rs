//! `depot API TOKEN EDGE FOLDER ROWS` times tables, objects and search: in the bare libraries, through the API and from a plugin.
//!
//! Each figure is the median of calls made one after another. It prints a line for each operation, with milliseconds after tabs.

mod bare;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder};
use serde_json::json;

use crate::bare::Bare;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const VALUE_BYTES: usize = 100;
const SCAN: usize = 10_000;

fn key(number: usize) -> String {
    format!("k{number:08}")
}

/// Of 100 words, whose frequencies fall as in a language.
fn text(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    (0..100).map(|_| format!("w{} ", 50_000_f64.powf(random.f64()) as u32)).collect()
}

async fn median(mut call: impl AsyncFnMut() -> Result<()>) -> Result<Option<f64>> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < 7 || began.elapsed() < Duration::from_millis(700) {
        let start = Instant::now();
        call().await?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(Some(times[times.len() / 2].as_secs_f64() * 1000.0))
}

fn report(name: &str, times: [Option<f64>; 3]) {
    println!("{name}\t{}", times.map(|time| time.map(|time| time.to_string()).unwrap_or_default()).join("\t"));
}

struct Product {
    client: reqwest::Client,
    api: String,
    token: String,
    edge: String,
}

impl Product {
    fn api(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/v1/{path}", self.api)).bearer_auth(&self.token)
    }

    /// Reads the answer, which must have at least so many bytes.
    async fn drain(request: RequestBuilder, least: usize) -> Result<()> {
        let (mut response, mut length) = (request.send().await?.error_for_status()?, 0);
        while let Some(piece) = response.chunk().await? {
            length += piece.len();
        }
        ensure!(length >= least, "an answer has only {length} bytes");
        Ok(())
    }

    /// A POST is never cached.
    async fn plugin(&self, query: &str, body: Bytes, expected: &str) -> Result<()> {
        let request = self.client.post(format!("http://{}/?{query}", self.edge)).header("host", "www.example.test");
        let answer = request.body(body).send().await?.error_for_status()?.text().await?;
        ensure!(answer.starts_with(expected) && !answer.starts_with("error"), "{query}: {answer}");
        Ok(())
    }

    async fn write(&self, table: &str, rows: impl Iterator<Item = (String, String)>) -> Result<()> {
        let changes: Vec<_> =
            rows.map(|(key, value)| format!(r#"{{"key":"{key}","set":{{"v":"{value}"}}}}"#)).collect();
        Self::drain(
            self.api(Method::POST, &format!("tables/{table}/changes")).body(format!("[{}]", changes.join(","))),
            1,
        )
        .await
    }
}

async fn tables(bare: &Bare, product: &Product, rows: usize) -> Result<()> {
    let (value, any) = ("w".repeat(VALUE_BYTES), || key(fastrand::usize(..rows)));
    for first in (0..rows).step_by(5000) {
        bare.write((first..first + 5000).map(key), &value).await?;
        product.write("t", (first..first + 5000).map(|number| (key(number), value.clone()))).await?;
    }
    let plugin = async |query: String, expected: usize| {
        median(async || product.plugin(&query, Bytes::new(), &expected.to_string()).await).await
    };
    for count in [1, 1000] {
        let one = async || {
            Product::drain(product.api(Method::GET, &format!("tables/t/row?key={}", any())), VALUE_BYTES).await
        };
        let api = if count == 1 { median(one).await? } else { None };
        let library = median(async || bare.read((0..count).map(|_| any())).await).await?;
        report(
            &format!("read {count}"),
            [library, api, plugin(format!("do=get-many&in=t&key={rows}&n={count}"), count).await?],
        );
    }
    let page = async || {
        Product::drain(
            product.api(Method::GET, &format!("tables/t/rows?prefix=k0001&limit={SCAN}")),
            SCAN * VALUE_BYTES,
        )
        .await
    };
    let library = median(async || bare.scan("k0001", SCAN).await).await?;
    report(
        &format!("scan {SCAN}"),
        [library, median(page).await?, plugin(format!("do=scan&in=t&key=k0001&n={SCAN}"), SCAN).await?],
    );
    for count in [1, 1000] {
        let library = median(async || bare.write((0..count).map(|_| any()), &value).await).await?;
        let api = median(async || product.write("t", (0..count).map(|_| (any(), value.clone()))).await).await?;
        let plugin = plugin(format!("do=set-many&in=t&key={rows}&n={count}"), count).await?;
        report(&format!("write {count}"), [library, api, plugin]);
        // The product reads each row that it changes, for its versions, its lifetimes and the quota.
        let change = async || {
            let keys: Vec<_> = (0..count).map(|_| any()).collect();
            bare.read(keys.iter().cloned()).await?;
            bare.write(keys.into_iter(), &value).await
        };
        report(&format!("change {count}"), [median(change).await?, api, plugin]);
    }
    Ok(())
}

async fn objects(bare: &Bare, product: &Product, size: usize) -> Result<()> {
    let mut content = vec![0; size];
    fastrand::fill(&mut content);
    // Equal chunks are stored once, so each upload differs in all of them. It is made before the clock starts.
    let mut fresh = || {
        content.chunks_mut(1 << 20).for_each(|part| fastrand::fill(&mut part[..8]));
        Bytes::from(content.clone())
    };
    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for (round, way) in (0..7).flat_map(|round| (0..3).map(move |way| (round, way))) {
        let (content, start) = (fresh(), Instant::now());
        match way {
            0 => bare.put(content).await?,
            1 => Product::drain(product.api(Method::PUT, "buckets/b/objects/o").body(content), 1).await?,
            _ => product.plugin(&format!("do=create&in=b&key=p{round}"), content, "application").await?,
        }
        times[way].push(start.elapsed().as_secs_f64() * 1000.0);
    }
    report(&format!("put {size}"), times.map(|mut times| Some(*times.select_nth_unstable_by(3, f64::total_cmp).1)));
    let api = median(async || Product::drain(product.api(Method::GET, "buckets/b/objects/o"), size).await).await?;
    let plugin = median(async || product.plugin("do=size&in=b&key=o", Bytes::new(), &size.to_string()).await).await?;
    report(&format!("get {size}"), [median(async || bare.get(size).await).await?, api, plugin]);
    Ok(())
}

async fn search(bare: &Bare, product: &Product, documents: usize) -> Result<()> {
    let index = bare.index((0..documents).map(|number| (key(number), text(number))))?;
    for first in (0..documents).step_by(5000) {
        product.write("d", (first..first + 5000).map(|number| (key(number), text(number)))).await?;
    }
    let shown =
        async || anyhow::Ok(product.api(Method::GET, "indexes/i").send().await?.json::<serde_json::Value>().await?);
    while shown().await?["parts"][0]["usage"]["count"] != documents {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    // Merges end meanwhile.
    tokio::time::sleep(Duration::from_secs(2)).await;
    for (name, words) in [("search rare", "w700"), ("search common", "w1 w2")] {
        let api = async || {
            Product::drain(product.api(Method::POST, "indexes/i/searches").json(&json!({ "text": words })), 1000).await
        };
        let plugin = async || product.plugin(&format!("do=search&in=i&key={words}"), Bytes::new(), "k").await;
        report(name, [median(async || index.search(words)).await?, median(api).await?, median(plugin).await?]);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let Ok([_, api, token, edge, folder, rows]) = <[String; 6]>::try_from(std::env::args().collect::<Vec<_>>()) else {
        anyhow::bail!("give API TOKEN EDGE FOLDER ROWS");
    };
    let (bare, rows): (_, usize) = (Bare::open(folder.into()).await?, rows.parse()?);
    let product = Product { client: reqwest::Client::builder().no_proxy().build()?, api, token, edge };
    tables(&bare, &product, rows).await?;
    objects(&bare, &product, rows * 80).await?;
    search(&bare, &product, rows / 2).await
}
