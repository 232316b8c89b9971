//! Transforms: what they are given, what is cached, and what the host makes true of their output.

use std::io::Write;

use crate::lab::{FRESH, Fleet, Lab, Reply, content, eventually, plugin, sampler, site};

const OWN: &str = "query = ['size', 'do', 'get']";

async fn lab() -> Lab {
    Lab::with_sampler(&[], OWN).await
}

#[tokio::test]
async fn the_original_and_each_variant_are_cached() {
    let lab = lab().await;
    for _ in 0..2 {
        assert_eq!([lab.text("/t?size=1&a=b").await, lab.text("/t?a=b&size=2").await], ["1(v1)", "2(v1)"]);
    }
    assert_eq!((lab.origin.count(), lab.origin.last().target.as_str()), (1, "/t?a=b"));
    assert_eq!(lab.counted("p", "transforms").await, 2);
    let hit = lab.get("/t?size=1&a=b").header("accept-encoding", "gzip").await;
    assert_eq!([hit.cache_status(), hit.header("selvedge-made-from"), hit.header("surrogate-key")], ["hit", "", ""]);
}

#[tokio::test]
async fn transforms_and_filters_chain_in_any_order() {
    let table = |name: &str| sampler(name, &format!("config = {{ label = '{name}' }}"));
    let filter = format!("[plugins.f]\nwasm = '{}'\n", plugin("test-filter").display());
    let tables = [table("a"), table("b"), filter].concat();
    let lab = Lab::with(&[], &format!("plugins = ['a', 'f', 'b']\n{tables}")).await;
    assert_eq!(lab.text("/x").await, "b(a(v1))");
    assert_eq!(lab.get("/x").header("x-do", "deny").await.status, 403);
    lab.deploy(&format!("plugins = ['b', 'a', 'f']\n{tables}")).await;
    assert_eq!((lab.text("/x").await.as_str(), lab.origin.count()), ("a(b(v1))", 1));
}

#[tokio::test]
async fn a_purge_of_the_original_or_a_write_to_it_removes_what_was_made_from_it() {
    let lab = lab().await;
    lab.origin.number_with(&[FRESH, "Surrogate-Key: red blue"]);
    let purges: [&[&str]; 4] = [&["--url", "/t"], &["--tag", "blue"], &["--prefix", "/t"], &["--soft", "--url", "/t"]];
    for (round, how) in purges.into_iter().enumerate() {
        assert_eq!(
            [lab.text("/t?size=1").await, lab.text("/t?size=2").await],
            [1, 2].map(|size| format!("{size}(v{})", round + 1))
        );
        lab.purge(&["--url", "/other"]).await;
        assert_eq!(lab.get("/t?size=1").await.cache_status(), "hit");
        lab.purge(how).await;
    }
    assert_eq!(lab.text("/t?size=1").await, "1(v5)");
    lab.get("/t-other").method("POST").await;
    assert_eq!(lab.get("/t?size=1").await.cache_status(), "hit");
    assert_eq!(lab.get("/t").method("POST").body("new").await.text(), "(v7)");
    assert_eq!(lab.text("/t?size=1").await, "1(v8)");
}

#[tokio::test]
async fn a_purge_during_the_fetch_of_the_original_is_not_undone() {
    let lab = lab().await;
    let gate = lab.origin.gated(|seen, gate| Reply::ok(format!("v{}", seen.number), &[FRESH]).after(gate));
    let first = lab.get("/t?size=1").later();
    lab.origin.has_seen(1).await;
    lab.purge(&["--url", "/t"]).await;
    gate.open();
    assert_eq!([first.await.unwrap().text(), lab.text("/t?size=1").await], ["1(v1)", "1(v2)"]);
}

