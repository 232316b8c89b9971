//! The caching rules and ranges.

use http::{HeaderMap, HeaderName, StatusCode};
use proptest::prelude::*;
use selvedge_cache::range::Wanted;
use selvedge_cache::rules::{Exchange, Terms, Time};
use selvedge_model::rule::CacheRule;

const NOW: Time = Time(1_800_000_000_000);

fn terms(fields: &[(&'static str, String)]) -> Option<Terms> {
    let response = fields.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect();
    Exchange { request: &HeaderMap::new(), status: StatusCode::OK, response: &response, sent: NOW, received: NOW }
        .terms(&CacheRule::default())
        .ok()
        .map(|(terms, _)| terms)
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_response_is_fresh_for_its_lifetime_less_its_age(lifetime in 0..1000_u64, age in 0..1000_u64, later in 0..1000_u64) {
        let terms = terms(&[("cache-control", format!("max-age={lifetime}")), ("age", age.to_string())]);
        let then = Time(NOW.0 + later * 1000);
        prop_assert_eq!(terms.is_some_and(|terms| terms.is_fresh(then)), age + later < lifetime);
        prop_assert!(terms.is_none_or(|terms| terms.age_in_seconds(then) == age + later));
    }

    #[test]
    fn nothing_beside_it_outweighs_a_prohibition(before in "([a-z-]{1,9}(=[0-9]{1,25}|=\"[a-z, ]*\")?, ?){0,4}", word in "(?i-u:no-store|private)") {
        let rule = format!("public, s-maxage=600, {before}{word}");
        prop_assert_eq!(terms(&[("cache-control", rule), ("etag", "\"a\"".into())]), None);
    }

    #[test]
    fn a_range_lies_inside_the_content_and_starts_where_it_was_asked_to(field in "bytes=[0-9]{0,2}-([0-9]{0,2}|[0-9]{30})|[ -~]{0,12}", length in 0..99_u64) {
        if let Some(part) = Wanted::parse(field.as_bytes()).map(|wanted| wanted.within(length)).filter(|part| !part.is_empty()) {
            let (first, last) = (part.start, part.end - 1);
            prop_assert!(first <= last && last < length);
            let asked = field[6..].split('-').next().unwrap();
            prop_assert!(if asked.is_empty() { last == length - 1 } else { asked.parse() == Ok(first) }, "{first}-{last}");
        }
    }
}
