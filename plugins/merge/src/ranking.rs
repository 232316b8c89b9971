//! Reading the items out of a source's answer, and keeping the best.

use std::collections::BTreeSet;

use selvedge_sdk::{Result, log};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::pointer::Pointer;

/// Where things are in the answers of one source.
#[derive(Serialize, Deserialize)]
pub struct Reader {
    pub name: String,
    pub items: Pointer,
    pub score: Option<Pointer>,
    pub key: Option<Pointer>,
    pub weight: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Hit {
    pub score: f64,
    pub source: usize,
    place: usize,
    key: Option<String>,
    pub item: Box<RawValue>,
}

/// A string's content or a number's digits, so that 7 and "7" are the same.
fn scalar(json: &RawValue) -> Option<String> {
    let is_number = json.get().starts_with(|first: char| first == '-' || first.is_ascii_digit());
    if is_number { Some(json.get().to_owned()) } else { serde_json::from_str(json.get()).ok() }
}

impl Reader {
    pub fn hits(&self, source: usize, content: &[u8]) -> Result<Vec<Hit>> {
        let list = self.items.find(serde_json::from_slice(content)?);
        let items: Option<Vec<&RawValue>> = list.and_then(|list| serde_json::from_str(list.get()).ok());
        let items = items.ok_or_else(|| format!("there is no list at {:?}", self.items.0))?;
        let hits: Vec<_> = items.iter().enumerate().filter_map(|(place, item)| self.hit(source, place, item)).collect();
        match items.len() - hits.len() {
            0 => {}
            _ if hits.is_empty() => return Err("no item has a score".into()),
            skipped => log::warning(format_args!("`{}`: items without a score were left out: {skipped}", self.name)),
        }
        Ok(hits)
    }

    fn hit(&self, source: usize, place: usize, item: &RawValue) -> Option<Hit> {
        let own = match &self.score {
            Some(pointer) => scalar(pointer.find(item)?)?.parse().ok()?,
            None => 1.0 / (place + 1) as f64,
        };
        let score = Some(own * self.weight).filter(|score| score.is_finite())?;
        let key = self.key.as_ref().and_then(|pointer| scalar(pointer.find(item)?));
        Some(Hit { score, source, place, key, item: item.to_owned() })
    }
}

/// The order is total and a key keeps only its best hit, so cutting partial results early cannot change the last one.
pub fn best(mut hits: Vec<Hit>, limit: usize) -> Vec<Hit> {
    hits.sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then((a.source, a.place).cmp(&(b.source, b.place))));
    let mut seen = BTreeSet::new();
    hits.into_iter().filter(|hit| hit.key.clone().is_none_or(|key| seen.insert(key))).take(limit).collect()
}
