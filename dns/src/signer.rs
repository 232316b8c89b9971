//! Signing answers as they are given.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use moka::sync::Cache;
use selvedge_model::dns::ZoneKey;
use selvedge_zone::keys::{ALGORITHM, Key};
use selvedge_zone::{canonical_data, name};

use crate::query::CLASS_IN;

const DAY: u32 = 86_400;
/// A signature is made anew each day, and lasts from two hours before that day until a week after it.
const EARLY: u32 = 7200;
const LIFE: u32 = 8 * DAY;
const CACHE_BYTES: u64 = 32 << 20;

/// By the public key and all that was signed. Steered answers repeat, so they are found here like any others.
static SIGNATURES: LazyLock<Cache<Vec<u8>, Arc<[u8]>, ahash::RandomState>> = LazyLock::new(|| {
    let weight = |signed: &Vec<u8>, _: &Arc<[u8]>| signed.len() as u32 + 300;
    Cache::builder().max_capacity(CACHE_BYTES).weigher(weight).build_with_hasher(ahash::RandomState::new())
});

pub(crate) struct Signer {
    pub keys: Vec<Key>,
}

impl Signer {
    pub fn new(keys: &[ZoneKey]) -> Result<Option<Self>> {
        Ok(Some(Self { keys: keys.iter().map(Key::open).collect::<Result<_>>()? })
            .filter(|signer| !signer.keys.is_empty()))
    }

    /// The data of an RRSIG record from each key (RFC 4034, 3.1.8.1). Both names are in lower case.
    pub fn sign<'a>(
        &self,
        apex: &[u8],
        owner: &[u8],
        kind: u16,
        ttl: u32,
        set: impl Iterator<Item = &'a [u8]>,
    ) -> Vec<Arc<[u8]>> {
        let (mut set, today): (Vec<_>, _) =
            (set.map(|data| canonical_data(kind, data)).collect(), selvedge_model::now() as u32 / DAY * DAY);
        set.sort_unstable();
        let labels = name::labels(owner).count() as u8 - u8::from(owner.starts_with(b"\x01*"));
        let (kind, ttl, times) =
            (kind.to_be_bytes(), ttl.to_be_bytes(), [today + LIFE, today - EARLY].map(u32::to_be_bytes));
        let signature = |key: &Key| {
            let mut signed = [
                &key.record,
                kind.as_slice(),
                &[ALGORITHM, labels],
                &ttl,
                times.as_flattened(),
                &key.tag.to_be_bytes(),
                apex,
            ]
            .concat();
            let head = key.record.len()..signed.len();
            for data in &set {
                [owner, &kind, &CLASS_IN.to_be_bytes(), &ttl, &(data.len() as u16).to_be_bytes(), data]
                    .iter()
                    .for_each(|part| signed.extend_from_slice(part));
            }
            SIGNATURES.get(&signed).or_else(|| {
                let data: Arc<[u8]> = [&signed[head.clone()], &key.sign(&signed[head.start..])?].concat().into();
                SIGNATURES.insert(signed, data.clone());
                Some(data)
            })
        };
        self.keys.iter().filter_map(signature).collect()
    }
}

/// The data of an NSEC record (RFC 4034, 4.1).
pub(crate) fn nsec(next: &[u8], kinds: impl Iterator<Item = u16>) -> Vec<u8> {
    let (mut data, mut kinds): (_, Vec<_>) = (next.to_vec(), kinds.map(u16::to_be_bytes).collect());
    kinds.sort_unstable();
    for window in kinds.chunk_by(|one, next| one[0] == next[0]) {
        let mut bits = vec![0; usize::from(window[window.len() - 1][1] / 8) + 1];
        window.iter().for_each(|[_, low]| bits[usize::from(low / 8)] |= 0x80 >> (low % 8));
        data.extend([window[0][0], bits.len() as u8].into_iter().chain(bits));
    }
    data
}

/// The next name in canonical order that could exist: below `name` if `may_descend`, and otherwise after all below it.
pub(crate) fn successor(name: &[u8], apex: &[u8], may_descend: bool) -> Vec<u8> {
    let after = |name: &[u8]| {
        let (label, parent) = (name::labels(name).next()?, name::parent(name)?);
        let raised = || {
            let end = label.iter().rposition(|&byte| byte < 0xff)?;
            // Capital letters sort as small ones.
            name::child(&[&label[..end], &[if label[end] == b'@' { b'[' } else { label[end] + 1 }]].concat(), parent)
        };
        name::child(&[label, &[0]].concat(), parent).or_else(raised)
    };
    let below = name::child(&[0], name).filter(|_| may_descend);
    below
        .or_else(|| name::and_parents(name).take_while(|above| above.len() > apex.len()).find_map(after))
        .unwrap_or(apex.to_vec())
}
