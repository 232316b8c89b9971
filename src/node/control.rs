//! The parts of a node that only one with the control role has: its place in the fleet, the API and `admin.env`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use selvedge_control_plane::state::Unavailable;
use selvedge_control_plane::{ControlPlane, Options};
use selvedge_link::{Identity, storage};
use selvedge_model::{API_PORT, Name};
use selvedge_net::{Audience, Drain, Listener, Workers};
use selvedge_plugin_host::Host;

use super::Plan;
use crate::credentials::{Authority, Credentials};

/// Waits for etcd. A node that has never reached it gives up soon, because its flags may be wrong.
pub async fn open(
    plan: &Plan,
    name: &Name,
    known: Option<&Identity>,
    plugins: &Arc<Host>,
    drain: &Drain,
) -> Result<Arc<ControlPlane>> {
    let mut tries = 0;
    loop {
        let options = Options {
            name: name.clone(),
            storage: plan.storage.clone(),
            flags: plan.flags.clone(),
            name_servers: plan.name_servers.clone(),
        };
        tries += 1;
        match ControlPlane::open(options, known, plugins.clone(), drain.clone()).await {
            Err(error) if error.is::<Unavailable>() && (known.is_some() || tries < 2) => {
                tracing::warn!("waiting, because {error}")
            }
            opened => return opened,
        }
    }
}

pub async fn serve_api(
    plan: &Plan,
    control: &Arc<ControlPlane>,
    listeners: Vec<Listener>,
    drain: &Drain,
) -> Result<Credentials> {
    let is_plain = |address: IpAddr| plan.plain_api && address.is_loopback();
    let names = plan.listen.iter().chain(&plan.public).copied().chain([plan.link.ip(), plan.local_address()]);
    let (tls, api) =
        (control.api_tls(&names.filter(|address| !address.is_unspecified()).collect::<Vec<_>>())?, control.api());
    for (listener, &address) in listeners.into_iter().zip(&plan.listen) {
        let (api, tls) = (api.clone(), Some(tls.clone()).filter(|_| !is_plain(address)));
        listener.accept(&Workers::here(), drain, move |stream, client, drain| {
            let (api, tls) = (api.for_client(client.ip(), tls.is_some()), tls.clone());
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
        url: format!("{scheme}://{}", SocketAddr::from((plan.local_address(), API_PORT))),
        fallback_urls: control.urls(false),
        token: control.operator_token(previous).await?,
        ca: Some(Authority::File(ca)),
    })
}

/// Writes `admin.env` anew whenever a control node comes or goes.
pub async fn keep_credentials(control: Arc<ControlPlane>, mut credentials: Credentials, dir: PathBuf) {
    loop {
        credentials.fallback_urls = control.other_urls(&credentials.fallback_urls).await;
        _ = credentials.write(&dir).inspect_err(|error| tracing::warn!("{error:#}"));
    }
}

/// For a node that is no edge. It takes the port only once the API has a public name for ACME to confirm.
pub async fn answer_challenges(control: Arc<ControlPlane>, address: SocketAddr, drain: Drain) {
    let challenges = control.challenges().await;
    loop {
        let challenges = challenges.clone();
        let serve = move |stream, _, drain| selvedge_net::serve(stream, drain, challenges.clone());
        let Err(error) = Listener::bind("ACME's challenges", address)
            .and_then(|listener| listener.accept(&Workers::here(), &drain, serve))
        else {
            return;
        };
        tracing::warn!("{error}");
        tokio::time::sleep(Duration::from_secs(600)).await;
    }
}
