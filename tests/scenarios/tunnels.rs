//! WebSocket, gRPC, trailers and interim responses.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use super::origins::deploy_servers;
use crate::lab::{FRESH, HOST, Lab, Node, Origin, Output, Reply, content, new_address, raw};

pub async fn check_websocket(edge: &Node, origin: &Origin) {
    origin.answer(|seen| match seen.header("upgrade").as_str() {
        "websocket" => Reply::head(101, &["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Accept: yes"])
            .bytes("hello")
            .echo(),
        _ => Reply::ok("page", &[FRESH]),
    });
    edge.get("/chat").await;
    let visit = edge.get("/chat").header("connection", "keep-alive, Upgrade").header("upgrade", "WebSocket");
    let response = visit.header("sec-websocket-key", "key").open().await.unwrap();
    assert_eq!((response.status().as_u16(), response.headers()["sec-websocket-accept"].as_bytes()), (101, &b"yes"[..]));
    assert_eq!(origin.last().header("sec-websocket-key"), "key");

    let (mut from, mut to) = tokio::io::split(TokioIo::new(hyper::upgrade::on(response).await.unwrap()));
    let (message, mut heard) = (content(3_000_000, 1), Vec::new());
    let sending = async {
        to.write_all(&message).await.unwrap();
        to.shutdown().await.unwrap();
    };
    tokio::join!(sending, from.read_to_end(&mut heard)).1.unwrap();
    assert!(heard == [b"hello", &message[..]].concat());
    assert_eq!(edge.get("/chat").await.text(), "page");
}

#[tokio::test]
async fn a_websocket_opens_on_a_cached_path_and_no_other_protocol_does() {
    let lab = Lab::new().await;
    check_websocket(&lab.node, &lab.origin).await;
    let other = lab.get("/h2c").header("connection", "upgrade").header("upgrade", "h2c").await;
    assert_eq!((other.status, lab.origin.last().header("upgrade")), (200, String::new()));
    lab.origin.answer(|_| Reply::status(403, "no", &[]));
    assert_eq!(lab.get("/chat").header("connection", "upgrade").header("upgrade", "websocket").await.text(), "no");
}

/// Speaks HTTP/2 without TLS. It echoes each message as it comes, and ends with a status in its trailers.
async fn grpc_origin() -> String {
    let listener = TcpListener::bind((new_address(), 0)).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((request, mut reply))) = connection.accept().await {
            assert_eq!((request.uri().host(), request.headers()["te"].as_bytes()), (Some(HOST), &b"trailers"[..]));
            let head = http::Response::builder().header("content-type", "application/grpc").body(()).unwrap();
            let (mut messages, mut stream) = (request.into_body(), reply.send_response(head, false).unwrap());
            tokio::spawn(async move {
                while let Some(message) = messages.data().await {
                    stream.send_data(message.unwrap(), false).unwrap();
                }
                stream.send_trailers([("grpc-status".parse().unwrap(), 0.into())].into_iter().collect()).unwrap();
            });
        }
    });
    url
}

#[tokio::test]
async fn grpc_streams_both_ways_and_keeps_its_trailers() {
    let lab = Lab::new().await;
    deploy_servers(&lab.node, &lab.origin, &format!("['{}']", grpc_origin().await)).await.ok();
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect((lab.node.address, 8080)).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let request =
        http::Request::post(format!("http://{HOST}/Echo/Chat")).header("content-type", "application/grpc+proto");
    let (response, mut outgoing) =
        client.send_request(request.header("te", "trailers").body(()).unwrap(), false).unwrap();
    let mut incoming = response.await.unwrap().into_body();
    for message in ["one", "two"] {
        outgoing.send_data(message.into(), false).unwrap();
        assert_eq!(incoming.data().await.unwrap().unwrap(), message);
    }
    outgoing.send_data(Bytes::new(), true).unwrap();
    while incoming.data().await.is_some() {}
    assert_eq!(incoming.trailers().await.unwrap().unwrap()["grpc-status"], "0");
}

#[tokio::test]
async fn trailers_reach_the_client_and_are_never_mixed_into_stored_headers() {
    let lab = Lab::new().await;
    lab.origin.answer(|_| Reply::chunked(&[FRESH, "Trailer: X-Sum"]).chunk("text").bytes("0\r\nX-Sum: 7\r\n\r\n"));
    for h2 in [false, true] {
        let body = lab.get("/a").h2(h2).header("te", "trailers").open().await.unwrap().collect().await.unwrap();
        assert_eq!(body.trailers().unwrap()["x-sum"], "7");
        let hit = lab.get("/a").h2(h2).await;
        assert_eq!([hit.text(), hit.header("x-sum"), hit.header("trailer")], ["text", "", ""]);
    }
}

#[tokio::test]
async fn interim_responses_are_passed_on_and_never_stored() {
    let lab = Lab::new().await;
    let early = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n";
    lab.origin.answer(move |_| {
        Reply::default().bytes(early).bytes(format!("HTTP/1.1 200 OK\r\n{FRESH}\r\nContent-Length: 4\r\n\r\npage"))
    });
    let ask = async |target, version| {
        raw(lab.node.address, &format!("GET {target} HTTP/{version}\r\nHost: {HOST}\r\nConnection: close\r\n\r\n"))
            .await
    };
    let first = ask("/a", "1.1").await;
    assert!(
        first.starts_with(&format!("{}HTTP/1.1 200", early.replace("Link", "link"))) && first.ends_with("page"),
        "{first}"
    );
    for answer in [ask("/a", "1.1").await, ask("/old", "1.0").await] {
        assert!(answer[9..].starts_with("200") && !answer.contains("a.css"), "{answer}");
    }
    let (resolve, url) = (format!("{HOST}:8443:{}", lab.node.address), format!("https://{HOST}:8443/a"));
    let curl = Output::of(
        Command::new("curl").args(["-si", "--noproxy", "*", "--resolve", &resolve, &url, "--cacert"]).arg(&lab.node.ca),
    )
    .await
    .ok();
    assert!(curl.starts_with("HTTP/2 103") && curl.contains("a.css") && curl.ends_with("page"), "{curl}");
}

#[tokio::test]
async fn a_client_that_expects_100_continue_gets_one() {
    let lab = Lab::new().await;
    let mut stream = TcpStream::connect((lab.node.address, 8080)).await.unwrap();
    stream
        .write_all(
            format!("PUT /a HTTP/1.1\r\nHost: {HOST}\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n").as_bytes(),
        )
        .await
        .unwrap();
    let mut interim = [0; 25];
    stream.read_exact(&mut interim).await.unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    stream.write_all(b"text").await.unwrap();
    lab.origin.has_seen(1).await;
    assert_eq!(lab.origin.last().body, b"text");
}
