//! Server cookies (RFC 9018), by which a client shows that its address is its own.

use std::net::IpAddr;

use anyhow::Result;
use siphasher::sip::SipHasher24;

pub(crate) struct Cookies(SipHasher24);

impl Cookies {
    pub fn new() -> Result<Self> {
        let mut key = [0; 16];
        aws_lc_rs::rand::fill(&mut key)?;
        Ok(Self(SipHasher24::new_with_key(&key)))
    }

    fn make(&self, client: &[u8], time: u32, from: IpAddr) -> [u8; 24] {
        let (mut cookie, mut hashed) = ([0; 24], [0; 32]);
        cookie[..8].copy_from_slice(client);
        cookie[8] = 1;
        cookie[12..16].copy_from_slice(&time.to_be_bytes());
        hashed[..16].copy_from_slice(&cookie[..16]);
        hashed[16..].copy_from_slice(&crate::mapper::number(from).to_be_bytes());
        cookie[16..].copy_from_slice(&self.0.hash(&hashed).to_le_bytes());
        cookie
    }

    /// The cookie for the reply, and whether the one that came is ours from the last hour.
    pub fn answer(&self, came: &[u8], from: IpAddr) -> ([u8; 24], bool) {
        let (now, client) = (selvedge_model::now() as u32, &came[..8]);
        let time = came.get(12..16).and_then(|time| time.try_into().ok()).map(u32::from_be_bytes);
        let is_ours =
            |time| aws_lc_rs::constant_time::verify_slices_are_equal(&self.make(client, time, from), came).is_ok();
        (
            self.make(client, now, from),
            time.is_some_and(|time| (-300..=3600).contains(&(now.wrapping_sub(time) as i32)) && is_ours(time)),
        )
    }
}
