//! RFC 9111 and its companions, clause by clause. Each row scripts the origin and says what the cache must do.
//!
//! No row waits: a response is made old with `Age`.

use std::sync::{Arc, Mutex};

use crate::lab::{Answer, FRESH, Lab, Reply, Visit, date, eventually, usual_scheme, usual_version};

const TAG: &str = "ETag: \"a\"";

fn with(visit: Visit, headers: &[&str]) -> Visit {
    headers
        .iter()
        .filter_map(|line| line.split_once(": "))
        .fold(visit, |visit, (name, value)| visit.header(name, value))
}

/// The first request's headers, its response's status and headers, the second request's headers, and whether that
/// gets the stored response without asking the origin.
type Reuse<'a> = (&'a [&'a str], u16, &'a [&'a str], &'a [&'a str], bool);

async fn check_reuse(rows: &[Reuse<'_>]) {
    let lab = Lab::new().await;
    for (number, &(first, status, headers, second, reused)) in rows.iter().enumerate() {
        let lines: Vec<String> = headers.iter().map(|&line| line.to_owned()).collect();
        lab.origin.answer(move |_| Reply::status(status, "", &lines.iter().map(String::as_str).collect::<Vec<_>>()));
        let target = format!("/{number}");
        assert_eq!(with(lab.get(&target), first).await.status, status);
        let asked = lab.origin.count();
        with(lab.get(&target), second).await;
        assert_eq!(lab.origin.count() == asked, reused, "{first:?} {status} {headers:?} {second:?}");
    }
}

/// For rows that differ only in the response's headers.
async fn check_responses(reused: &[&[&str]], not_reused: &[&[&str]]) {
    let rows = reused.iter().map(|headers| (headers, true)).chain(not_reused.iter().map(|headers| (headers, false)));
    check_reuse(&rows.map(|(&headers, reused)| (&[][..], 200, headers, &[][..], reused)).collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn storing_9111_3() {
    let understand = "Cache-Control: max-age=600, no-store, must-understand";
    let mut rows: Vec<Reuse<'_>> = vec![
        (&["Cache-Control: no-store"], 200, &[FRESH], &[], false),
        (&[], 200, &[FRESH], &["Cache-Control: no-store"], true),
        (&[], 200, std::slice::from_ref(&understand), &[], true),
        (&[], 599, std::slice::from_ref(&understand), &[], false),
        (&[], 206, &[FRESH, "Content-Range: bytes 0-0/9"], &[], false),
        (&[], 200, &[FRESH], &["If-Match: \"a\""], false),
        (&[], 200, &[FRESH], &["X-HTTP-Method-Override: DELETE"], false),
        (&["X-HTTP-Method-Override: DELETE"], 405, &[FRESH], &[], false),
    ];
    rows.extend(
        [203, 204, 299, 301, 302, 307, 400, 404, 500, 503, 599]
            .map(|status| -> Reuse<'_> { (&[], status, &[FRESH], &[], true) }),
    );
    rows.extend([408, 412, 413, 429, 431].map(|status| -> Reuse<'_> { (&[], status, &[FRESH], &[], false) }));
    check_reuse(&rows).await;
}

#[tokio::test]
async fn odd_spellings_9111_5_2() {
    let lines = |values: &[&str]| values.iter().map(|value| format!("Cache-Control: {value}")).collect::<Vec<_>>();
    let reused = lines(&[
        "max-age=00600",
        "max-age=99999999999999999999999",
        ",, max-age=600 ,",
        "max-age=600, max-age=0",
        "new=\"no-store\", max-age=600",
        "x=\"a\\\", private\", max-age=600",
        "S-MaxAge=600, max-age=0",
        "max-age=600, must-revalidate",
        "max-age=600, immutable, x-private",
    ]);
    let not_reused = lines(&[
        "max-age=-600",
        "max-age=+600",
        "max-age='600'",
        "max-age=600.0",
        "max-age=600a",
        "max-age =600",
        "max-age= 600",
        "max-age",
        "max-age=0, max-age=600",
        "max-age=600, NO-STORE",
        "max-age=600, public; private",
        "max-age=600, no-cache=\"\"",
        "public, max-age=600, private",
    ]);
    let rows = |lines: &[String]| lines.iter().map(|line| vec![line.clone().leak() as &str]).collect::<Vec<_>>();
    let (reused, not_reused) = (rows(&reused), rows(&not_reused));
    check_responses(
        &reused.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        &not_reused.iter().map(Vec::as_slice).collect::<Vec<_>>(),
    )
    .await;
}

#[tokio::test]
async fn expires_9111_5_3_and_age_5_1() {
    let (soon, old_date) = (format!("Expires: {}", date(600)), format!("Date: {}", date(-3600)));
    let (far, late_date) = ("Expires: Thu, 18 Aug 2050 02:01:18 GMT", format!("Date: {}", date(3600)));
    check_responses(
        &[
            &[far],
            &["Expires: Thursday, 18-Aug-50 02:01:18 GMT"],
            &["Expires: Thu Aug 18 02:01:18 2050"],
            &["Expires: THU, 18 aug 2050 02:01:18 gMT"],
            &["Expires: Sun, 21 Nov 2286 04:46:39 GMT"],
            &[&soon, "Date: nonsense"],
            &[FRESH, "Expires: 0"],
            &[FRESH, "Age: 0, 7200"],
            &[FRESH, "Age: abc"],
            &[FRESH, "Age: -7200"],
            &[FRESH, "Age: 7200.0"],
            &[FRESH, "Pragma: no-cache"],
        ],
        &[
            &["Expires: Thu, 18 Aug 2050 02:01:18 UTC"],
            &["Expires: Thu, 18 Aug 50 02:01:18 GMT"],
            &["Expires: 2050-08-18"],
            &[far, far],
            &[&soon, &late_date],
            &[&soon, "Age: 700"],
            &[FRESH, &old_date],
            &[FRESH, "Age: 7200, 0"],
            &[FRESH, "Age: 7200", "Age: 0"],
            &[FRESH, "Age: 99999999999999999999999"],
        ],
    )
    .await;
}

#[tokio::test]
async fn heuristics_9111_4_2_2() {
    let (old, new) = (format!("Last-Modified: {}", date(-100_000)), format!("Last-Modified: {}", date(-1)));
    let ancient = format!("Last-Modified: {}", date(-100_000_000));
    check_reuse(&[
        (&[], 200, &[&old], &[], true),
        (&[], 404, &[&old], &[], true),
        (&[], 302, &[&old, "Cache-Control: public"], &[], true),
        (&[], 302, &[&old], &[], false),
        (&[], 500, &[&old], &[], false),
        (&[], 200, &[&new, "Age: 1"], &[], false),
        (&[], 200, &[&old, "Age: 10001"], &[], false),
        (&[], 200, &[&ancient, "Age: 86401"], &[], false),
        (&[], 200, &[&old, "Expires: 0"], &[], false),
        (&["Cookie: a=1"], 200, &[&old], &[], false),
        (&[], 200, &[&old], &["Cookie: a=1"], false),
        (&["Authorization: a"], 200, &[&old, "Cache-Control: public"], &[], false),
        (&[], 200, &[&old, "Cache-Control: public"], &["Authorization: a"], false),
    ])
    .await;
}

#[tokio::test]
async fn request_directives_9111_5_2_1() {
    let (aged, stale) = (&[FRESH, "Age: 300"][..], &[FRESH, "Age: 700", TAG][..]);
    check_reuse(&[
        (&[], 200, aged, &["Cache-Control: no-cache"], false),
        (&[], 200, aged, &["Cache-Control: max-age=0"], false),
        (&[], 200, aged, &["Cache-Control: max-age=200"], false),
        (&[], 200, aged, &["Cache-Control: max-age=400"], true),
        (&[], 200, aged, &["Cache-Control: min-fresh=400"], false),
        (&[], 200, aged, &["Cache-Control: min-fresh=200"], true),
        (&[], 200, aged, &["Cache-Control: only-if-cached, unknown"], true),
        (&[], 200, aged, &["Pragma: no-cache"], true),
        (&[], 200, stale, &["Cache-Control: max-stale"], true),
        (&[], 200, stale, &["Cache-Control: max-stale=200"], true),
        (&[], 200, stale, &["Cache-Control: max-stale=50"], false),
        (&[], 200, &["Cache-Control: max-age=1, must-revalidate", "Age: 9", TAG], &["Cache-Control: max-stale"], false),
        (
            &[],
            200,
            &["Cache-Control: max-age=1, proxy-revalidate", "Age: 9", TAG],
            &["Cache-Control: max-stale"],
            false,
        ),
        (&[], 200, &["Cache-Control: s-maxage=1", "Age: 9", TAG], &["Cache-Control: max-stale"], false),
        (&[], 200, &["Cache-Control: no-cache", TAG], &["Cache-Control: max-stale"], false),
    ])
    .await;
    let lab = Lab::new().await;
    assert_eq!((lab.get("/a").header("cache-control", "only-if-cached").await.status, lab.origin.count()), (504, 0));
    lab.get("/a").await;
    let reloaded = lab.get("/a").header("cache-control", "no-cache").await;
    assert_eq!([reloaded.cache_status(), lab.text("/a").await], ["fwd=request; stored", "v2"]);
}

#[tokio::test]
async fn vary_9111_4_1() {
    let (encoding, language, other) =
        (&[FRESH, "Vary: accept-encoding"][..], &[FRESH, "Vary: Accept-Language"][..], &[FRESH, "Vary: a, b"][..]);
    check_reuse(&[
        (&["a: 1", "c: 1"], 200, other, &["a: 1", "c: 2"], true),
        (&["a: 1", "a: 2"], 200, other, &["a: 1, 2"], true),
        (&["a: 1"], 200, other, &[], false),
        (&[], 200, other, &["b: 1"], false),
        (&["a: x"], 200, other, &["a: X"], false),
        (&["a: 1"], 200, other, &["b: 1"], false),
        (&[], 200, &[FRESH, "Vary: ", "Vary: , *"], &[], false),
        (&["Accept-Language: en, de"], 200, language, &["Accept-Language: EN,De"], true),
        (&["Accept-Language: en, de"], 200, language, &["Accept-Language: de, en"], false),
        (&["Accept-Encoding: gzip, deflate, br"], 200, encoding, &["Accept-Encoding: BR;q=0.8,gzip , zstd;q=0"], true),
        (&["Accept-Encoding: identity"], 200, encoding, &[], true),
        (&["Accept-Encoding: gzip"], 200, encoding, &["Accept-Encoding: gzip;q=0"], false),
        (&["Accept-Encoding: gzip"], 200, &[FRESH, "Content-Encoding: gzip"], &[], false),
    ])
    .await;
}

#[tokio::test]
async fn cdn_cache_control_9213() {
    let future = format!("Expires: {}", date(600));
    check_responses(
        &[
            &["CDN-Cache-Control: max-age=600", "Cache-Control: no-store"],
            &["CDN-Cache-Control: new, max-age=600;x=1", "Expires: 0"],
            &["CDN-Cache-Control: max-age=99999999999"],
            &["CDN-Cache-Control: no-store=?0, max-age=600"],
            &["CDN-Cache-Control: no-store, &&", FRESH],
            &["CDN-Cache-Control: ", FRESH],
        ],
        &[
            &["CDN-Cache-Control: no-store", FRESH],
            &["CDN-Cache-Control: private", FRESH],
            &["CDN-Cache-Control: no-cache", FRESH],
            &["CDN-Cache-Control: max-age=0", &future],
            &["CDN-Cache-Control: new", FRESH, &future],
            &["CDN-Cache-Control: max-age=600", "Age: 700"],
            &["CDN-Cache-Control: max-age=\"600\""],
            &["CDN-Cache-Control: max-age=600, &&", "Cache-Control: no-store"],
        ],
    )
    .await;
}

#[tokio::test]
async fn stored_fields_9111_3_1() {
    let lab = Lab::new().await;
    let then = format!("Date: {}", date(-20));
    let rule = "Cache-Control: max-age=600, no-cache=\"Set-Cookie, X-One\", private=x-two";
    lab.origin.number_with(&[
        rule,
        &then,
        "Set-Cookie: a=1",
        "X-One: 1",
        "X-Two: 2",
        "X-Kept: a",
        "X-Kept: b",
        "Proxy-Authenticate: x",
        "Cache-Status: far; hit",
    ]);
    let (first, second) = (lab.get("/a").await, lab.get("/a").await);
    let fields = |answer: &Answer| {
        ["set-cookie", "x-one", "x-two", "x-kept", "proxy-authenticate"].map(|name| answer.header(name))
    };
    assert_eq!([fields(&first), fields(&second)], [["a=1", "1", "2", "a, b", ""], ["", "", "", "a, b", ""]]);
    assert_eq!([second.header("date"), second.header("cache-status")], [&then[6..], "far; hit, selvedge-control; hit"]);
    assert!(second.header("age").parse::<u32>().unwrap() >= 20 && first.header("age").is_empty());

    lab.origin.answer(|_| {
        Reply::default()
            .bytes("HTTP/1.1 200 OK\r\nCache-Control: max-age=600\r\nX-Folded: a\r\n b\r\nContent-Length: 0\r\n\r\n")
    });
    lab.get("/undated").await;
    let dated = lab.get("/undated").await;
    assert!(
        dated.cache_status() == "hit" && dated.header("date").ends_with("GMT") && dated.header("x-folded") == "a b",
        "{dated:?}"
    );
}

#[tokio::test]
async fn validation_9111_4_3() {
    let (lab, modified) = (Lab::new().await, date(-500));
    let line = format!("Last-Modified: {modified}");
    lab.origin.answer(move |seen| match (seen.target.as_str(), seen.header("if-none-match").is_empty()) {
        (_, true) => Reply::ok(format!("v{}", seen.number), &["Cache-Control: no-cache", TAG, &line, "Vary: x-team"]),
        ("/other", false) => Reply::head(304, &[FRESH, "ETag: \"b\""]),
        ("/changed", false) => Reply::ok("changed", &[FRESH]),
        _ => Reply::head(304, &[FRESH, "Content-Encoding: gzip", "Content-Length: 99", "Content-Digest: sha-256=::"]),
    });
    let twice =
        async |target| [lab.get(target).header("x-team", "a").await, lab.get(target).header("x-team", "a").await];
    let [first, confirmed] = twice("/same").await;
    assert_eq!([confirmed.text(), confirmed.header("content-encoding")], [first.text(), String::new()]);
    assert_eq!(confirmed.header("content-digest"), "");
    assert_eq!(
        ["if-none-match", "if-modified-since", "x-team"].map(|name| lab.origin.last().header(name)),
        ["\"a\"", &modified, "a"]
    );
    assert_eq!(twice("/changed").await[1].text(), "changed");
    let [first, refetched] = twice("/other").await;
    assert!(refetched.status == 200 && refetched.text() != first.text(), "a 304 for another version was believed");
}

#[tokio::test]
async fn a_clients_conditions_9110_13() {
    let lab = Lab::new().await;
    let (modified, later) = (date(-500), date(-100));
    lab.origin.number_with(&[
        FRESH,
        TAG,
        &format!("Last-Modified: {modified}"),
        "Content-Location: /b",
        "Vary: x",
        "Content-Type: a/b",
    ]);
    let (since, if_range) = (format!("If-Modified-Since: {later}"), format!("If-Range: {modified}"));
    let rows: [(&[&str], u16); 10] = [
        (&["If-None-Match: *"], 304),
        (&["If-None-Match: \"b\"", &since], 200),
        (&["If-Modified-Since: nonsense"], 200),
        (&["If-None-Match: \"a\"", "Range: bytes=0-0"], 304),
        (&["Range: bytes=-1"], 206),
        (&["Range: bytes=0-0", &if_range], 206),
        (&["Range: bytes=0-0", "If-Range: W/\"a\""], 200),
        (&["Range: bytes=0-0,1-1"], 200),
        (&["Range: lines=0-0"], 200),
        (&["Range: bytes=-0"], 416),
    ];
    for (headers, status) in rows {
        assert_eq!(with(lab.get("/a"), headers).await.status, status, "{headers:?}");
    }
    let unmodified = with(lab.get("/a"), &[&since]).await;
    let kept =
        ["etag", "cache-control", "content-location", "vary", "content-type"].map(|name| unmodified.header(name));
    assert_eq!((kept, lab.origin.count()), (["\"a\"", "max-age=600", "/b", "x", ""].map(str::to_owned), 1));
}

#[tokio::test]
async fn head_9111_4_3_5() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match (seen.method.as_str(), seen.target.as_str()) {
        ("HEAD", "/same") => Reply::ok("v0", &[FRESH, TAG, "X-New: 1"]),
        ("HEAD", _) => Reply::ok("v0", &[FRESH, "ETag: \"b\""]),
        _ => Reply::ok(format!("v{}", seen.number), &["Cache-Control: no-cache", TAG, "X-Old: 1"]),
    });
    lab.get("/same").await;
    lab.get("/same").method("HEAD").await;
    let freshened = lab.get("/same").await;
    assert_eq!(
        [freshened.text(), freshened.header("x-new"), freshened.header("x-old"), freshened.cache_status()],
        ["v1", "1", "1", "hit"]
    );
    lab.get("/changed").await;
    lab.get("/changed").method("HEAD").await;
    assert_eq!(lab.get("/changed").await.cache_status(), "fwd=uri-miss; stored");
}

#[tokio::test]
async fn invalidation_9111_4_4() {
    let lab = Lab::new().await;
    let rows = [
        ("DELETE", 204, "X-None: 1", [true, false]),
        ("M-SEARCH", 302, "Location: other", [true, true]),
        ("PUT", 200, "Content-Location: http://www.example.test/dir/other", [true, usual_scheme() == "http"]),
        ("PUT", 200, "Content-Location: https://www.example.test/dir/other", [true, usual_scheme() == "https"]),
        ("POST", 201, "Location: http://elsewhere.test/dir/other", [true, false]),
        ("POST", 404, "Location: other", [false, false]),
        ("OPTIONS", 200, "Location: other", [false, false]),
    ];
    for (method, status, header, gone) in rows {
        lab.origin.answer(move |seen| {
            if seen.method == "GET" {
                Reply::ok(seen.number.to_string(), &[FRESH])
            } else {
                Reply::status(status, "", &[header])
            }
        });
        let both = async || [lab.text("/dir/own").await, lab.text("/dir/other").await];
        let before = both().await;
        lab.get("/dir/own").method(method).await;
        let after = both().await;
        assert_eq!([0, 1].map(|at| before[at] != after[at]), gone, "{method} {status} {header}");
    }
}

#[tokio::test]
async fn a_fetch_in_flight_cannot_undo_a_write() {
    let lab = Lab::new().await;
    let gate = lab.origin.gated(|seen, gate| match seen.number {
        1 => Reply::chunked(&[FRESH]).wait(gate).chunk("old").chunk(""),
        _ => Reply::ok("new", &[FRESH]),
    });
    let early = lab.get("/a").open().await.unwrap();
    lab.get("/a").method("POST").await;
    assert_eq!(lab.text("/a").await, "new");
    gate.open();
    assert_eq!([Answer::read(early).await.unwrap().text(), lab.text("/a").await], ["old", "new"]);
}

#[tokio::test]
async fn stale_while_revalidate_5861_3() {
    let lab = Lab::new().await;
    let gate = lab.origin.gated(|seen, gate| match seen.number {
        1 => Reply::ok("old", &["Cache-Control: s-maxage=1, stale-while-revalidate=600", "Age: 9"]),
        _ => Reply::ok("new", &[FRESH]).after(gate),
    });
    lab.get("/a").await;
    for _ in 0..4 {
        let stale = lab.get("/a").await;
        assert_eq!([stale.text(), stale.cache_status()], ["old", "hit; detail=stale-while-revalidate"]);
    }
    gate.open();
    eventually("the new copy is used", async || lab.text("/a").await == "new").await;
    assert_eq!(lab.origin.count(), 2);

    for headers in [
        ["Cache-Control: max-age=1, stale-while-revalidate=5", "Age: 9"],
        ["Cache-Control: max-age=1, stale-while-revalidate=600, must-revalidate", "Age: 9"],
    ] {
        lab.origin.number_with(&headers);
        assert_ne!(lab.text("/b").await, lab.text("/b").await, "{headers:?}");
    }
}

#[tokio::test]
async fn stale_if_error_5861_4() {
    let (lab, failure) = (Lab::new().await, Arc::new(Mutex::new(None::<u16>)));
    let rows = [
        ("stale-if-error=600", "", Some(503), 200),
        ("stale-if-error=600", "", Some(0), 200),
        ("stale-if-error=600", "", Some(404), 404),
        ("stale-if-error=5", "", Some(503), 503),
        ("stale-if-error=600, must-revalidate", "", Some(0), 504),
        ("stale-if-error=600, no-cache", "", Some(500), 500),
        ("x", "", Some(0), 502),
        ("x", "stale-if-error=600", Some(500), 200),
    ];
    for (number, (directives, wish, status, expected)) in rows.into_iter().enumerate() {
        let failing = failure.clone();
        lab.origin.answer(move |_| match *failing.lock().unwrap() {
            None => Reply::ok("old", &[&format!("Cache-Control: max-age=1, {directives}"), "Age: 9", TAG]),
            Some(0) => Reply::default().hang_up(),
            Some(status) => Reply::status(status, "", &[]),
        });
        *failure.lock().unwrap() = None;
        lab.get(&format!("/{number}")).await;
        *failure.lock().unwrap() = status;
        assert_eq!(
            lab.get(&format!("/{number}")).header("cache-control", wish).await.status,
            expected,
            "{directives} {status:?}"
        );
    }
    lab.purge(&["--all"]).await;
    assert_eq!(lab.get("/0").await.status, 500, "a purged copy stood in for an error");
}

#[tokio::test]
async fn via_and_max_forwards_9110_7_6() {
    let lab = Lab::new().await;
    lab.get("/a").method("OPTIONS").header("via", "1.1 near").header("max-forwards", "3").await;
    assert_eq!(
        [lab.origin.last().header("via"), lab.origin.last().header("max-forwards")],
        [&format!("1.1 near, {} selvedge", ["1.1", "2", "3"][usize::from(usual_version() - 1)]), "2"]
    );
    assert_eq!(
        (lab.get("/a").method("OPTIONS").header("max-forwards", "0").await.status, lab.origin.count()),
        (200, 1)
    );
}

#[tokio::test]
async fn framing_9112_6() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.target.as_str() {
        "/whole" => Reply::chunked(&[]).chunk("all").chunk(""),
        "/broken" => Reply::chunked(&[]).chunk("half").hang_up(),
        _ => Reply::head(200, &["Transfer-Encoding: gzip, chunked"]).chunk("packed").chunk(""),
    });
    assert_eq!(lab.get("/coded").await.status, 502);
    for (target, ends_well) in [("/whole", true), ("/broken", false)] {
        let mut stream = tokio::net::TcpStream::connect((lab.node.address, 8080)).await.unwrap();
        stream.write_all(format!("GET {target} HTTP/1.0\r\nHost: www.example.test\r\n\r\n").as_bytes()).await.unwrap();
        assert_eq!(stream.read_to_end(&mut Vec::new()).await.is_ok(), ends_well, "{target}");
    }
}
