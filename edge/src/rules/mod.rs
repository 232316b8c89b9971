//! Applying a site's rules to a request and its response.

mod condition;
mod cors;
mod rate;

use std::sync::Arc;

use http::header::{COOKIE, LOCATION, RETRY_AFTER};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use selvedge_cache::Policy;
use selvedge_cache::rules::Time;
use selvedge_model::rule::{Cors, HeaderEdits, KeyRule, Rule};
use selvedge_model::values::Network;
use selvedge_model::{RoutePath, signature};
use selvedge_net::{Refusal, Response, Trace, fields};
use selvedge_origin_shield::Upstreams;
use selvedge_plugin_host::Visit;
use smallvec::SmallVec;

pub(crate) use self::rate::RateLimits;

/// The rules that match one request, each with its place in the site.
pub(crate) struct Matched<'a> {
    site: &'a Upstreams,
    rules: SmallVec<[(usize, &'a Rule); 4]>,
    /// The request's `Origin`, if CORS allows it.
    cors_origin: Option<HeaderValue>,
}

pub(crate) fn ambiguous_path() -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "The dot segments in the path make it ambiguous.")
}

fn retarget(visit: &mut Visit, target: Option<String>) -> Result<(), Refusal> {
    let target = target.and_then(|target| PathAndQuery::try_from(target).ok());
    visit.head.uri =
        target.ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, "The path cannot be rewritten."))?.into();
    Ok(())
}

fn edit(headers: &mut HeaderMap, edits: &HeaderEdits) {
    edits.remove.iter().for_each(|name| drop(headers.remove(&name.0)));
    edits.set.iter().for_each(|(name, value)| drop(headers.try_insert(&name.0, value.0.clone())));
    edits.add.iter().for_each(|(name, value)| drop(headers.try_append(&name.0, value.0.clone())));
}

impl<'a> Matched<'a> {
    #[inline]
    pub fn find(site: &'a Upstreams, visit: &Visit) -> Result<Self, Refusal> {
        let mut matched = Self { site, rules: SmallVec::new(), cors_origin: None };
        if site.version.spec.rules.is_empty() {
            return Ok(matched);
        }
        let path = RoutePath::new(visit.head.uri.path());
        for (index, rule) in site.version.spec.rules.iter().enumerate() {
            if path.unambiguous(|path| condition::selects(rule, visit, path)).ok_or_else(ambiguous_path)? {
                Trace::note(&visit.head, || format!("rule {} matches", index + 1));
                matched.rules.push((index, rule));
            }
        }
        matched.cors_origin = matched.cors().and_then(|cors| cors::allowed_origin(cors, &visit.head.headers));
        Ok(matched)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    fn last<T>(&self, pick: impl Fn(usize, &'a Rule) -> Option<T>) -> Option<T> {
        self.rules.iter().rev().find_map(|&(index, rule)| pick(index, rule))
    }

    fn cors(&self) -> Option<&'a Cors> {
        self.last(|_, rule| rule.cors.as_ref())
    }

    #[inline]
    pub fn policy(&self) -> &'a Arc<Policy> {
        self.last(|index, _| self.site.policies[index].as_ref()).unwrap_or(&self.site.default_policy)
    }

    #[inline]
    pub fn may_compress(&self) -> bool {
        self.last(|_, rule| rule.compress).unwrap_or(true)
    }

