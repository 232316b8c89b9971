//! TCP services.

use std::net::SocketAddr;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::lab::{Api, Node, Output, SLOW, eventually, new_address};

fn service(servers: &[SocketAddr], origin: &str, rest: &str) -> String {
    let servers: Vec<_> = servers.iter().map(|server| format!("tcp://{server}")).collect();
    format!(
        "name = 'lab'\n[origins.main]\nservers = {servers:?}\n{origin}\n[tcp.one]\nport = 2222\norigin = 'main'\n{rest}\n"
    )
}

/// It greets and closes its own direction, or else waits for the client's end and sends back all that has come.
async fn server(heard: Option<tokio::sync::mpsc::Sender<Vec<u8>>>) -> SocketAddr {
    let listener = TcpListener::bind((new_address(), 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (heard, mut all) = (heard.clone(), Vec::new());
            tokio::spawn(async move {
                if let Some(heard) = heard {
                    stream.write_all(b"hello").await.ok()?;
                    stream.shutdown().await.ok()?;
                    stream.read_to_end(&mut all).await.ok()?;
                    return heard.send(all).await.ok();
                }
                stream.read_to_end(&mut all).await.ok()?;
                stream.write_all(&all).await.ok()
            });
        }
    });
    address
}

async fn exchange(edge: &Node, text: &str) -> std::io::Result<Vec<u8>> {
    let (mut stream, mut answer) = (TcpStream::connect((edge.address, 2222)).await?, Vec::new());
    stream.write_all(text.as_bytes()).await?;
    stream.shutdown().await?;
    stream.read_to_end(&mut answer).await.map(|_| answer)
}

#[tokio::test]
async fn either_side_can_close_its_direction_first_directly_and_through_a_relay() {
    let control = Node::control("control,store", &[]).await;
    let (edge, _relay) = tokio::join!(control.join("edge", "near", "near"), control.join("shield", "far", "far"));
    let ((sender, mut heard), dead) = (tokio::sync::mpsc::channel(1), (new_address(), 9).into());
    let (echo, greeter) = (server(None).await, server(Some(sender)).await);
    for way in ["", "via = 'far'"] {
        control.deploy(service(&[dead, echo], way, "")).await.ok();
        for _ in 0..2 {
            assert_eq!(exchange(&edge, "ping").await.unwrap(), b"ping");
        }
        control.deploy(service(&[greeter], way, "")).await.ok();
        let (mut stream, mut greeting) = (TcpStream::connect((edge.address, 2222)).await.unwrap(), String::new());
        stream.read_to_string(&mut greeting).await.unwrap();
        // A deploy leaves it open.
        control.deploy(service(&[dead], way, "")).await.ok();
        stream.write_all(b"later").await.unwrap();
        stream.shutdown().await.unwrap();
        assert_eq!((greeting.as_str(), heard.recv().await.unwrap()), ("hello", b"later".to_vec()));
        assert!(exchange(&edge, "").await.is_err());
    }
    eventually("it is counted", async || control.json(&["usage"]).await[0]["tcp_connections"] == 8).await;
    assert_eq!(control.json(&["usage"]).await[0]["tcp_bytes"], 2 * (16 + 10));
}

