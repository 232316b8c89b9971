//! Going around a broken path. `bench/transport.py` does that with real delay and loss.

use crate::lab::{HOST, NameServer, Node, Origin, eventually, site};

#[tokio::test]
async fn an_edge_that_cannot_reach_an_origin_goes_through_a_relay_and_comes_back() {
    let (control, origin, wrong, right) =
        tokio::join!(Node::control("control", &[]), Origin::start(), NameServer::start(), NameServer::start());
    right.point("origin.test", origin.address.ip()).await;
    let edge = control.join_with("edge", "near", &["--pop", "near", "--resolver", &wrong.socket()]).await;
    let _relay = control.join_with("edge", "far", &["--pop", "far", "--resolver", &right.socket()]).await;
    let with = |overlay: &str| {
        site(&origin, "").replace(
            &format!("'{}']", origin.url()),
            &format!("'http://origin.test:{}']\n{overlay}", origin.address.port()),
        )
    };
    let (post, explain) =
        (|| edge.get("/").method("POST").body("x"), format!("explain http://{HOST}/ --edge near -H authorization:a"));

    // A private address may be another machine for the relay.
    control.deploy(with("")).await.ok();
    for _ in 0..8 {
        assert_eq!(post().await.status, 502);
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
    control.deploy(with("overlay = true")).await.ok();
    eventually("it finds the relay", async || post().await.status == 200).await;
    assert!(
        control.operate(&explain).await.ok().contains("relaying through far")
            && origin.last().header("x-forwarded-for") == "192.0.2.1"
    );
    wrong.point("origin.test", origin.address.ip()).await;
    right.point("origin.test", edge.address).await;
    eventually("it goes directly", async || {
        post().await.status == 200 && !control.operate(&explain).await.ok().contains("relaying")
    })
    .await;
}

#[tokio::test]
async fn a_relay_that_has_not_loaded_a_new_origin_does_not_answer_from_the_old_one() {
    let (control, old, new) = tokio::join!(Node::control("control", &[]), Origin::start(), Origin::start());
    let (edge, relay) = tokio::join!(control.join("edge", "near", "near"), control.join("edge", "far", "far"));
    let with = |origin: &Origin, rest| {
        site(origin, rest).replace(&format!("'{}']", origin.url()), &format!("'{}']\nvia = 'far'", origin.url()))
    };
    control.deploy(with(&old, "")).await.ok();
    let _taken = std::net::TcpListener::bind((relay.address, 2222)).unwrap();
    let unloadable = "[origins.raw]\nservers = ['tcp://127.0.0.1:22']\n[tcp.one]\nport = 2222\norigin = 'raw'";
    control.deploy(with(&new, unloadable)).await.fails(&["far"]);
    assert_eq!((edge.get("/").method("POST").body("x").await.status, old.count()), (502, 0));
}
