//! `selvedge plugin test`: sample requests through a real edge, with its cache, but with no network.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use selvedge_cache::{Cache, Sizes};
use selvedge_edge::{Edge, Place, Ports, Programs};
use selvedge_model::values::{MethodName, Secret};
use selvedge_model::{Fault, Name, PluginLimits, SiteVersion, toml_file};
use selvedge_net::Request;
use selvedge_plugin_host::{Backtraces, Host, Unfit};
use serde::Deserialize;
use url::{Position, Url};

use super::Project;
use super::expect::{Expect, Outcome};
use super::fixtures::{Fixture, Fixtures, Headers, MAX_BODY_BYTES, content, header_map};
use crate::arguments::DEV_DIR;
use crate::client::{SiteFile, count};
use crate::diagnostic::{TextFile, say};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    site: Option<PathBuf>,
    /// They take the place of the plugins' secrets of these names.
    #[serde(default)]
    secrets: BTreeMap<String, Secret>,
    #[serde(default)]
    fixtures: Vec<Fixture>,
    tests: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    name: Option<String>,
    url: String,
    method: Option<MethodName>,
    #[serde(default)]
    headers: Headers,
    body: Option<String>,
    body_file: Option<PathBuf>,
    from: Option<IpAddr>,
    #[serde(default)]
    expect: Expect,
}

/// The project's folder, and the files of tests.
fn find(path: &Path) -> Result<(PathBuf, Vec<PathBuf>)> {
    if !path.is_dir() {
        let folder = path.with_file_name("");
        let is_below =
            folder.canonicalize().or_else(|_| std::env::current_dir()).is_ok_and(|folder| folder.ends_with("tests"));
        return Ok((if is_below { folder.join("..") } else { folder }, vec![path.to_owned()]));
    }
    let more = std::fs::read_dir(path.join("tests")).into_iter().flatten().flatten().map(|entry| entry.path());
    let more: BTreeSet<_> = more.filter(|file| file.extension().is_some_and(|extension| extension == "toml")).collect();
    let files: Vec<_> = Some(path.join("tests.toml")).filter(|file| file.exists()).into_iter().chain(more).collect();
    ensure!(!files.is_empty(), "{} has no tests.toml, and no .toml files in tests/", path.display());
    Ok((path.to_owned(), files))
}

pub async fn run(path: &Path, build: bool) -> Result<()> {
    let (folder, files) = find(path)?;
    let (host, mut built) = (Host::new(folder.join(DEV_DIR).join("compiled"), Backtraces::Lines), BTreeSet::new());
    let (mut passed, mut failed) = (0, 0);
    for path in files {
        let file = TextFile::read(&path)?;
        let suite: Suite = toml_file::parse(&file.text).map_err(|error| file.error(error))?;
        let site = suite.site.as_ref().map_or_else(|| folder.join("site.toml"), |site| file.resolve(site));
        for project in SiteFile::named_files(&site).iter().filter(|_| build).filter_map(|path| Project::behind(path)) {
            if built.insert(project.folder.canonicalize()?) {
                project.build().await?;
            }
        }
        let stage = Stage::set(&file, SiteFile::read_for_tests(&site)?, suite.secrets, suite.fixtures, &host).await?;
        for (index, test) in suite.tests.iter().enumerate() {
            let fault = |error| file.fault(format!("/tests/{index}"), error);
            let whole = content(&file, test.expect.body.as_ref(), test.expect.body_file.as_ref()).map_err(fault)?;
            let outcome = stage.visit(&file, test).await.map_err(fault)?;
            let (faults, name) =
                (test.expect.faults(whole.as_ref(), &outcome), test.name.as_ref().unwrap_or(&test.url));
            if faults.is_empty() {
                passed += 1;
                say(format!("ok      {name}"));
                continue;
            }
            failed += 1;
            let log = outcome.log.iter().map(|line| format!("{} logged: {}", line.plugin, line.message));
            let lines: Vec<_> = [format!("FAILED  {name} ({})", file.place(&format!("/tests/{index}")))]
                .into_iter()
                .chain(faults)
                .chain(log)
                .collect();
            say(lines.join("\n").replace('\n', "\n        "));
        }
    }
    ensure!(passed + failed > 0, "there are no tests: add a [[tests]] table");
    ensure!(failed == 0, "{failed} of {} failed", count(passed + failed, "test"));
    say(format!("{} passed.", count(passed, "test")));
    Ok(())
}

