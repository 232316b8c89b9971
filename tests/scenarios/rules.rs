//! Site rules.

use crate::lab::{FRESH, HOST, Lab, Reply, Visit, site};

#[tokio::test]
async fn a_rule_matches_when_each_of_its_lists_does_and_no_exception() {
    let lab = Lab::new().await;
    let rule =
        |name: &str, condition: &str| format!("[[rules]]\n{condition}\nresponse_headers.add.x-rule = '{name}'\n");
    let rules = [
        rule("path", "when.path = ['/a/*', '/*.css']\nunless.path = '/a/open'"),
        rule("method", "when = { method = 'get', path = '/m' }"),
        rule("host", "when.host = 'shop.example.test'"),
        rule("query", "when.query = ['debug', 'lang=d*']"),
        rule("header", "when.header = 'X-Team=red'"),
        rule("cookie", "when.cookie = 'session_*'"),
    ];
    lab.node.deploy(site(&lab.origin, &rules.concat()).replace(HOST, "*.example.test")).await.ok();
    let rows: [(Visit, &str); 14] = [
        (lab.get("/%61/b"), "path"),
        (lab.get("/a/open"), ""),
        (lab.get("/m").method("HEAD"), "method"),
        (lab.get("/m").method("PUT"), ""),
        (lab.get("/").host("Shop.example.test:81"), "host"),
        (lab.get("/?x=1&%64ebug"), "query"),
        (lab.get("/?lang=de"), "query"),
        (lab.get("/?lang=en&x=debug"), ""),
        (lab.get("/").header("x-team", "blue").header("x-team", "red"), "header"),
        (lab.get("/").header("x-team", "reddish"), ""),
        (lab.get("/").header("cookie", "a=1;session_9=x"), "cookie"),
        (lab.get("/").header("cookie", "a=session_9"), ""),
        (lab.get("/b.css?debug"), "path, query"),
        (lab.get("/b/../a/c"), ""),
    ];
    for (number, (visit, expected)) in rows.into_iter().enumerate() {
        assert_eq!(visit.await.header("x-rule"), expected, "row {number}");
    }
    assert_eq!(lab.get("/b/../a/c").await.cache_status(), "fwd=bypass");
}

#[tokio::test]
async fn a_lifetime_alone_never_shares_what_is_private() {
    let rules = "when.path = '/ttl/*'\ncache.ttl = 600\n[[rules]]\nwhen.path = '/default/*'\ncache = { default_ttl = 600, negative_ttl = 600 }\n\
        [[rules]]\nwhen.path = '/*/bypass'\ncache.bypass = true";
    let lab = Lab::with_rules(rules).await;
    let rows: [(&str, u16, &[&str], &str, bool); 16] = [
        ("/ttl/plain", 200, &[], "x-none", true),
        ("/ttl/no-cache", 200, &["Cache-Control: no-cache, max-age=0"], "x-none", true),
        ("/ttl/private", 200, &["Cache-Control: private"], "x-none", false),
        ("/ttl/no-store", 200, &["Cache-Control: no-store"], "x-none", false),
        ("/ttl/cookie", 200, &["Set-Cookie: a=1"], "x-none", false),
        ("/ttl/authorized", 200, &[], "authorization", false),
        ("/ttl/error", 500, &[], "x-none", false),
        ("/ttl/moved", 302, &[], "x-none", false),
        ("/ttl/gone", 404, &[], "x-none", false),
        ("/ttl/bypass", 200, &[FRESH], "x-none", false),
        ("/default/plain", 200, &[], "x-none", true),
        ("/default/stated", 200, &["Cache-Control: max-age=0"], "x-none", false),
        ("/default/personal", 200, &[], "cookie", false),
        ("/default/gone", 404, &[], "x-none", true),
        ("/default/gone-private", 404, &["Cache-Control: private"], "x-none", false),
        ("/default/error", 503, &[], "x-none", false),
    ];
    for (target, status, headers, request_header, shared) in rows {
        lab.origin.answer(move |seen| Reply::status(status, seen.number.to_string(), headers));
        assert_eq!(
            lab.get(target).header(request_header, "a=1").await.text() == lab.text(target).await,
            shared,
            "{target}"
        );
    }
}

