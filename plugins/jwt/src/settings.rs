//! What the site file asks of tokens.

use std::collections::BTreeMap;

use selvedge_sdk::http::{HeaderName, Uri};
use selvedge_sdk::{Result, config, only_settings, setting};
use serde::Deserialize;
use serde_json::Value;

use crate::key::{Algorithm, KeySet};
use crate::keyring::KeySource;

pub struct Settings {
    pub keys: KeySource,
    pub algorithms: Vec<Algorithm>,
    pub issuers: Vec<String>,
    pub audiences: Vec<String>,
    pub leeway: u32,
    pub scopes: Vec<String>,
    /// Claims, each with the values of which it must have one.
    pub require: BTreeMap<String, OneOrMany<Value>>,
    /// Headers, each with the claim that it carries.
    pub claims: Vec<(HeaderName, String)>,
    pub cookie: Option<String>,
    pub share: bool,
    pub preflight: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be one value or a list of them")]
pub enum OneOrMany<T> {
    Many(Vec<T>),
    One(T),
}

impl<T> OneOrMany<T> {
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::Many(all) => all,
            Self::One(one) => std::slice::from_ref(one),
        }
    }
}

fn list(key: &str) -> Result<Option<Vec<String>>> {
    Ok(setting::<OneOrMany<String>>(key)?.map(|list| list.as_slice().to_vec()))
}

fn check(key: &str, holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(format!("the setting `{key}` {rule}").into()) }
}

fn key_source() -> Result<KeySource> {
    match (config("jwks_url"), config("jwks")) {
        (Some(url), None) => {
            let url = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
            let keep = setting("jwks_ttl")?.unwrap_or(300);
            check("jwks_ttl", (30..=86_400).contains(&keep), "must be from 30 to 86400")?;
            Ok(KeySource::Fetched { url: url.ok_or("the setting `jwks_url` must be an absolute URL")?, keep })
        }
        (None, Some(json)) => {
            let keys = KeySet::parse(json.as_bytes()).map_err(|why| format!("the setting `jwks` is not valid: {why}"));
            Ok(KeySource::Given(keys?))
        }
        _ => Err("give one of the settings `jwks_url` and `jwks`".into()),
    }
}

fn claim_headers() -> Result<Vec<(HeaderName, String)>> {
    let parse = |(name, claim): (String, String)| {
        let header = name.parse().ok().filter(|name: &HeaderName| name != "authorization" && name != "cookie");
        Ok((header.ok_or_else(|| format!("the setting `claims` cannot set a header {name:?}"))?, claim))
    };
    setting::<BTreeMap<String, String>>("claims")?.unwrap_or_default().into_iter().map(parse).collect()
}

impl Settings {
    pub fn read() -> Result<Self> {
        only_settings(&[
            "jwks_url",
            "jwks",
            "issuer",
            "audience",
            "algorithms",
            "leeway",
            "scopes",
            "require",
            "claims",
            "cookie",
            "share",
            "preflight",
            "jwks_ttl",
        ])?;
        let settings = Self {
            keys: key_source()?,
            algorithms: setting("algorithms")?.unwrap_or_else(|| Algorithm::ALL.to_vec()),
            issuers: list("issuer")?.unwrap_or_default(),
            audiences: list("audience")?.ok_or("the setting `audience` is required: use [] for tokens without one")?,
            leeway: setting("leeway")?.unwrap_or(30),
            scopes: list("scopes")?.unwrap_or_default(),
            require: setting("require")?.unwrap_or_default(),
            claims: claim_headers()?,
            cookie: config("cookie"),
            share: setting("share")?.unwrap_or(false),
            preflight: setting("preflight")?.unwrap_or(false),
        };
        let is_word = |text: &String, barred: &[u8]| {
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !barred.contains(&byte))
        };
        check("issuer", !settings.issuers.is_empty(), "is required")?;
        check("algorithms", !settings.algorithms.is_empty(), "must not be empty")?;
        check("leeway", settings.leeway <= 600, "must be from 0 to 600")?;
        check("scopes", settings.scopes.iter().all(|scope| is_word(scope, b"\"\\")), "must list one scope at a time")?;
        check("cookie", settings.cookie.iter().all(|name| is_word(name, b"=;,\"")), "must be the name of a cookie")?;
        Ok(settings)
    }
}
