//! Aggregators: quality, deadline, and what is cached.

use crate::lab::{FRESH, Gate, Lab, Reply};

/// A source answers its own name, unless that says otherwise. `/slow` waits for the gate.
async fn lab() -> (Lab, Gate) {
    let lab = Lab::with_sampler(&[], "subrequests = 10").await;
    let gate = lab.origin.gated(|seen, gate| match &seen.target[1..] {
        "slow" => Reply::ok("slow", &[FRESH]).after(gate),
        "stalled" => Reply::chunked(&[FRESH]).chunk("half").wait(gate).chunk(""),
        "cut" => Reply::chunked(&[FRESH]).chunk("half").hang_up(),
        "down" => Reply::status(503, "down", &[]),
        "brief" => Reply::ok("brief", &["Cache-Control: max-age=50"]),
        "live" => Reply::ok("live", &["Cache-Control: no-store"]),
        name => Reply::ok(name, &[FRESH, &format!("Surrogate-Key: tag-{name}")]),
    });
    (lab, gate)
}

fn asking(settings: &str, sources: &str) -> String {
    sources.split_whitespace().fold(format!("/g?{settings}"), |target, source| format!("{target}&get=/{source}"))
}

#[tokio::test]
async fn a_whole_answer_is_cached_like_its_shortest_source_and_purged_with_any() {
    let (lab, _) = lab().await;
    let target = asking("quality=1", "a b brief");
    let mut last = lab.get(&target).await;
    assert_eq!([last.text(), last.header("aggregation-quality")], ["a+b+brief [0, 1, 2]", "1"]);
    assert!(matches!(last.header("cache-control")["max-age=".len()..].parse(), Ok(30..=50)), "{last:?}");
    for (how, fetches) in [(["--url", "/a"], 4), (["--tag", "tag-b"], 5)] {
        assert_eq!(lab.get(&target).await.header("x-run"), last.header("x-run"));
        lab.purge(&how).await;
        let again = lab.get(&target).await;
        assert!(again.header("x-run") != last.header("x-run") && lab.origin.count() == fetches);
        last = again;
    }
}

#[tokio::test]
async fn a_source_that_is_not_cached_keeps_the_answer_from_the_cache_unless_that_states_a_lifetime() {
    let (lab, _) = lab().await;
    for (settings, is_kept) in [("quality=1", false), ("quality=1&max-age=60", true)] {
        let run = async || lab.get(&asking(settings, "a live")).await.header("x-run");
        assert_eq!(run().await == run().await, is_kept);
    }
}

#[tokio::test]
async fn at_the_deadline_it_answers_with_what_it_has_and_that_is_never_cached() {
    let (lab, gate) = lab().await;
    let rules = "[[rules]]\ncache = { ttl = 600 }\nresponse_headers.set = { cache-control = 'max-age=600' }";
    lab.deploy_sampler(rules).await.ok();
    lab.get(&asking("quality=1", "a b c")).await;
    let target = asking("quality=0.6&deadline=500&max-age=600", "a slow b stalled c");
    let partial = lab.get(&target).await;
    let said = [partial.text(), partial.header("aggregation-quality"), partial.header("cache-control")];
    assert_eq!(said, ["a+b+c [0, 2, 4]", "0.6", "no-store"]);
    gate.open();
    assert_eq!(lab.text(&target).await, "a+b+c+half+slow [0, 1, 2, 3, 4]");
}

#[tokio::test]
async fn it_fails_at_the_deadline_or_as_soon_as_the_quality_is_out_of_reach() {
    let (lab, _gate) = lab().await;
    lab.get("/a").await;
    let late = lab.get(&asking("quality=0.51&deadline=500", "a slow")).await;
    assert_eq!((late.status, late.text().trim()), (504, "Only 1 of 2 sources answered in time."));
    for bad in ["down", "cut", "junk"] {
        let hopeless = lab.get(&asking("quality=0.9&deadline=500000", &format!("a slow {bad}"))).await;
        assert_eq!((hopeless.status, hopeless.text().trim()), (502, "1 of 3 sources failed, which is too many."));
    }
    let log = lab.plugin_log().await;
    assert!(["it answered 503", "it is junk"].iter().all(|why| log.contains(why)), "{log}");
}

#[tokio::test]
async fn the_share_that_is_needed_is_exact_at_every_count() {
    let (lab, _) = lab().await;
    for good in 0..=10 {
        let sources = "a ".repeat(good) + &"down ".repeat(10 - good);
        let status =
            async |tenths: usize| lab.get(&asking(&format!("quality={}", tenths as f64 / 10.0), &sources)).await.status;
        assert_eq!(status(good).await, 200, "{good}");
        assert_eq!(status(good + 1).await, if good == 10 { 500 } else { 502 }, "{good}");
    }
}

#[tokio::test]
async fn a_plan_may_answer_at_once_and_must_keep_to_the_limits() {
    let (lab, _) = lab().await;
    assert_eq!((lab.get("/g").await.status, lab.text("/g?quality=1").await.as_str()), (400, " []"));
    assert_eq!(lab.get("/g?quality=1").method("POST").await.status, 405);
    assert_eq!((lab.get(&asking("quality=1", &"a ".repeat(11))).await.status, lab.origin.count()), (500, 0));
    assert!(lab.plugin_log().await.contains("its plan has 11 sources, and its `subrequests` is 10"));
}
