//! Exchanging a join token for a certificate.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::KeyPair;
use selvedge_model::{Digest, Invalid, Name, Roles};
use selvedge_net::Refusal;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::calls::{Call, Join, Joined, SILENCE};
use crate::{Channel, Identity, new_key, storage, tls};

/// How long a node that joins waits for a control node that may be starting at the same moment.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize, Deserialize)]
pub struct JoinToken {
    pub controls: Vec<SocketAddr>,
    /// The fingerprint of the fleet's root certificate.
    pub root: Digest,
    #[serde(with = "hex")]
    pub secret: [u8; 32],
}

impl JoinToken {
    const PREFIX: &str = "selvedge-join-1.";
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_vec(self).map_err(|_| fmt::Error)?;
        write!(f, "{}{}", Self::PREFIX, BASE64_URL_SAFE_NO_PAD.encode(json))
    }
}

impl FromStr for JoinToken {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let json = text.trim().strip_prefix(Self::PREFIX).and_then(|rest| BASE64_URL_SAFE_NO_PAD.decode(rest).ok());
        json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(|| {
            Invalid("the join token is not valid: pass all of what `selvedge node token` printed".to_owned())
        })
    }
}

/// Joins the fleet, and saves the new identity in `dir`.
pub async fn join(dir: &Path, token: &JoinToken, name: Name, roles: Roles) -> Result<Identity> {
    // The key is on disk before the token is spent on it, so that a join which was cut short can be repeated.
    let key_path = dir.join("joining.key");
    let key = match storage::read(&key_path)? {
        Some(pem) => KeyPair::from_pem(&String::from_utf8(pem)?)?,
        None => new_key()?,
    };
    storage::write(&key_path, key.serialize_pem())?;
    let request = Join { secret: token.secret, name, roles, public_key: key.public_key_raw().to_vec() };
    let Joined { certificate, root } = ask(token, &request).await?;
    let identity = Identity { key: key.serialize_pem(), certificate, root, controls: token.controls.clone() };
    identity.save(dir)?;
    std::fs::remove_file(key_path)?;
    Ok(identity)
}

async fn ask(token: &JoinToken, request: &Join) -> Result<Joined> {
    let (tls, deadline) = (tls::joining(token.root)?, Instant::now() + PATIENCE);
    for (attempt, &address) in token.controls.iter().cycle().enumerate() {
        let channel = Channel::for_joining(tls.clone(), address);
        match timeout(SILENCE * 4, channel.ask(Call::Join, request)).await.context("no answer").flatten() {
            Ok(joined) => return Ok(joined),
            Err(error) if error.downcast_ref().is_some_and(|refusal: &Refusal| !refusal.status.is_server_error()) => {
                bail!("cannot join: {error}")
            }
            Err(error) if Instant::now() > deadline && attempt + 1 >= token.controls.len() => {
                bail!("cannot reach the control plane of this join token at {address}: {}", error.root_cause())
            }
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
    bail!("the join token names no control node")
}
