//! Redirect templates, key rules and signed URLs.

use proptest::prelude::*;
use selvedge_model::rule::{Condition, KeyRule, Rule};
use selvedge_model::signature::{sign, verify};
use selvedge_model::values::Secret;

const TARGET: &str = "/(a|\\.|/|%2f|%5c|%2e|%25|%0a|%3f|%23|@|:|é){0,8}(\\?[a-c=&]{0,8})?";

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn no_path_makes_a_template_leave_its_host_or_its_folder(target in TARGET, to in "(https://b\\.test)?/(in/)?\\$1(/x)?") {
        let rule = Rule { when: Condition { path: vec!["/*".parse().unwrap()], ..Condition::default() }, ..Rule::default() };
        let base = url::Url::parse("https://a.test/").unwrap();
        if let Some(filled) = rule.fill(&to.parse().unwrap(), &target) {
            let (reached, start) = (base.join(&filled).unwrap(), base.join(to.split('$').next().unwrap()).unwrap());
            prop_assert!(reached.as_str().starts_with(start.as_str()) && !filled.contains(['\n', '\\', '#']), "{filled}");
        }
    }

    #[test]
    fn the_keys_form_of_a_target_is_its_own_form(target in TARGET, sort_query: bool, lowercase_path: bool) {
        let key = KeyRule { ignore_query: vec!["a*".parse().unwrap()], sort_query, lowercase_path, ..KeyRule::default() };
        let once = key.target(&target).unwrap();
        prop_assert_eq!(key.target(&once), Some(once));
    }

    #[test]
    fn a_signature_holds_for_its_own_url_and_for_no_other(target in TARGET, at: usize) {
        let secrets = [Secret("k".repeat(32))];
        let signed = sign(&secrets[0], "a.test", &target, 100);
        prop_assert_eq!(verify(&secrets, "a.test", &signed, 100), Ok(target.as_str()));
        let at = signed.floor_char_boundary(at % signed.len());
        let changed = format!("{}z{}", &signed[..at], &signed[at..]);
        for (host, target, now) in [("a.test", &signed, 101), ("b.test", &signed, 0), ("a.test", &changed, 0)] {
            prop_assert!(verify(&secrets, host, target, now).is_err());
        }
    }
}
