//! Site rules: which requests they match, and what they do to them.

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::fault::{Fault, within};
use crate::names::Host;
use crate::path::{PathPattern, RoutePath, split_target, with_lowercase_path};
use crate::template::Template;
use crate::values::{
    ClientKey, FieldName, FieldValue, MethodName, Network, PairPattern, Secret, at_least_one, is_default, number,
    one_or_many,
};

/// Every matching rule's lists, limits, signatures and header edits apply. The first redirect wins, and the last
/// `rewrite`, `cache`, `cors` and `compress`. Rules that match a rewritten or lower-cased path apply too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Without it, the rule matches every request.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Condition,
    /// Exceptions.
    #[serde(skip_serializing_if = "is_default")]
    pub unless: Option<Condition>,
    /// Only these addresses may pass. An empty list lets nobody pass.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Option<Vec<Network>>,
    /// These addresses may not pass.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub deny: Vec<Network>,
    #[serde(skip_serializing_if = "is_default")]
    pub rate_limit: Option<RateLimit>,
    /// Only GET and HEAD may pass, with a URL that is signed with one of these keys: files of at least 32 characters.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub signed_with: Vec<Secret>,
    #[serde(skip_serializing_if = "is_default")]
    pub redirect: Option<Redirect>,
    /// The path that routes, the cache and the origin see instead.
    #[serde(skip_serializing_if = "is_default")]
    pub rewrite: Option<Template>,
    #[serde(skip_serializing_if = "is_default")]
    pub request_headers: HeaderEdits,
    #[serde(skip_serializing_if = "is_default")]
    pub response_headers: HeaderEdits,
    #[serde(skip_serializing_if = "is_default")]
    pub cors: Option<Cors>,
    #[serde(skip_serializing_if = "is_default")]
    pub cache: Option<CacheRule>,
    /// Text is compressed unless this is false. Responses that may be personal are only if it is true.
    #[serde(skip_serializing_if = "is_default")]
    pub compress: Option<bool>,
}

/// A request must match each list that is given, and matches a list by any one member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Condition {
    #[serde(skip_serializing_if = "is_default", deserialize_with = "at_least_one")]
    pub path: Vec<PathPattern>,
    /// GET stands for HEAD too.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "at_least_one")]
    pub method: Vec<MethodName>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "at_least_one")]
    pub host: Vec<Host>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "at_least_one")]
    pub query: Vec<PairPattern>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "at_least_one")]
    pub header: Vec<PairPattern>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "at_least_one")]
    pub cookie: Vec<PairPattern>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    /// How many requests one client may make to one edge, at once or spread over `seconds`.
    pub requests: u32,
    #[serde(default = "number::<1>")]
    #[schema(default = 1)]
    pub seconds: u32,
    /// A request without that header or cookie counts for its address, which is also the default.
    #[serde(default)]
    pub by: ClientKey,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Redirect {
    pub to: Template,
    /// 301, 302, 303, 307 or 308.
    #[serde(default = "number::<302>")]
    #[schema(default = 302)]
    pub status: u32,
}

/// Applied in the order `remove`, `set`, `add`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HeaderEdits {
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub remove: Vec<FieldName>,
    #[serde(skip_serializing_if = "is_default")]
    pub set: BTreeMap<FieldName, FieldValue>,
    #[serde(skip_serializing_if = "is_default")]
    pub add: BTreeMap<FieldName, FieldValue>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Cors {
    /// Such as `https://app.example.com` or `https://*.example.com`, or `*` for all.
    #[serde(deserialize_with = "one_or_many")]
    pub origins: Vec<String>,
    /// Beyond GET, HEAD and POST.
    #[serde(default, deserialize_with = "one_or_many")]
    pub methods: Vec<MethodName>,
    /// Request headers that scripts may send, or `*` for all.
    #[serde(default, deserialize_with = "one_or_many")]
    pub headers: Vec<FieldName>,
    /// Response headers that scripts may read.
    #[serde(default, deserialize_with = "one_or_many")]
    pub expose: Vec<FieldName>,
    /// Whether scripts may send cookies.
    #[serde(default)]
    pub credentials: bool,
    /// For how many seconds a browser may remember a preflight.
    #[serde(default = "number::<600>")]
    #[schema(default = 600)]
    pub max_age: u32,
}

