//! The experiment as the site file describes it.

use selvedge_sdk::http::HeaderName;
use selvedge_sdk::{Result, config, only_settings, random, setting};
use serde::Deserialize;

pub struct Settings {
    pub name: String,
    pub cookie: String,
    pub header: HeaderName,
    arms: Vec<Arm>,
    max_age: u32,
    path: String,
    same_site: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arm {
    pub name: String,
    weight: u32,
    pub prefix: Option<String>,
}

fn check(key: &str, holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(format!("the setting `{key}` {rule}").into()) }
}

fn is_word(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn is_path(text: &str) -> bool {
    text.starts_with('/') && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#;".contains(&byte))
}

impl Settings {
    pub fn read() -> Result<Self> {
        only_settings(&["name", "arms", "header", "cookie", "max_age", "path", "same_site"])?;
        let name = config("name").unwrap_or_default();
        // Two such names and a suffix fit in the name of a counter.
        check("name", is_word(&name, 24), "needs 1 to 24 letters, digits, hyphens or underscores")?;
        let header = config("header").unwrap_or_else(|| format!("x-experiment-{name}"));
        let settings = Self {
            cookie: config("cookie").unwrap_or_else(|| format!("experiment-{name}")),
            header: header.parse().map_err(|_| "the setting `header` is not the name of a header")?,
            arms: setting("arms")?.unwrap_or_default(),
            max_age: setting("max_age")?.unwrap_or(30 * 86_400),
            path: config("path").unwrap_or_else(|| "/".into()),
            same_site: config("same_site").unwrap_or_else(|| "Lax".into()),
            name,
        };
        check("cookie", is_word(&settings.cookie, 64), "needs 1 to 64 letters, digits, hyphens or underscores")?;
        check("max_age", settings.max_age > 0, "must be above 0")?;
        check("path", is_path(&settings.path), "must be a path")?;
        check("same_site", ["Lax", "Strict", "None"].contains(&&*settings.same_site), "must be Lax, Strict or None")?;
        check("arms", settings.total_weight() > 0, "needs an arm with a weight above 0")?;
        for (place, arm) in settings.arms.iter().enumerate() {
            check("arms", is_word(&arm.name, 24), "needs names of 1 to 24 letters, digits, hyphens or underscores")?;
            check("arms", settings.arms[..place].iter().all(|other| other.name != arm.name), "has a name twice")?;
            let is_prefix = |prefix: &String| is_path(prefix) && !prefix.ends_with('/');
            check("arms", arm.prefix.iter().all(is_prefix), "needs prefixes that begin with / and do not end with it")?;
        }
        Ok(settings)
    }

    fn total_weight(&self) -> u64 {
        self.arms.iter().map(|arm| u64::from(arm.weight)).sum()
    }

    pub fn has_prefixes(&self) -> bool {
        self.arms.iter().any(|arm| arm.prefix.is_some())
    }

    pub fn open_arm(&self, name: &[u8]) -> Option<&Arm> {
        self.arms.iter().find(|arm| arm.weight > 0 && arm.name.as_bytes() == name)
    }

    pub fn draw(&self) -> &Arm {
        let (ticket, mut reached) = (random() % self.total_weight(), 0);
        let drawn = self.arms.iter().find(|arm| {
            reached += u64::from(arm.weight);
            ticket < reached
        });
        drawn.expect("the ticket is below the total weight")
    }

    pub fn set_cookie(&self, arm: &Arm, is_https: bool) -> String {
        let Self { cookie, max_age, path, same_site, .. } = self;
        let secure = if is_https { "; Secure" } else { "" };
        // Browsers drop a cookie that has `SameSite=None` without `Secure`.
        let same_site = if same_site == "None" && !is_https { "Lax" } else { same_site };
        format!("{cookie}={}; Max-Age={max_age}; Path={path}; SameSite={same_site}{secure}", arm.name)
    }
}
