//! Filters built with the SDK.

use crate::lab::{FRESH, Lab, plugin};

/// A chain of two, labelled `a` and `2`.
async fn chain(settings: &str) -> Lab {
    let wasm = plugin("test-filter");
    let table = |name, label| {
        format!("[plugins.{name}]\nwasm = '{}'\nconfig = {{ label = {label} }}\n{settings}\n", wasm.display())
    };
    Lab::with(&[], &format!("plugins = ['a', 'b']\n{}{}", table("a", "'a'"), table("b", "2"))).await
}

#[tokio::test]
async fn filters_see_requests_in_order_and_responses_in_reverse_on_hits_too() {
    let lab = chain("").await;
    for _ in 0..3 {
        let answer = lab.get("/a").await;
        assert_eq!([answer.text(), answer.header("x-trail"), answer.header("x-requests")], ["v1", "2, a", "1"]);
    }
    assert_eq!(lab.origin.last().header("x-trail"), "a, 2");
}

#[tokio::test]
async fn an_answer_ends_the_request_even_when_the_page_is_cached() {
    let lab = chain("").await;
    lab.get("/a").await;
    let denied = lab.get("/a").header("x-do", "deny").header("x-only", "2").await;
    assert_eq!([denied.text(), denied.header("x-trail"), denied.header("x-saw-status")], ["denied by 2", "a", "403"]);
    assert_eq!(lab.get("/a").header("x-do", "deny").await.header("x-trail"), "");
    assert_eq!(lab.text("/a").await, "v1");
}

#[tokio::test]
async fn a_changed_request_is_cached_as_changed_and_a_changed_response_is_not() {
    let lab = chain("").await;
    lab.origin.number_with(&[FRESH, "X-Secret: 1"]);
    lab.get("/a").header("x-do", "rewrite").await;
    assert_eq!([lab.origin.last().target, lab.text("/rewritten?by=filter").await], ["/rewritten?by=filter", "v1"]);
    assert_eq!(lab.get("/a").header("x-do", "hide").await.header("x-secret"), "");
    assert_eq!(lab.get("/a").await.header("x-secret"), "1");
    let emptied = lab.get("/a").h2(true).header("x-do", "empty").await;
    assert_eq!((emptied.status, emptied.body.len()), (204, 0));
    lab.get("/a").header("x-do", "post").await;
    assert_eq!(lab.origin.last().method, "POST");
}

#[tokio::test]
async fn a_filter_sees_the_request_alike_over_both_protocols_and_cannot_break_it() {
    let lab = chain("").await;
    for (h2, scheme) in [(false, "http"), (true, "https")] {
        let told = lab.get("/a?b").h2(h2).header("x-do", "describe").header("x-many", "1").header("x-many", "2").await;
        assert_eq!(told.text(), format!("GET {scheme}://www.example.test/a?b from 127.0.0.1 with 2"));
    }
    let refusals = lab.get("/a").header("x-do", "overreach").await.text();
    assert_eq!(refusals, "forbidden forbidden forbidden forbidden invalid invalid invalid too-large");
    lab.get("/a").header("connection", "x-trail").await;
    assert_eq!(lab.origin.last().header("x-trail"), "a, 2", "a visitor removed what a filter had set");
}

#[tokio::test]
async fn a_filter_that_fails_or_passes_a_limit_fails_its_own_request_closed() {
    for reuse in [false, true] {
        let lab = chain(&format!("reuse = {reuse}\ncpu_ms = 200\nmemory_mb = 16")).await;
        for (command, said) in [("trap", "failed"), ("trap-late", "failed"), ("loop", "CPU time"), ("hog", "memory")] {
            lab.get("/a").await;
            let failed = lab.get("/a").header("x-do", command).await;
            assert!(failed.status == 500 && failed.text().contains(said), "{command}: {failed:?}");
            assert_eq!([lab.text("/a").await, lab.text("/a").await], ["v1", "v1"]);
        }
    }
}

#[tokio::test]
async fn reuse_keeps_an_instance() {
    let lab = chain("reuse = true").await;
    let mut counts = Vec::new();
    for _ in 0..6 {
        counts.push(lab.get("/a").await.header("x-requests"));
    }
    assert_eq!(counts, ["1", "1", "2", "2", "3", "3"], "each of the two workers has one");
}
