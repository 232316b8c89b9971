//! `selvedge dev`: the production roles in one process, with a demo origin and a site in front of it.

mod watch;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use selvedge_link::storage;
use selvedge_model::Role;
use selvedge_model::values::Network;
use selvedge_net::{Drain, Interim, Listener, Request, Response, Service, Workers};
use selvedge_plugin_host::Backtraces;

use self::watch::Watch;
use crate::arguments::{DEV_DIR, DevArguments};
use crate::client::{Api, SiteFile};
use crate::credentials::Credentials;
use crate::diagnostic::{self, TextFile, word};
use crate::node::{self, ServeArguments};

const PORT_OFFSET: u16 = 8000;
pub const DEMO_ORIGIN: u16 = 8070;
const SITE: &str = include_str!("demo.toml");
const STAMP: &[u8] = include_bytes!("../../plugins/prebuilt/stamp.wasm");

pub async fn run(arguments: DevArguments) -> Result<()> {
    let DevArguments { no_demo, site, geoip, listen, dir } = arguments;
    site.as_deref().map(TextFile::read).transpose()?;
    let loopback = ["127.0.0.0/8", "::1/128"].into_iter().filter_map(|range| range.parse().ok());
    let only_wildcards = listen.iter().all(IpAddr::is_unspecified);
    let serve = ServeArguments {
        roles: Role::ALL.into(),
        allow_private: loopback.chain(listen.iter().map(|&address| Network(address.into()))).collect(),
        public: listen.iter().filter(|_| only_wildcards).map(|&wildcard| node::reachable(wildcard)).collect(),
        listen,
        geoip,
        dir: Some(dir.clone()),
        name: Some("dev".parse()?),
        port_offset: Some(PORT_OFFSET),
        ..ServeArguments::default()
    };
    let plan = node::Plan { plain_api: true, backtraces: Backtraces::Lines, ..serve.into_plan()? };
    let address = plan.local_address();
    node::run(plan, async |credentials| {
        if !no_demo {
            start_origin(address)?;
        }
        let api = Api::new(credentials.clone(), None)?;
        let Some(site) = site else {
            let demo = if no_demo { None } else { start_demo(&dir, address, &api).await? };
            return Ok(welcome(&dir, address, credentials, demo.as_ref()));
        };
        let (mut watch, file) = (Watch::new(site.clone(), api), word(&site));
        let first =
            watch.catch_up().await.map(|site| format!("\nTry it:\n\n  {}\n", curl(&site, address, credentials)));
        tokio::spawn(watch.run());
        let watching =
            format!("\nSaving {file} or a plugin's source deploys it again. Plugins' logs and traps show here.\n");
        Ok(welcome(&dir, address, credentials, None) + &first.unwrap_or_default() + &watching)
    })
    .await
}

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

fn site_path(dir: &Path) -> PathBuf {
    dir.join("demo").join("site.toml")
}

fn start_origin(address: IpAddr) -> Result<()> {
    let origin = DemoOrigin::default();
    let serve = move |stream, _, drain| selvedge_net::serve(stream, drain, origin.clone());
    Ok(Listener::bind("the demo origin", (address, DEMO_ORIGIN).into())?.accept(
        &Workers::here(),
        &Drain::default(),
        serve,
    )?)
}

/// A site file from an earlier run is kept with its edits. If they have broken it, the rest still starts.
async fn start_demo(dir: &Path, address: IpAddr, api: &Api) -> Result<Option<SiteFile>> {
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
    if !folder.join("stamp.wasm").exists() {
        storage::write(&folder.join("stamp.wasm"), STAMP)?;
    }
    let deploying = async {
        let site = SiteFile::read(&site)?;
        site.deploy(api).await.map(|_| site)
    };
    Ok(deploying.await.inspect_err(diagnostic::print).ok())
}

fn first_host(site: &SiteFile) -> String {
    site.spec.a_host()
}

fn curl(site: &SiteFile, address: IpAddr, credentials: &Credentials) -> String {
    let (host, port, ca) = (first_host(site), 443 + PORT_OFFSET, word(credentials.ca_file()));
    let resolved =
        if address.is_ipv6() { format!("'{host}:{port}:[{address}]'") } else { format!("{host}:{port}:{address}") };
    format!("curl -i --cacert {ca} --resolve {resolved} https://{host}:{port}/")
}

fn welcome(dir: &Path, address: IpAddr, credentials: &Credentials, demo: Option<&SiteFile>) -> String {
    let [dns, http, https] = [53, 80, 443].map(|port| port + PORT_OFFSET);
    let mut text = format!(
        "\nSelvedge is running on {address}: DNS {dns}, HTTP {http}, HTTPS {https}. The API is at {}.\n",
        credentials.url
    );
    let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
    if std::path::absolute(DEV_DIR).ok().as_ref() != Some(&dir) {
        let admin = word(&dir.join("admin.env"));
        text +=
            &format!("\nLet client commands find it:\n\n  while read -r line; do export \"$line\"; done < {admin}\n");
    }
    let Some(demo) = demo else { return text };
    let (name, host, site) = (&demo.spec.name, first_host(demo), word(&site_path(&dir)));
    let selvedge = word(&std::env::current_exe().unwrap_or_else(|_| "selvedge".into()));
    let (kind, curl) = (if address.is_ipv6() { " AAAA" } else { "" }, curl(demo, address, credentials));
    text + &format!(
        "
Ask DNS for an edge:

  dig @{address} -p {dns} {host}{kind} +short

Fetch the demo site. x-plugin comes from a Wasm plugin, and the second time cache-status says hit:

  {curl}

Get a new copy from the origin:

  {selvedge} purge {name} --all

Edit the site file, then make it live:

  {selvedge} deploy {site}
"
    )
}
