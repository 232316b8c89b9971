//! Who may call the API, as whom, and how often.

use std::marker::PhantomData;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Method, StatusCode};
use moka::sync::Cache;
use selvedge_model::api::{AccessRole, Token};
use selvedge_model::{Digest, Name, now};
use selvedge_net::Pace;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Fingerprint, IDEMPOTENCY_KEY, TENANT};
use crate::ControlPlane;
use crate::actor::{Actor, Retry, forbidden};
use crate::problem::{Error, Outcome};
use crate::state::Unavailable;
use crate::tenants::no_tenant;

/// Each on one control node. An operator has no limit.
const TENANT_REQUESTS: u32 = 1200;
const DATA_REQUESTS: u32 = 300_000;
const WRONG_TOKENS: u32 = 120;
const MINUTE: Duration = Duration::from_secs(60);
/// How long a request waits for a state that is known to have been away just now.
const IN_AN_OUTAGE: Duration = Duration::from_secs(1);

pub(crate) struct Doorman {
    /// For calls to data, and for the others.
    tenants: Cache<(Name, bool), Arc<Pace>>,
    /// By address, for tokens that are not known to have been valid.
    strangers: Cache<IpAddr, Arc<Pace>>,
    /// The tokens that were valid when they were last used, with their tenants' IDs.
    known: Cache<Digest, (Token, u64)>,
    uploads: Cache<Name, Arc<Semaphore>>,
    /// For streams, and for the others.
    data: Cache<(Name, bool), Arc<Semaphore>>,
    tails: Cache<Name, Arc<Semaphore>>,
    sign_ins: Cache<Digest, Arc<Pace>>,
}

impl Doorman {
    pub fn new() -> Self {
        Self {
            tenants: Cache::new(100_000),
            strangers: Cache::new(100_000),
            known: Cache::new(100_000),
            uploads: Cache::new(100_000),
            data: Cache::new(100_000),
            tails: Cache::new(100_000),
            sign_ins: Cache::new(100_000),
        }
    }

    /// A tenant's requests hold up to 128 MiB of data on their way through. Others wait.
    pub async fn data_place(&self, tenant: &Name, bytes: u64) -> Option<OwnedSemaphorePermit> {
        self.place(tenant, false, bytes).await
    }

    /// Its uploads have as much again, so that slow ones hold up nothing else.
    pub async fn stream_place(&self, tenant: &Name, bytes: u64) -> Option<OwnedSemaphorePermit> {
        self.place(tenant, true, bytes).await
    }

    async fn place(&self, tenant: &Name, is_stream: bool, bytes: u64) -> Option<OwnedSemaphorePermit> {
        let room = self.data.get_with((tenant.clone(), is_stream), || Arc::new(Semaphore::new(128 << 20)));
        room.acquire_many_owned(bytes.min(super::extract::MAX_DATA_BYTES as u64) as u32).await.ok()
    }

    /// Each takes room in the state for hours.
    pub fn pace_sign_ins(&self, token: Digest) -> Outcome<()> {
        let taken = self.sign_ins.get_with(token, Arc::default).take(100, 60 * MINUTE);
        taken.map_err(|wait| Error::TooOften(wait, "a token may sign in 100 times an hour".to_owned()))
    }

    pub fn tail_place(&self, tenant: &Name) -> Outcome<OwnedSemaphorePermit> {
        let place = self.tails.get_with_by_ref(tenant, || Arc::new(Semaphore::new(20))).try_acquire_owned();
        place.map_err(|_| Error::TooOften(MINUTE, "a tenant may follow 20 logs at once".to_owned()))
    }

    /// A component is in memory until it has been compiled, so a tenant sends only a few at once.
    pub async fn upload_place(&self, tenant: &Name) -> Option<OwnedSemaphorePermit> {
        self.uploads.get_with_by_ref(tenant, || Arc::new(Semaphore::new(2))).acquire_owned().await.ok()
    }
}

/// What an operation asks of its caller.
pub(super) trait Need: Send + Sync {
    /// `None` is any.
    const ROLE: Option<AccessRole>;
    /// A token that is limited to some sites will not do.
    const ALL_SITES: bool = false;
    /// It is answered from memory while the state cannot be reached, to a token that was valid before.
    const IN_AN_OUTAGE: bool = false;
    /// It only passes through to the store nodes, and so may come more often.
    const DATA: bool = false;
}

macro_rules! needs {
    ($($name:ident: $role:expr $(, $flag:ident)*;)*) => {$(
        pub(super) struct $name;

        impl Need for $name {
            const ROLE: Option<AccessRole> = $role;
            $(const $flag: bool = true;)*
        }
    )*};
}

needs! {
    Enter: None;
    View: Some(AccessRole::Viewer);
    ViewAll: Some(AccessRole::Viewer), ALL_SITES;
    Purge: Some(AccessRole::PurgeOnly);
    Deploy: Some(AccessRole::Deployer);
    DeployAll: Some(AccessRole::Deployer), ALL_SITES;
    ReadData: Some(AccessRole::Viewer), ALL_SITES, DATA;
    WriteData: Some(AccessRole::Deployer), ALL_SITES, DATA;
    Own: Some(AccessRole::Owner);
    Administer: Some(AccessRole::Owner), ALL_SITES;
    Operate: Some(AccessRole::Operator);
    Watch: Some(AccessRole::Operator), IN_AN_OUTAGE;
}

