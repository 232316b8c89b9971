//! Concurrent misses, and bodies that are slow, broken or too large.

use futures_util::future::{join_all, try_join_all};
use http_body_util::BodyExt;

use crate::lab::{Answer, FRESH, Gate, Lab, Reply};

#[tokio::test]
async fn waiters_share_one_fetch_and_get_bytes_as_they_arrive() {
    let lab = Lab::new().await;
    let gate = lab.origin.gated(|_, gate| Reply::chunked(&[FRESH]).chunk("early").wait(gate).chunk("late").chunk(""));
    let mut responses = try_join_all((0..20).map(|_| lab.get("/a").open())).await.unwrap();
    for response in &mut responses {
        assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "early");
    }
    // The first client leaving must not end the fetch, whichever of them it was.
    let last = lab.get("/a").open().await.unwrap();
    drop(responses);
    gate.open();
    let last = Answer::read(last).await.unwrap();
    assert_eq!([last.text(), last.cache_status()], ["earlylate", "fwd=uri-miss; collapsed"]);
    assert_eq!((lab.text("/a").await.as_str(), lab.origin.count()), ("earlylate", 1));
}

#[tokio::test]
async fn a_fill_does_not_wait_for_a_client_that_reads_nothing() {
    let lab = Lab::new().await;
    lab.origin.answer(|_| Reply::ok(vec![b'x'; 20 << 20], &[FRESH]));
    let _stalled = lab.get("/a").open().await.unwrap();
    assert_eq!((lab.get("/a").await.body.len(), lab.origin.count()), (20 << 20, 1));
}

#[tokio::test]
async fn a_private_answer_releases_all_waiters_at_once_and_later_requests_do_not_queue() {
    let lab = Lab::new().await;
    let (first, rest) = (Gate::default(), Gate::default());
    let gates = (first.clone(), rest.clone());
    lab.origin.answer(move |seen| {
        Reply::ok(seen.number.to_string(), &["Cache-Control: private"]).after(if seen.number == 1 {
            &gates.0
        } else {
            &gates.1
        })
    });
    let mut visits: Vec<_> = (0..10).map(|_| lab.get("/a").later()).collect();
    lab.origin.has_seen(1).await;
    first.open();
    lab.origin.has_seen(10).await;
    visits.extend((0..10).map(|_| lab.get("/a").later()));
    lab.origin.has_seen(20).await;
    rest.open();
    let bodies: std::collections::BTreeSet<_> = try_join_all(visits).await.unwrap().iter().map(Answer::text).collect();
    assert_eq!(bodies.len(), 20);
}

#[tokio::test]
async fn waiters_for_other_variants_get_their_own_with_one_fetch_each() {
    let lab = Lab::new().await;
    let gate = lab.origin.gated(|seen, gate| Reply::ok(seen.header("x-team"), &[FRESH, "Vary: x-team"]).after(gate));
    let teams = ["a", "b", "c"].repeat(6);
    let visits: Vec<_> = teams.iter().map(|team| lab.get("/a").header("x-team", team).later()).collect();
    lab.origin.has_seen(1).await;
    gate.open();
    assert_eq!(try_join_all(visits).await.unwrap().iter().map(Answer::text).collect::<Vec<_>>(), teams);
    assert_eq!(lab.origin.count(), 3);
}

#[tokio::test]
async fn a_broken_body_never_looks_whole_and_is_not_stored() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.target.as_str() {
        "/chunked" => Reply::chunked(&[FRESH]).chunk("half").hang_up(),
        "/private" => Reply::chunked(&[]).chunk("half").hang_up(),
        _ => Reply::head(200, &[FRESH, "Content-Length: 8"]).bytes("half").hang_up(),
    });
    let targets = ["/chunked", "/private", "/sized"];
    for (target, h2) in targets.into_iter().flat_map(|target| [(target, false), (target, true)]) {
        assert!(lab.get(target).h2(h2).fails().await, "{target}");
    }
    lab.origin.answer(|_| Reply::ok("whole", &[FRESH]));
    assert_eq!(join_all(targets.map(|target| lab.text(target))).await, ["whole"; 3]);
}

#[tokio::test]
async fn a_body_that_outgrows_the_cache_reaches_all_its_readers() {
    let lab = Lab::with(&["--cache-mb", "4", "--disk-mb", "0"], "").await;
    let content: Vec<u8> = (0..12_u32 << 20).map(|at| (at % 251) as u8).collect();
    let sent = content.clone();
    let gate = lab
        .origin
        .gated(move |_, gate| sent.chunks(100_000).fold(Reply::chunked(&[FRESH]).wait(gate), Reply::chunk).chunk(""));
    let responses = try_join_all((0..3).map(|_| lab.get("/a").open())).await.unwrap();
    gate.open();
    for answer in try_join_all(responses.into_iter().map(Answer::read)).await.unwrap() {
        assert!(answer.body == content);
    }
    assert_eq!(lab.origin.count(), 1);
    assert!(lab.get("/a").await.body == content);
}
