//! No spelling of a URL, and no rewrite, leads around a rule.

use crate::lab::{Lab, Reply};

const CLOSED: &str = "when.path = ['/admin/*', '/a/b/*']\nallow = []";

#[tokio::test]
async fn a_path_that_some_server_reads_as_a_guarded_one_is_refused() {
    let lab = Lab::with_rules(CLOSED).await;
    let spellings = [
        r"/admin\x",
        r"/x/..\admin/x",
        "/admin%5Cx",
        "/x%2Fy/../admin/x",
        "/a//../b/c",
        "//host/admin/x",
        "/admin;a/x",
        "/x/..;/admin/x",
    ];
    for target in spellings {
        assert_eq!(lab.get(target).await.status, 400, "{target}");
    }
    assert_eq!(lab.origin.count(), 0);
    for target in [r"/open\x", "/open;a/x", "/open//x", "/open/../other"] {
        assert_eq!((lab.get(target).await.status, lab.origin.last().target.as_str()), (200, target));
    }
}

#[tokio::test]
async fn rules_apply_to_a_rewritten_or_lower_cased_path() {
    let lab = Lab::with_rules(&format!(
        "cache = {{ ttl = 60, key.lowercase_path = true }}\n[[rules]]\n{CLOSED}
        [[rules]]\nwhen.path = '/en/*'\nrewrite = '/$1'
        [[rules]]\nwhen.path = '/account/*'\ncache.bypass = true"
    ))
    .await;
    for target in ["/ADMIN/x", "/en/admin/x", "/EN/Admin/x", "/%41dmin/x"] {
        assert_eq!(lab.get(target).await.status, 403, "{target}");
    }
    for target in ["/Account/me", "/en/account/me"] {
        assert_eq!(lab.get(target).await.cache_status(), "fwd=bypass", "{target}");
    }
    lab.get("/EN/Page").await;
    assert_eq!(lab.origin.last().target, "/page");
}

#[tokio::test]
async fn a_rewrite_undoes_neither_a_bypass_nor_a_redirect_to_sign_in() {
    let lab = Lab::with_rules(
        "when.path = '/mine/*'\ncache.bypass = true\nrewrite = '/app/$1'
        [[rules]]\nwhen.path = '/app/*'\ncache.ttl = 60
        [[rules]]\nwhen.path = '/en/*'\nrewrite = '/$1'
        [[rules]]\nwhen.path = '/members/*'\nunless.cookie = 'session'\nredirect.to = '/login?to=$1'
        [[rules]]\nwhen.path = '/index.html'\nredirect.to = '/en/index.html'",
    )
    .await;
    assert_eq!(lab.get("/mine/me").await.cache_status(), "fwd=bypass");
    assert_eq!(lab.get("/en/members/x").await.header("location"), "/login?to=x");
    assert_eq!(lab.get("/en/index.html").await.status, 200);
}

#[tokio::test]
async fn an_ambiguous_path_that_meets_no_guard_is_served_but_not_cached() {
    let lab = Lab::with_rules("when.path = ['/static/*', '/*.css']\ncache.ttl = 60").await;
    for target in ["//static/a", "/static/../account", "/account;x.css"] {
        let answer = lab.get(target).await;
        assert_eq!((answer.status, answer.cache_status().as_str()), (200, "fwd=bypass"), "{target}");
    }
}

#[tokio::test]
async fn a_rule_gives_an_error_no_lifetime() {
    let lab = Lab::with_rules("response_headers.set = { Cache-Control = 'max-age=9000', X-Site = '1' }").await;
    lab.origin.answer(|seen| Reply::status(seen.target[1..].parse().unwrap(), "", &[]));
    for (target, lifetime) in [("/200", "max-age=9000"), ("/404", ""), ("/500", "")] {
        let answer = lab.get(target).await;
        assert_eq!([answer.header("cache-control"), answer.header("x-site")], [lifetime, "1"]);
    }
    lab.deploy("[[rules]]\nresponse_headers.set.Cache-Control = 'no-store, max-age=0'").await;
    assert_eq!(lab.get("/404").await.header("cache-control"), "no-store, max-age=0");
}

#[tokio::test]
async fn trace_is_refused() {
    let lab = Lab::new().await;
    let answer = lab.get("/").method("TRACE").await;
    assert_eq!((answer.status, answer.header("allow").contains("GET"), lab.origin.count()), (405, true, 0));
}
