//! Draining, weighting, configuring and removing nodes, and their own certificates.

use rustix::process::Signal;
use selvedge_link::calls::Call;
use selvedge_link::{Channel, Identity, LinkTls};
use selvedge_net::Body;

use crate::lab::{Fleet, HOST, Node, Origin, Output, dig, eventually, marked, site};

#[tokio::test]
async fn a_drained_node_is_not_named_or_asked_until_it_is_resumed() {
    let fleet = Fleet::new().await;
    let named =
        async || dig(fleet.dns.address, &[HOST, "+short"]).await.contains(&format!("{}", fleet.edges[0].address));
    let is_shielded = async |target| fleet.edges[0].get(target).await.header("cache-status").contains("shield");
    for name in ["west", "shield"] {
        fleet.control.operate(&format!("node drain {name}")).await.ok();
    }
    assert!(!named().await && !is_shielded("/a").await);
    assert_eq!(fleet.control.operate("node list").await.ok().matches("drained, ").count(), 2);
    for name in ["west", "shield"] {
        fleet.control.operate(&format!("node resume {name}")).await.ok();
    }
    assert!(named().await && is_shielded("/b").await);
}

#[tokio::test]
async fn a_weight_applies_at_once_and_other_central_settings_at_the_next_start() {
    let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    let (mut light, _heavy) =
        tokio::join!(control.join("edge", "light", "west"), control.join("edge", "heavy", "west"));
    control.deploy(site(&origin, "")).await.ok();
    control.operate("node set heavy weight=1000000").await.ok();
    for number in 0..12 {
        assert!(light.get(&format!("/{number}")).await.header("cache-status").contains("heavy"));
    }
    control.operate("node set light weight=0").await.fails_in_a_sentence(&["weight is at least 1"]);
    control.operate("node set light name=other").await.fails_in_a_sentence(&["there is no setting name"]);
    control.operate("node set light disk-mb=0 workers=1 resolver=127.0.0.9,127.0.0.10:5353").await.ok();
    light.kill().await;
    std::fs::remove_dir_all(light.dir().join("cache")).unwrap();
    light.start().await;
    control.operate("node wait light").await.ok();
    assert!(!light.dir().join("cache").exists());
    let shown = control.operate("node show light").await.ok();
    assert!(shown.contains("\nresolver=127.0.0.9:53,127.0.0.10:5353\n") && shown.contains("\nweight=\n"), "{shown}");
}

#[tokio::test]
async fn a_removed_node_is_locked_out_at_once_and_its_name_is_free() {
    let mut fleet = Fleet::new().await;
    let stolen = LinkTls::new(&Identity::load(&fleet.edges[1].dir()).unwrap().unwrap()).unwrap();
    let nodes: Vec<selvedge_model::api::NodeStatus> =
        serde_json::from_value(fleet.control.json(&["node", "list"]).await).unwrap();
    let channels: Vec<_> = nodes
        .iter()
        .filter(|it| it.node.name.as_str() != "east")
        .map(|it| Channel::to_node(&stolen, &it.node))
        .collect();
    let all_say = async |status: u16| {
        for channel in &channels {
            assert_eq!(
                channel.send(Channel::request(Call::Health, "", Body::empty()).unwrap()).await.unwrap().status(),
                status
            );
        }
    };
    all_say(200).await;
    fleet.edges[1].signal(Signal::STOP);
    assert_eq!(fleet.control.operate("node remove east").await.ok(), "Locked east out on 4 nodes.");
    all_say(410).await;
    assert_eq!(dig(fleet.dns.address, &[HOST, "+short"]).await, fleet.edges[0].address.to_string());

    let east = &mut fleet.edges[1];
    east.signal(Signal::CONT);
    assert!(!east.exit().await.success() && east.log().contains("has been removed"));
    assert!(!east.dir().join("node.redb").exists() && !east.dir().join("identity.json").exists());
    Output::of(&mut east.command()).await.fails(&["already been used"]);
    fleet.control.operate("node remove control").await.fails_in_a_sentence(&["does not remove itself"]);
    assert_eq!(fleet.control.join("edge", "east", "east").await.get("/a").await.status, 200);
}

#[tokio::test]
async fn node_certificates_renew_themselves() {
    let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    control.operate("settings set node_certificate_seconds=12").await.ok();
    let mut edge = control.join("edge", "west", "west").await;
    let expires = |node: &Node| Identity::load(&node.dir()).unwrap().unwrap().expires().unwrap();
    let first = expires(&edge);
    eventually("the first one has expired", async || selvedge_model::now() > first).await;
    assert!([&control, &edge].map(expires).iter().all(|end| (first + 1..first + 30).contains(end)));
    edge.restart().await;
    control.operate("node wait west").await.ok();
    control.deploy(marked(&origin, "late")).await.ok();
    assert_eq!(edge.get("/").await.header("x-version"), "late");
}

#[tokio::test]
async fn a_restart_keeps_settings_from_the_api_unless_the_flag_has_changed() {
    let mut control = Node::control("control", &[]).await;
    let shown = async |control: &Node| control.operate("settings show").await.ok();
    control.operate("settings set allow_private=10.1.0.0/16,10.2.0.0/16 plugin_limits.cpu_ms=70").await.ok();
    control.restart().await;
    assert!(shown(&control).await.contains("allow_private=10.1.0.0/16,10.2.0.0/16\n"));
    control.arguments.retain(|word| !["--allow-private", "127.0.0.0/8"].contains(&word.as_str()));
    control.restart().await;
    let now = shown(&control).await;
    assert!(now.contains("allow_private=\n") && now.contains("plugin_limits.cpu_ms=70\n"), "{now}");
}
