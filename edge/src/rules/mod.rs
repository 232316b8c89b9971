//! Applying a site's rules to a request and its response.

mod condition;
mod cors;
mod rate;

use std::sync::{Arc, LazyLock};

use http::header::{CACHE_CONTROL, COOKIE, EXPIRES, LOCATION};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use selvedge_cache::rules::Time;
use selvedge_cache::{Key, Lineage, Policy, Scope};
use selvedge_model::rule::{Cors, HeaderEdits, KeyRule, Rule};
use selvedge_model::values::{FieldName, FieldValue, Network};
use selvedge_model::{RoutePath, signature, split_target, with_lowercase_path};
use selvedge_net::{Refusal, Response, Trace, fields};
use selvedge_origin_shield::Upstreams;
use selvedge_plugin_host::Visit;
use smallvec::SmallVec;

pub(crate) use self::rate::{RateLimits, too_many};

/// The rules that match one request, each with its place in the site.
pub(crate) struct Matched<'a> {
    site: &'a Upstreams,
    rules: SmallVec<[(usize, &'a Rule); 4]>,
    /// One of the request's targets must not be cached, whatever the rules for the others say.
    bypass: bool,
    /// With the rewritten target, if it matched that.
    redirect: Option<(&'a Rule, Option<String>)>,
    rewrite: Option<&'a Rule>,
    /// The request's `Origin`, if CORS allows it.
    cors_origin: Option<HeaderValue>,
}

pub(crate) fn ambiguous_path() -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "Servers differ on which resource this path names.")
}

fn is_read(visit: &Visit) -> bool {
    matches!(visit.head.method, Method::GET | Method::HEAD)
}

fn retarget(visit: &mut Visit, target: Option<String>) -> Result<(), Refusal> {
    let target = target.and_then(|target| PathAndQuery::try_from(target).ok());
    visit.head.uri =
        target.ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, "The path cannot be rewritten."))?.into();
    Ok(())
}

/// Takes what signs a prefix out of the path, which is all that rules, routes and the cache then see.
#[inline]
pub(crate) fn take_token(site: &Upstreams, visit: &mut Visit) -> Result<Option<String>, Refusal> {
    let signs = || site.version.spec.rules.iter().any(|rule| !rule.signed_with.is_empty());
    let Some((token, rest)) = signature::split_token(visit.target()).filter(|_| signs()) else { return Ok(None) };
    let (token, rest) = (token.to_owned(), rest.to_owned());
    retarget(visit, Some(rest)).map(|()| Some(token))
}

/// An error, like an incomplete response, is given no lifetime: browsers would keep it for as long as the content that the rule has in mind.
fn edit(headers: &mut HeaderMap, edits: &HeaderEdits, is_error: bool) {
    let applies = |(name, value): &(&FieldName, &FieldValue)| {
        let says = |word| fields::mentions(&value.0, word);
        let grants = || says("max-age") && !["max-age=0", "no-store", "no-cache"].into_iter().any(says);
        !(is_error && (name.0 == EXPIRES || (name.0 == CACHE_CONTROL && grants())))
    };
    edits.remove.iter().for_each(|name| drop(headers.remove(&name.0)));
    edits.set.iter().filter(applies).for_each(|(name, value)| drop(headers.try_insert(&name.0, value.0.clone())));
    edits.add.iter().filter(applies).for_each(|(name, value)| drop(headers.try_append(&name.0, value.0.clone())));
}

/// Which guards are not for a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    None,
    /// The edge's own, for a visitor's address. It does not use up that visitor's rate.
    Own,
    /// It has no visitor, whose address or rate could count. Each who later asks for the content meets those guards.
    Warming,
    /// It needs the route's key instead of a signature.
    Publishing,
}

