//! Lines of a site's log, and choosing among them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::api::LogLine;
use crate::names::Name;
use crate::path::split_target;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum LogRecord {
    Access(AccessLine),
    Plugin(LogLine),
    /// A reader has not kept up with so many of a node's lines.
    Dropped {
        node: Name,
        lines: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AccessLine {
    /// Since 1970.
    pub milliseconds: u64,
    pub node: Name,
    #[schema(value_type = String)]
    pub client: IpAddr,
    pub method: String,
    pub host: String,
    /// Its parameters have their names only.
    pub target: String,
    pub protocol: String,
    pub status: u16,
    /// Of the body, as far as it was sent.
    pub bytes: u64,
    pub cache: CacheResult,
    /// Until the response's head.
    pub microseconds: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub country: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_agent: Option<String>,
    /// Without its query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub referer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum CacheResult {
    Hit,
    Miss,
    Pass,
}

impl CacheResult {
    pub fn as_str(self) -> &'static str {
        ["hit", "miss", "pass"][self as usize]
    }
}

/// A target without what may be a credential: the values of its parameters, in its query and its path, and a signed prefix.
pub fn redacted(target: &str) -> String {
    let (path, query) = split_target(&target[..target.floor_char_boundary(2048)]);
    let mut text = String::with_capacity(path.len());
    for segment in path.split_inclusive('/') {
        let decoded = || percent_encoding::percent_decode_str(segment).decode_utf8_lossy();
        let is_token = segment.starts_with(['~', '%']) && decoded().starts_with(crate::signature::PREFIX_TOKEN);
        let kept =
            if is_token { crate::signature::PREFIX_TOKEN } else { segment.split(';').next().unwrap_or_default() };
        text.extend([kept, if segment.ends_with('/') && kept != segment { "/" } else { "" }]);
    }
    let names = query.into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    // A bare token in base64 looks like a name without a value.
    let names =
        names.filter(|(name, value)| name.len() <= 10 || !value.trim_matches('=').is_empty()).map(|(name, _)| name);
    for (name, separator) in
        names.filter(|name| name.len() <= 20).zip(std::iter::once("?").chain(std::iter::repeat("&")))
    {
        text.extend([separator, name, "="]);
    }
    text
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogKind {
    Access,
    Plugin,
}

/// A line must match all that are given. Those about requests leave out plugins' lines.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogFilter {
    #[param(inline)]
    pub kind: Option<LogKind>,
    /// Such as 404, or 5xx.
    pub status: Option<String>,
    /// The start of the target.
    pub path: Option<String>,
    #[param(value_type = Option<String>)]
    pub client: Option<IpAddr>,
    #[param(inline)]
    pub cache: Option<CacheResult>,
    pub node: Option<Name>,
    /// Text in the target, the user agent or a plugin's message.
    pub contains: Option<String>,
}

impl LogFilter {
    pub fn matches(&self, record: &LogRecord) -> bool {
        let Self { kind, status, path, client, cache, contains, .. } = self;
        let has = |text: &str| contains.as_ref().is_none_or(|wanted| text.contains(wanted));
        match record {
            LogRecord::Access(line) => {
                let fits = |wanted: &String| line.status.to_string().starts_with(wanted.trim_end_matches(['x', 'X']));
                *kind != Some(LogKind::Plugin)
                    && status.as_ref().is_none_or(fits)
                    && path.as_ref().is_none_or(|start| line.target.starts_with(start))
                    && client.is_none_or(|client| client == line.client)
                    && cache.is_none_or(|cache| cache == line.cache)
                    && (has(&line.target) || line.user_agent.as_deref().is_some_and(has))
            }
            LogRecord::Plugin(line) => {
                let is_about_requests = status.is_some() || path.is_some() || client.is_some() || cache.is_some();
                *kind != Some(LogKind::Access) && !is_about_requests && has(&line.message)
            }
            LogRecord::Dropped { .. } => true,
        }
    }
}

impl LogRecord {
    pub fn milliseconds(&self) -> u64 {
        match self {
            Self::Access(line) => line.milliseconds,
            Self::Plugin(line) => line.milliseconds,
            Self::Dropped { .. } => 0,
        }
    }
}
