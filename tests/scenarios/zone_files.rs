//! Importing and exporting zone files.

use crate::lab::{Node, nsd, replies, short};

const EVERY_KIND: &str = r#"$ORIGIN kinds.test.
$TTL 1h
@ IN SOA ns host\.master ( 2027010201 ; serial
    2h 15m 2w 5m )
  IN NS ns
  IN 600 MX 10 mail
  CAA 0 issue "ca.example; policy=ev"
  HTTPS 1 . alpn="h2,h3" ipv4hint=192.0.2.1 port=8443
ns A 192.0.2.53
   AAAA ::ffff:192.0.2.53
txt TXT "semi;colon" bare "quote\"d" "\000\255" "" "é"
a\.b\032c A 192.0.2.2
_sip._tcp SRV 0 5 5060 sip.example.
_443._tcp TLSA 3 1 1 ( 0C72AC70B745AC19998811B131D662C9
    AC69DBDBE7CB23E5B514B56664C5D3D6 )
ssh SSHFP 4 2 0C72AC70B745AC19998811B131D662C9AC69DBDBE7CB23E5B514B56664C5D3D6
    HINFO "PC" "Linux"
    RP admin txt
    LOC 52 22 23.000 N 4 53 32.000 E -2.00m 1m 10000m 10m
    URI 10 1 "https://example.com/a"
    NAPTR 100 10 "S" "SIP+D2U" "!^.*$!sip:a@example.com!" _sip._udp
    SPF "v=spf1 -all"
    SVCB 0 svc.example.
    TYPE731 \# 3 abcdef
    TYPE732 \# 0
    A \# 4 c0000207
child NS ns.example.
      DS 60485 13 2 D4B7D520E7BB5F0F67674A0CCEB1E3E0614B93C4F9E99B8383F6A1E4469DA50A
old DNAME new.example.
$ORIGIN sub.kinds.test.
1 PTR @
"#;

#[tokio::test]
async fn every_kind_of_record_is_read_as_nsd_reads_it_and_survives_an_export() {
    let node = Node::control("control,dns", &[]).await;
    node.import("kinds.test", EVERY_KIND).await.ok();
    let exported = node.operate("zone export kinds.test").await.ok() + "\n";
    let question = |line: &str| line.split('\t').step_by(3).collect::<Vec<_>>().join(" ");
    let questions: Vec<_> = exported.lines().skip(1).map(question).collect();
    assert_eq!(questions.len(), 26, "{exported}");
    let answers = async |server| {
        let all = replies(server, "", &questions).await.join("\n");
        all.lines().filter(|line| !line.starts_with("ADDITIONAL")).map(str::to_owned).collect::<Vec<_>>()
    };
    for text in [EVERY_KIND, &exported] {
        let peer = nsd(&[("kinds.test".to_owned(), text.to_owned())]).await;
        for (own, theirs) in answers(node.address).await.into_iter().zip(answers(peer.address).await) {
            assert_eq!(own, theirs);
        }
    }
    node.import("kinds.test", &exported).await.ok();
    assert_eq!(node.operate("zone export kinds.test").await.ok() + "\n", exported);
}

#[tokio::test]
async fn files_are_read_as_providers_and_editors_write_them() {
    let node = Node::control("control,dns", &[]).await;
    node.operate("settings set name_servers=ns.cdn.test").await.ok();
    let files = [
        ";; Domain: shop.test.\nshop.test\t3600\tIN\tSOA\ta.ns.example. dns.example. 1 10000 2400 604800 3600\n\n\
        ;; A Records\nh7.shop.test.\t1\tIN\tA\t192.0.2.7 ; tags=proxied:true\n",
        "\u{feff}$origin SHOP.test\r\n$ttl 1D\r\n\r\nH7 in a 192.0.2.7\r\n\x1a",
        "@ 300 NS ns.example.\rh7\u{a0}300\u{a0}A\u{a0}192.0.2.7",
        "$GENERATE 1-9/2 h$ A 192.0.2.${0,1,d}",
        "$ORIGIN .\nshop.test IN SOA ns.example. root.example. (1 1H 1H 1W 1H)\n$ORIGIN shop.test.\nh7 A 192.0.2.7\n\
        h7 A 192.0.2.7\n@ IN SOA ns.example. root.example. 1 1H 1H 1W 1H",
    ];
    for file in files {
        node.import("shop.test", "other A 192.0.2.1").await.ok();
        node.import("shop.test", file).await.ok();
        assert_eq!(short(node.address, "h7.shop.test").await, ["192.0.2.7"], "{file}");
    }
}

#[tokio::test]
async fn a_bad_line_is_refused_by_number_and_the_old_zone_stays() {
    let node = Node::control("control,dns", &[]).await;
    let good = "@ NS ns.example.\nwww A 192.0.2.1\n";
    node.import("shop.test", good).await.ok();
    node.write("included", "secret A 192.0.2.9");
    let cases = [
        ("x A 192.0.2.256", "192.0.2.256"),
        ("x AAA 192.0.2.1", "not a type"),
        ("x MX mail", "MX"),
        ("x A 192.0.2.1 192.0.2.2", "A"),
        ("x TXT \"open", "quote"),
        ("x TXT ( a\n\n", "parenthesis"),
        ("www CNAME other", "CNAME"),
        ("x.elsewhere. A 192.0.2.1", "elsewhere"),
        ("x.shop.test A 192.0.2.1", "no final dot"),
        ("@ MX 10 mail.shop.test", "no final dot"),
        ("x DS 60485 RSASHA1 2 ab", "not the data"),
        ("x CSYNC 1 3 A NS", "LENGTH HEX"),
        ("\x1b[32mx A 192.0.2.1", "colour codes"),
        ("@ ALIAS lb.example.", "provider's own"),
        ("\\052.shop.test. A 192.0.2.1", "Route 53"),
        ("$INCLUDE included", "not followed"),
        ("$GENERATE 1-4000000000 h A 192.0.2.$", "192.0.2.256"),
    ];
    for (line, words) in cases {
        let file = format!("{}{line}", good.replace(".1", ".2"));
        node.import("shop.test", file).await.fails_in_a_sentence(&["zone.txt", "line 3", words]);
    }
    let wide: Vec<_> = good.encode_utf16().flat_map(u16::to_le_bytes).collect();
    node.import("shop.test", wide).await.fails_in_a_sentence(&["not UTF-8"]);
    node.import("shop.test", "; nothing").await.fails_in_a_sentence(&["no records"]);
    assert_eq!(short(node.address, "www.shop.test").await, ["192.0.2.1"]);
}