impl<'a> Matched<'a> {
    /// Rules apply to every target that the request comes to have, so that no rewrite leads around a guard.
    #[inline]
    pub fn find(site: &'a Upstreams, visit: &Visit) -> Result<Self, Refusal> {
        let mut matched =
            Self { site, rules: SmallVec::new(), bypass: false, redirect: None, rewrite: None, cors_origin: None };
        if site.version.spec.rules.is_empty() {
            return Ok(matched);
        }
        matched.add(visit, visit.target())?;
        matched.redirect = matched.first(|rule| rule.redirect.is_some()).map(|rule| (rule, None));
        matched.rewrite = matched.last(|_, rule| rule.rewrite.as_ref().and(Some(rule)));
        if let Some(target) = matched.rewritten(visit).filter(|_| matched.redirect.is_none()) {
            matched.add(visit, &target)?;
            // Other redirects may lead from the new path back to the old one.
            matched.redirect = matched.first(Rule::turns_some_away).map(|rule| (rule, Some(target)));
        }
        matched.cors_origin = matched.cors().and_then(|cors| cors::allowed_origin(cors, &visit.head.headers));
        Ok(matched)
    }

    fn add(&mut self, visit: &Visit, target: &str) -> Result<(), Refusal> {
        let (path, query) = split_target(target);
        let (readings, mut cache) = (RoutePath::new(path), None);
        for (index, rule) in self.site.version.spec.rules.iter().enumerate() {
            let selects = |path: &[u8]| condition::selects(rule, visit, path, query);
            let matches = match readings.unambiguous(selects) {
                Some(matches) => matches,
                None if rule.is_guard() => return Err(ambiguous_path()),
                None => {
                    self.bypass = true;
                    selects(&readings.decoded)
                }
            };
            cache = rule.cache.as_ref().filter(|_| matches).or(cache);
            if matches && let Err(place) = self.rules.binary_search_by_key(&index, |&(index, _)| index) {
                Trace::note(&visit.head, || format!("rule {} matches {path}", index + 1));
                self.rules.insert(place, (index, rule));
            }
        }
        self.bypass |= cache.is_some_and(|cache| cache.bypass);
        match self.lowers_case(visit).then(|| with_lowercase_path(target)) {
            Some(lower) if lower != target => self.add(visit, &lower),
            _ => Ok(()),
        }
    }

