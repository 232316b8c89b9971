//! `selvedge dev`: the production roles in one process, with a demo site or one that is being worked on.

mod demo;
mod watch;

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use selvedge_model::Role;
use selvedge_model::values::Network;
use selvedge_plugin_host::Backtraces;

pub use self::demo::DEMO_ORIGIN;
use self::demo::{site_path, start_origin};
use self::watch::Watch;
use crate::arguments::{DEV_DIR, DevArguments};
use crate::client::{Api, SiteFile};
use crate::credentials::Credentials;
use crate::diagnostic::{TextFile, word};
use crate::node::{self, ServeArguments};

const PORT_OFFSET: u16 = 8000;
const METRICS_PORT: u16 = 8092;

pub async fn run(arguments: DevArguments) -> Result<()> {
    let DevArguments { no_demo, site, geoip, listen, dir } = arguments;
    site.as_deref().map(TextFile::read).transpose()?;
    let loopback = ["127.0.0.0/8", "::1/128"].into_iter().filter_map(|range| range.parse().ok());
    let only_wildcards = listen.iter().all(IpAddr::is_unspecified);
    let serve = ServeArguments {
        roles: Role::ALL.into(),
        allow_private: loopback.chain(listen.iter().map(|&address| Network(address.into()))).collect(),
        public: listen.iter().filter(|_| only_wildcards).map(|&wildcard| node::reachable(wildcard)).collect(),
        metrics: Some(node::reachable(listen[0]))
            .filter(IpAddr::is_loopback)
            .map(|address| (address, METRICS_PORT).into()),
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
        let portal = format!(
            "\nOpen the portal with this link, which works once. `selvedge portal` makes another.\n\n  {}\n",
            api.sign_in_link().await?
        );
        let Some(site) = site else {
            let demo = if no_demo { None } else { demo::start(&dir, address, &api).await? };
            return Ok(welcome(&dir, address, credentials, demo.as_ref()) + &portal);
        };
        let (mut watch, file) = (Watch::new(site.clone(), api), word(&site));
        let first =
            watch.catch_up().await.map(|site| format!("\nTry it:\n\n  {}\n", curl(&site, address, credentials)));
        tokio::spawn(watch.run());
        let watching =
            format!("\nSaving {file} or a plugin's source deploys it again. Plugins' logs and traps show here.\n");
        Ok(welcome(&dir, address, credentials, None) + &first.unwrap_or_default() + &portal + &watching)
    })
    .await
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
    let public = word(&dir.join("demo/public"));
    let pages = format!(
        "
The demo's pages, pictures and search are at http://demo.localhost:{http}/ if it listens on 127.0.0.1. Edit them, then:

  {selvedge} sync {public} demo
"
    );
    text + &format!(
        "
Ask DNS for an edge:

  dig @{address} -p {dns} {host}{kind} +short

Fetch from the demo's origin. x-plugin comes from a Wasm plugin, and the second time cache-status says hit:

  {curl}origin

Get a new copy from the origin:

  {selvedge} purge {name} --all

Edit the site file, then make it live:

  {selvedge} deploy {site}
{}",
        if dir.join("demo/public").exists() { &pages } else { "" }
    )
}
