//! Private keys are stored only under the master key.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use selvedge_link::storage;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sealed {
    #[serde(with = "hex")]
    nonce: [u8; 12],
    #[serde(with = "hex")]
    bytes: Vec<u8>,
}

pub(crate) struct MasterKey(LessSafeKey);

impl MasterKey {
    pub fn create(path: &Path) -> Result<()> {
        storage::write(path, hex::encode(crate::random::<32>()?) + "\n")
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read the master key {}", path.display()))?;
        let bytes: [u8; 32] = hex::FromHex::from_hex(text.trim_start_matches('\u{feff}').trim())
            .map_err(|_| anyhow!("the master key {} must hold 64 hex digits and nothing else", path.display()))?;
        Ok(Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &bytes)?)))
    }

    /// It opens only for the same `purpose`, so that a sealed value cannot be moved to another record.
    pub fn seal(&self, purpose: &str, secret: &str) -> Result<Sealed> {
        let (nonce, mut bytes) = (crate::random()?, secret.as_bytes().to_vec());
        self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut bytes)?;
        Ok(Sealed { nonce, bytes })
    }

    pub fn open(&self, purpose: &str, sealed: &Sealed) -> Result<String> {
        let mut bytes = sealed.bytes.clone();
        let secret = self.0.open_in_place(Nonce::assume_unique_for_key(sealed.nonce), Aad::from(purpose), &mut bytes);
        let secret = secret.map_err(|_| anyhow!("the master key is not the one that this fleet was created with"))?;
        Ok(str::from_utf8(secret)?.to_owned())
    }
}
