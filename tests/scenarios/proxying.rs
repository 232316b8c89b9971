//! What reaches the origin, and what comes back.

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use selvedge_net::{Body, BoxError};

use crate::lab::{Gate, HOST, Lab, Reply, raw};

#[tokio::test]
async fn the_origin_is_told_who_is_asking_and_visitors_cannot_say_otherwise() {
    let lab = Lab::new().await;
    let forged = [
        "x-forwarded-for",
        "x_forwarded_for",
        "x-forwarded-host",
        "x-forwarded-proto",
        "x-forwarded-port",
        "x-real-ip",
        "forwarded",
        "x-original-url",
        "selvedge-fill",
    ];
    for (h2, scheme) in [(false, "http"), (true, "https")] {
        forged.iter().fold(lab.get("/a").h2(h2), |visit, name| visit.header(name, "forged")).await;
        let seen = lab.origin.last();
        assert!(seen.headers.values().all(|value| value != "forged"), "{seen:?}");
        let told = ["host", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-for"].map(|name| seen.header(name));
        assert_eq!(told, [HOST, HOST, scheme, "127.0.0.1"]);
    }
}

#[tokio::test]
async fn hop_by_hop_fields_stop_at_the_edge_in_both_directions() {
    let lab = Lab::new().await;
    lab.origin.answer(|_| {
        Reply::ok("", &["Connection: x-hop", "X-Hop: 1", "Keep-Alive: timeout=5", "X-End: 1", "Selvedge-Served: 1"])
    });
    let answer = lab
        .get("/a")
        .header("connection", "x-hop")
        .header("x-hop", "1")
        .header("proxy-authorization", "1")
        .header("x-end", "a  b")
        .await;
    let seen = lab.origin.last();
    assert_eq!(
        ["connection", "x-hop", "proxy-authorization", "x-end"].map(|name| seen.header(name)),
        ["", "", "", "a  b"]
    );
    assert_eq!(["x-hop", "keep-alive", "selvedge-served", "x-end"].map(|name| answer.header(name)), ["", "", "", "1"]);
}

#[tokio::test]
async fn cookies_split_by_http2_reach_the_origin_on_one_line() {
    let lab = Lab::new().await;
    lab.get("/a").h2(true).header("cookie", "a=1").header("cookie", "b=2").await;
    assert_eq!(lab.origin.last().header("cookie"), "a=1; b=2");
}

#[tokio::test]
async fn uploads_arrive_whole_with_or_without_a_length() {
    let lab = Lab::new().await;
    let content: Bytes = (0..3_000_000_u32).map(|at| (at % 253) as u8).collect();
    for h2 in [false, true] {
        let frames = content.chunks(70_000).map(|chunk| Ok::<_, BoxError>(Frame::data(Bytes::copy_from_slice(chunk))));
        let streamed = Body::stream(StreamBody::new(futures_util::stream::iter(frames.collect::<Vec<_>>())));
        for body in [content.clone().into(), streamed] {
            assert_eq!(lab.get("/a").h2(h2).method("PUT").body(body).await.status, 200);
            assert!(lab.origin.last().body == content);
        }
    }
}

#[tokio::test]
async fn an_event_is_delivered_before_its_stream_ends() {
    let lab = Lab::new().await;
    lab.origin
        .answer(|_| Reply::chunked(&["Content-Type: text/event-stream"]).chunk("data: one\n\n").wait(&Gate::default()));
    for h2 in [false, true] {
        let mut response = lab.get("/a").h2(h2).header("accept-encoding", "gzip").open().await.unwrap();
        assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "data: one\n\n");
    }
}

#[tokio::test]
async fn malformed_requests_are_refused_and_reach_no_origin() {
    let lab = Lab::new().await;
    let oversized = format!("GET / HTTP/1.1\r\nHost: {HOST}\r\nX-Big: {}", "x".repeat(70_000));
    let cases = [
        ("GET / HTTP/1.1".to_owned(), 400),
        (format!("GET / HTTP/1.1\r\nHost: {HOST}\r\nHost: other.test"), 400),
        (format!("GET / HTTP/1.1\r\nHost: {HOST}:80/path"), 400),
        (format!("GET / HTTP/1.1\r\nHost: {HOST}:99999"), 400),
        (format!("GET / HTTP/1.1\r\nHost: user@{HOST}"), 400),
        (format!("POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 1\r\nContent-Length: 2"), 400),
        (format!("GET * HTTP/1.1\r\nHost: {HOST}"), 400),
        (format!("CONNECT {HOST}:80 HTTP/1.1\r\nHost: {HOST}"), 405),
        (format!("GET http://other.test/ HTTP/1.1\r\nHost: {HOST}"), 404),
        (oversized, 431),
    ];
    for (head, status) in cases {
        let answer = raw(lab.node.address, &format!("{head}\r\nConnection: close\r\n\r\n")).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{head:.80} got {answer:.80}");
    }
    assert_eq!(lab.origin.count(), 0);
}

#[tokio::test]
async fn an_absolute_target_names_the_site_and_reaches_the_origin_as_a_path() {
    let lab = Lab::new().await;
    raw(lab.node.address, &format!("GET http://{HOST}?q HTTP/1.1\r\nHost: other.test\r\nConnection: close\r\n\r\n"))
        .await;
    assert_eq!([lab.origin.last().target, lab.origin.last().header("host")], ["/?q", HOST]);
}
