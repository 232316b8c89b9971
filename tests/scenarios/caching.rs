//! What is stored, for whom, and for how long.

use crate::lab::{FRESH, Lab, Reply, Seen, date, eventually, usual_scheme};

#[tokio::test]
async fn freshness_decides_whether_the_second_request_is_a_hit() {
    let lab = Lab::new().await;
    let (future, past) = (format!("Expires: {}", date(600)), format!("Expires: {}", date(-600)));
    let cases: &[(&[&str], bool)] = &[
        (&[FRESH], true),
        (&["Cache-Control: MAX-AGE=\"600\""], true),
        (&["Cache-Control: max-age=0, s-maxage=600"], true),
        (&[&future], true),
        (&[FRESH, &past], true),
        (&[], false),
        (&[&past], false),
        (&["Expires: 0"], false),
        (&["Cache-Control: max-age=600, s-maxage=0"], false),
        (&["Cache-Control: max-age=soon"], false),
        (&["Cache-Control: x=\"a, max-age=600\""], false),
        (&[FRESH, "Age: 600"], false),
        (&[FRESH, "Cache-Control: no-store"], false),
        (&[FRESH, "Cache-Control: no-cache"], false),
        (&[FRESH, "Cache-Control: Private"], false),
        (&[FRESH, "Set-Cookie: id=1"], false),
        (&[FRESH, "Vary: x-a, *"], false),
    ];
    for (number, &(headers, reused)) in cases.iter().enumerate() {
        lab.origin.number_with(headers);
        let target = format!("/{number}");
        assert_eq!(lab.text(&target).await == lab.text(&target).await, reused, "{headers:?}");
    }
}

#[tokio::test]
async fn an_object_ages_from_the_age_that_it_came_with_and_then_expires() {
    let lab = Lab::new().await;
    lab.origin.number_with(&["Cache-Control: max-age=60", "Age: 55"]);
    lab.get("/a").await;
    let hit = lab.get("/a").await;
    assert!(hit.text() == "v1" && hit.header("age").parse::<u32>().unwrap() >= 55, "{hit:?}");
    eventually("it expires", async || lab.text("/a").await == "v2").await;
}

#[tokio::test]
async fn host_port_scheme_and_target_each_have_their_own_object() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| {
        Reply::ok(format!("{}://{}{}", seen.header("x-forwarded-proto"), seen.header("host"), seen.target), &[FRESH])
    });
    for _ in 0..2 {
        for target in ["/p?x=1&y=2", "/p?y=2&x=1", "/a%2Fb", "/a/b", "/P", "/p", "/p?", "//p"] {
            assert_eq!(lab.text(target).await, format!("{}://www.example.test{target}", usual_scheme()));
        }
        assert_eq!(lab.get("/p").h2(true).await.text(), "https://www.example.test/p");
        assert_eq!(lab.get("/p").plain().await.text(), "http://www.example.test/p");
        assert_eq!(lab.get("/p").plain().host("www.example.test:81").await.text(), "http://www.example.test:81/p");
        assert_eq!(lab.get("/p").plain().host("WWW.Example.Test.:80").await.text(), "http://www.example.test/p");
    }
    assert_eq!(lab.origin.count(), 10);
}

#[tokio::test]
async fn each_variant_is_stored_once() {
    let lab = Lab::new().await;
    let echo = |seen: &Seen| format!("{}/{}", seen.header("x-team"), seen.header("x-size"));
    lab.origin.answer(move |seen| Reply::ok(echo(seen), &[FRESH, "Vary: X-Team", "Vary: x-size"]));
    for (team, size) in [("a", "1"), ("a", "2"), ("b", "1"), ("a", "")].repeat(2) {
        assert_eq!(lab.get("/a").header("x-team", team).header("x-size", size).await.text(), format!("{team}/{size}"));
    }
    assert_eq!(lab.origin.count(), 4);
    let absent = lab.get("/a").header("x-team", "a").await;
    assert_eq!(absent.cache_status(), "fwd=vary-miss; stored", "an absent field is not an empty one");
}

#[tokio::test]
async fn a_visitor_cannot_store_a_variant_under_a_field_that_the_origin_never_saw() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| Reply::ok(seen.header("accept-language"), &[FRESH, "Vary: Accept-Language"]));
    lab.get("/a").header("accept-language", "de").header("connection", "accept-language").await;
    assert_eq!(lab.get("/a").header("accept-language", "de").await.text(), "de");
}

