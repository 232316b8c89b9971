//! Deltas, and the choice of a shield.

use std::sync::Arc;

use proptest::prelude::*;
use selvedge_model::rendezvous::Point;
use selvedge_model::{Change, Deployment, Digest, Fleet, Name, SiteId, SiteVersion, site_file};

/// What the control plane would send for a deploy (0), a purge (1) or a deletion (2).
fn step(fleet: &Fleet, name: &str, action: u8, epoch: u64) -> Option<Change> {
    let site = SiteId::new(Name::operator(), name.parse().unwrap());
    let mut spec =
        site_file::parse(include_str!("../data/small-site.toml"), |path, _| Ok(Digest::of(path).to_string())).unwrap();
    spec.name = site.name.clone();
    let deploy = |version| Change::Site(Deployment { site: Arc::new(version), certificate: None, trial: None });
    match (action, fleet.sites.get(&site)) {
        (0, None) => Some(deploy(SiteVersion::first(Name::operator(), epoch, spec))),
        (0, Some(live)) => Some(deploy(live.site.next(live.site.number + 1, spec))),
        (1, Some(_)) => Some(Change::Purge { number: fleet.last_purge(&site) + 1, site, purge: Arc::default() }),
        (_, live) => live.map(|_| Change::SiteRemoved(site)),
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_node_that_left_at_any_moment_catches_up_from_a_whole_description(steps in prop::collection::vec(("[ab]", 0..3_u8), 0..12), left in 0..12_u64) {
        let (mut control, mut node) = (Fleet::default(), Fleet::default());
        for ((name, action), moment) in steps.into_iter().zip(0..) {
            let Some(change) = step(&control, &name, action, moment) else { continue };
            if moment < left {
                node.apply(change.clone());
            }
            control.apply(change);
        }
        for change in node.changes_to(&control) {
            node.apply(change);
        }
        prop_assert!(node == control && node.changes_to(&control).is_empty());
    }
}

#[test]
fn a_fifth_member_takes_a_fifth_of_the_keys_and_no_other_key_moves() {
    let members: Vec<_> = ["a", "b", "c", "d", "e"].map(|name| Point::of_member(&name.parse().unwrap())).into();
    let owner = |key: Point, count: usize| (0..count).max_by_key(|&at| key.score(members[at], 100)).unwrap();
    let keys = (0..10_000).map(|number| Point::of(format!("/{number}")));
    let moved: Vec<_> = keys.filter(|&key| owner(key, 4) != owner(key, 5)).collect();
    assert!((1850..2150).contains(&moved.len()), "{}", moved.len());
    assert!(moved.iter().all(|&key| owner(key, 5) == 4));
}

#[test]
fn members_own_keys_in_proportion_to_their_weights() {
    let (light, heavy) = (Point::of("light"), Point::of("heavy"));
    let keys = (0..10_000).map(|number| Point::of(format!("/{number}")));
    let owned = keys.filter(|key| key.score(heavy, 300) > key.score(light, 100)).count();
    assert!((7350..7650).contains(&owned), "{owned}");
}