#[tokio::test]
async fn a_port_takes_a_grant_and_has_lists_limits_and_the_proxy_protocol() {
    let (node, echo) = (Node::control("control,edge", &[]).await, server(None).await);
    node.operate("tenant create acme").await.ok();
    let (operator, closed) = (Api::of(&node), async |mut stream: TcpStream| stream.read_u8().await.is_err());
    let api = operator.acting("acme", json!({"role": "owner"})).await;
    let deploy = async |rest: &str| api.call("put", "/v1/sites/lab/text", service(&[echo], "", rest)).await.1;
    node.operate(&format!("tenant set acme allow_private={echo}")).await.ok();
    assert!(deploy("").await["detail"].as_str().unwrap().contains("not been granted"));
    node.operate("tenant set acme ports=2222,2223").await.ok();
    deploy("proxy_protocol = 'v1'").await;
    let line = String::from_utf8(exchange(&node, "x").await.unwrap()).unwrap();
    assert!(
        line.starts_with(&format!("PROXY TCP4 127.0.0.1 {} ", node.address)) && line.ends_with(" 2222\r\nx"),
        "{line}"
    );
    deploy("proxy_protocol = 'v2'").await;
    let bytes = exchange(&node, "x").await.unwrap();
    assert!(bytes.starts_with(b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x7f\0\0\x01") && bytes[26..] == *b"\x08\xaex");
    node.deploy(service(&[echo], "", "")).await.fails(&["another site's"]);
    for refusing in ["deny = '127.0.0.1'", "allow = ['192.0.2.0/24']"] {
        deploy(refusing).await;
        assert!(exchange(&node, "x").await.is_err(), "{refusing}");
    }
    deploy("max_per_client = 1").await;
    let first = TcpStream::connect((node.address, 2222)).await.unwrap();
    eventually("a second is refused", async || exchange(&node, "x").await.is_err()).await;
    node.operate("tenant set acme ports=2223").await.ok();
    assert!(closed(first).await && exchange(&node, "x").await.is_err());
    node.operate("tenant set acme ports=2222").await.ok();
    deploy("idle_seconds = 1").await;
    assert!(closed(TcpStream::connect((node.address, 2222)).await.unwrap()).await);
    api.ok("delete", "/v1/sites/lab", json!(null)).await;
    eventually("the port is closed", async || TcpStream::connect((node.address, 2222)).await.is_err()).await;
}

#[tokio::test]
async fn ssh_runs_a_command_and_copies_a_gibibyte() {
    let (node, address) = (Node::control("control,edge", &[]).await, SocketAddr::from((new_address(), 2200)));
    let (home, shell) = (node.home.path().display(), async |line: &str| {
        Output::within(SLOW, Command::new("bash").args(["-c", line]).current_dir(&node.home)).await.ok()
    });
    // Only root needs that folder, and can make it.
    shell("ssh-keygen -qt ed25519 -N '' -f key && { mkdir -p /run/sshd || true; }").await;
    node.write("sshd.conf", format!("ListenAddress {address}\nHostKey {home}/key\nAuthorizedKeysFile {home}/key.pub\nStrictModes no\nPidFile none\nLogLevel QUIET\n"));
    let _sshd = Command::new("/usr/sbin/sshd")
        .args(["-De", "-f", &format!("{home}/sshd.conf")])
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    eventually("sshd listens", async || TcpStream::connect(address).await.is_ok()).await;
    node.deploy(service(&[address], "health = {}", "")).await.ok();
    let ssh = format!(
        "ssh -F none -i key -c aes128-gcm@openssh.com -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=hosts -p 2222 {}",
        node.address
    );
    assert_eq!(shell(&format!("{ssh} 'echo $((6 * 7))'")).await, "42");
    let copy = "for _ in {1..64}; do cat block; done";
    node.write("block", crate::lab::content(16 << 20, 3));
    let sum = shell(&format!("{copy} | cksum")).await;
    assert!(sum.ends_with(" 1073741824") && shell(&format!("{copy} | {ssh} cksum")).await == sum);
}

#[tokio::test]
async fn a_backup_takes_over_behind_a_relay_and_a_taken_port_costs_only_its_service() {
    let control = Node::control("control", &[]).await;
    let (mut edge, _relay) = tokio::join!(control.join("edge", "near", "near"), control.join("shield", "far", "far"));
    let backup = format!("[origins.spare]\nservers = ['tcp://{}']", server(None).await);
    let text = service(&[(new_address(), 9).into()], "via = 'far'\nbackup = 'spare'", &backup);
    let taken = TcpListener::bind((edge.address, 2222)).await.unwrap();
    control.deploy(&text).await.fails(&["near", "2222"]);
    edge.kill().await;
    edge.start().await;
    control.operate("node wait near").await.ok();
    drop(taken);
    eventually("it listens", async || exchange(&edge, "ping").await.is_ok_and(|echo| echo == b"ping")).await;
}