#[tokio::test]
async fn a_site_can_ignore_reloads_and_serve_stale_on_its_own_terms() {
    let lab = Lab::with_rules("cache = { ignore_request_directives = true, stale_if_error = 600 }").await;
    lab.get("/a").await;
    assert_eq!(lab.get("/a").header("cache-control", "no-cache").await.text(), "v1");
    lab.purge(&["--all", "--soft"]).await;
    lab.origin.answer(|_| Reply::status(503, "", &[]));
    assert_eq!(lab.get("/a").await.cache_status(), "fwd=stale; detail=stale-if-error");
}

#[tokio::test]
async fn the_origin_gets_nothing_that_the_key_leaves_out() {
    let key = "cache.key = { ignore_query = 'utm_*', sort_query = true, lowercase_path = true, headers = 'X-Team', cookies = ['lang'] }\n\
        [[rules]]\nwhen.path = '/only'\ncache.key.query = ['page']";
    let lab = Lab::with_rules(key).await;
    lab.origin.answer(|seen| {
        Reply::ok(
            format!("{} {}|{}|{}", seen.number, seen.target, seen.header("x-team"), seen.header("cookie")),
            &[FRESH],
        )
    });
    let page =
        async |target, team, cookies| lab.get(target).header("x-team", team).header("cookie", cookies).await.text();
    assert_eq!(page("/A?b=2&utm_x=evil&a=1&b=1", "red", "id=1; lang=de").await, "1 /a?a=1&b=2&b=1|red|lang=de");
    assert!(page("/a?a=1&b=2&b=1", "red", "lang=de;id=2").await.starts_with("1 "));
    assert!(page("/a?a=1&b=2&b=1", "blue", "lang=de").await.starts_with("2 "));
    assert_eq!(page("/a?a=1&b=2&b=1", "red", "id=1").await, "3 /a?a=1&b=2&b=1|red|");
    assert_eq!([lab.text("/only?x=1&page=2").await, lab.text("/only?page=2").await], ["4 /only?page=2||"; 2]);

    lab.purge(&["--url", "/A?b=2&b=1&a=1&utm_y"]).await;
    assert!(page("/a?a=1&b=2&b=1", "blue", "lang=de").await.starts_with("5 "), "a purge names the URL as visitors do");
    lab.get("/A?utm_x=1").method("POST").header("cookie", "id=1").await;
    assert_eq!([lab.origin.last().target, lab.origin.last().header("cookie")], ["/A?utm_x=1", "id=1"]);
}

#[tokio::test]
async fn header_edits_apply_to_hits_and_an_edited_request_has_its_own_object() {
    let rules = "response_headers = { remove = 'Server', set = { X-Frame-Options = 'DENY' } }\n\
        [[rules]]\nwhen.cookie = 'beta'\nrequest_headers = { set = { X-Edition = 'beta' }, remove = ['x-debug'] }";
    let lab = Lab::with_rules(rules).await;
    lab.origin.answer(|seen| {
        Reply::ok(seen.header("x-edition") + &seen.header("x-debug"), &[FRESH, "Server: old", "X-Frame-Options: no"])
    });
    assert_eq!(lab.get("/a").header("cookie", "beta=1").header("x-debug", "1").await.text(), "beta");
    for _ in 0..2 {
        let answer = lab.get("/a").await;
        assert_eq!([answer.text(), answer.header("server"), answer.header("x-frame-options")], ["", "", "DENY"]);
    }
}

