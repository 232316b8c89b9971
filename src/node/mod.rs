//! Wires a node's roles together, starts them in order, and stops them on a signal.

mod link;
mod plan;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use selvedge_cache::{Cache, Sizes};
use selvedge_control_plane::{ControlPlane, Options};
use selvedge_dns::Dns;
use selvedge_edge::{Edge, Place, Ports};
use selvedge_link::{Control, Follower, Identity, LastGood, LinkTls, Peers, Subscriber, storage};
use selvedge_model::{API_PORT, LINK_PORT, Node, Role};
use selvedge_net::{Audience, BindError, Drain, Geo, Listener, Workers};
use selvedge_origin_shield::Tiers;
use selvedge_plugin_host::Host;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use tokio::task::JoinHandle;

use self::link::Link;
pub use self::plan::{Plan, ServeArguments, reachable};
use crate::credentials::Credentials;
use crate::diagnostic::say;

/// How long requests have to finish after a signal.
const DRAIN_LIMIT: Duration = Duration::from_secs(30);

/// Runs until a signal. On a control node, `when_serving` runs before `admin.env` is written, and what it returns is
/// printed after.
pub async fn run(plan: Plan, when_serving: impl AsyncFnOnce(&Credentials) -> Result<String>) -> Result<()> {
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
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let drain = Drain::default();
    let mut node = tokio::select! {
        started = start(&plan, &drain, when_serving) => started?,
        () = stop() => return Ok(()),
    };
    tokio::select! {
        () = stop() => {}
        // A node that went on without it would serve purged content for ever.
        ended = &mut node.follower => bail!("the node has stopped following the control plane: {ended:?}"),
    }
    tracing::info!("finishing the requests in progress; another signal stops at once");
    node.peers.own.send_replace(None);
    let finish = async {
        tokio::time::sleep(plan.drain_delay).await;
        _ = tokio::time::timeout(DRAIN_LIMIT, drain.run()).await;
        if let Some(tiers) = &node.tiers {
            tiers.cache.close().await;
        }
    };
    tokio::select! { () = finish => {}, () = stop() => {} }
    Ok(())
}

struct Running {
    follower: JoinHandle<()>,
    peers: Arc<Peers>,
    tiers: Option<Arc<Tiers>>,
}

/// The usual soft limit of 1,024 would be the limit on connections. macOS refuses an unlimited one.
fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}

