//! A signed token in its compact form (RFC 7515). Its claims can be had only by verifying it.

use base64ct::{Base64UrlUnpadded, Encoding};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::claims::Claims;
use crate::key::Algorithm;
use crate::keyring::KeySource;
use crate::refusal::Refusal;

const MAX_BYTES: usize = 16 * 1024;
const MALFORMED: Refusal = Refusal::Invalid("The token is malformed");

/// `jku`, `jwk` and `x5u` are not read: a token has no say in which keys are trusted.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

pub struct Token<'a> {
    algorithm: Algorithm,
    key_id: Option<String>,
    signed: &'a str,
    payload: Vec<u8>,
    signature: Vec<u8>,
}

impl<'a> Token<'a> {
    pub fn parse(bytes: &'a [u8], allowed: &[Algorithm]) -> Result<Self, Refusal> {
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_BYTES).ok_or(MALFORMED)?;
        let (signed, signature) = text.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, payload) = signed.split_once('.').ok_or(MALFORMED)?;
        let decode = |part| Base64UrlUnpadded::decode_vec(part).map_err(|_| MALFORMED);
        let header: Header = serde_json::from_slice(&decode(header)?).map_err(|_| MALFORMED)?;
        // No extension is understood, so any that is critical makes the token invalid (RFC 7515, 4.1.11).
        if header.crit.is_some() {
            return Err(Refusal::Invalid("The token needs an unknown extension"));
        }
        let algorithm = Algorithm::named(&header.alg).filter(|algorithm| allowed.contains(algorithm));
        Ok(Self {
            algorithm: algorithm.ok_or(Refusal::Invalid("The algorithm is not allowed"))?,
            key_id: header.kid,
            signed,
            payload: decode(payload)?,
            signature: decode(signature)?,
        })
    }

    pub fn verify(self, source: &KeySource) -> Result<Claims, Refusal> {
        source.with_keys(|keys| {
            let mut candidates = keys.candidates(self.key_id.as_deref(), self.algorithm).peekable();
            candidates.peek().ok_or(Refusal::Invalid("No key fits the token"))?;
            let is_signed = candidates.any(|key| key.verifies(self.algorithm, self.signed.as_bytes(), &self.signature));
            is_signed.then_some(()).ok_or(Refusal::Invalid("The signature is wrong"))
        })?;
        Claims::parse(&self.payload).ok_or(MALFORMED)
    }
}
