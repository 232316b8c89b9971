//! The DNS server, as `dig` sees it.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::lab::{HOST, Lab, dig, site};

#[tokio::test]
async fn a_sites_hosts_resolve_over_udp_and_tcp_and_nothing_else_does() {
    let lab = Lab::new().await;
    lab.node.deploy(site(&lab.origin, "").replace(HOST, "www.example.test', '*.wild.test")).await.ok();
    let address = lab.node.address;
    for transport in ["+notcp", "+tcp"] {
        let says = async |question: &[&str], words: &[&str]| {
            let answer = dig(address, &[&[transport], question].concat()).await;
            assert!(words.iter().all(|word| answer.contains(word)), "{question:?}: {answer}");
        };
        says(
            &["WwW.eXample.test"],
            &["NOERROR", "flags: qr aa rd;", &format!("WwW.eXample.test.\t20\tIN\tA\t{address}")],
        )
        .await;
        says(&["any.wild.test", "+noedns"], &["ANSWER: 1,", "ADDITIONAL: 0"]).await;
        says(&[HOST, "AAAA"], &["NOERROR", "ANSWER: 0, AUTHORITY: 1", "SOA"]).await;
        says(&[HOST, "+edns=1", "+noednsnegotiation"], &["BADVERS"]).await;
        says(&[HOST, "+opcode=update"], &["NOTIMP"]).await;
        says(&["+header-only"], &["FORMERR"]).await;
        for stranger in [["elsewhere.test", "IN"], ["www\\.example.test", "IN"], [HOST, "CH"]] {
            says(&stranger, &["REFUSED", "flags: qr rd;"]).await;
        }
    }
    lab.node.run(&["site", "delete", "lab"]).await.ok();
    assert!(dig(address, &[HOST]).await.contains("REFUSED"));
}

#[tokio::test]
async fn queries_may_be_pipelined_on_one_connection() {
    let lab = Lab::new().await;
    let query = |id: u8| {
        [&[0, 34, 0, id, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0], &b"\x03www\x07example\x04test\0\0\x01\0\x01"[..]].concat()
    };
    let mut stream = TcpStream::connect((lab.node.address, 8053)).await.unwrap();
    stream.write_all(&[query(1), query(2)].concat()).await.unwrap();
    for id in [1, 2] {
        let mut answer = vec![0; stream.read_u16().await.unwrap().into()];
        stream.read_exact(&mut answer).await.unwrap();
        assert_eq!((answer[1], answer[7]), (id, 1));
    }
}
