//! Keys for DNSSEC. Each is ECDSA on P-256, and signs all of its zone.

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use selvedge_model::dns::ZoneKey;
use selvedge_model::values::Secret;

pub const ALGORITHM: u8 = 13;

pub struct Key {
    pair: EcdsaKeyPair,
    /// The data of its DNSKEY record.
    pub record: Vec<u8>,
    pub tag: u16,
}

impl Key {
    pub fn generate() -> Result<ZoneKey> {
        let private = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?.to_pkcs8v1()?;
        Ok(ZoneKey { made: selvedge_model::now(), private: Secret(hex::encode(private)) })
    }

    pub fn open(key: &ZoneKey) -> Result<Self> {
        const ZONE_KEY_AND_ENTRY_POINT: [u8; 2] = 257_u16.to_be_bytes();
        let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &hex::decode(&key.private.0)?)?;
        let record = [&ZONE_KEY_AND_ENTRY_POINT, &[3, ALGORITHM], &pair.public_key().as_ref()[1..]].concat();
        // RFC 4034, appendix B.
        let sum: u32 = record.as_chunks().0.iter().map(|pair| u32::from(u16::from_be_bytes(*pair))).sum();
        Ok(Self { pair, record, tag: (sum + (sum >> 16)) as u16 })
    }

    /// The data of the DS record for it, with SHA-256. `zone` is in lower case.
    pub fn delegation(&self, zone: &[u8]) -> Vec<u8> {
        [&self.tag.to_be_bytes(), &[ALGORITHM, 2], digest(&SHA256, &[zone, &self.record].concat()).as_ref()].concat()
    }

    pub fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        self.pair.sign(&SystemRandom::new(), message).ok().map(|signature| signature.as_ref().to_vec())
    }
}