/// Times are in seconds. None of them makes a private, `no-store` or cookie-setting response shareable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CacheRule {
    /// Neither use nor fill the cache.
    #[serde(skip_serializing_if = "is_default")]
    pub bypass: bool,
    /// The lifetime of successful responses and permanent redirects, whatever the origin says.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl: Option<u32>,
    /// Their lifetime if the origin states none. Not for requests with credentials, or cookies outside the key.
    #[serde(skip_serializing_if = "is_default")]
    pub default_ttl: Option<u32>,
    /// The same for 404 and 410.
    #[serde(skip_serializing_if = "is_default")]
    pub negative_ttl: Option<u32>,
    /// If the origin states none.
    #[serde(skip_serializing_if = "is_default")]
    pub stale_while_revalidate: Option<u32>,
    /// If the origin states none.
    #[serde(skip_serializing_if = "is_default")]
    pub stale_if_error: Option<u32>,
    /// Keep visitors' `Cache-Control`, as a reload sends it, from reaching past the cache.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_request_directives: bool,
    /// Kinds of response to share between visitors although a cache normally must not.
    #[serde(skip_serializing_if = "is_default")]
    pub share: BTreeSet<Shared>,
    #[serde(skip_serializing_if = "is_default")]
    pub key: KeyRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Shared {
    /// Answers to requests with `Authorization`.
    Authorized,
    /// Responses marked `Cache-Control: private`.
    Private,
    /// Responses with `Set-Cookie`. Only the visitor who caused the fetch gets that header.
    SetCookie,
}

/// What is left out of the key is also left out of the GET or HEAD to the origin, so it cannot change what is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KeyRule {
    /// Keep only these parameters.
    #[serde(skip_serializing_if = "is_default")]
    pub query: Option<Vec<PairPattern>>,
    /// Drop these parameters.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub ignore_query: Vec<PairPattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub sort_query: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub lowercase_path: bool,
    /// Keep a copy for each value of these headers.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub headers: Vec<FieldName>,
    /// Keep a copy for each value of these cookies, and drop all others.
    #[serde(skip_serializing_if = "is_default")]
    pub cookies: Option<Vec<PairPattern>>,
}

/// Whether any pattern matches one `name=value` of a query.
pub fn matches_parameter(patterns: &[PairPattern], parameter: &str) -> bool {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).collect::<Vec<_>>();
    let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
    let (name, value) = (decode(name), decode(value));
    patterns.iter().any(|pattern| pattern.matches(&name, &value))
}

impl KeyRule {
    /// The target as the key has it, if the rule says anything about that.
    pub fn target(&self, target: &str) -> Option<String> {
        if self.query.is_none() && self.ignore_query.is_empty() && !self.sort_query && !self.lowercase_path {
            return None;
        }
        let (path, query) = split_target(target);
        let mut parameters: Vec<_> =
            query.unwrap_or_default().split('&').filter(|parameter| !parameter.is_empty()).collect();
        parameters.retain(|parameter| {
            self.query.as_ref().is_none_or(|kept| matches_parameter(kept, parameter))
                && !matches_parameter(&self.ignore_query, parameter)
        });
        if self.sort_query {
            // Stable, because the order of one name's values may mean something.
            parameters.sort_by_key(|parameter| parameter.split('=').next());
        }
        let path = if self.lowercase_path { with_lowercase_path(path) } else { path.to_owned() };
        Some(if parameters.is_empty() { path } else { format!("{path}?{}", parameters.join("&")) })
    }
}

impl Rule {
    /// Whether it may stand between a visitor and the origin, so that a request must not get around it.
    pub fn is_guard(&self) -> bool {
        let admits = self.allow.is_some() || !self.deny.is_empty() || !self.signed_with.is_empty();
        admits || self.rate_limit.is_some() || self.request_headers != HeaderEdits::default() || self.turns_some_away()
    }

    /// Whether it has a part in what a request is answered with, before the response is edited.
    pub fn shapes_requests(&self) -> bool {
        self.rewrite.is_some() || self.cache.is_some() || self.request_headers != HeaderEdits::default()
    }

    /// Whether it redirects some visitors and not others, as to a page for signing in.
    pub fn turns_some_away(&self) -> bool {
        let asks_who = |it: &Condition| !(it.cookie.is_empty() && it.header.is_empty() && it.query.is_empty());
        self.redirect.is_some() && self.unless.iter().chain([&self.when]).any(asks_who)
    }

    /// Fills a redirect's or rewrite's template from a target. `None` if that has none of the rule's paths, or would
    /// climb out of where the template puts it.
    pub fn fill(&self, template: &Template, target: &str) -> Option<String> {
        let (path, query) = split_target(target);
        let path = RoutePath::new(path);
        let path = path.resolved.as_deref().unwrap_or(&path.decoded);
        let lower = path.to_ascii_lowercase();
        let captures = [path, &lower]
            .into_iter()
            .find_map(|path| self.when.path.iter().find_map(|pattern| pattern.glob.captures(path)));
        let filled = template.fill(&captures.or_else(|| self.when.path.is_empty().then(Vec::new))?, query);
        let climbs = filled.split('?').next().is_some_and(|path| path.split('/').any(|segment| segment == ".."));
        (!climbs).then_some(filled)
    }

