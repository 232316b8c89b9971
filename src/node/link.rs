//! A node's link listener: it admits each call, and hands it to the role that answers it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use http::StatusCode;
use selvedge_control_plane::ControlPlane;
use selvedge_link::calls::Call;
use selvedge_link::{Caller, LinkTls};
use selvedge_net::{Audience, Drain, Listener, Refusal, Request, Response, Service, Workers};
use selvedge_origin_shield::Shield;

pub struct Link {
    pub control: Option<Arc<ControlPlane>>,
    pub shield: Option<Arc<Shield>>,
    pub serving: AtomicBool,
}

impl Link {
    /// On the serving threads, so that a probe finds out whether they are alive.
    pub fn serve(self: &Arc<Self>, listener: Listener, tls: &LinkTls, workers: &Workers, drain: &Drain) -> Result<()> {
        let (link, config) = (self.clone(), tls.server.clone());
        Ok(listener.accept(workers, drain, move |stream, _, drain| {
            let link = link.clone();
            selvedge_net::serve_tls(stream, config.clone(), Audience::Fleet, drain, |tls| Connection {
                link,
                caller: tls.peer_certificates().and_then(|chain| Caller::of(chain.first()?)),
            })
        })?)
    }
}

struct Connection {
    link: Arc<Link>,
    caller: Option<Caller>,
}

impl Service for Connection {
    async fn respond(&self, request: Request) -> Response {
        let (Link { control, shield, serving }, caller) = (&*self.link, self.caller.as_ref());
        let not_here = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "this node is not serving that").into();
        match (Call::admit(request.uri().path(), caller), control, shield) {
            (Err(refusal), ..) => refusal.into(),
            (Ok(Call::Health | Call::Fill), ..) if !serving.load(Relaxed) => not_here(),
            (Ok(Call::Health), ..) => Response::default(),
            (Ok(Call::Fill), _, Some(shield)) => shield.fill(request).await,
            (Ok(call), Some(control), _) => control.answer(call, caller.cloned(), request).await,
            _ => not_here(),
        }
    }
}
