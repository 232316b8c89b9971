//! Purge marks against a plain list of the purges.

use std::iter::once;

use proptest::prelude::*;
use selvedge_cache::{Marks, Purged};
use selvedge_model::Purge;

fn purge() -> impl Strategy<Value = Purge> {
    let url = "(https://[ab]\\.test)?/[ab]{0,2}".prop_map(|url| url.parse().unwrap());
    let (tag, prefix) =
        ("[abc]".prop_map(|tag| tag.parse().unwrap()), "/[ab]{1,3}".prop_map(|prefix| prefix.parse().unwrap()));
    let lists =
        (prop::collection::vec(url, 0..2), prop::collection::vec(tag, 0..2), prop::collection::vec(prefix, 0..2));
    (lists, prop::bool::weighted(0.05), any::<bool>()).prop_map(|((urls, tags, prefixes), all, soft)| Purge {
        urls,
        tags,
        prefixes,
        all,
        soft,
    })
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn an_object_is_purged_by_exactly_the_later_purges_that_name_it(
        purges in prop::collection::vec(purge(), 0..8), since in 0..8_usize, host in "[ab]\\.test", target in "/[ab]{0,3}", tag in "[abcd]",
    ) {
        let marks = Marks::default();
        purges.iter().zip(1..).for_each(|(purge, number)| marks.apply(number, purge));
        let names_it = |purge: &&Purge| purge.all
            || purge.tags.iter().any(|named| named.as_str() == tag)
            || purge.prefixes.iter().any(|prefix| target.starts_with(prefix.as_str()))
            || purge.urls.iter().any(|url| url.target == target && url.host.as_ref().is_none_or(|named| named.as_str() == host));
        let verdicts = purges.iter().skip(since).filter(names_it).map(|purge| if purge.soft { Purged::Soft } else { Purged::Hard });
        prop_assert_eq!(marks.judge(since as u64, once((&*host, &*target)), [tag.as_bytes()].into_iter()), verdicts.max().unwrap_or(Purged::No));
    }
}

#[test]
fn no_mark_is_lost_when_old_ones_are_folded_and_newer_objects_are_spared() {
    let marks = Marks::default();
    let target = |number: u64, at: u64| format!("/{number}/{at}");
    for number in 1..=100 {
        let urls = (0..1000).map(|at| target(number, at).parse().unwrap()).collect();
        marks.apply(number, &Purge { urls, ..Purge::default() });
    }
    for (number, at) in (1..=100).flat_map(|number| (0..1000).step_by(37).map(move |at| (number, at))) {
        assert_eq!(marks.judge(number - 1, once(("a.test", &*target(number, at))), std::iter::empty()), Purged::Hard);
        assert_eq!(
            marks.judge(95, once(("a.test", &*format!("/other/{number}/{at}"))), std::iter::empty()),
            Purged::No
        );
    }
}

#[test]
fn a_gap_in_the_log_voids_everything_older() {
    let marks = Marks::default();
    marks.apply(5, &Purge { tags: vec!["other".parse().unwrap()], ..Purge::default() });
    assert_eq!(
        [3, 4].map(|since| marks.judge(since, once(("a.test", "/")), std::iter::empty())),
        [Purged::Hard, Purged::No]
    );
}
