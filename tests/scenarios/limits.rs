//! What one client may take.

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::lab::{FRESH, Gate, HOST, Lab, Reply, eventually, raw};

#[tokio::test]
async fn a_head_that_never_ends_gets_a_408_while_a_slow_origin_may_take_longer() {
    let lab = Lab::new().await;
    let gate = lab.origin.gated(|_, gate| Reply::ok("late", &[]).after(gate));
    let patient = [false, true].map(|h2| lab.get("/a").h2(h2).later());
    lab.origin.has_seen(2).await;
    let (unfinished, silent) = tokio::join!(raw(lab.node.address, "GET / HTTP/1.1\r\nHo"), raw(lab.node.address, ""));
    assert!(unfinished.starts_with("HTTP/1.1 408") && silent.is_empty(), "{unfinished}");
    gate.open();
    for visit in patient {
        assert_eq!(visit.await.unwrap().text(), "late");
    }
}

#[tokio::test]
async fn too_large_a_head_gets_a_431_over_both_protocols() {
    let lab = Lab::new().await;
    let big = "x".repeat(20_000);
    for h2 in [false, true] {
        let with = |count| (0..count).fold(lab.get("/a").h2(h2), |visit, _| visit.header("x-big", &big));
        assert_eq!(with(3).await.status, 200);
        assert!(with(4).attempt().await.map_or(true, |answer| answer.status == 431));
    }
    assert_eq!(lab.origin.count(), 2);
}

#[tokio::test]
async fn a_connection_has_a_limit_on_streams_and_on_resets() {
    let lab = Lab::with_rules("cache.bypass = true").await;
    lab.origin.answer(|_| Reply::default().wait(&Gate::default()));
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect((lab.node.address, 8080)).await.unwrap()).await.unwrap();
    let connection = tokio::spawn(connection);
    eventually("the limit is announced", async || client.current_max_send_streams() == 256).await;
    for _ in 0..100 {
        let request = || http::Request::get(format!("http://{HOST}/")).body(()).unwrap();
        let streams: Vec<_> = (0..100).map_while(|_| client.send_request(request(), true).ok()).collect();
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        drop(streams);
    }
    assert_eq!(connection.await.unwrap().unwrap_err().reason(), Some(h2::Reason::ENHANCE_YOUR_CALM));
    lab.origin.number_with(&[]);
    assert_eq!(lab.get("/a").await.status, 200);
}

#[tokio::test]
async fn a_url_keeps_its_newest_32_variants() {
    let lab = Lab::new().await;
    lab.origin.number_with(&[FRESH, "Vary: x-team"]);
    let status = async |team: u32| lab.get("/a").header("x-team", &team.to_string()).await.cache_status();
    for team in 0..33 {
        status(team).await;
    }
    assert_eq!([status(1).await, status(0).await], ["hit", "fwd=vary-miss; stored"]);
}

#[tokio::test]
async fn an_upload_that_breaks_off_never_looks_whole_to_the_origin() {
    let lab = Lab::new().await;
    let mut stream = TcpStream::connect((lab.node.address, 8080)).await.unwrap();
    stream
        .write_all(
            format!("PUT /cut HTTP/1.1\r\nHost: {HOST}\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n").as_bytes(),
        )
        .await
        .unwrap();
    lab.get("/before").await;
    drop(stream);
    lab.get("/after").await;
    assert!(lab.origin.all().iter().all(|seen| seen.target != "/cut"));
}
