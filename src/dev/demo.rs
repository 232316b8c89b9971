//! The demo: a site in a bucket, with resized images and search, and a small origin.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use include_dir::{Dir, include_dir};
use selvedge_link::storage;
use selvedge_model::Name;
use selvedge_model::data::{DatasetStatus, IndexSpec, Kind};
use selvedge_net::{Drain, Interim, Listener, Request, Response, Service, Workers};

use crate::arguments::SyncArguments;
use crate::client::{Api, SiteFile};
use crate::diagnostic;

pub const DEMO_ORIGIN: u16 = 8070;
const SITE: &str = include_str!("demo/site.toml");
static PUBLIC: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/dev/demo/public");
static PLUGINS: Dir = include_dir!("$CARGO_MANIFEST_DIR/plugins/prebuilt");

/// Says which copy of its page it is sending, so that hits and purges show.
#[derive(Clone, Default)]
struct DemoOrigin(Arc<AtomicU64>);

impl Service for DemoOrigin {
    async fn respond(&self, _: Request, _: &Interim) -> Response {
        let copy = self.0.fetch_add(1, Relaxed) + 1;
        let mut response = Response::new(format!("Hello from the demo origin. This is copy {copy}.\n").into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("max-age=3600"));
        response
    }
}

pub fn site_path(dir: &Path) -> PathBuf {
    dir.join("demo").join("site.toml")
}

pub fn start_origin(address: IpAddr) -> Result<()> {
    let origin = DemoOrigin::default();
    let serve = move |stream, _, drain| selvedge_net::serve(stream, drain, origin.clone());
    Ok(Listener::bind("the demo origin", (address, DEMO_ORIGIN).into())?.accept(
        &Workers::here(),
        &Drain::default(),
        serve,
    )?)
}

/// A site file from an earlier run is kept with its edits. If they have broken it, the rest still starts.
pub async fn start(dir: &Path, address: IpAddr, api: &Api) -> Result<Option<SiteFile>> {
    let (folder, site) = (dir.join("demo"), site_path(dir));
    storage::create_dir(&folder)?;
    let text =
        |path: &Path| Ok::<_, anyhow::Error>(storage::read(path)?.and_then(|bytes| String::from_utf8(bytes).ok()));
    let (now, record) = (SocketAddr::from((address, DEMO_ORIGIN)).to_string(), folder.join(".origin"));
    match (text(&site)?, text(&record)?) {
        (Some(edited), Some(before)) if before != now => storage::write(&site, edited.replace(&before, &now))?,
        _ if !site.exists() => storage::write(&site, SITE.replace("ORIGIN", &now))?,
        _ => {}
    }
    storage::write(&record, now)?;
    for plugin in PLUGINS.files().filter(|plugin| !folder.join(plugin.path()).exists()) {
        storage::write(&folder.join(plugin.path()), plugin.contents())?;
    }
    let deploying = async {
        let site = SiteFile::read(&site)?;
        tokio::try_join!(fill(folder.join("public"), &site, api), site.deploy(api))?;
        Ok(site)
    };
    Ok(deploying.await.inspect_err(diagnostic::print).ok())
}

/// Only once, so that what has been done to the bucket stays.
async fn fill(public: PathBuf, site: &SiteFile, api: &Api) -> Result<()> {
    let name: Name = "demo".parse()?;
    if !site.spec.bound().contains(&Kind::Index.named(&name)) || api.get::<DatasetStatus>("indexes/demo").await.is_ok()
    {
        return Ok(());
    } else if !public.exists() {
        storage::create_dir(&public)?;
        PUBLIC.extract(&public)?;
    }
    api.sync(&SyncArguments { dir: public, bucket: name.clone(), to: None, keep: true, hidden: false, dry_run: false })
        .await?;
    let index = IndexSpec { bucket: Some(name.clone()), language: Some("english".to_owned()), ..IndexSpec::default() };
    api.create_index(&name, &index).await.map(drop)
}
