//! The DNS server, as `dig` sees it.

use hickory_proto::op::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::lab::{HOST, Lab, Node, PATIENCE, dig, new_address, site};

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

#[tokio::test]
async fn it_speaks_tls_gives_cookies_and_keeps_replies_small() {
    let node = Node::control("control,dns", &[]).await;
    let zone = "@ NS ns.example.\n@ A 192.0.2.1\n@ TXT a\n$GENERATE 1-100 many A 192.0.2.$";
    node.import("shop.test", zone).await.ok();
    let says = async |question: &str, word: &str| {
        let said = dig(node.address, &question.split(' ').collect::<Vec<_>>()).await;
        assert!(said.contains(word), "{question}: {said}");
    };
    says("-p 8853 +tls shop.test", "192.0.2.1").await;
    says("-p 8853 +tls +padding=128 shop.test", "rcvd: 468").await;
    says("+cookie shop.test", "(good)").await;
    says("shop.test ANY", "ANSWER: 1,").await;
    says("+ignore +bufsize=4096 many.shop.test", "qr aa tc rd; QUERY: 1, ANSWER: 0,").await;
    says("many.shop.test", "ANSWER: 100,").await;
}

#[tokio::test]
async fn a_damaged_query_gets_silence_or_a_sound_reply_with_its_id() {
    let (lab, random) = (Lab::new().await, &mut fastrand::Rng::with_seed(2027));
    lab.node.import("example.test", "@ NS ns\nns A 192.0.2.1\n*.w CNAME www\nd DNAME w\nc NS ns.c").await.ok();
    lab.node.operate("zone key add example.test").await.ok();
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.connect((lab.node.address, 8053)).await.unwrap();
    let options = b"\0\0\x29\x04\xd0\0\0\x80\0\0\x17\0\x08\0\x07\0\x01\x18\0\xc0\0\x02\0\x0a\0\x08abcdefgh";
    let query = |id: &[u8], name: &[u8]| {
        [id, b"\0\0\0\x01\0\0\0\0\0\x01", name, b"\x07example\x04test\0\0\x01\0\x01", options].concat()
    };
    for _ in 0..3000 {
        let mut damaged = query(b"no", random.choice([&b"\x03www"[..], b"\x01a\x01d", b"\x01a\x01c", b""]).unwrap());
        for _ in 0..random.usize(1..4) {
            let at = random.usize(2..damaged.len());
            damaged[at] = if random.bool() { random.u8(..) } else { random.u8(..48) };
        }
        damaged.truncate(if random.u8(..8) == 0 { random.usize(..damaged.len()) } else { usize::MAX });
        socket.send(&damaged).await.unwrap();
        socket.send(&query(b"ok", b"\x02ns")).await.unwrap();
        let mut reply = [0; 2000];
        while &reply[..2] != b"ok" {
            let length = tokio::time::timeout(PATIENCE, socket.recv(&mut reply)).await.unwrap().unwrap();
            let is_sound = length <= 1232 && reply[2] & 0x80 != 0 && Message::from_vec(&reply[..length]).is_ok();
            assert!(is_sound && [b"no", b"ok"].contains(&&[reply[0], reply[1]]), "{damaged:?}: {:?}", &reply[..length]);
        }
    }
}

#[tokio::test]
async fn a_socket_on_all_addresses_replies_from_the_one_that_was_asked() {
    let port = std::net::UdpSocket::bind("0.0.0.0:0").unwrap().local_addr().unwrap().port();
    let server = selvedge_net::Datagrams::bind("DNS", ([0, 0, 0, 0], port).into()).unwrap();
    server.serve(1, |query: &[u8], _, reply: &mut Vec<u8>| query.clone_into(reply), |_| {}).unwrap();
    let client = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    for asked in [new_address(), new_address()] {
        client.send_to(b"hello", (asked, port)).await.unwrap();
        assert_eq!(client.recv_from(&mut [0; 9]).await.unwrap(), (5, (asked, port).into()));
    }
}
