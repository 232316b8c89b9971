//! Signing in to the portal. A session stands for a token, and never has more rights or a longer life.
//!
//! It takes two secrets: a cookie that no script can read, and a proof that only the portal's own origin has. So another
//! site cannot ride on the cookie, and another port of the same host, which is sent it too, gains nothing.

use std::time::Duration;

use anyhow::Result;
use selvedge_model::{Digest, now};

use crate::ControlPlane;
use crate::records::{self, Pass};
use crate::state::{Leases, Transaction};

pub(crate) const SESSION_SECONDS: i64 = 12 * 3600;
const LINK_SECONDS: i64 = 15 * 60;

/// What clears old ones away.
pub(crate) struct Sessions(Leases);

impl Sessions {
    pub fn new() -> Self {
        Self(Leases::lasting(Duration::from_secs(SESSION_SECONDS as u64)))
    }
}

pub(crate) fn session(cookie: &str, proof: &str) -> Digest {
    Digest::of(format!("session {cookie} {proof}"))
}

fn link(code: &str) -> Digest {
    Digest::of(format!("link {code}"))
}

fn secret() -> Result<String> {
    Ok(hex::encode(crate::random::<32>()?))
}

impl ControlPlane {
    async fn give_pass(&self, digest: Digest, token: Digest, seconds: i64) -> Result<()> {
        let (lease, pass) = (self.sessions.0.get(&*self.records.0).await?, Pass { token, expires: now() + seconds });
        let committed =
            self.records.commit(Transaction::default().put_leased(&records::pass(digest), &pass, Some(lease))?).await;
        committed.inspect_err(|_| self.sessions.0.forget()).map(drop)
    }

    /// The token that it stands for. With `ends`, it does so no more.
    pub(crate) async fn redeem(&self, digest: Digest, ends: bool) -> Result<Option<Digest>> {
        let read = self.records.get(&records::pass(digest)).await?;
        let Some(pass) = read.value.as_ref().filter(|pass| now() < pass.expires) else { return Ok(None) };
        let spending = Transaction::default().unless_changed(&read).delete(records::pass(digest));
        Ok((!ends || self.records.commit(spending).await?.is_some()).then_some(pass.token))
    }

    pub(crate) async fn make_link(&self, token: Digest) -> Result<String> {
        let code = secret()?;
        self.give_pass(link(&code), token, LINK_SECONDS).await.map(|()| code)
    }

    pub(crate) async fn spend_link(&self, code: &str) -> Result<Option<Digest>> {
        self.redeem(link(code), true).await
    }

    /// Returns the cookie and the proof.
    pub(crate) async fn begin_session(&self, token: Digest) -> Result<(String, String)> {
        let (cookie, proof) = (secret()?, secret()?);
        self.give_pass(session(&cookie, &proof), token, SESSION_SECONDS).await.map(|()| (cookie, proof))
    }
}
