//! URLs with `{name}` and `{name=default}` in them, which the request's query fills.

use std::collections::BTreeMap;

use serde::Deserialize;

const MAX_VALUE_BYTES: usize = 256;

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Template {
    /// Each with the text before it.
    slots: Vec<(String, Slot)>,
    end: String,
}

struct Slot {
    name: String,
    default: Option<String>,
    is_in_path: bool,
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // The server must be settled before the first slot, or visitors would choose it.
        let fixed = text.split('{').next().unwrap_or_default();
        let is_settled = match fixed.strip_prefix("https://").or(fixed.strip_prefix("http://")) {
            Some(rest) => !rest.starts_with('/') && (rest.contains(['/', '?']) || fixed == text),
            None => fixed.starts_with('/') && !fixed.starts_with("//"),
        };
        if !is_settled {
            return Err(format!("{text:?} must begin with / or with a scheme and a fixed host"));
        }
        let (mut slots, mut rest, mut is_in_path) = (Vec::new(), text.as_str(), true);
        while let Some((before, after)) = rest.split_once('{') {
            let slot = after.split_once('}').filter(|(slot, _)| !slot.is_empty() && !slot.contains('{'));
            let (slot, after) = slot.ok_or_else(|| format!("{text:?} has a {{ without a name and a }}"))?;
            let (name, default) = slot.split_once('=').map_or((slot, None), |(name, value)| (name, Some(value.into())));
            is_in_path &= !before.contains('?');
            slots.push((before.into(), Slot { name: name.into(), default, is_in_path }));
            rest = after;
        }
        Ok(Self { slots, end: rest.into() })
    }
}

impl Template {
    /// An error is meant for the visitor.
    pub fn fill(&self, parameters: &BTreeMap<String, String>) -> Result<String, String> {
        let mut url = String::new();
        for (before, Slot { name, default, is_in_path }) in &self.slots {
            let value = parameters.get(name).or(default.as_ref()).ok_or_else(|| format!("`{name}` is required"))?;
            if value.len() > MAX_VALUE_BYTES {
                return Err(format!("`{name}` has more than {MAX_VALUE_BYTES} bytes"));
            }
            // Encoding is not enough for these: many servers decode a path before they resolve it.
            if *is_in_path && (matches!(value.split(';').next(), Some("" | "." | "..")) || value.contains(['/', '\\']))
            {
                return Err(format!("`{name}` cannot be part of a path"));
            }
            url += before;
            url += &form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>().replace('+', "%20");
        }
        Ok(url + &self.end)
    }
}
