//! Whether a rule is about a request.

use http::Method;
use selvedge_model::rule::{Condition, Rule, matches_parameter};
use selvedge_net::fields;
use selvedge_plugin_host::Visit;

/// `path` is decoded.
pub(super) fn selects(rule: &Rule, visit: &Visit, path: &[u8], query: Option<&str>) -> bool {
    holds(&rule.when, visit, path, query)
        && !rule.unless.as_ref().is_some_and(|exception| holds(exception, visit, path, query))
}

fn holds(condition: &Condition, visit: &Visit, path: &[u8], query: Option<&str>) -> bool {
    fn any<T>(list: &[T], matches: impl FnMut(&T) -> bool) -> bool {
        list.is_empty() || list.iter().any(matches)
    }
    let (method, headers) = (&visit.head.method, &visit.head.headers);
    let mut parameters = query.into_iter().flat_map(|query| query.split('&'));
    any(&condition.path, |pattern| pattern.matches(path))
        && any(&condition.method, |named| named.0 == method || (named.0 == Method::GET && method == Method::HEAD))
        && any(&condition.host, |host| host.covers(visit.host()))
        && (condition.query.is_empty() || parameters.any(|parameter| matches_parameter(&condition.query, parameter)))
        && any(&condition.header, |pattern| headers.iter().any(|(name, value)| pattern.matches_field(name, value)))
        && any(&condition.cookie, |pattern| fields::cookies(headers).any(|(name, value)| pattern.matches(name, value)))
}
