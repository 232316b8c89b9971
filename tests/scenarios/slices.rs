//! Large objects and ranges.

use std::ops::Range;

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::BodyExt;

use crate::lab::{Answer, FRESH, Fleet, Lab, Origin, Reply, Visit, content};

const MIB: usize = 1 << 20;

fn serve(origin: &Origin, length: usize, version: u8) -> Bytes {
    let (file, tag) = (content(length, version), format!("\"{version}\""));
    let served = file.clone();
    origin.answer(move |seen| Reply::file(seen, &served, &tag, &[FRESH]));
    file
}

async fn check_part(visit: Visit, file: &Bytes, part: Range<usize>) -> Answer {
    let answer = visit.header("range", &format!("bytes={}-{}", part.start, part.end - 1)).await;
    let expected = format!("bytes {}-{}/{}", part.start, part.end - 1, file.len());
    assert_eq!((answer.status, answer.header("content-range")), (206, expected));
    assert!(answer.body == file[part.clone()], "{part:?}");
    answer
}

fn asked_slices(origin: &Origin) -> Vec<usize> {
    let first_byte = |range: String| range[6..].split('-').next().unwrap().parse::<usize>().unwrap();
    let mut slices: Vec<_> = origin.all().iter().map(|seen| first_byte(seen.header("range")) / MIB).collect();
    slices.sort_unstable();
    slices
}

#[tokio::test]
async fn a_range_fetches_only_the_slices_that_it_needs_and_each_once() {
    let lab = Lab::new().await;
    let file = serve(&lab.origin, 9 * MIB + 5, 1);
    check_part(lab.get("/a"), &file, 5 * MIB + 10..5 * MIB + 20).await;
    assert_eq!(check_part(lab.get("/a"), &file, 5 * MIB..6 * MIB).await.cache_status(), "hit");
    assert_eq!(check_part(lab.get("/a"), &file, 5 * MIB - 1..6 * MIB + 1).await.cache_status(), "fwd=partial; stored");
    assert!(lab.get("/a").header("range", "bytes=-3").await.body == file[file.len() - 3..]);
    assert_eq!(lab.get("/a").header("range", "bytes=99999999-").await.status, 416);
    assert_eq!(lab.get("/a").method("HEAD").await.header("content-length"), file.len().to_string());
    assert_eq!(asked_slices(&lab.origin), [4, 5, 6, 9]);

    let whole = lab.get("/a").await;
    assert!(whole.status == 200 && whole.body == file);
    assert_eq!(asked_slices(&lab.origin), (0..10).collect::<Vec<_>>());
}

#[tokio::test]
async fn concurrent_ranges_through_two_tiers_fetch_each_slice_once() {
    let fleet = Fleet::new().await;
    let file = serve(&fleet.origin, 4 * MIB, 1);
    check_part(fleet.edges[0].get("/a"), &file, 0..1).await;
    join_all((0..16).map(|at| check_part(fleet.edges[at % 2].get("/a"), &file, at * MIB / 4..(at + 1) * MIB / 4)))
        .await;
    assert_eq!(asked_slices(&fleet.origin), [0, 1, 2, 3]);
}

#[tokio::test]
async fn slices_of_two_versions_never_mix() {
    let lab = Lab::new().await;
    let old = serve(&lab.origin, 6 * MIB, 1);
    check_part(lab.get("/a"), &old, 0..10).await;
    let new = serve(&lab.origin, 6 * MIB, 2);
    assert!(lab.get("/a").fails().await, "it began with the old version, and cannot end");
    assert!(lab.get("/a").await.body == new);

    check_part(lab.get("/b"), &new, 0..10).await;
    let newer = serve(&lab.origin, 6 * MIB, 3);
    check_part(lab.get("/b"), &newer, 3 * MIB..3 * MIB + 10).await;
    check_part(lab.get("/b"), &newer, 0..10).await;
}

#[tokio::test]
async fn a_purge_takes_all_slices_even_if_the_tag_has_not_changed() {
    let lab = Lab::new().await;
    serve(&lab.origin, 3 * MIB, 1);
    lab.get("/a").await;
    let changed = content(3 * MIB, 2);
    let served = changed.clone();
    lab.origin.answer(move |seen| Reply::file(seen, &served, "\"1\"", &[FRESH]));
    lab.purge(&["--url", "/a"]).await;
    check_part(lab.get("/a"), &changed, 10..3 * MIB).await;
}

