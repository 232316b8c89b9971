//! JSON merge patches (RFC 7396), with which two editors who change different settings do not undo each other.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::problem::{Error, Outcome};

fn merge(target: &mut Value, patch: &Value) {
    let (Value::Object(members), Value::Object(changes)) = (&mut *target, patch) else {
        return target.clone_from(patch);
    };
    for (name, change) in changes {
        if change.is_null() {
            members.remove(name);
        } else {
            merge(members.entry(name).or_insert(Value::Null), change);
        }
    }
}

/// A key that is null goes back to its default.
pub(crate) fn patched<T: Serialize + DeserializeOwned>(old: &T, patch: &Value) -> Outcome<T> {
    let (mut value, mut unknown) = (serde_json::to_value(old).map_err(anyhow::Error::from)?, None);
    let known = paths(&value, "");
    if !patch.is_object() {
        return Err(Error::invalid("a patch is a JSON object"));
    }
    for path in paths(patch, "") {
        // An empty table changes nothing, and a table in place of a value fails below.
        unknown =
            unknown.or((!known.iter().any(|it| *it == path || it.starts_with(&format!("{path}.")))).then_some(path));
    }
    if let Some(path) = unknown {
        return Err(Error::invalid(format!("there is no setting {path:.100}: the settings are {}", known.join(", "))));
    }
    merge(&mut value, patch);
    serde_path_to_error::deserialize(value).map_err(Error::invalid)
}

/// Of all the values that are not tables.
fn paths(value: &Value, prefix: &str) -> Vec<String> {
    let below = |(name, inner): (&String, &Value)| match inner {
        Value::Object(_) => paths(inner, &format!("{prefix}{name}.")),
        _ => vec![format!("{prefix}{name}")],
    };
    value.as_object().into_iter().flatten().flat_map(below).collect()
}
