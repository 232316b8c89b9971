//! Signed URLs: `...expires=SECONDS&signature=HEX`, where HEX is the HMAC-SHA256 of the host and all before `&signature`.
//!
//! Signed prefixes: `/~signed.SECONDS.LENGTH.HEX` before a path, whose first LENGTH bytes are the prefix. HEX is of three lines:
//! the host, the prefix and the seconds.

use aws_lc_rs::hmac;

use crate::path::RoutePath;
use crate::values::Secret;

/// What the first segment of a path starts with if it signs a prefix.
pub const PREFIX_TOKEN: &str = "~signed.";
const EXPIRES: &str = "expires=";
const SIGNATURE: &str = "&signature=";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsigned {
    #[error("The URL has no valid signature.")]
    Invalid,
    #[error("The signed URL has expired.")]
    Expired,
}

fn key(secret: &Secret) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.0.as_bytes())
}

/// `host` is in lower case, without a port. Returns the signed target.
pub fn sign(secret: &Secret, host: &str, target: &str, expires: u64) -> String {
    let target = format!("{target}{}{EXPIRES}{expires}", if target.contains('?') { '&' } else { '?' });
    let signature = hmac::sign(&key(secret), format!("{host}{target}").as_bytes());
    format!("{target}{SIGNATURE}{}", hex::encode(signature))
}

/// Returns the target as it was before it was signed. `now` is in seconds since 1970.
pub fn verify<'a>(secrets: &[Secret], host: &str, target: &'a str, now: u64) -> Result<&'a str, Unsigned> {
    let genuine = || {
        let (signed, signature) = target.rsplit_once(SIGNATURE)?;
        let (message, signature) = (format!("{host}{signed}"), hex::decode(signature).ok()?);
        secrets.iter().find(|secret| hmac::verify(&key(secret), message.as_bytes(), &signature).is_ok())?;
        let (original, expires) = signed.rsplit_once(EXPIRES)?;
        Some((original.strip_suffix(['?', '&'])?, expires.parse::<u64>().ok()?))
    };
    let (original, expires) = genuine().ok_or(Unsigned::Invalid)?;
    if now > expires { Err(Unsigned::Expired) } else { Ok(original) }
}

/// What goes before any path that starts with `prefix`.
pub fn sign_prefix(secret: &Secret, host: &str, prefix: &str, expires: u64) -> String {
    let signature = hmac::sign(&key(secret), format!("{host}\n{prefix}\n{expires}").as_bytes());
    format!("/{PREFIX_TOKEN}{expires}.{}.{}", prefix.len(), hex::encode(signature))
}

/// The first segment with its slash, if that signs a prefix, and the rest.
#[inline]
pub fn split_token(target: &str) -> Option<(&str, &str)> {
    let length = target.strip_prefix('/').filter(|rest| rest.starts_with(PREFIX_TOKEN))?.find('/')?;
    Some(target.split_at(length + 1))
}

pub fn verify_prefix(secrets: &[Secret], host: &str, token: &str, path: &str, now: u64) -> Result<(), Unsigned> {
    let genuine = || {
        let [_, expires, length, signature] = *token.split('.').collect::<Vec<_>>() else { return None };
        let (prefix, signature) = (path.get(..length.parse().ok()?)?, hex::decode(signature).ok()?);
        let message = format!("{host}\n{prefix}\n{expires}");
        secrets.iter().find(|secret| hmac::verify(&key(secret), message.as_bytes(), &signature).is_ok())?;
        // No reading of the path may climb out of it.
        let folder = RoutePath::new(prefix).decoded;
        RoutePath::new(path)
            .unambiguous(|reading| reading.starts_with(&folder))?
            .then(|| expires.parse::<u64>().ok())?
    };
    if now > genuine().ok_or(Unsigned::Invalid)? { Err(Unsigned::Expired) } else { Ok(()) }
}