    fn first(&self, is_wanted: impl Fn(&Rule) -> bool) -> Option<&'a Rule> {
        self.rules.iter().map(|&(_, rule)| rule).find(|rule| is_wanted(rule))
    }

    fn rewritten(&self, visit: &Visit) -> Option<String> {
        self.rewrite.and_then(|rule| rule.fill(rule.rewrite.as_ref()?, visit.target()))
    }

    fn lowers_case(&self, visit: &Visit) -> bool {
        let rule = &self.policy().rule;
        rule.key.lowercase_path && !rule.bypass && is_read(visit)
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
        static BYPASS: LazyLock<Arc<Policy>> = LazyLock::new(|| Arc::new(Policy::bypass()));
        if self.bypass {
            return &BYPASS;
        }
        self.last(|index, _| self.site.policies[index].as_ref()).unwrap_or(&self.site.default_policy)
    }

    #[inline]
    pub fn compress(&self) -> Option<bool> {
        self.last(|_, rule| rule.compress)
    }

    /// Lists, limits and signatures, then preflights and redirects. A response ends the request.
    pub fn admit(
        &self,
        visit: &mut Visit,
        token: Option<&str>,
        pass: Pass,
        limits: &RateLimits,
    ) -> Result<Option<Response>, Refusal> {
        let lists = |networks: &[Network]| networks.iter().any(|network| network.0.contains(&visit.client));
        if pass != Pass::Warming
            && self
                .rules
                .iter()
                .any(|(_, rule)| lists(&rule.deny) || rule.allow.as_deref().is_some_and(|allowed| !lists(allowed)))
        {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "Your address may not use this part of the site."));
        }
        for &(index, rule) in self.rules.iter().filter(|_| !matches!(pass, Pass::Own | Pass::Warming)) {
            if let Some(wait) = limits.take(&self.site.version, index, rule, visit) {
                return Ok(Some(too_many(wait, "Too many requests.")));
            }
        }
        if let Some(preflight) =
            self.cors().and_then(|cors| cors::preflight(cors, &visit.head, self.cors_origin.is_some()))
        {
            return Ok(Some(preflight));
        }
        let mut unsigned = None;
        for (_, rule) in self.rules.iter().filter(|(_, rule)| !rule.signed_with.is_empty() && pass != Pass::Publishing)
        {
            if !is_read(visit) {
                return Err(Refusal::new(StatusCode::FORBIDDEN, "A signed URL is only for reading."));
            }
            let (keys, host, now) = (&rule.signed_with, visit.host(), Time::now().0 / 1000);
            let verified = match token {
                Some(token) => {
                    signature::verify_prefix(keys, host, token, visit.head.uri.path(), now).map(|()| visit.target())
                }
                None => signature::verify(keys, host, visit.target(), now),
            };
            unsigned = Some(verified.map_err(|why| Refusal::new(StatusCode::FORBIDDEN, why.to_string()))?.to_owned());
        }
        if unsigned.is_some() {
            retarget(visit, unsigned)?;
        }
        let Some((rule @ Rule { redirect: Some(redirect), .. }, target)) = &self.redirect else {
            return Ok(None);
        };
        let mut response = Response::default();
        *response.status_mut() = StatusCode::from_u16(redirect.status as u16).unwrap_or(StatusCode::FOUND);
        let location = rule
            .fill(&redirect.to, target.as_deref().unwrap_or(visit.target()))
            .and_then(|location| location.try_into().ok());
        response.headers_mut().insert(LOCATION, location.ok_or_else(ambiguous_path)?);
        Ok(Some(response))
    }

    /// Rewrites and header edits. The edits go into the cache key.
    pub fn change_request(&self, visit: &mut Visit) -> Result<(), Refusal> {
        if self.rewrite.is_some() {
            retarget(visit, self.rewritten(visit))?;
            Trace::note(&visit.head, || format!("rewritten to {}", visit.target()));
        }
        // Before the route is chosen, whose filters must see the path that the origin will.
        if self.lowers_case(visit) {
            retarget(visit, Some(with_lowercase_path(visit.target())))?;
        }
        for edits in
            self.rules.iter().map(|(_, rule)| &rule.request_headers).filter(|edits| **edits != HeaderEdits::default())
        {
            edit(&mut visit.head.headers, edits, false);
            _ = serde_json::to_writer(&mut visit.keyed, edits);
        }
        Ok(())
    }

    /// For a request that names its origin itself.
    pub fn skip_rewrite(&mut self) {
        self.rewrite = None;
    }

    /// Shapes the request for the cache, and returns its key.
    #[inline]
    pub fn key(&self, scope: &Scope, visit: &mut Visit) -> Result<Key, Refusal> {
        if !self.is_empty() {
            self.shape_for_cache(visit)?;
        }
        Ok(scope.key(self.policy(), &visit.keyed, visit.https, visit.authority(), visit.target()))
    }

    /// Takes out of the request what the cache key leaves out, and adds to the key what else it takes in.
    pub fn shape_for_cache(&self, visit: &mut Visit) -> Result<(), Refusal> {
        let rule = &self.policy().rule;
        if rule.bypass || rule.key == KeyRule::default() {
            return Ok(());
        }
        let (is_read, key, headers, extra) = (is_read(visit), &rule.key, &mut visit.head.headers, &mut visit.keyed);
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
        let is_error = response.status().as_u16() >= 400 || Lineage::forbids_keeping(response);
        self.rules.iter().for_each(|(_, rule)| edit(response.headers_mut(), &rule.response_headers, is_error));
        self.cors().inspect(|cors| cors::mark(cors, self.cors_origin.clone(), response.headers_mut()));
    }
}
