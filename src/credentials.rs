//! What a client needs to reach the control plane, and the `admin.env` file that holds it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use selvedge_link::storage;
use url::Url;

use crate::arguments::DEV_DIR;

const FILE: &str = "admin.env";

#[derive(Clone)]
pub struct Credentials {
    pub url: Url,
    pub token: String,
    /// Without it, the system's authorities verify the API.
    pub ca: Option<PathBuf>,
}

impl Credentials {
    /// From the environment, or else from a `selvedge dev` in this folder. The two are never mixed.
    pub fn find() -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok();
        if variable("SELVEDGE_URL").or_else(|| variable("SELVEDGE_TOKEN")).is_some() {
            return Self::from_variables(variable);
        }
        Self::read(Path::new(DEV_DIR))?.context(
            "no control plane is known: export SELVEDGE_URL, SELVEDGE_TOKEN and SELVEDGE_CA from a control node's admin.env",
        )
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
        let url = required("SELVEDGE_URL")?;
        let parsed = url.parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https"));
        Ok(Self {
            url: parsed
                .with_context(|| format!("SELVEDGE_URL should look like https://192.0.2.1:8090, not {url:?}"))?,
            token: required("SELVEDGE_TOKEN")?,
            ca: variable("SELVEDGE_CA").map(PathBuf::from),
        })
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        let ca = self.ca.as_deref().unwrap_or(Path::new("")).display();
        let lines = format!("SELVEDGE_URL={}\nSELVEDGE_TOKEN={}\nSELVEDGE_CA={ca}\n", self.base(), self.token);
        storage::write(&dir.join(FILE), lines)
    }

    pub fn base(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }
}
