//! A route's content comes in levels: 0 is what its origin, handler or aggregator makes, and each transform adds one.
//! Every level is cached under a key of its own.

use std::sync::Arc;

use http::header::{ACCEPT_ENCODING, Entry};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{StatusCode, Uri};
use selvedge_cache::{Cache, Key, Policy, Scope, Served};
use selvedge_model::rule::matches_parameter;
use selvedge_model::{PathPattern, split_target};
use selvedge_net::{Body, Refusal, Response, Trace, fields};
use selvedge_plugin_host::Visit;

use crate::profile::{self, Known, Profile};
use crate::rules::Matched;
use crate::site::{Installed, Outlet};

pub(crate) struct Route {
    pub path: PathPattern,
    /// Among the site's.
    pub index: usize,
    pub filters: Vec<Arc<Installed>>,
    pub maker: Maker,
    pub transforms: Vec<Stage>,
}

pub(crate) enum Maker {
    Origin(Outlet),
    Handler(Stage),
    Aggregator(Stage),
}

/// A plugin that makes a level.
#[derive(Clone)]
pub(crate) struct Stage {
    pub installed: Arc<Installed>,
    pub scope: Arc<Scope>,
}

/// What one request wants of a route.
pub(crate) enum Order {
    /// The route has one level, which is the same for every profile.
    Plain(Key),
    Levels(Vec<Level>),
}

pub(crate) struct Level {
    pub key: Key,
    /// Without the query parameters that are meant for the transforms above.
    pub uri: Uri,
    pub profile: Profile,
}

impl Order {
    #[inline]
    pub fn key(&self, level: usize) -> &Key {
        match self {
            Self::Plain(key) => key,
            Self::Levels(levels) => &levels[level].key,
        }
    }

    pub fn levels(&self) -> &[Level] {
        if let Self::Levels(levels) = self { levels } else { &[] }
    }
}

impl Stage {
    /// For a transform.
    pub fn applies_to(&self, input: &Response) -> bool {
        let (types, kind) = (&self.installed.plugin.spec().types, fields::media_type(input.headers()));
        let has_content = !matches!(input.status().as_u16(), ..200 | 204 | 205 | 304);
        has_content && (types.is_empty() || types.iter().any(|pattern| pattern.matches(&kind)))
    }

    fn without_own_parameters(&self, uri: &Uri) -> Result<Uri, Refusal> {
        let (own, (path, query)) =
            (&self.installed.plugin.spec().query, split_target(uri.path_and_query().map_or("/", |it| it.as_str())));
        let all = || query.into_iter().flat_map(|query| query.split('&'));
        let target = match all().filter(|parameter| !matches_parameter(own, parameter)).collect::<Vec<_>>() {
            others if others.len() == all().count() => return Ok(uri.clone()),
            others if others.is_empty() => path.to_owned(),
            others => format!("{path}?{}", others.join("&")),
        };
        PathAndQuery::try_from(target)
            .map(Into::into)
            .map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "The target is not valid."))
    }
}

impl Route {
    /// `None` for an origin's.
    #[inline]
    pub fn stage(&self, level: usize) -> Option<&Stage> {
        match (level.checked_sub(1), &self.maker) {
            (Some(index), _) => self.transforms.get(index),
            (None, Maker::Origin(_)) => None,
            (None, Maker::Handler(stage) | Maker::Aggregator(stage)) => Some(stage),
        }
    }

    #[inline]
    pub fn scope(&self, level: usize) -> &Arc<Scope> {
        match (level.checked_sub(1), &self.maker) {
            (Some(index), _) => &self.transforms[index].scope,
            (
                None,
                Maker::Origin(Outlet { scope, .. })
                | Maker::Handler(Stage { scope, .. })
                | Maker::Aggregator(Stage { scope, .. }),
            ) => scope,
        }
    }

    /// Also takes out of the request what the site's rules leave out of its key.
    #[inline]
    pub fn order(&self, rules: &Matched<'_>, visit: &mut Visit, known: Known<'_>) -> Result<Order, Refusal> {
        if self.transforms.is_empty() && self.stage(0).is_none_or(|stage| stage.installed.profile.is_empty()) {
            return rules.key(self.scope(0), visit).map(Order::Plain);
        }
        self.order_levels(rules, visit, known).map(Order::Levels)
    }

    fn order_levels(&self, rules: &Matched<'_>, visit: &mut Visit, known: Known<'_>) -> Result<Vec<Level>, Refusal> {
        // First, because a rule may leave a profile's cookie out.
        let profile = |level| self.stage(level).map(|stage| Profile::of(&stage.installed.profile, visit, known));
        let profiles: Vec<_> = (0..=self.transforms.len()).map(|level| profile(level).unwrap_or_default()).collect();
        rules.shape_for_cache(visit)?;
        let mut uris = vec![visit.head.uri.clone()];
        for stage in self.transforms.iter().rev() {
            uris.push(stage.without_own_parameters(&uris[uris.len() - 1])?);
        }
        let mut keyed = visit.keyed.clone();
        let level = |(level, (uri, profile)): (usize, (Uri, Profile))| {
            profile.add_to_key(&mut keyed);
            if let Some(stage) = self.stage(level).filter(|stage| !stage.installed.profile.is_empty()) {
                Trace::note(&visit.head, || format!("the profile for {}: {profile}", stage.installed.plugin.name()));
            }
            let target = uri.path_and_query().map_or("/", PathAndQuery::as_str);
            Level {
                key: self.scope(level).key(rules.policy(), &keyed, visit.https, visit.authority(), target),
                uri,
                profile,
            }
        };
        Ok(uris.into_iter().rev().zip(profiles).enumerate().map(level).collect())
    }

    /// A response that is in memory and that no transform has yet to see.
    #[inline]
    pub fn hit(
        &self,
        cache: &Cache,
        policy: &Policy,
        order: &Order,
        request: &mut Parts,
        body: &Body,
    ) -> Option<Served> {
        match order {
            Order::Plain(key) => cache.hit(self.scope(0), policy, key, request, body),
            Order::Levels(levels) => self.hit_at_a_level(cache, policy, levels, request, body),
        }
    }

    fn hit_at_a_level(
        &self,
        cache: &Cache,
        policy: &Policy,
        levels: &[Level],
        request: &mut Parts,
        body: &Body,
    ) -> Option<Served> {
        // Transforms' inputs are fetched without it.
        let encodings: Vec<_> = match request.headers.entry(ACCEPT_ENCODING) {
            Entry::Occupied(lines) if !self.transforms.is_empty() => lines.remove_entry_mult().1.collect(),
            _ => Vec::new(),
        };
        let at = |level: usize| Some((level, cache.hit(self.scope(level), policy, &levels[level].key, request, body)?));
        let found = (0..levels.len()).rev().find_map(at);
        encodings.into_iter().for_each(|line| _ = request.headers.append(ACCEPT_ENCODING, line));
        let (level, mut served) = found?;
        self.announce_profile(level, &mut served.response);
        Some(served).filter(|served| !self.transforms[level..].iter().any(|stage| stage.applies_to(&served.response)))
    }

    /// For a response of this level, once it has left the cache.
    pub fn announce_profile(&self, level: usize, response: &mut Response) {
        for stage in (0..=level).filter_map(|level| self.stage(level)) {
            profile::announce(&stage.installed.profile, response.headers_mut());
        }
    }
}
