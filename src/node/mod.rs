//! Wires a node's roles together, starts them in order, and stops them on a signal.

mod control;
mod flags;
mod link;
mod plan;
mod roles;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use selvedge_control_plane::ControlPlane;
use selvedge_edge::Ports;
use selvedge_link::calls::SILENCE;
use selvedge_link::{Follower, Identity, LastGood, LinkTls, Objects, Peers, Removed, storage};
use selvedge_model::{API_PORT, LINK_PORT, Name, Node, Role};
use selvedge_monitor::{Metrics, Monitor};
use selvedge_net::{BindError, Drain, Geo, Listener, Workers};
use selvedge_origin_shield::Tiers;
use selvedge_plugin_host::Host;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use self::flags::ServeArguments;
use self::link::Link;
pub use self::plan::{Plan, reachable};
use crate::credentials::Credentials;
use crate::diagnostic::say;

/// How long requests have to finish after a signal.
const DRAIN_LIMIT: Duration = Duration::from_secs(30);

/// Runs until a signal. On a control node, `when_serving` runs before `admin.env` is written, and what it returns is
/// printed after.
pub async fn run(mut plan: Plan, when_serving: impl AsyncFnOnce(&Credentials) -> Result<String>) -> Result<()> {
    // Libraries tell of things that we report in our own words, and a log that cannot be written must stop nothing.
    let ours = Targets::new().with_target("selvedge", Level::INFO);
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        .with(ours)
        .init();
    raise_file_limit();
    let outcome = serve(&mut plan, when_serving).await;
    if outcome.as_ref().is_err_and(anyhow::Error::is::<Removed>) {
        LastGood::erase(&plan.dir)?;
    }
    outcome
}

async fn serve(plan: &mut Plan, when_serving: impl AsyncFnOnce(&Credentials) -> Result<String>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let drain = Drain::default();
    let mut node = tokio::select! {
        started = start(plan, &drain, when_serving) => started?,
        () = stop() => return Ok(()),
    };
    let outcome = tokio::select! {
        () = stop() => Ok(()),
        // A node that went on without it would serve purged content for ever.
        ended = &mut node.follower => Err(ended.context("the node has stopped following the control plane")?.into()),
    };
    tracing::info!("finishing the requests in progress; another signal stops at once");
    node.peers.own.send_replace(None);
    let finish = async {
        tokio::time::sleep(if outcome.is_ok() { plan.drain_delay } else { Duration::ZERO }).await;
        _ = tokio::time::timeout(DRAIN_LIMIT, drain.run()).await;
        node.monitor.finish(&node.way).await;
        if let Some(tiers) = &node.tiers {
            tiers.cache.close().await;
        }
        if let Some(control) = &node.control {
            _ = tokio::time::timeout(SILENCE, control.write_transfer(true)).await;
        }
    };
    tokio::select! { () = finish => {}, () = stop() => {} }
    outcome
}

struct Running {
    monitor: Arc<Monitor>,
    way: Arc<selvedge_link::Control>,
    follower: JoinHandle<Removed>,
    peers: Arc<Peers>,
    tiers: Option<Arc<Tiers>>,
    control: Option<Arc<ControlPlane>>,
}

/// The usual soft limit of 1,024 would be the limit on connections. macOS refuses an unlimited one.
fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}

/// All ports are taken first, so that a node that cannot have one spends no join token.
struct Sockets {
    metrics: Option<Listener>,
    link: Vec<Listener>,
    api: Vec<Listener>,
    edge: Vec<selvedge_edge::Listeners>,
    dns: Vec<selvedge_dns::Sockets>,
}

fn ports(plan: &Plan) -> Ports {
    Ports { http: 80 + plan.port_offset, https: 443 + plan.port_offset }
}

impl Sockets {
    fn bind(plan: &Plan) -> Result<Self, BindError> {
        let of = |role| plan.listen.iter().copied().filter(move |_| plan.roles.has(role));
        let dns = |address| selvedge_dns::Sockets::bind(address, plan.port_offset);
        Ok(Self {
            edge: of(Role::Edge)
                .map(|address| selvedge_edge::Listeners::bind(address, ports(plan)))
                .collect::<Result<_, _>>()?,
            metrics: plan.metrics.map(|address| Listener::bind("metrics", address)).transpose()?,
            dns: of(Role::Dns).map(dns).collect::<Result<_, _>>()?,
            api: of(Role::Control)
                .map(|address| Listener::bind("the API", (address, API_PORT).into()))
                .collect::<Result<_, _>>()?,
            link: plan
                .listen
                .iter()
                .map(|&address| Listener::bind("other nodes", (address, LINK_PORT).into()))
                .collect::<Result<_, _>>()?,
        })
    }
}