#[tokio::test]
async fn redirects_and_rewrites_keep_what_visitors_send_in_its_place() {
    let rules = "when.path = '/old/*'\nredirect = { to = 'https://new.example.test/$1', status = 308 }\n\
        [[rules]]\nwhen.path = '/up*'\nredirect.to = '/$1'\n\
        [[rules]]\nwhen.path = '/item/*/*'\nrewrite = '/shop/$1.php?id=$2'\n\
        [[rules]]\nwhen.path = '/pub*'\nrewrite = '/files/$1'";
    let lab = Lab::with_rules(rules).await;
    let redirects = [
        ("/old/a%20b?c", 308, "https://new.example.test/a%20b?c"),
        ("/up//evil.test", 302, "/evil.test"),
        ("/up/%5Cevil%0D%0A", 302, "/%5Cevil%0D%0A"),
    ];
    for (target, status, location) in redirects {
        let answer = lab.get(target).await;
        assert_eq!((answer.status, answer.header("location").as_str()), (status, location));
    }
    assert_eq!(lab.text("/item/view/7%26admin=1?x").await, "v1");
    assert_eq!(lab.origin.last().target, "/shop/view.php?id=7%26admin%3D1");
    assert_eq!(lab.get("/pub../secret").await.status, 400);
    lab.purge(&["--prefix", "/item/"]).await;
    assert_eq!(lab.text("/item/view/7%26admin=1").await, "v2");
}

#[tokio::test]
async fn cors_is_answered_for_each_visitor_even_from_the_cache() {
    let lab = Lab::with_rules("cors = { origins = ['https://app.test', 'https://*.apps.test'], methods = 'PUT', headers = '*', expose = 'X-Total', credentials = true }").await;
    lab.origin.number_with(&[FRESH, "Access-Control-Allow-Origin: *"]);
    for (origin, allowed) in [
        ("https://app.test", true),
        ("https://a.apps.test", true),
        ("https://app.test.evil.test", false),
        ("https://evilapps.test", false),
        ("null", false),
    ] {
        let answer = lab.get("/a").header("origin", origin).await;
        let expected = if allowed { [origin, "true", "x-total", "Origin"] } else { ["", "", "", "Origin"] };
        assert_eq!(
            [
                "access-control-allow-origin",
                "access-control-allow-credentials",
                "access-control-expose-headers",
                "vary"
            ]
            .map(|name| answer.header(name)),
            expected
        );
        let preflight =
            lab.get("/a").method("OPTIONS").header("origin", origin).header("access-control-request-method", "PUT");
        let preflight = preflight.header("access-control-request-headers", "x-a").await;
        let granted = (
            preflight.status,
            preflight.header("access-control-allow-methods") + &preflight.header("access-control-allow-headers"),
        );
        assert_eq!(granted, if allowed { (204, "PUTx-a".to_owned()) } else { (403, String::new()) });
    }
    assert_eq!(lab.origin.count(), 1);
}

#[tokio::test]
async fn address_lists_go_by_the_visitor_behind_a_listed_proxy_and_by_nobody_elses_word() {
    let rules = "[[rules]]\nwhen.path = '/staff'\nallow = ['198.51.100.0/24']\n[[rules]]\ndeny = '198.51.100.66'";
    let (behind, direct) =
        tokio::join!(Lab::with(&["--trusted-proxy", "127.0.0.1,203.0.113.0/24"], rules), Lab::with(&[], rules));
    let status = async |lab: &Lab, target, chain| {
        lab.get(target).header("x-forwarded-for", chain).header("x-forwarded-proto", "https").await.status
    };
    assert_eq!(status(&behind, "/staff", "192.0.2.9, 198.51.100.7, 203.0.113.1").await, 200);
    assert_eq!(
        ["x-forwarded-for", "x-forwarded-proto"].map(|name| behind.origin.last().header(name)),
        ["198.51.100.7", "https"]
    );
    assert_eq!(status(&behind, "/staff", "198.51.100.7, 192.0.2.9").await, 403, "the object is cached by now");
    assert_eq!([status(&behind, "/", "198.51.100.66").await, status(&behind, "/", "192.0.2.9").await], [403, 200]);
    assert_eq!(
        [status(&direct, "/staff", "198.51.100.7").await, status(&direct, "/", "198.51.100.66").await],
        [403, 200]
    );
}

