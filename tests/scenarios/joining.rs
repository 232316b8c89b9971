//! Join tokens, and what the link lets each certificate do.

use std::os::unix::fs::PermissionsExt;

use futures_util::StreamExt;
use http_body_util::BodyExt;
use selvedge_link::calls::{Call, Cursor, Follow};
use selvedge_link::{Channel, Identity, JoinToken, LinkTls};
use selvedge_model::{Change, Digest, Role, Update};
use selvedge_net::Body;

use crate::lab::{HOST, Node, Origin, Output, dig, eventually, new_address, site};

async fn try_joining(roles: &str, name: &str, token: &str) -> Output {
    Output::of(&mut Node::plan_serve(roles, &["--name", name, "--join", token]).command()).await
}

#[tokio::test]
async fn a_token_works_once_for_its_roles_and_until_it_expires() {
    let control = Node::control("control", &[]).await;
    let (token, brief) =
        (control.token("edge").await, control.run(&["node", "token", "--roles", "edge", "--ttl", "1"]).await.ok());
    try_joining("edge,dns", "a", &token).await.fails_in_a_sentence(&["for the roles edge"]);
    try_joining("edge", "control", &token).await.fails_in_a_sentence(&["already has a node named control"]);
    let mut edge = control.admit(Node::plan_serve("edge", &["--name", "a", "--join", &token]), "a").await;
    try_joining("edge", "b", &token).await.fails_in_a_sentence(&["already been used"]);
    edge.restart().await;

    eventually("the token expires", async || try_joining("dns", "c", &brief).await.stderr.contains("expired")).await;
    control.run(&["node", "token", "--roles", "control"]).await.fails_in_a_sentence(&["dns, edge and shield"]);
}

#[tokio::test]
async fn a_join_whose_answer_was_lost_can_be_repeated() {
    let control = Node::control("control", &[]).await;
    let mut edge = control.join("edge", "west", "west").await;
    edge.kill().await;
    let key = Identity::load(&edge.dir()).unwrap().unwrap().key;
    std::fs::remove_file(edge.dir().join("identity.json")).unwrap();
    std::fs::write(edge.dir().join("joining.key"), key).unwrap();
    edge.start().await;
    control.run(&["node", "wait", "west"]).await.ok();
}

#[tokio::test]
async fn a_bad_token_gets_one_sentence() {
    let control = Node::control("control", &[]).await;
    let token: JoinToken = control.token("edge").await.parse().unwrap();
    let nobody = vec![(new_address(), 8091).into()];
    let cases = [
        (token.to_string()[..40].to_owned(), "not valid"),
        (JoinToken { secret: [7; 32], ..token.clone() }.to_string(), "is not this fleet's"),
        (JoinToken { root: Digest::of("another"), ..token.clone() }.to_string(), "certificate"),
        (JoinToken { controls: nobody, ..token }.to_string(), "cannot reach the control plane"),
    ];
    let check =
        async |(token, words): (String, &str)| try_joining("edge", "a", &token).await.fails_in_a_sentence(&[words]);
    futures_util::future::join_all(cases.map(check)).await;
    Output::of(&mut Node::plan_serve("edge", &[]).command()).await.fails_in_a_sentence(&["--join"]);
}

fn described(name: &str, role: Role, node: &Node) -> selvedge_model::Node {
    let (name, link) = (name.parse().unwrap(), (node.address, 8091).into());
    selvedge_model::Node {
        name,
        roles: [role].into_iter().collect(),
        pop: "core".parse().unwrap(),
        region: None,
        weight: 100,
        public: vec![],
        link,
        listen: vec![],
        settings: Default::default(),
        home: None,
        metrics: None,
    }
}

fn channel(from: &Node, to: &selvedge_model::Node) -> Channel {
    Channel::to_node(&LinkTls::new(&Identity::load(&from.dir()).unwrap().unwrap()).unwrap(), to)
}

async fn call(channel: &Channel, call: Call, body: Vec<u8>) -> anyhow::Result<http::Response<hyper::body::Incoming>> {
    channel.send(Channel::request(call, "", Body::from(body))?).await
}

