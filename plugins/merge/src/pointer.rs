//! JSON pointers (RFC 6901) into unparsed JSON, so that items keep their order of keys and their exact numbers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pointer(pub String);

impl Pointer {
    pub fn is_valid(&self) -> bool {
        self.0.is_empty() || self.0.starts_with('/')
    }

    pub fn find<'a>(&self, json: &'a RawValue) -> Option<&'a RawValue> {
        self.0.split('/').skip(1).try_fold(json, |parent, step| {
            if parent.get().starts_with('[') {
                let members: Vec<&RawValue> = serde_json::from_str(parent.get()).ok()?;
                return members.get(step.parse::<usize>().ok()?).copied();
            }
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(parent.get()).ok()?;
            members.get(&step.replace("~1", "/").replace("~0", "~")).copied()
        })
    }
}