#[tokio::test]
async fn a_rate_limit_counts_each_client_across_workers_and_deploys() {
    let rules = "[[rules]]\nwhen.path = '/api'\nrate_limit = { requests = 3, seconds = 3600, by = 'header:x-key' }";
    let lab = Lab::with(&[], rules).await;
    let five = async |name, key| {
        let mut statuses = Vec::new();
        for _ in 0..5 {
            statuses.push(lab.get("/api").header(name, key).await.status);
        }
        statuses
    };
    for (name, key) in [("x-key", "a"), ("x-key", "b"), ("x-none", "by address")] {
        assert_eq!(five(name, key).await, [200, 200, 200, 429, 429]);
    }
    lab.deploy(rules).await;
    let refused = lab.get("/api").header("x-key", "a").await;
    assert!(
        refused.status == 429 && (1100..=1200).contains(&refused.header("retry-after").parse::<u32>().unwrap()),
        "{refused:?}"
    );
    assert_eq!(lab.get("/other").await.status, 200);
}

#[tokio::test]
async fn a_signed_url_works_as_it_is_until_it_expires_and_all_share_one_object() {
    let lab = Lab::new().await;
    for (name, key) in [
        ("old.key", "o".repeat(32)),
        ("new.key", format!("\u{feff}{}\r\n", "n".repeat(32))),
        ("other.key", "x".repeat(32)),
    ] {
        lab.node.write(name, key);
    }
    lab.deploy("[[rules]]\nwhen.path = '/paid/*'\nsigned_with = ['new.key', 'old.key']").await;
    let sign = async |key, ttl| {
        lab.node
            .run(&["sign", &format!("http://{HOST}/paid/a?x=1"), "--key", key, "--ttl", ttl])
            .await
            .ok()
            .replace(&format!("http://{HOST}"), "")
    };
    let (good, brief) = (sign("new.key", "600").await, sign("new.key", "0").await);
    assert_eq!([lab.text(&good).await, lab.text(&sign("old.key", "900").await).await], ["v1", "v1"]);
    assert_eq!(lab.origin.last().target, "/paid/a?x=1");
    for bad in [
        "/paid/a?x=1".to_owned(),
        good.replace("x=1", "x=2"),
        good.replace("expires=", "expires=1"),
        format!("{good}&x=2"),
        sign("other.key", "600").await,
    ] {
        assert_eq!(lab.get(&bad).await.status, 403, "{bad}");
    }
    assert!(lab.node.run(&["sign", "https://a.test/film#t=9", "--key", "new.key"]).await.ok().ends_with("#t=9"));
    assert_eq!(lab.get(&good).method("DELETE").await.status, 403);
    crate::lab::eventually("it expires", async || lab.text(&brief).await.contains("expired")).await;
}

#[tokio::test]
async fn a_rule_that_cannot_mean_what_it_says_is_refused() {
    let lab = Lab::new().await;
    lab.node.write("short.key", "secret");
    let rows = [
        ("when.path = '/a'", "does nothing"),
        ("unless.path = []\nallow = []", "at least one member"),
        ("unless = {}\nallow = []", "every request"),
        ("request_headers.remove = 'X-Forwarded-For'", "which the edge writes"),
        ("when.hosts = 'a.test'\ncompress = false", "did you mean `host`?"),
        ("when.host = 'other.test'\ncompress = false", "not one of the site's hosts"),
        ("when.header = 'X-A: 1'\ncompress = false", "NAME=VALUE"),
        ("deny = ['10.0.0.0/33']", "range like"),
        ("when.path = '/a'\nrewrite = '/b/$1'", "$1 stands for nothing"),
        ("when.path = '/*'\nredirect.to = 'https://a.test$1'", "could choose the host"),
        ("redirect = { to = '/a', status = 200 }", "301, 302"),
        ("request_headers.set.Host = 'a'", "set `host` on the origin"),
        ("response_headers.set.x-a = \"a\\nb\"", "on one line"),
        ("cors = { origins = '*', credentials = true }", "every site"),
        ("cors.origins = 'https://app.test/'", "without a final slash"),
        ("signed_with = 'short.key'", "at least 32"),
        ("cache.ttl = '60'", "expected a whole number"),
        ("compress\u{a0}= false", "U+00A0"),
        ("compress = false\n[[routes]]\npath = '/admin/*'\norigin = 'main'", "/* comes first"),
    ];
    for (rule, words) in rows {
        lab.node.deploy(site(&lab.origin, &format!("[[rules]]\n{rule}"))).await.fails(&[words]);
    }
}
