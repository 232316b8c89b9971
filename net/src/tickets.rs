//! TLS session tickets that all edges with the same keys can open.

use std::sync::Arc;

use arc_swap::ArcSwap;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use rustls::server::ProducesTickets;

const LIFETIME_SECONDS: u32 = 6 * 3600;
/// Keys that have not been replaced for this long are given up, so that stealing them opens little.
const STALE_SECONDS: i64 = 4 * LIFETIME_SECONDS as i64;
const SALT_BYTES: usize = 24;

/// Without fresh shared keys it uses keys of its own.
#[derive(Debug)]
pub struct Tickets {
    /// When they were made, in seconds since 1970. The first seals.
    shared: ArcSwap<(i64, Vec<hmac::Key>)>,
    own: Arc<dyn ProducesTickets>,
}

/// Each ticket has a key of its own, so there is no limit to how many one shared key can seal.
fn ticket_key(shared: &hmac::Key, salt: &[u8]) -> Option<(LessSafeKey, Nonce)> {
    let key = UnboundKey::new(&AES_256_GCM, hmac::sign(shared, salt).as_ref()).ok()?;
    Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
}

impl Tickets {
    /// How often the shared keys should be replaced.
    pub const ROTATION_SECONDS: i64 = LIFETIME_SECONDS as i64;

    pub fn new() -> Result<Arc<Self>, rustls::Error> {
        Ok(Arc::new(Self { shared: ArcSwap::default(), own: rustls::crypto::aws_lc_rs::Ticketer::new()? }))
    }

    pub fn share<'a>(&self, made: i64, keys: impl Iterator<Item = &'a [u8]>) {
        self.shared.store(Arc::new((made, keys.map(|key| hmac::Key::new(hmac::HMAC_SHA256, key)).collect())));
    }

    fn with_shared<T>(&self, work: impl FnOnce(&[hmac::Key]) -> Option<T>) -> Option<T> {
        let (shared, now) = (self.shared.load(), std::time::UNIX_EPOCH.elapsed().ok()?.as_secs() as i64);
        (now - shared.0 < STALE_SECONDS).then(|| work(&shared.1))?
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        LIFETIME_SECONDS
    }

    fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let seal = |keys: &[hmac::Key]| {
            let (mut salt, mut sealed) = ([0; SALT_BYTES], plain.to_vec());
            aws_lc_rs::rand::fill(&mut salt).ok()?;
            let (key, nonce) = ticket_key(keys.first()?, &salt)?;
            key.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).ok()?;
            Some([&salt, sealed.as_slice()].concat())
        };
        self.with_shared(seal).or_else(|| self.own.encrypt(plain))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let open = |shared: &hmac::Key| {
            let (salt, sealed) = ticket.split_at_checked(SALT_BYTES)?;
            let (key, nonce) = ticket_key(shared, salt)?;
            key.open_in_place(nonce, Aad::empty(), &mut sealed.to_vec()).ok().map(|plain| plain.to_vec())
        };
        self.with_shared(|keys| keys.iter().find_map(open)).or_else(|| self.own.decrypt(ticket))
    }
}