#[tokio::test]
async fn a_certificate_allows_only_its_own_name_and_roles() {
    let (control, stranger) = tokio::join!(Node::control("control", &[]), Node::control("control", &[]));
    let dns = control.join("dns", "dns", "core").await;
    let target = described("control", Role::Control, &control);
    let link = channel(&dns, &target);
    let status = async |which, body| call(&link, which, body).await.unwrap().status();
    assert_eq!(status(Call::Health, vec![]).await, 200);
    assert_eq!([status(Call::Plugin, vec![]).await, status(Call::Fill, vec![]).await], [403, 403]);
    for posing in [described("dns", Role::Edge, &dns), described("other", Role::Dns, &dns)] {
        assert_eq!(
            status(
                Call::Follow,
                serde_json::to_vec(&Follow { node: posing, since: None, session: 0, whole: false }).unwrap()
            )
            .await,
            403
        );
    }
    assert!(call(&channel(&stranger, &target), Call::Health, vec![]).await.is_err(), "another fleet's node got in");
    assert!(call(&channel(&dns, &described("other", Role::Edge, &control)), Call::Health, vec![]).await.is_err());

    let anonymous = reqwest::Client::builder().tls_danger_accept_invalid_certs(true).http2_prior_knowledge().no_proxy();
    let anonymous = anonymous.build().unwrap();
    for which in [Call::Follow, Call::Report, Call::Plugin, Call::Health, Call::Fill] {
        assert_eq!(
            anonymous.get(format!("https://{}{}", target.link, which.path())).send().await.unwrap().status(),
            403
        );
    }
}

#[tokio::test]
async fn a_node_is_sent_only_what_changed_and_no_keys_unless_it_is_an_edge() {
    let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    let mut shield = control.join("shield", "shield", "core").await;
    shield.kill().await;
    let link = channel(&shield, &described("control", Role::Control, &control));
    let first_update = async |since| {
        let follow = serde_json::to_vec(&Follow {
            node: described("shield", Role::Shield, &shield),
            since,
            session: 0,
            whole: false,
        })
        .unwrap();
        let (mut body, mut line) = (call(&link, Call::Follow, follow).await.unwrap().into_data_stream(), Vec::new());
        while !line.contains(&b'\n') {
            line.extend(body.next().await.unwrap().unwrap());
        }
        serde_json::from_slice::<Update>(line.split(|&byte| byte == b'\n').next().unwrap()).unwrap()
    };
    control.deploy(site(&origin, "").replace("'lab'", "'other'").replace("www.", "other.")).await.ok();
    let whole = first_update(None).await;
    control.deploy(site(&origin, "")).await.ok();
    let delta = first_update(Some(Cursor { history: whole.history, revision: whole.revision })).await;

    assert!(whole.whole && !delta.whole);
    let [Change::Site(deployment)] = delta.changes.as_slice() else { panic!("{delta:?}") };
    assert_eq!((deployment.site.spec.name.as_str(), &deployment.certificate), ("lab", &None));
    assert!(first_update(Some(Cursor { history: whole.history + 1, revision: 0 })).await.whole);
}

#[tokio::test]
async fn dns_hands_out_the_public_addresses_of_both_families() {
    let (control, origin) = (Node::control("control,dns", &[]).await, Origin::start().await);
    let flags =
        ["--name", "nat", "--public", "192.0.2.7", "--public", "2001:db8::7", "--join", &control.token("edge").await];
    let _edge = control.admit(Node::plan_serve("edge", &flags), "nat").await;
    control.deploy(site(&origin, "")).await.ok();
    assert_eq!(dig(control.address, &["+short", HOST, "A", HOST, "AAAA"]).await, "192.0.2.7\n2001:db8::7");
}

#[tokio::test]
async fn keys_are_private_to_their_owner_and_sealed_with_the_master_key() {
    let (mut control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    control.deploy(site(&origin, "")).await.ok();
    let token = control.admin()["SELVEDGE_TOKEN"].clone();
    control.kill().await;
    for file in ["admin.env", "master.key", "identity.json", "control.redb", "node.redb"] {
        assert_eq!(control.dir().join(file).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file}");
    }
    let state = String::from_utf8_lossy(&std::fs::read(control.dir().join("control.redb")).unwrap()).into_owned();
    assert!(state.contains("BEGIN CERTIFICATE") && !state.contains("PRIVATE KEY") && !state.contains(&token));

    let path = control.dir().join("master.key");
    let key = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, "ab".repeat(32)).unwrap();
    Output::of(&mut control.command()).await.fails_in_a_sentence(&["master key is not the one"]);
    std::fs::write(&path, format!("\u{feff}{}\r\n", key.trim().to_uppercase())).unwrap();
    control.start().await;
    assert_eq!(control.admin()["SELVEDGE_TOKEN"], token);
}