    pub(crate) fn check(&self, at: &str, hosts: &[Host]) -> Result<(), Fault> {
        if *self == (Self { when: self.when.clone(), unless: self.unless.clone(), ..Self::default() }) {
            return Err(
                Fault::at(at, "this rule does nothing").help("add an action, such as `cache`, or remove the rule")
            );
        }
        if self.unless == Some(Condition::default()) {
            return Err(Fault::at(format!("{at}/unless"), "an empty `unless` makes an exception of every request"));
        }
        if let Some(stranger) =
            self.when.host.iter().find(|host| !hosts.iter().any(|own| own.covers(*host) || host.covers(own)))
        {
            return Err(Fault::at(format!("{at}/when/host"), format!("{stranger} is not one of the site's hosts")));
        }
        if let Some(limit) = &self.rate_limit {
            within(&format!("{at}/rate_limit"), "requests", limit.requests, 1..=10_000_000)?;
            within(&format!("{at}/rate_limit"), "seconds", limit.seconds, 1..=86_400)?;
        }
        if self.signed_with.iter().any(|key| key.0.len() < 32) {
            let fault = Fault::at(format!("{at}/signed_with"), "a signing key has at least 32 characters");
            return Err(fault.help("`openssl rand -hex 32` makes one"));
        }
        self.check_destinations(at)?;
        let announced = ["cdn-loop", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"];
        self.request_headers.check(&format!("{at}/request_headers"), &announced)?;
        self.response_headers.check(&format!("{at}/response_headers"), &[])?;
        self.cors.iter().try_for_each(|cors| cors.check(&format!("{at}/cors")))
    }

    fn check_destinations(&self, at: &str) -> Result<(), Fault> {
        if self.redirect.as_ref().is_some_and(|redirect| !matches!(redirect.status, 301..=303 | 307 | 308)) {
            return Err(Fault::at(format!("{at}/redirect/status"), "a redirect's status is 301, 302, 303, 307 or 308"));
        }
        if self.rewrite.as_ref().is_some_and(|rewrite| !rewrite.is_path()) {
            return Err(Fault::at(format!("{at}/rewrite"), "a rewrite is a path")
                .help("to send visitors elsewhere, use `redirect`"));
        }
        let stars = self.when.path.iter().map(|pattern| pattern.glob.stars()).min().unwrap_or(0);
        for (key, template) in
            [("redirect/to", self.redirect.as_ref().map(|redirect| &redirect.to)), ("rewrite", self.rewrite.as_ref())]
        {
            if let Some(needed) = template.map(Template::captures_needed).filter(|&needed| needed > stars) {
                let fault = Fault::at(format!("{at}/{key}"), format!("${needed} stands for nothing"));
                return Err(fault.help("each path in `when` needs that many stars"));
            }
        }
        Ok(())
    }
}

impl HeaderEdits {
    fn check(&self, at: &str, also_ours: &[&str]) -> Result<(), Fault> {
        const OURS: [&str; 11] = [
            "connection",
            "content-encoding",
            "content-length",
            "content-range",
            "host",
            "keep-alive",
            "proxy-connection",
            "te",
            "trailer",
            "transfer-encoding",
            "upgrade",
        ];
        let mut names = self.remove.iter().chain(self.set.keys()).chain(self.add.keys()).map(|name| name.0.as_str());
        match names.find(|name| OURS.contains(name) || also_ours.contains(name) || name.starts_with("selvedge-")) {
            Some("host") => Err(Fault::at(at, "a rule cannot change `host`").help("set `host` on the origin")),
            Some(name) => Err(Fault::at(at, format!("a rule cannot change `{name}`, which the edge writes"))),
            None => Ok(()),
        }
    }
}

impl Cors {
    fn check(&self, at: &str) -> Result<(), Fault> {
        within(at, "origins", self.origins.len(), 1..=250)?;
        let at = &format!("{at}/origins");
        for origin in &self.origins {
            let plain = origin.replacen("://*.", "://any.", 1);
            let parsed = url::Url::parse(&plain).ok().map(|url| url.origin().ascii_serialization());
            if origin == "*" && self.credentials {
                return Err(Fault::at(at, "with credentials, \"*\" would let every site read a visitor's data"));
            } else if origin != "*" && (plain.contains('*') || parsed != Some(plain.to_ascii_lowercase())) {
                return Err(Fault::at(
                    at,
                    format!("{origin:?} is not an origin like https://app.example.com, without a final slash"),
                ));
            }
        }
        Ok(())
    }
}