/// One site on an edge of its own. The tests of a file share it, and so its cache.
struct Stage {
    edge: Arc<Edge>,
    fixtures: Arc<Fixtures>,
    site: SiteVersion,
    name: Name,
}

impl Stage {
    async fn set(
        file: &TextFile,
        mut site: SiteFile,
        secrets: BTreeMap<String, Secret>,
        fixtures: Vec<Fixture>,
        host: &Arc<Host>,
    ) -> Result<Self> {
        let is_known = |name: &&String| site.spec.plugins.values().any(|plugin| plugin.secrets.contains_key(*name));
        if let Some(name) = secrets.keys().find(|name| !is_known(name)) {
            return Err(file.fault(format!("/secrets/{name}"), anyhow!("no plugin of the site has a secret `{name}`")));
        }
        for (name, secret) in site.spec.plugins.values_mut().flat_map(|plugin| &mut plugin.secrets) {
            *secret = secrets.get(name).unwrap_or(secret).clone();
            ensure!(
                !secret.0.is_empty() || secrets.contains_key(name),
                "the secret `{name}` has no file: give it under [secrets] in {}",
                file.path.display()
            );
        }
        let (tenant, mut programs) = (Name::operator(), Programs::new());
        for (name, plugin) in &site.spec.plugins {
            let program = host.program::<Unfit>(&tenant, plugin.wasm, async { Ok(site.component(plugin.wasm)) }).await;
            let unfit =
                |why| Fault::at(format!("/plugins/{name}/wasm"), format!("plugin `{name}` cannot be used: {why}"));
            let program = program.map_err(|why| site.error(unfit(why)))?;
            program.check_use(&site.spec, name, plugin, &PluginLimits::MOST).map_err(|fault| site.error(fault))?;
            programs.insert(plugin.wasm, program);
        }
        let (name, fixtures): (Name, _) = ("test".parse()?, Arc::new(Fixtures::new(file, fixtures)?));
        let place = Place { pop: name.clone(), ports: Ports { http: 80, https: 443 }, geo: Arc::default() };
        let edge =
            Edge::new(Cache::open(&name, Sizes { memory: 1 << 30, disk: None }).await, None, host.clone(), place)?;
        let site = SiteVersion::first(tenant, 1, site.spec);
        edge.rehearse(site.clone(), &programs, &(fixtures.clone() as _))?;
        Ok(Self { edge, fixtures, site, name })
    }

    async fn visit(&self, file: &TextFile, test: &Test) -> Result<Outcome> {
        let base = Url::parse(&format!("https://{}", self.site.spec.a_host()))?;
        // A target goes as it is written, with any dots and odd characters that the test is about.
        let url = match test.url.starts_with('/') {
            true => format!("{}{}", &base[..Position::BeforePath], test.url),
            false => base.join(&test.url)?[..Position::AfterQuery].to_owned(),
        };
        let mut request =
            Request::new(content(file, test.body.as_ref(), test.body_file.as_ref())?.unwrap_or_default().into());
        *request.uri_mut() = url.parse().with_context(|| format!("{url:?} is not a valid URL"))?;
        *request.method_mut() = test.method.clone().map(|method| method.0).unwrap_or_default();
        *request.headers_mut() = header_map(&test.headers);

        let (plugins, id) = (&self.edge.plugins, self.site.id());
        plugins.forget_log(&id);
        let (head, body) =
            self.edge.visit(request, test.from.unwrap_or(Ipv4Addr::new(192, 0, 2, 1).into())).await.into_parts();
        let body = body.read(MAX_BODY_BYTES).await.ok();
        Ok(Outcome { head, body, log: plugins.activity(&id, &self.name).log, sent: self.fixtures.take_sent() })
    }
}
