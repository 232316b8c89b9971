//! The bounds that the site file puts on includes.

use std::time::Duration;

use selvedge_sdk::{Result, only_settings, setting};

use crate::address::Pattern;

pub struct Settings {
    pub allow: Vec<Pattern>,
    pub timeout: Duration,
    /// In bytes, as is `max_page`.
    pub max_fragment: usize,
    pub max_page: usize,
}

fn bounded(key: &str, default: usize) -> Result<usize> {
    let value = Some(setting(key)?.unwrap_or(default)).filter(|value| (1..=65_536).contains(value));
    Ok(value.ok_or_else(|| format!("the setting `{key}` must be from 1 to 65536"))?)
}

impl Settings {
    pub fn read() -> Result<Self> {
        only_settings(&["allow", "timeout_ms", "max_fragment_kb", "max_page_kb"])?;
        // It has no default, because includes pass by the site's filters and access rules.
        let allow: Vec<String> =
            setting("allow")?.ok_or("the setting `allow` is required, such as [\"/fragments/*\"]")?;
        Ok(Self {
            allow: allow.iter().map(|text| Pattern::new(text)).collect::<Result<_, _>>()?,
            timeout: Duration::from_millis(bounded("timeout_ms", 2000)? as u64),
            max_fragment: bounded("max_fragment_kb", 1024)? << 10,
            max_page: bounded("max_page_kb", 8192)? << 10,
        })
    }
}