#[tokio::test]
async fn the_input_is_decoded_and_an_unknown_coding_fails_closed() {
    let lab = lab().await;
    lab.origin.answer(|seen| {
        let (coding, level, mut bytes) = (&seen.target[3..], flate2::Compression::fast(), Vec::new());
        let mut encoder: Box<dyn Write> = match coding {
            "gzip" | "cut" => Box::new(flate2::write::GzEncoder::new(&mut bytes, level)),
            "deflate" => Box::new(flate2::write::ZlibEncoder::new(&mut bytes, level)),
            "br" => Box::new(brotli::CompressorWriter::new(&mut bytes, 4096, 3, 18)),
            _ => Box::new(zstd::Encoder::new(&mut bytes, 1).unwrap().auto_finish()),
        };
        encoder.write_all(b"plain").unwrap();
        drop(encoder);
        bytes.truncate(bytes.len() - if coding == "cut" { 4 } else { 0 });
        Reply::ok(bytes, &[FRESH, &format!("Content-Encoding: {}", coding.replace("cut", "gzip")), "Content-MD5: x"])
    });
    for coding in ["gzip", "deflate", "br", "zstd"] {
        let answer = lab.get(&format!("/t/{coding}")).await;
        assert_eq!(
            [answer.text(), answer.header("content-encoding"), answer.header("content-md5")],
            ["(plain)", "", ""]
        );
    }
    assert!(lab.get("/t/rot13").fails().await && lab.get("/t/cut").fails().await);
}

#[tokio::test]
async fn length_validators_and_ranges_are_those_of_the_output() {
    let lab = lab().await;
    lab.origin.answer(|seen| {
        Reply::file(seen, b"0123456789", "\"o\"", &[FRESH, "Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT"])
    });
    let part = lab.get("/t?size=x").header("range", "bytes=1-4").await;
    assert_eq!(
        (part.status, part.text(), part.header("content-range")),
        (206, "(012".to_owned(), "bytes 1-4/13".to_owned())
    );
    let head = lab.get("/t?size=yy").method("HEAD").await;
    assert_eq!([head.header("content-length"), head.header("last-modified")], ["14", ""]);
    assert!(head.header("etag").starts_with("W/") && head.header("etag") != part.header("etag"));
    let ask = async |tag: &str| lab.get("/t?size=yy").header("if-none-match", tag).await.status;
    assert_eq!([ask(&head.header("etag")).await, ask(&part.header("etag")).await, ask("\"o\"").await], [304, 200, 200]);
    assert_eq!(lab.origin.count(), 1);
}

#[tokio::test]
async fn no_range_or_head_gets_past_a_transform_of_what_is_not_cached() {
    let lab = lab().await;
    lab.origin.answer(|seen| Reply::file(seen, b"0123456789", "\"o\"", &["Cache-Control: private"]));
    for range in ["bytes=1-4", "bytes=11-", "bytes=1-4"] {
        let answer = lab.get("/t").header("range", range).header("if-none-match", "\"o\"").await;
        assert_eq!((answer.status, answer.text().as_str(), answer.header("etag").as_str()), (200, "(0123456789)", ""));
    }
    assert_eq!(lab.get("/t").method("HEAD").await.header("content-length"), "12");
}

#[tokio::test]
async fn an_original_that_is_confirmed_is_not_transformed_again() {
    let lab = lab().await;
    lab.origin.answer(|seen| Reply::file(seen, b"one", "\"1\"", &["Cache-Control: no-cache"]));
    assert_eq!([lab.text("/t").await, lab.text("/t").await, lab.text("/t").await], ["(one)"; 3]);
    assert_eq!((lab.origin.count(), lab.counted("p", "transforms").await), (3, 1));
    lab.origin.answer(|seen| Reply::file(seen, b"two", "\"2\"", &["Cache-Control: no-cache"]));
    assert_eq!(lab.text("/t").await, "(two)");
}

#[tokio::test]
async fn a_transform_cannot_share_or_keep_what_its_original_does_not_allow() {
    let lab = lab().await;
    for (at, header) in
        ["Cache-Control: private, max-age=600", "Set-Cookie: a=b", "Vary: X-User", "Cache-Control: max-age=0"]
            .into_iter()
            .enumerate()
    {
        lab.origin.number_with(&[header, if header.starts_with("Cache") { "X: y" } else { FRESH }]);
        let ask = async |user| lab.get(&format!("/t/{at}?do=publish")).header("x-user", user).await.text();
        assert_ne!(ask("ann").await, ask("bob").await, "{header}");
    }
}

