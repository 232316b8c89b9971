//! Settings as `KEY=VALUE`, where dots in a key lead into tables.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::output::list;
use crate::diagnostic::say;

/// A merge patch. A value with commas is a list, and an empty one sets the key back to its default.
pub fn patch(settings: &[String]) -> Result<Value> {
    let mut all = json!({});
    for setting in settings {
        let (key, value) = setting.split_once('=').with_context(|| format!("write {setting:?} as KEY=VALUE"))?;
        let mut place = &mut all;
        for name in key.trim().split('.') {
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[name.replace('-', "_")];
        }
        *place = match value.trim() {
            "" => Value::Null,
            written if let Ok(json) = serde_json::from_str(written) => json,
            many if many.contains(',') => many.split(',').map(str::trim).filter(|one| !one.is_empty()).collect(),
            one => one.into(),
        };
    }
    Ok(all)
}

/// In the form that [`patch`] reads.
pub fn say_settings(settings: &impl Serialize) {
    fn say_all(key: &str, value: &Value) {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match value {
            Value::Object(members) => {
                members.iter().for_each(|(name, inner)| say_all(format!("{key}.{name}").trim_start_matches('.'), inner))
            }
            Value::Array(items) => say(format!("{key}={}", list(items.iter().map(plain)).replace(", ", ","))),
            Value::Null => say(format!("{key}=")),
            other => say(format!("{key}={}", plain(other))),
        }
    }
    say_all("", &json!(settings));
}
