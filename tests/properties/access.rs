//! What is left of a token's rights under its user's.

use proptest::prelude::*;
use selvedge_model::Name;
use selvedge_model::api::AccessRole::{self, Deployer, Operator, Owner, PurgeOnly, Viewer};
use selvedge_model::api::Rights;

const ROLES: [AccessRole; 5] = [Operator, Owner, Deployer, PurgeOnly, Viewer];

fn rights() -> impl Strategy<Value = Rights> {
    let sites = prop::option::of(prop::collection::btree_set("[abc]".prop_map(|name| name.parse().unwrap()), 1..3));
    (prop::sample::select(ROLES.to_vec()), sites)
        .prop_map(|(role, sites)| Rights { role, sites: sites.filter(|_| role != Operator) })
}

fn allows(rights: &Rights, needed: AccessRole, site: &Name) -> bool {
    rights.role.includes(needed) && rights.sites.as_ref().is_none_or(|sites| sites.contains(site))
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn it_is_just_what_both_allow(token in rights(), user in rights(), site in "[abc]") {
        let (left, site) = (token.within(&user), site.parse().unwrap());
        for needed in ROLES {
            let both = allows(&token, needed, &site) && allows(&user, needed, &site);
            prop_assert_eq!(left.as_ref().is_some_and(|left| allows(left, needed, &site)), both);
        }
    }
}
