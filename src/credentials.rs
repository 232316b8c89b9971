//! What a client needs to reach the control plane, and the `admin.env` file that holds it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use selvedge_link::storage;
use selvedge_model::Name;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::arguments::DEV_DIR;
use crate::contexts::Contexts;

const FILE: &str = "admin.env";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub url: String,
    /// Other control nodes, which are tried when that one fails.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallback_urls: Vec<String>,
    pub token: String,
    /// Without it, the system's authorities verify the API.
    pub ca: Option<Authority>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Authority {
    File(PathBuf),
    Pem(String),
}

/// Without a slash at its end.
pub fn base_url(text: &str, what: &str) -> Result<String> {
    let url = text.trim().parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https"));
    let url = url.with_context(|| format!("{what} should look like https://192.0.2.1:8090, not {text:?}"))?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

impl Credentials {
    /// The first of: the context that is named, the environment, a `selvedge dev` in this folder, and the current
    /// context. They are never mixed.
    pub fn find(context: Option<&Name>) -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok();
        if let Some(name) = context {
            return Ok(Contexts::read()?.get(name)?.clone());
        } else if variable("SELVEDGE_URL").or_else(|| variable("SELVEDGE_TOKEN")).is_some() {
            return Self::from_variables(variable);
        } else if let Some(dev) = Self::read(Path::new(DEV_DIR))? {
            return Ok(dev);
        }
        let saved = Contexts::read()?;
        let unknown = "no control plane is known: run `selvedge login URL`, or export SELVEDGE_URL, SELVEDGE_TOKEN and SELVEDGE_CA from a control node's admin.env";
        saved.get(saved.current.as_ref().context(unknown)?).cloned()
    }

    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let Some(bytes) = storage::read(&dir.join(FILE))? else { return Ok(None) };
        let text = String::from_utf8_lossy(&bytes);
        let variable =
            |name: &str| text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()));
        Self::from_variables(variable).map(Some)
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variable = |name| variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let required = |name| {
            variable(name).with_context(|| format!("{name} is not set: copy it from a control node's admin.env"))
        };
        let others = variable("SELVEDGE_FALLBACK_URLS").unwrap_or_default();
        let others = others.split([',', ' ']).filter(|url| !url.is_empty());
        Ok(Self {
            url: base_url(&required("SELVEDGE_URL")?, "SELVEDGE_URL")?,
            fallback_urls: others.map(|url| base_url(url, "each of SELVEDGE_FALLBACK_URLS")).collect::<Result<_>>()?,
            token: required("SELVEDGE_TOKEN")?,
            ca: variable("SELVEDGE_CA").map(|path| Authority::File(path.into())),
        })
    }

    pub fn ca_file(&self) -> &Path {
        if let Some(Authority::File(path)) = &self.ca { path } else { Path::new("") }
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        let mut lines = format!(
            "SELVEDGE_URL={}\nSELVEDGE_TOKEN={}\nSELVEDGE_CA={}\n",
            self.url,
            self.token,
            self.ca_file().display()
        );
        if !self.fallback_urls.is_empty() {
            lines += &format!("SELVEDGE_FALLBACK_URLS={}\n", self.fallback_urls.join(","));
        }
        storage::write(&dir.join(FILE), lines)
    }
}
