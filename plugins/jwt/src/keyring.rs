//! Getting the keys, and keeping them between the requests that a reused instance serves.

use std::cell::RefCell;
use std::time::Duration;

use selvedge_sdk::http::{Request, StatusCode, Uri};
use selvedge_sdk::{Result, log, now, send};

use crate::key::KeySet;
use crate::refusal::Refusal;

/// After a failure, the key server is left alone for this long.
pub const RETRY_SECONDS: u64 = 5;
/// A token that the keys do not verify has them fetched again only if they are this old.
const REFRESH_SECONDS: u64 = 30;
/// How long keys outlast their time while no others can be had.
const GRACE_SECONDS: u64 = 3600;
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 256 * 1024;

pub enum KeySource {
    Given(KeySet),
    Fetched { url: Uri, keep: u64 },
}

/// Its times are in seconds since 1970.
#[derive(Default)]
struct Keyring {
    keys: Option<KeySet>,
    fetched: u64,
    /// When the key server gave them out, which is earlier if they came from a cache.
    issued: u64,
    refreshed: u64,
    failed: u64,
}

thread_local! {
    static KEYRING: RefCell<Keyring> = RefCell::default();
}

impl KeySource {
    /// If `verify` fails the keys may have been rotated, so it may be called again with newer ones.
    pub fn with_keys(&self, verify: impl Fn(&KeySet) -> Result<(), Refusal>) -> Result<(), Refusal> {
        let (url, keep) = match self {
            Self::Given(keys) => return verify(keys),
            Self::Fetched { url, keep } => (url, *keep),
        };
        KEYRING.with_borrow_mut(|ring| {
            if since(ring.fetched) >= keep {
                ring.fetch(url, None);
            }
            let attempt = |ring: &Keyring| {
                let keys = ring.keys.as_ref().filter(|_| since(ring.fetched) < keep + GRACE_SECONDS);
                verify(keys.ok_or(Refusal::NoKeys)?)
            };
            match attempt(ring) {
                Err(Refusal::Invalid(_)) if since(ring.issued.max(ring.refreshed)) >= REFRESH_SECONDS => {
                    ring.refreshed = now().as_secs();
                    if ring.fetch(url, Some(REFRESH_SECONDS)) { attempt(ring) } else { Err(Refusal::NoKeys) }
                }
                verdict => verdict,
            }
        })
    }
}

/// A clock that has been set back makes a time old, not fresh for longer.
fn since(time: u64) -> u64 {
    now().as_secs().abs_diff(time)
}

impl Keyring {
    fn fetch(&mut self, url: &Uri, max_age: Option<u64>) -> bool {
        if since(self.failed) < RETRY_SECONDS {
            return false;
        }
        match download(url, max_age) {
            Ok((keys, age)) => {
                (self.keys, self.fetched) = (Some(keys), now().as_secs());
                self.issued = self.fetched.saturating_sub(age);
                true
            }
            Err(why) => {
                log::error(format_args!("cannot get the keys from {url}: {why}"));
                self.failed = now().as_secs();
                false
            }
        }
    }
}

/// Also returns their age. With `max-age`, unlike `no-cache`, one instance's refresh serves the others from the cache.
fn download(url: &Uri, max_age: Option<u64>) -> Result<(KeySet, u64)> {
    let mut request = Request::get(url).header("accept", "application/jwk-set+json, application/json");
    if let Some(seconds) = max_age {
        request = request.header("cache-control", format!("max-age={seconds}"));
    }
    let response = send(request.body(())?)?.finish_within(PATIENCE)?;
    if response.status() != StatusCode::OK {
        return Err(format!("it answered {}", response.status().as_u16()).into());
    }
    let age = response.headers().get("age").and_then(|age| age.to_str().ok()?.parse().ok()).unwrap_or(0);
    Ok((KeySet::parse(&response.into_body().bytes(MAX_BYTES)?)?, age))
}
