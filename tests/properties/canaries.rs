//! How often a canary is judged wrongly, when it is looked at again and again as requests come.

use selvedge_model::rollout::{Audience, Tally, Trial, Verdict};

/// Of 200 trials, in which the live version gets nine times the canary's requests.
fn rolled_back(requests: u64, canary_rate: f64, stable_rate: f64) -> usize {
    let (trial, mut random) = (
        Trial { version: 2, audience: Audience::Percent(10), ends: 20, seconds: 20, requests: 20 },
        fastrand::Rng::with_seed(2027),
    );
    let mut serve = |requests, rate| Tally {
        requests,
        errors: (0..requests).filter(|_| random.f64() < rate).count() as u64,
        traps: 0,
    };
    let mut is_rolled_back = || {
        let (mut canary, mut stable) = (Tally::default(), Tally::default());
        (1..=trial.ends).any(|now| {
            (canary, stable) =
                (canary.plus(serve(requests / 20, canary_rate)), stable.plus(serve(requests * 9 / 20, stable_rate)));
            matches!(trial.judge(canary, stable, now), Verdict::RollBack(_))
        })
    };
    (0..200).filter(|_| is_rolled_back()).count()
}

#[test]
fn one_that_fails_no_more_than_the_live_version_is_seldom_rolled_back() {
    assert_eq!(rolled_back(1000, 0.0, 0.0), 0);
    for (requests, rate) in [(40, 0.001), (40, 0.2), (1000, 0.001), (1000, 0.02), (1000, 0.5)] {
        assert!(rolled_back(requests, rate, rate) <= 16, "{requests} {rate}: {}", rolled_back(requests, rate, rate));
    }
}

#[test]
fn one_that_fails_clearly_more_is_rolled_back() {
    for (requests, canary, stable) in [(40, 0.3, 0.0), (1000, 0.03, 0.0), (1000, 0.1, 0.04), (1000, 1.0, 0.9)] {
        assert!(
            rolled_back(requests, canary, stable) >= 198,
            "{requests} {canary}: {}",
            rolled_back(requests, canary, stable)
        );
    }
}