#[tokio::test]
async fn a_stale_large_object_keeps_its_slices_when_it_is_confirmed() {
    let lab = Lab::new().await;
    let file = serve(&lab.origin, 3 * MIB, 1);
    lab.get("/a").await;
    lab.purge(&["--all", "--soft"]).await;
    assert_eq!(
        check_part(lab.get("/a"), &file, MIB..2 * MIB + 9).await.cache_status(),
        "fwd=stale; fwd-status=304; stored"
    );
    assert!(lab.get("/a").await.body == file && lab.origin.count() == 2);
}

#[tokio::test]
async fn ranges_are_right_whatever_the_origin_makes_of_them() {
    let (lab, file) = (Lab::new().await, content(3 * MIB, 1));
    let served = file.clone();
    lab.origin.answer(move |seen| match seen.target.as_str() {
        "/ignores" => Reply::ok(&served, &[FRESH]),
        "/weak" => Reply::file(seen, &served, "W/\"1\"", &[FRESH]),
        "/private" => Reply::file(seen, &served, "\"1\"", &["Cache-Control: private"]),
        _ => Reply::file(seen, &served[..100], "\"1\"", &[FRESH]),
    });
    for target in ["/ignores", "/weak", "/private"] {
        for part in [MIB + 5..MIB + 9, MIB - 5..2 * MIB + 9] {
            check_part(lab.get(target), &file, part.clone()).await;
        }
    }
    let asked = |target: &str| lab.origin.all().iter().filter(|seen| seen.target == target).count();
    check_part(lab.get("/small"), &file.slice(..100), 5..9).await;
    assert_eq!((lab.get("/small").await.cache_status().as_str(), asked("/small"), asked("/ignores")), ("hit", 1, 1));
    assert_eq!(lab.get("/cold").header("range", "bytes=5-9").header("if-range", "\"other\"").await.body.len(), 100);
}

#[tokio::test]
async fn a_large_body_that_breaks_off_is_resumed_from_where_it_broke() {
    let (lab, file) = (Lab::new().await, content(5 * MIB, 1));
    let served = file.clone();
    lab.origin.answer(move |seen| match seen.number {
        1 => {
            let length = format!("Content-Length: {}", served.len());
            Reply::head(200, &[FRESH, "ETag: \"1\"", "Accept-Ranges: bytes", &length])
                .bytes(&served[..5 * MIB / 2])
                .hang_up()
        }
        _ => Reply::file(seen, &served, "\"1\"", &[FRESH]),
    });
    assert!(lab.get("/a").await.body == file);
    assert_eq!(lab.origin.count(), 4);
}

#[tokio::test]
async fn an_object_larger_than_memory_and_disk_reaches_a_fast_and_a_stalled_client() {
    let lab = Lab::with(&["--cache-mb", "8", "--disk-mb", "32"], "").await;
    let file = serve(&lab.origin, 70 * MIB, 1);
    let stalled = lab.get("/a").open().await.unwrap();
    assert!(lab.get("/a").await.body == file);
    assert!(stalled.collect().await.unwrap().to_bytes() == file);
}

#[tokio::test]
async fn a_large_body_of_unknown_length_is_stored_and_then_has_ranges() {
    let (lab, file) = (Lab::new().await, content(3 * MIB, 1));
    let served = file.clone();
    lab.origin.answer(move |_| served.chunks(300_000).fold(Reply::chunked(&[FRESH]), Reply::chunk).chunk(""));
    assert!(lab.get("/a").await.body == file);
    check_part(lab.get("/a"), &file, MIB - 1..3 * MIB).await;
    assert_eq!(lab.origin.count(), 1);
}

#[tokio::test]
async fn a_cold_range_is_right_when_the_file_has_shrunk_or_the_origin_ignores_ranges() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.target.as_str() {
        "/shrunk" => Reply::file(seen, &content(1_500_000, 1), "\"new\"", &[FRESH]),
        _ => Reply::ok(content(8 << 20, 1), &[FRESH, "ETag: \"a\"", "Accept-Ranges: bytes"]),
    });
    let resumed = lab.get("/shrunk").header("range", "bytes=3000000-").header("if-range", "\"old\"").await;
    assert_eq!((resumed.status, resumed.body.len()), (200, 1_500_000));
    let part = lab.get("/deaf").header("range", "bytes=6000000-6000009").await;
    assert_eq!(part.body, content(8 << 20, 1).slice(6_000_000..6_000_010));
}