/// All ports are taken first, so that a node that cannot have one spends no join token.
struct Sockets {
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
        let dns = |address| selvedge_dns::Sockets::bind((address, 53 + plan.port_offset).into());
        Ok(Self {
            edge: of(Role::Edge)
                .map(|address| selvedge_edge::Listeners::bind(address, ports(plan)))
                .collect::<Result<_, _>>()?,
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
    plan: &Plan,
    drain: &Drain,
    when_serving: impl AsyncFnOnce(&Credentials) -> Result<String>,
) -> Result<Running> {
    let sockets = Sockets::bind(plan)?;
    storage::create_dir(&plan.dir)?;
    let open_geo = |path: &PathBuf| Geo::open(path).with_context(|| format!("cannot use --geoip {}", path.display()));
    let geo = Arc::new(plan.geoip.as_ref().map(open_geo).transpose()?.unwrap_or_default());
    let (disk, workers) = (LastGood::open(&plan.dir)?, Workers::start(plan.workers)?);
    let plugins = Host::new(plan.dir.join("compiled"), plan.backtraces);
    let (identity, control) = identify(plan, &plugins, drain).await?;
    let me = Node {
        name: identity.holder()?.name,
        roles: plan.roles.clone(),
        pop: plan.pop.clone(),
        region: plan.region.clone(),
        weight: plan.weight,
        public: plan.public.clone(),
        link: plan.link,
        listen: plan.listen.clone(),
    };
    let tls = LinkTls::new(&identity)?;
    let peers = Peers::new(me.clone(), tls.clone());

    let has = |role| plan.roles.has(role);
    let mut tiers = None;
    if has(Role::Edge) || has(Role::Shield) {
        let disk = Some((plan.dir.join("cache"), plan.disk_bytes)).filter(|&(_, bytes)| bytes > 0);
        let cache = Cache::open(&me.name, Sizes { memory: plan.cache_bytes, disk }).await;
        tiers = Some(Tiers::new(cache, plan.name_servers.clone(), peers.clone(), tls.clone()));
    }
    let place = Place { pop: plan.pop.clone(), ports: ports(plan), geo };
    let edge = tiers.as_ref().filter(|_| has(Role::Edge)).map(|tiers| Edge::new(tiers.cache.clone(), plugins, place));
    let edge_role = edge.as_ref().zip(tiers.clone()).map(|(edge, tiers)| edge.subscriber(tiers));
    let dns = has(Role::Dns).then(|| Dns::new(peers.clone()));
    let roles = [subscribe(&tiers), edge_role, subscribe(&dns)].into_iter().flatten().collect();

    let link = Arc::new(Link { peers: peers.clone(), control: control.clone(), tiers: tiers.clone(), edge, dns });
    sockets.link.into_iter().try_for_each(|listener| link.serve(listener, &tls, &workers, drain))?;
    let follower = Follower::start(&plan.dir, disk, Control::new(tls, identity.controls), peers.clone(), roles).await?;
    if let Some(edge) = &link.edge {
        edge.serve(sockets.edge, &workers, drain)?;
    }
    if let Some(dns) = &link.dns {
        sockets.dns.into_iter().try_for_each(|sockets| sockets.serve(dns, &workers, drain))?;
    }
    let follower = tokio::spawn(follower.run());
    tracing::info!("node {} is serving as {}", me.name, me.roles);

    if let Some(control) = control {
        control.until_serving().await?;
        let credentials = serve_api(plan, &control, sockets.api, drain).await?;
        let welcome = when_serving(&credentials).await?;
        credentials.write(&plan.dir)?;
        if !welcome.is_empty() {
            say(welcome);
        }
    }
    Ok(Running { follower, peers, tiers })
}

fn subscribe(role: &Option<Arc<impl Subscriber + 'static>>) -> Option<Arc<dyn Subscriber>> {
    role.clone().map(|role| role as _)
}

/// A control node signs its own certificate. Any other has one already, or joins to get one.
async fn identify(plan: &Plan, plugins: &Arc<Host>, drain: &Drain) -> Result<(Identity, Option<Arc<ControlPlane>>)> {
    let (known, is_control) = (Identity::load(&plan.dir)?, plan.roles.has(Role::Control));
    let holder = known.as_ref().map(Identity::holder).transpose()?;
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
    let name = holder.map_or_else(|| plan.name_or_default(), |holder| Ok(holder.name))?;
    if !is_control {
        return match known {
            Some(identity) => Ok((identity.with_controls_of(plan.join_token().ok(), &plan.dir)?, None)),
            None => Ok((selvedge_link::join(&plan.dir, &plan.join_token()?, name, plan.roles.clone()).await?, None)),
        };
    }
    let options = Options {
        name,
        allow_private: plan.allow_private.clone(),
        trusted_proxies: plan.trusted_proxies.clone(),
        plugin_limits: plan.plugin_limits,
        master_key: plan.master_key.clone(),
        object_store: plan.object_store.clone(),
    };
    let control = ControlPlane::open(&plan.dir, &options, plugins.clone(), drain.clone()).await?;
    let identity = control.own_identity(known, plan.roles.clone(), (plan.local_address(), LINK_PORT).into())?;
    identity.save(&plan.dir)?;
    Ok((identity, Some(control)))
}

async fn serve_api(
    plan: &Plan,
    control: &Arc<ControlPlane>,
    listeners: Vec<Listener>,
    drain: &Drain,
) -> Result<Credentials> {
    let is_plain = |address: std::net::IpAddr| plan.plain_api && address.is_loopback();
    let names = plan.listen.iter().chain(&plan.public).copied().chain([plan.link.ip(), plan.local_address()]);
    let tls = control.api_tls(&names.filter(|address| !address.is_unspecified()).collect::<Vec<_>>())?;
    for (listener, &address) in listeners.into_iter().zip(&plan.listen) {
        let (api, tls) = (control.api(), Some(tls.clone()).filter(|_| !is_plain(address)));
        listener.accept(&Workers::here(), drain, move |stream, _, drain| {
            let (api, tls) = (api.clone(), tls.clone());
            async move {
                match tls {
                    Some(tls) => selvedge_net::serve_tls(stream, tls, Audience::Public, drain, |_| api).await,
                    None => selvedge_net::serve(stream, drain, api).await,
                }
            }
        })?;
    }
    let ca = plan.dir.join("ca.pem");
    storage::write(&ca, control.public_root())?;
    let scheme = if is_plain(plan.listen[0]) { "http" } else { "https" };
    let previous = Credentials::read(&plan.dir).ok().flatten().map(|previous| previous.token);
    Ok(Credentials {
        url: format!("{scheme}://{}", SocketAddr::from((plan.local_address(), API_PORT))).parse()?,
        token: control.operator_token(previous).await?,
        ca: Some(ca),
    })
}
