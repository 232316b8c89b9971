//! Choosing among paths.

use std::time::Duration;

use proptest::prelude::*;
use selvedge_origin_shield::paths::{Gauge, Paths};

/// Four rounds a second, with a tenth of jitter. Each path is its milliseconds and its percentage of lost probes.
fn run(paths: &mut Paths<u8>, rounds: std::ops::Range<u64>, direct: (u64, u8), relayed: (u64, u8), seed: u64) -> usize {
    let (mut random, mut far) = (fastrand::Rng::with_seed(seed), Gauge::default());
    let mut probe = |(time, loss): (u64, u8)| {
        (random.u8(..100) >= loss).then(|| Duration::from_micros(time * random.u64(950..1050)))
    };
    far.note(Some(Duration::ZERO));
    rounds
        .filter(|round| {
            paths.direct.note(probe(direct));
            paths.note(&1, probe(relayed).map(|time| (time, far)));
            paths.choose(Duration::from_millis(60_000 + round * 250))
        })
        .count()
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn only_a_clear_gain_changes_the_path_and_then_once(direct in 1..400_u64, relayed in 1..400_u64, seed: u64) {
        let mut paths = Paths::default();
        let changes = run(&mut paths, 0..400, (direct, 0), (relayed, 0), seed);
        prop_assert!(changes == usize::from(paths.chosen.is_some()));
        prop_assert!(relayed * 11 / 10 + 10 < direct || paths.chosen.is_none());
        prop_assert!(relayed * 14 / 10 + 12 > direct || paths.chosen.is_some());
    }

    #[test]
    fn a_broken_path_is_left_after_three_probes_and_taken_again_when_it_is_sound(direct in 1..300_u64, more in 40..99_u64, seed: u64) {
        let (mut paths, relayed) = (Paths::default(), (direct + more, 0));
        run(&mut paths, 0..9, (direct, 0), relayed, seed);
        prop_assert_eq!((run(&mut paths, 9..12, (direct, 100), relayed, seed), paths.chosen), (1, Some(1)));
        prop_assert_eq!(run(&mut paths, 12..200, (direct, 100), relayed, seed), 0);
        prop_assert_eq!((run(&mut paths, 200..340, (direct, 0), relayed, seed), paths.chosen), (1, None));
    }

    #[test]
    fn a_lossy_path_is_left_for_one_that_is_a_little_longer(seed: u64) {
        let mut paths = Paths::default();
        prop_assert_eq!((run(&mut paths, 0..1000, (100, 10), (110, 0), seed), paths.chosen), (1, Some(1)));
    }
}
