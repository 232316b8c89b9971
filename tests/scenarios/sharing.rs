//! Answers that add to a stored response, or replace it, and what they may show to others.

use crate::lab::{FRESH, Lab, Reply, content};

const TAG: &str = "ETag: \"a\"";

#[tokio::test]
async fn a_personal_slice_is_not_stored() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.header("cookie").as_str() {
        "" => Reply::file(seen, &content(3 << 20, 1), "\"a\"", &[FRESH]),
        _ => Reply::file(seen, &content(3 << 20, 2), "\"a\"", &["Cache-Control: private"]),
    });
    let second = || lab.get("/a").header("range", "bytes=1048576-1048585");
    lab.get("/a").header("range", "bytes=0-9").await;
    assert_eq!(second().header("cookie", "id=1").await.body, content(3 << 20, 2).slice(1 << 20..(1 << 20) + 10));
    assert_eq!(second().await.body, content(3 << 20, 1).slice(1 << 20..(1 << 20) + 10));
}

#[tokio::test]
async fn a_slice_that_only_sets_a_cookie_breaks_no_download() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| {
        let cookie = if seen.header("cookie").is_empty() { "Set-Cookie: lb=1" } else { "X-Known: 1" };
        Reply::file(seen, &content(3 << 20, 1), "\"a\"", &[FRESH, cookie])
    });
    lab.get("/a").header("range", "bytes=0-9").header("cookie", "lb=1").await;
    let whole = lab.get("/a").await;
    assert!(whole.body == content(3 << 20, 1) && whole.header("set-cookie").is_empty());
}

#[tokio::test]
async fn a_visitor_whom_the_origin_turns_away_evicts_nothing() {
    let lab = Lab::new().await;
    lab.get("/a").await;
    lab.origin.answer(|_| Reply::status(403, "", &[]));
    assert_eq!(lab.get("/a").header("cache-control", "no-cache").await.status, 403);
    assert_eq!(lab.text("/a").await, "v1");
}

#[tokio::test]
async fn a_personal_confirmation_adds_no_field_to_the_shared_copy() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match (seen.header("authorization").is_empty(), seen.method.as_str()) {
        (true, _) => Reply::ok("page", &["Cache-Control: public, max-age=600", TAG]),
        (false, "HEAD") => Reply::head(200, &[TAG, "Content-Length: 4", "X-Token: secret"]),
        (false, _) => Reply::head(304, &[TAG, "X-Token: secret"]),
    });
    lab.get("/a").await;
    for method in ["HEAD", "GET"] {
        let own = lab.get("/a").method(method).header("authorization", "ada").header("cache-control", "no-cache").await;
        assert_eq!([own.header("x-token"), lab.get("/a").await.header("x-token")], ["secret", ""], "{method}");
    }
}

#[tokio::test]
async fn a_head_that_names_no_stored_version_freshens_none() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match (seen.method.as_str(), seen.target.as_str()) {
        ("HEAD", "/tagged") => Reply::head(200, &[FRESH, TAG, "Content-Length: 2"]),
        ("HEAD", _) => Reply::head(200, &[FRESH, "Content-Length: 2"]),
        _ => Reply::ok(format!("v{}", seen.number), &[FRESH]),
    });
    for target in ["/plain", "/tagged"] {
        let old = lab.text(target).await;
        lab.purge(&["--all", "--soft"]).await;
        lab.get(target).method("HEAD").await;
        assert_ne!(lab.text(target).await, old, "{target}");
    }
}

#[tokio::test]
async fn a_coding_that_the_key_does_not_name_is_not_stored() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.header("accept-encoding").contains("gzip") {
        true => Reply::ok("packed", &[FRESH, "Content-Encoding: gzip", "Vary: Accept-Encoding"]),
        false => Reply::ok("plain", &[FRESH, "Vary: Accept-Encoding"]),
    });
    lab.get("/a").header("accept-encoding", "x-gzip").header("range", "x").await;
    assert_eq!(lab.text("/a").await, "plain");
}

#[tokio::test]
async fn a_response_that_was_withdrawn_does_not_come_back() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.number {
        1 => Reply::ok("old", &["Cache-Control: max-age=0, stale-if-error=600"]),
        2 => Reply::status(410, "gone", &[]),
        3 => Reply::status(503, "down", &[]),
        4 => Reply::ok("once public", &[FRESH, TAG]),
        5 => Reply::head(304, &["Cache-Control: private", TAG]),
        _ => Reply::ok("new", &[]),
    });
    assert_eq!([lab.text("/a").await, lab.text("/a").await, lab.text("/a").await], ["old", "gone", "down"]);
    lab.get("/b").await;
    lab.get("/b").header("cache-control", "no-cache").await;
    assert_eq!(lab.text("/b").await, "new");
}

#[tokio::test]
async fn a_write_invalidates_what_readers_get_whatever_key_the_rules_give_them() {
    let lab = Lab::new().await;
    let rows = [
        ("when.method = 'GET'\ncache.ttl = 600", "/method"),
        ("cache.key.ignore_query = 'utm_*'", "/query?utm_a=1"),
        ("cache.key.lowercase_path = true", "/Case"),
        ("when.cookie = 'session'\ncache.bypass = true", "/signed-in"),
        ("cache.key.cookies = ['session']", "/keyed"),
    ];
    for (rule, target) in rows {
        lab.deploy(&format!("[[rules]]\n{rule}")).await;
        let old = lab.text(target).await;
        lab.get(target).method("PUT").header("cookie", "session=1").body("new").await;
        assert_ne!(lab.text(target).await, old, "{rule}");
    }
}

#[tokio::test]
async fn purge_tags_reach_visitors_neither_early_nor_late() {
    let lab = Lab::new().await;
    lab.origin.answer(|_| {
        let head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: Cache-Tag, X-Sum\r\n\r\n";
        let early = Reply::head(103, &["Link: </a.css>", "Surrogate-Key: secret"]);
        early.bytes(head).chunk("page").bytes("0\r\nCache-Tag: secret\r\nX-Sum: 1\r\n\r\n")
    });
    let request = "GET /a HTTP/1.1\r\nHost: www.example.test\r\nTE: trailers\r\nConnection: close\r\n\r\n";
    let answer = crate::lab::raw(lab.node.address, request).await;
    assert!(answer.contains("a.css") && answer.contains("x-sum: 1") && !answer.contains("secret"), "{answer}");
}