#[tokio::test]
async fn credentials_and_the_cache_meet_only_where_the_response_says_so() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| {
        let rule = format!("Cache-Control: max-age=600, {}", seen.target.trim_start_matches('/'));
        Reply::ok(format!("for {}", seen.header("authorization")), &[&rule])
    });
    let signed_in = async |target| lab.get(target).header("authorization", "one").await.text();
    assert_eq!([signed_in("/x").await, lab.text("/x").await, signed_in("/x").await], ["for one", "for ", "for one"]);
    for target in ["/public", "/s-maxage=600", "/must-revalidate"] {
        assert_eq!([signed_in(target).await, lab.text(target).await], ["for one", "for one"]);
    }
}

#[tokio::test]
async fn a_route_can_share_what_the_standard_would_not_but_never_a_cookie() {
    let lab = Lab::with(&[], "[[rules]]\ncache.share = ['private', 'set-cookie', 'authorized']").await;
    lab.origin.number_with(&["Cache-Control: private, max-age=600", "Set-Cookie: id=1"]);
    lab.get("/a").header("authorization", "one").await;
    let shared = lab.get("/a").await;
    assert_eq!([shared.text(), shared.header("set-cookie")], ["v1", ""]);
    lab.deploy("").await;
    assert_eq!(lab.text("/a").await, "v2", "what was shared goes when the route stops sharing");
}

#[tokio::test]
async fn a_stale_copy_is_revalidated_and_takes_the_new_headers() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.header("if-none-match").as_str() {
        "\"a\"" => Reply::head(304, &[FRESH, "X-Edition: 2", "Content-Length: 0"]),
        _ => Reply::ok("kept", &["Cache-Control: no-cache", "ETag: \"a\"", "X-Edition: 1", "X-Same: yes"]),
    });
    lab.get("/a").await;
    let confirmed = lab.get("/a").header("if-none-match", "\"mine\"").await;
    assert_eq!((confirmed.status, confirmed.cache_status().as_str()), (200, "fwd=stale; fwd-status=304; stored"));
    let hit = lab.get("/a").await;
    assert_eq!(
        [hit.text(), hit.header("x-edition"), hit.header("x-same"), hit.cache_status()],
        ["kept", "2", "yes", "hit"]
    );
}

#[tokio::test]
async fn a_cookie_on_a_304_reaches_only_the_visitor_who_caused_it() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.number {
        2 => Reply::head(304, &[FRESH, "Set-Cookie: id=2"]),
        _ => Reply::ok("page", &["Cache-Control: no-cache", "ETag: \"a\""]),
    });
    lab.get("/a").await;
    assert_eq!([lab.get("/a").await.header("set-cookie"), lab.get("/a").await.header("set-cookie")], ["id=2", ""]);
}

#[tokio::test]
async fn conditions_ranges_and_head_are_answered_from_the_cache() {
    let lab = Lab::new().await;
    let modified = format!("Last-Modified: {}", date(-100));
    lab.origin.answer(move |_| Reply::ok("0123456789", &[FRESH, "ETag: \"a\"", &modified]));
    for h2 in [false, true] {
        let ask = async |name, value: &str| lab.get("/a").h2(h2).header(name, value).await;
        assert_eq!(ask("if-none-match", "\"b\", W/\"a\"").await.status, 304);
        assert_eq!(lab.origin.last().header("if-none-match"), "", "a conditional request fills a cold cache");
        assert_eq!(ask("if-none-match", "\"b\"").await.status, 200);
        assert_eq!(
            [ask("if-modified-since", &date(-50)).await.status, ask("if-modified-since", &date(-200)).await.status],
            [304, 200]
        );
        let part = ask("range", "bytes=2-4").await;
        assert_eq!(
            (part.status, part.text(), part.header("content-range")),
            (206, "234".into(), "bytes 2-4/10".into())
        );
        assert_eq!(ask("range", "bytes=10-").await.status, 416);
        assert_eq!(lab.get("/a").h2(h2).header("range", "bytes=2-4").header("if-range", "\"old\"").await.status, 200);
        let head = lab.get("/a").h2(h2).method("HEAD").await;
        assert_eq!([head.text(), head.header("content-length")], ["", "10"]);
    }
    assert_eq!(lab.origin.count(), if usual_scheme() == "http" { 2 } else { 1 });
}

#[tokio::test]
async fn head_and_get_with_a_body_store_nothing() {
    let lab = Lab::new().await;
    lab.get("/a").method("HEAD").await;
    assert_eq!(lab.get("/a").body("poison").await.cache_status(), "fwd=bypass");
    assert_eq!(lab.text("/a").await, "v3");
}

#[tokio::test]
async fn a_successful_write_invalidates_its_url() {
    let lab = Lab::new().await;
    lab.get("/a").await;
    assert_eq!(lab.get("/a").method("POST").body("change").await.cache_status(), "fwd=method");
    assert_eq!(lab.text("/a").await, "v3");
}