    /// Lists, limits and signatures, then preflights and redirects. A response ends the request.
    pub fn admit(&self, visit: &mut Visit, limits: &RateLimits) -> Result<Option<Response>, Refusal> {
        let lists = |networks: &[Network]| networks.iter().any(|network| network.0.contains(&visit.client));
        if self
            .rules
            .iter()
            .any(|(_, rule)| lists(&rule.deny) || rule.allow.as_deref().is_some_and(|allowed| !lists(allowed)))
        {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "Your address may not use this part of the site."));
        }
        for &(index, rule) in &self.rules {
            if let Some(wait) = limits.take(&self.site.version, index, rule, visit) {
                let mut response = Response::from(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "Too many requests."));
                response.headers_mut().insert(RETRY_AFTER, (wait.as_secs() + 1).into());
                return Ok(Some(response));
            }
        }
        if let Some(preflight) =
            self.cors().and_then(|cors| cors::preflight(cors, &visit.head, self.cors_origin.is_some()))
        {
            return Ok(Some(preflight));
        }
        let mut unsigned = None;
        for (_, rule) in self.rules.iter().filter(|(_, rule)| !rule.signed_with.is_empty()) {
            let verified = signature::verify(&rule.signed_with, visit.host(), visit.target(), Time::now().0 / 1000);
            unsigned = Some(verified.map_err(|why| Refusal::new(StatusCode::FORBIDDEN, why.to_string()))?.to_owned());
        }
        if unsigned.is_some() {
            retarget(visit, unsigned)?;
        }
        let Some((rule, redirect)) = self.rules.iter().find_map(|(_, rule)| Some((rule, rule.redirect.as_ref()?)))
        else {
            return Ok(None);
        };
        let mut response = Response::default();
        *response.status_mut() = StatusCode::from_u16(redirect.status as u16).unwrap_or(StatusCode::FOUND);
        let location = rule.fill(&redirect.to, visit.target()).and_then(|location| location.try_into().ok());
        response.headers_mut().insert(LOCATION, location.ok_or_else(ambiguous_path)?);
        Ok(Some(response))
    }

    /// Rewrites and header edits. Returns what of those must go into the cache key.
    pub fn change_request(&self, visit: &mut Visit) -> Result<Vec<u8>, Refusal> {
        if let Some((rule, rewrite)) = self.last(|_, rule| Some((rule, rule.rewrite.as_ref()?))) {
            retarget(visit, rule.fill(rewrite, visit.target()))?;
            Trace::note(&visit.head, || format!("rewritten to {}", visit.target()));
        }
        let mut extra = Vec::new();
        for edits in
            self.rules.iter().map(|(_, rule)| &rule.request_headers).filter(|edits| **edits != HeaderEdits::default())
        {
            edit(&mut visit.head.headers, edits);
            _ = serde_json::to_writer(&mut extra, edits);
        }
        Ok(extra)
    }

    /// Takes out of the request what the cache key leaves out, and adds to `extra` what else it takes in.
    pub fn shape_for_cache(&self, visit: &mut Visit, extra: &mut Vec<u8>) -> Result<(), Refusal> {
        let rule = &self.policy().rule;
        if rule.bypass || rule.key == KeyRule::default() {
            return Ok(());
        }
        let (key, headers) = (&rule.key, &mut visit.head.headers);
        let is_read = matches!(visit.head.method, Method::GET | Method::HEAD);
        if let Some(patterns) = &key.cookies {
            let kept = fields::cookies(headers)
                .filter(|(name, value)| patterns.iter().any(|pattern| pattern.matches(name, value)));
            let line =
                kept.map(|(name, value)| [name, b"=", value].concat()).collect::<Vec<_>>().join(b"; ".as_slice());
            extra.extend_from_slice(&line);
            if is_read {
                headers.remove(COOKIE);
                headers.extend(
                    HeaderValue::try_from(line).ok().filter(|line| !line.is_empty()).map(|line| (COOKIE, line)),
                );
            }
        }
        for name in &key.headers {
            // No value holds a line end or a NUL, so two different requests cannot come to the same bytes.
            extra.push(0);
            headers.get_all(&name.0).iter().for_each(|value| extra.extend([value.as_bytes(), b"\n"].concat()));
        }
        match key.target(visit.target()).filter(|_| is_read) {
            Some(target) => retarget(visit, Some(target)),
            None => Ok(()),
        }
    }

    pub fn change_response(&self, response: &mut Response) {
        self.rules.iter().for_each(|(_, rule)| edit(response.headers_mut(), &rule.response_headers));
        self.cors().inspect(|cors| cors::mark(cors, self.cors_origin.clone(), response.headers_mut()));
    }
}