#[tokio::test]
async fn other_types_pass_by_with_their_own_ranges_and_validators() {
    let lab = Lab::with_sampler(&[], "types = ['text/*', 'application/json']").await;
    lab.origin.answer(|seen| {
        let kind = format!("Content-Type: {}; charset=utf-8", &seen.target[3..]);
        Reply::file(seen, b"0123456789", "\"o\"", &[FRESH, &kind])
    });
    for _ in 0..2 {
        let film = lab.get("/t/video/mp4").header("range", "bytes=2-3").await;
        assert_eq!([film.text(), film.header("etag")], ["23", "\"o\""]);
        assert_eq!([lab.text("/t/Text/HTML").await, lab.text("/t/application/json").await], ["(0123456789)"; 2]);
    }
    assert_eq!((lab.origin.count(), lab.counted("p", "transforms").await), (3, 2));
}

#[tokio::test]
async fn output_streams_as_input_arrives_and_its_head_is_then_fixed() {
    let lab = lab().await;
    let gate = lab.origin.gated(|_, gate| Reply::chunked(&[FRESH]).chunk("early").wait(gate).chunk("late").chunk(""));
    let mut body = lab.get("/t?do=head").open().await.unwrap().into_body();
    let first = http_body_util::BodyExt::frame(&mut body).await.unwrap().unwrap().into_data().unwrap();
    assert!(b"(early".starts_with(&first));
    gate.open();
    assert_eq!(lab.text("/t?do=head").await, "(earlylateErr(\"too-late\"))");
}

#[tokio::test]
async fn a_large_body_passes_a_small_instance_and_is_then_a_hit() {
    let (lab, film) =
        (Lab::with_sampler(&[], &format!("{OWN}\nmemory_mb = 4\ncpu_ms = 30000")).await, content(24 << 20, 1));
    let served = film.clone();
    lab.origin.answer(move |_| Reply::ok(&served, &[FRESH]));
    assert!(lab.get("/t").await.body == [b"(", &film[..], b")"].concat());
    assert!(lab.get("/t?do=pass").await.body == film);
    let end = lab.get("/t").header("range", "bytes=-3").await;
    assert_eq!((end.cache_status().as_str(), &end.body[..2]), ("hit", &film[film.len() - 2..]));
    assert_eq!(lab.origin.count(), 1);
}

#[tokio::test]
async fn a_failure_shows_even_in_mid_body_and_is_not_stored() {
    let lab = lab().await;
    lab.origin.answer(|seen| match seen.target.as_str() {
        "/t/large" => Reply::ok(content(3 << 20, 1), &[FRESH]),
        "/t/cut" => Reply::chunked(&[FRESH]).chunk("half").hang_up(),
        _ => Reply::ok("small", &[FRESH]),
    });
    for target in ["/t/large?do=trap", "/t/small?do=trap", "/t/small?do=error", "/t/cut"].repeat(2) {
        assert!(lab.get(target).fails().await && lab.get(target).h2(true).fails().await, "{target}");
    }
    assert_eq!(lab.text("/t/small").await, "(small)");
    assert!(lab.plugin_log().await.contains("error: failed: as asked"));
}

#[tokio::test]
async fn many_clients_share_one_transformation() {
    let lab = lab().await;
    let gate = lab.origin.gated(|_, gate| Reply::chunked(&[FRESH]).wait(gate).chunk("page").chunk(""));
    let visits: Vec<_> = (0..20).map(|_| lab.get("/t").later()).collect();
    eventually("it runs", async || lab.counted("p", "transforms").await > 0).await;
    gate.open();
    for visit in visits {
        assert_eq!(visit.await.unwrap().text(), "(page)");
    }
    assert_eq!((lab.origin.count(), lab.counted("p", "transforms").await), (1, 1));
}

#[tokio::test]
async fn in_a_fleet_the_shield_has_the_original_and_a_purge_reaches_every_variant() {
    let fleet = Fleet::new().await;
    fleet.control.deploy(site(&fleet.origin, &format!("plugins = ['p']\n{}", sampler("p", OWN)))).await.ok();
    for version in ["v1", "v3"] {
        for (size, edge) in fleet.edges.iter().enumerate() {
            let target = format!("/a?size={size}&get=http://main/b");
            assert_eq!(edge.get(&target).await.text(), format!("{size}([200 v2]{version})"));
        }
        fleet.control.purge(&["--url", "/a"]).await.ok();
    }
    assert_eq!(fleet.origin.count(), 3);
}
