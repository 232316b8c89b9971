//! Public keys as a JWKS gives them (RFC 7517), and the signatures that they verify (RFC 7518 and RFC 8037).

use base64ct::{Base64UrlUnpadded, Encoding};
use p256::ecdsa::signature::Verifier;
use rsa::BoxedUint;
use selvedge_sdk::Result;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::{Error, StrDeserializer};
use sha2::{Sha256, Sha384, Sha512};

/// A token without a `kid` is tried with each.
const MAX_KEYS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Algorithm {
    Rs256,
    Rs384,
    Rs512,
    Ps256,
    Es256,
    Es384,
    #[serde(rename = "EdDSA", alias = "Ed25519")]
    EdDsa,
}

impl Algorithm {
    pub const ALL: [Self; 7] =
        [Self::Rs256, Self::Rs384, Self::Rs512, Self::Ps256, Self::Es256, Self::Es384, Self::EdDsa];

    pub fn named(name: &str) -> Option<Self> {
        let name: StrDeserializer<Error> = name.into_deserializer();
        Self::deserialize(name).ok()
    }
}

#[derive(Deserialize)]
struct Jwks {
    keys: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<Algorithm>,
    r#use: Option<String>,
    key_ops: Option<Vec<String>>,
    crv: Option<String>,
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

enum Material {
    Rsa(rsa::PublicKey),
    P256(p256::ecdsa::VerifyingKey),
    P384(p384::ecdsa::VerifyingKey),
    Ed25519(ed25519_dalek::VerifyingKey),
}

pub struct Key {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    material: Material,
}

pub struct KeySet(Vec<Key>);

impl KeySet {
    /// Keys of other kinds and for other uses are skipped (RFC 7517, 5).
    pub fn parse(json: &[u8]) -> Result<Self> {
        let members = serde_json::from_slice::<Jwks>(json)?.keys.into_iter();
        let usable = members.filter_map(|member| Key::from_jwk(serde_json::from_value(member).ok()?));
        let keys: Vec<_> = usable.take(MAX_KEYS).collect();
        if keys.is_empty() { Err("it has no key that can verify signatures".into()) } else { Ok(Self(keys)) }
    }

    pub fn candidates(&self, id: Option<&str>, algorithm: Algorithm) -> impl Iterator<Item = &Key> {
        let is_named = move |key: &Key| id.zip(key.id.as_deref()).is_none_or(|(wanted, own)| wanted == own);
        self.0.iter().filter(move |key| is_named(key) && key.fits(algorithm))
    }
}

impl Key {
    fn from_jwk(jwk: Jwk) -> Option<Self> {
        let may_verify = jwk.r#use.is_none_or(|purpose| purpose == "sig")
            && jwk.key_ops.is_none_or(|operations| operations.iter().any(|operation| operation == "verify"));
        let bytes = |text: &Option<String>| Base64UrlUnpadded::decode_vec(text.as_ref()?.trim_end_matches('=')).ok();
        let number = |text| {
            let digits: Vec<_> = bytes(text)?.into_iter().skip_while(|&digit| digit == 0).collect();
            (1..=1024).contains(&digits.len()).then(|| BoxedUint::from_be_slice_vartime(&digits))
        };
        let point = || Some([vec![4], bytes(&jwk.x)?, bytes(&jwk.y)?].concat());
        let material = match (jwk.kty.as_str(), jwk.crv.as_deref()) {
            _ if !may_verify => return None,
            ("RSA", _) => {
                Material::Rsa(rsa::PublicKey::new_with_size_limits(number(&jwk.n)?, number(&jwk.e)?, 2048..=8192).ok()?)
            }
            ("EC", Some("P-256")) => Material::P256(p256::ecdsa::VerifyingKey::from_sec1_bytes(&point()?).ok()?),
            ("EC", Some("P-384")) => Material::P384(p384::ecdsa::VerifyingKey::from_sec1_bytes(&point()?).ok()?),
            ("OKP", Some("Ed25519")) => Material::Ed25519(bytes(&jwk.x)?.as_slice().try_into().ok()?),
            _ => return None,
        };
        Some(Self { id: jwk.kid, algorithm: jwk.alg, material })
    }

    fn fits(&self, algorithm: Algorithm) -> bool {
        use Algorithm::{EdDsa, Es256, Es384, Ps256, Rs256, Rs384, Rs512};
        let is_its_kind = match self.material {
            Material::Rsa(_) => matches!(algorithm, Rs256 | Rs384 | Rs512 | Ps256),
            Material::P256(_) => algorithm == Es256,
            Material::P384(_) => algorithm == Es384,
            Material::Ed25519(_) => algorithm == EdDsa,
        };
        is_its_kind && self.algorithm.is_none_or(|own| own == algorithm)
    }

    pub fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        match (&self.material, algorithm) {
            (Material::Rsa(key), Algorithm::Rs256) => key.pkcs1v15_verify::<Sha256>(message, signature).is_ok(),
            (Material::Rsa(key), Algorithm::Rs384) => key.pkcs1v15_verify::<Sha384>(message, signature).is_ok(),
            (Material::Rsa(key), Algorithm::Rs512) => key.pkcs1v15_verify::<Sha512>(message, signature).is_ok(),
            (Material::Rsa(key), Algorithm::Ps256) => key.pss_verify::<Sha256>(message, signature).is_ok(),
            (Material::P256(key), Algorithm::Es256) => {
                p256::ecdsa::Signature::from_slice(signature).is_ok_and(|it| key.verify(message, &it).is_ok())
            }
            (Material::P384(key), Algorithm::Es384) => {
                p384::ecdsa::Signature::from_slice(signature).is_ok_and(|it| key.verify(message, &it).is_ok())
            }
            (Material::Ed25519(key), Algorithm::EdDsa) => {
                ed25519_dalek::Signature::from_slice(signature).is_ok_and(|it| key.verify_strict(message, &it).is_ok())
            }
            _ => false,
        }
    }
}