/// Proof that the request has a token that meets the need. Every handler takes one, before all else.
pub(super) struct May<N> {
    actor: Actor,
    /// Of the token.
    pub digest: Digest,
    /// Why the state cannot be reached.
    pub outage: Option<String>,
    need: PhantomData<N>,
}

impl<N> Deref for May<N> {
    type Target = Actor;

    fn deref(&self) -> &Actor {
        &self.actor
    }
}

pub(super) fn unauthorized(why: &str) -> Error {
    Error::Refused(StatusCode::UNAUTHORIZED, why.to_owned())
}

impl ControlPlane {
    /// Also brings the mirror up to date, so that the caller sees what it has written through any control node.
    pub(super) async fn identify(
        &self,
        digest: Digest,
        address: Option<IpAddr>,
        in_an_outage: bool,
    ) -> Outcome<(Token, u64, Option<String>)> {
        let (doorman, before) = (&self.doorman, self.doorman.known.get(&digest));
        let stranger =
            address.filter(|_| before.is_none()).map(|address| doorman.strangers.get_with(address, Arc::default));
        let too_many = |wait| Error::TooOften(wait, "too many wrong tokens have come from this address".to_owned());
        stranger.as_ref().map_or(Ok(()), |pace| pace.allows(WRONG_TOKENS, MINUTE)).map_err(too_many)?;
        let asking = async { tokio::try_join!(self.authenticate(digest), self.catch_up()) };
        let patience = if *self.is_cut_off.borrow() { IN_AN_OUTAGE } else { MINUTE };
        let found = tokio::time::timeout(patience, asking)
            .await
            .map_err(|_| Unavailable("no member answers".to_owned()).into());
        match (found.flatten(), before) {
            (Ok((Some((token, id)), _)), _) if self.tenant(&token.tenant).is_ok_and(|tenant| tenant.id == id) => {
                doorman.known.insert(digest, (token.clone(), id));
                Ok((token, id, None))
            }
            (Ok(_), _) => {
                doorman.known.invalidate(&digest);
                stranger.map(|pace| pace.take(WRONG_TOKENS, MINUTE));
                Err(unauthorized("the token is not valid: it may have expired or been revoked"))
            }
            (Err(error), Some((token, id)))
                if in_an_outage && error.is::<Unavailable>() && token.expires.is_none_or(|end| now() < end) =>
            {
                Ok((token, id, Some(error.to_string())))
            }
            (Err(error), _) => Err(error.into()),
        }
    }
}

impl<N: Need> FromRequestParts<Arc<ControlPlane>> for May<N> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, control: &Arc<ControlPlane>) -> Outcome<Self> {
        let credentials = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let digest = match (
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")),
            super::portal::session(&parts.headers),
        ) {
            (Some((_, secret)), _) => Digest::of(secret.trim()),
            // One that has ended counts as a wrong token.
            (None, Some(session)) => control.redeem(session, false).await?.unwrap_or(session),
            (None, None) => return Err(unauthorized("send a token, as `Authorization: Bearer TOKEN`")),
        };
        let address = parts.extensions.get::<IpAddr>().copied();
        let (token, _, outage) = control.identify(digest, address, N::IN_AN_OUTAGE).await?;
        let (rights, is_operator) = (token.rights.clone(), token.rights.role == AccessRole::Operator);
        if !is_operator {
            let most = if N::DATA { DATA_REQUESTS } else { TENANT_REQUESTS };
            let too_many = |wait| Error::TooOften(wait, format!("a tenant may call the API {most} times a minute"));
            control
                .doorman
                .tenants
                .get_with((token.tenant.clone(), N::DATA), Arc::default)
                .take(most, MINUTE)
                .map_err(too_many)?;
        }
        if let Some(needed) = N::ROLE.filter(|&needed| !rights.role.includes(needed)) {
            return Err(forbidden(format!("this takes the role {needed}, and the token has {}", rights.role)));
        } else if N::ALL_SITES && rights.sites.is_some() {
            return Err(forbidden("this takes a token that is not limited to some sites"));
        }
        let named = parts.headers.get(TENANT).filter(|_| N::ROLE != Some(AccessRole::Operator));
        let named = named
            .map(|name| String::from_utf8_lossy(name.as_bytes()).parse::<Name>())
            .transpose()
            .map_err(Error::invalid)?;
        let tenant = match named {
            Some(other) if other != token.tenant && !is_operator => return Err(no_tenant(&other)),
            named => control.tenant(named.as_ref().unwrap_or(&token.tenant))?,
        };
        let only_takes_away = matches!(parts.method, Method::GET | Method::HEAD | Method::DELETE)
            || matches!(N::ROLE, None | Some(AccessRole::PurgeOnly | AccessRole::Viewer));
        if tenant.settings.suspended && !is_operator && !only_takes_away {
            return Err(forbidden("this tenant is suspended, so it can only read, purge and delete"));
        }
        let retry = parts.headers.get(IDEMPOTENCY_KEY).zip(parts.extensions.get::<Fingerprint>());
        let retry = retry
            .map(|(key, request)| Retry { key: Digest::of([&digest.0, key.as_bytes()].concat()), request: request.0 });
        let actor = Actor { tenant: tenant.name, tenant_id: tenant.id, rights, token: Some(token), address, retry };
        Ok(Self { actor, digest, outage, need: PhantomData })
    }
}