async fn start(
    plan: &mut Plan,
    drain: &Drain,
    when_serving: impl AsyncFnOnce(&Credentials) -> Result<String>,
) -> Result<Running> {
    let sockets = Sockets::bind(plan)?;
    storage::create_dir(&plan.dir)?;
    let open_geo = |path: &PathBuf| Geo::open(path).with_context(|| format!("cannot use --geoip {}", path.display()));
    let geo = Arc::new(plan.geoip.as_ref().map(open_geo).transpose()?.unwrap_or_default());
    let (disk, known) = (LastGood::open(&plan.dir)?, Identity::load(&plan.dir)?);
    let mut me = plan.node(name(plan, known.as_ref())?);
    plan.adopt(disk.settings_of(&me.name)?);
    let mut objects = None;
    if plan.roles.has(Role::Store) {
        let opened = objects.insert(Objects::open(&plan.dir, plan.storage.object_store.as_ref()).await?);
        me.home = Some(selvedge_storage::home(opened).await?);
    }
    let (workers, plugins) = (Workers::start(plan.workers)?, Host::new(plan.dir.join("compiled"), plan.backtraces));
    let (identity, tls, control) = identify(plan, &me, known, &plugins, drain).await?;
    let (peers, has) = (Peers::new(me.clone(), tls.clone()), |role| plan.roles.has(role));
    let bare = Link {
        peers: peers.clone(),
        tls,
        plugins,
        control: control.clone(),
        tiers: None,
        edge: None,
        dns: None,
        store: None,
        drain: drain.clone(),
    };
    let (link, monitor, roles) = roles::assemble(plan, bare, geo, objects).await?;
    link.edge.as_ref().inspect(|edge| edge.listen_for_tcp_on(&plan.listen, &workers, drain));
    sockets.link.into_iter().try_for_each(|listener| link.serve(listener, &workers, drain))?;
    if let Some(listener) = sockets.metrics {
        // It goes on answering while the node drains.
        let metrics = Metrics(monitor.clone());
        listener.accept(&Workers::here(), &Drain::default(), move |stream, _, drain| {
            selvedge_net::serve(stream, drain, metrics.clone())
        })?;
    }
    let follower = Follower::start(&plan.dir, disk, identity, link.tls.clone(), peers.clone(), roles).await?;
    if let Some(edge) = &link.edge {
        edge.serve(sockets.edge, &workers, drain)?;
    }
    if let Some(dns) = &link.dns {
        sockets.dns.into_iter().try_for_each(|sockets| sockets.serve(dns, &workers, drain))?;
    }
    let way = follower.control();
    monitor.start(way.clone());
    let follower = tokio::spawn(follower.run());
    tracing::info!("node {} is serving as {}", me.name, me.roles);

    if let Some(control) = &control {
        control.until_serving().await?;
        let credentials = control::serve_api(plan, control, sockets.api, drain).await?;
        let welcome = when_serving(&credentials).await?;
        credentials.write(&plan.dir)?;
        tokio::spawn(control::keep_credentials(control.clone(), credentials, plan.dir.clone()));
        for &address in plan.listen.iter().filter(|_| !has(Role::Edge)) {
            tokio::spawn(control::answer_challenges(
                control.clone(),
                (address, ports(plan).http).into(),
                drain.clone(),
            ));
        }
        if !welcome.is_empty() {
            say(welcome);
        }
    }
    Ok(Running { follower, peers, monitor, way, tiers: link.tiers.clone(), control })
}

/// Also sees that the folder is this node's.
fn name(plan: &Plan, known: Option<&Identity>) -> Result<Name> {
    let (holder, is_control) = (known.map(Identity::holder).transpose()?, plan.roles.has(Role::Control));
    if let Some(holder) = &holder {
        let (dir, name, roles) = (plan.dir.display(), &holder.name, &holder.roles);
        ensure!(
            plan.name.as_ref().is_none_or(|wanted| wanted == name),
            "{dir} belongs to the node {name}, so pass that --name or another --dir"
        );
        ensure!(
            is_control == roles.has(Role::Control) && (is_control || roles.include(&plan.roles)),
            "{dir} belongs to a node with the roles {roles}, so pass another --dir to start one as {}",
            plan.roles
        );
    }
    holder.map_or_else(|| plan.name_or_default(), |holder| Ok(holder.name))
}

/// A control node signs its own certificate. Any other has one already, or joins to get one.
async fn identify(
    plan: &Plan,
    me: &Node,
    known: Option<Identity>,
    plugins: &Arc<Host>,
    drain: &Drain,
) -> Result<(Identity, LinkTls, Option<Arc<ControlPlane>>)> {
    if plan.roles.has(Role::Control) {
        let control = control::open(plan, &me.name, known.as_ref(), plugins, drain).await?;
        let (identity, tls) = control.enter(known, me, plan.local_address()).await?;
        return identity.save(&plan.dir).map(|()| (identity, tls, Some(control)));
    }
    let identity = match known {
        Some(identity) => identity.with_controls_of(plan.join_token().ok(), &plan.dir)?,
        None => selvedge_link::join(&plan.dir, &plan.join_token()?, me.name.clone(), plan.roles.clone()).await?,
    };
    LinkTls::new(&identity).map(|tls| (identity, tls, None))
}
