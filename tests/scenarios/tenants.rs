//! A customer's tokens, domains and quotas, through the command line.

use serde_json::json;

use crate::lab::{FRESH, HOST, NameServer, Node, Origin, Output, Reply, content, eventually, marked, plugin, site};

/// The tenant `acme`, with `example.test` and its origin.
struct Customer {
    node: Node,
    origin: Origin,
    owner: String,
}

impl Customer {
    async fn new(flags: &[&str]) -> Self {
        let (node, origin) = (Node::control("control,edge", flags).await, Origin::start().await);
        node.operate("tenant create acme --domain example.test").await.ok();
        node.operate(&format!("tenant set acme allow_private={}", origin.address)).await.ok();
        Self { owner: node.operate("token create --tenant acme --role owner --label first").await.ok(), node, origin }
    }

    async fn run(&self, line: &str) -> Output {
        self.node.run_as(&self.owner, line).await
    }

    async fn deploy(&self, text: &str) -> Output {
        self.node.write("site.toml", text);
        self.run("deploy site.toml").await
    }

    fn site(&self, name: &str, host: &str) -> String {
        site(&self.origin, "").replace("'lab'", &format!("'{name}'")).replace(HOST, host)
    }

    async fn limit(&self, quota: &str) {
        self.node.operate(&format!("tenant set acme quotas.{quota}")).await.ok();
    }
}

#[tokio::test]
async fn tokens_expire_are_revoked_follow_their_user_and_are_stored_hashed() {
    let customer = Customer::new(&[]).await;
    let node = &customer.node;
    customer.deploy(&marked(&customer.origin, "1")).await.ok();
    customer.run("user set ada --role deployer").await.ok();
    customer.run("token create --role owner --user ada").await.fails_in_a_sentence(&["ada has only the role deployer"]);
    customer.run("token create --role operator").await.fails_in_a_sentence(&["no say over the role operator"]);
    let ada = customer.run("token create --role deployer --user ada --ttl 30d").await.ok();
    node.run_as(&ada, "deploy site.toml").await.ok();
    customer.run("user set ada --role viewer --site lab").await.ok();
    node.run_as(&ada, "deploy site.toml").await.fails_in_a_sentence(&["takes the role deployer"]);
    assert!(node.run_as(&ada, "whoami").await.ok().contains("of ada in tenant acme: viewer for lab, until 20"));
    customer.run("user remove ada").await.ok();
    customer.run("user set ada --role owner").await.ok();
    node.run_as(&ada, "whoami").await.fails_in_a_sentence(&["does not accept this token"]);

    let brief = customer.run("token create --role owner --ttl 3").await.ok();
    let offspring = node.run_as(&brief, "token create --role viewer").await.ok();
    eventually("it expires with its parent", async || !node.run_as(&offspring, "whoami").await.status.success()).await;
    let log = customer.run("audit").await.ok();
    assert!(
        log.lines()
            .any(|line| ["ada", "127.0.0.1", "deployed version 2 of site lab"].iter().all(|word| line.contains(word))),
        "{log}"
    );
    assert!(log.contains("token \"first\"") && log.contains("the operator") && !log.contains(&ada));

    let listed = customer.run("token list").await.ok();
    let id = listed.lines().find(|line| line.ends_with("first")).unwrap().split(' ').next().unwrap();
    customer.run(&format!("token revoke {id}")).await.ok();
    customer.run("site list").await.fails_in_a_sentence(&["does not accept this token"]);
    let stored = String::from_utf8_lossy(&std::fs::read(node.dir().join("control.redb")).unwrap()).into_owned();
    assert!(
        [&customer.owner, &ada, &brief].iter().all(|secret| !stored.contains(*secret) && !node.log().contains(*secret))
    );
}

#[tokio::test]
async fn a_host_must_be_in_a_domain_that_was_granted_or_proven() {
    let names = NameServer::start().await;
    let customer = Customer::new(&["--resolver", &names.socket()]).await;
    for host in ["*.example.test", "example.test", "a.b.example.test"] {
        customer.deploy(&customer.site("lab", host)).await.ok();
    }
    for host in ["badexample.test", "*.shop.test", "shop.test"] {
        customer.deploy(&customer.site("lab", host)).await.fails(&[
            "site.toml:2",
            "is not in one of your domains",
            "selvedge domain add",
        ]);
    }
    let said = customer.run("domain add shop.test").await.fails(&["not proven", "_selvedge.shop.test. TXT"]);
    let proof = said.split('"').nth(1).unwrap();
    names.tell("set-txt", json!({"host": "_selvedge.shop.test.", "value": proof})).await;
    customer.run("domain add shop.test").await.ok();
    customer.deploy(&customer.site("shop", "*.shop.test")).await.ok();
    customer.run("domain remove shop.test").await.fails_in_a_sentence(&["the site shop still has"]);

    let node = &customer.node;
    node.operate("tenant create rival --domain child.example.test").await.ok();
    let rival = node.operate("token create --tenant rival --role owner").await.ok();
    node.run_as(&rival, "domain add shop.test").await.fails(&["not proven"]);
    node.operate("domain add b.example.test --tenant rival")
        .await
        .fails_in_a_sentence(&["another tenant has a site in"]);
    for host in ["child.example.test", "*.child.example.test", "www.child.example.test"] {
        customer.deploy(&customer.site("other", host)).await.fails(&["is not in one of your domains"]);
    }
}

#[tokio::test]
async fn a_tenant_reaches_only_the_private_servers_that_it_was_granted() {
    let (customer, other) = (Customer::new(&[]).await, Origin::start().await);
    customer.deploy(&site(&other, "")).await.fails(&["is a private address", "the operator can grant"]);
    customer.deploy(&site(&customer.origin, "")).await.ok();
    assert_eq!(customer.node.get("/a").await.status, 200);
    customer.node.operate("tenant set acme allow_private=").await.ok();
    assert_eq!((customer.node.get("/b").await.status, customer.origin.count()), (502, 1));
}

#[tokio::test]
async fn quotas_bound_sites_plugins_storage_and_purges() {
    let customer = Customer::new(&[]).await;
    let with = |names: &[&str]| {
        let tables = names.iter().map(|name| format!("[plugins.{name}]\nwasm = '{}'\n", plugin(name).display()));
        site(&customer.origin, &format!("plugins = {names:?}\n{}", tables.collect::<String>()))
    };
    for quota in ["sites=1", "plugins=1", "purges_per_minute=2"] {
        customer.limit(quota).await;
    }
    customer.deploy(&with(&["stamp"])).await.ok();
    customer.deploy(&customer.site("second", "example.test")).await.fails_in_a_sentence(&["quota of 1 sites"]);
    customer.deploy(&with(&["stamp", "test-filter"])).await.fails_in_a_sentence(&["quota of 1 plugins"]);
    customer.deploy(&with(&["test-filter"])).await.ok();
    customer.limit("storage_mb=0").await;
    customer.deploy(&with(&["test-sampler"])).await.fails_in_a_sentence(&["quota of 0 MiB of storage"]);
    for _ in 0..2 {
        customer.run("purge lab --all").await.ok();
    }
    let (status, problem) = crate::lab::Api::of(&customer.node)
        .with_token(&customer.owner)
        .call("post", "/v1/sites/lab/purges", "{\"all\":true}")
        .await;
    assert!(status == 429 && problem["detail"].as_str().unwrap().contains("2 purges a minute"));
    assert!(customer.run("tenant show").await.ok().contains("Sites: 1. Plugins: 1."));
    customer.run("tenant set acme quotas.sites=9").await.fails_in_a_sentence(&["takes the role operator"]);
    customer
        .node
        .operate("tenant set acme quotas.site=9")
        .await
        .fails_in_a_sentence(&["no setting quotas.site:", "quotas.sites"]);
}

#[tokio::test]
async fn visitors_meet_a_tenants_rate_its_transfer_and_its_suspension_and_other_tenants_do_not() {
    let customer = Customer::new(&[]).await;
    let (node, status) = (&customer.node, async || customer.node.get("/a").await.status);
    customer.origin.answer(|_| Reply::ok(content(300_000, 0), &[FRESH]));
    customer.deploy(&site(&customer.origin, "")).await.ok();
    node.deploy(customer.site("own", "own.test")).await.ok();

    customer.limit("requests_per_second=2").await;
    let burst = futures_util::future::join_all((0..12).map(|_| node.get("/a").method("HEAD").into_future())).await;
    assert!(burst.iter().any(|answer| answer.status == 200) && burst.iter().any(|answer| answer.status == 429));
    customer.limit("requests_per_second=").await;

    customer.limit("transfer_mb=1").await;
    assert_eq!([status().await, status().await, status().await, status().await], [200; 4]);
    eventually("the transfer is used up", async || node.get("/a").method("HEAD").await.status == 429).await;
    assert!(customer.run("tenant show").await.ok().contains("out of transfer"));
    customer.limit("transfer_mb=100").await;
    assert_eq!(status().await, 200);

    node.operate("tenant suspend acme").await.ok();
    assert_eq!([status().await, node.get("/a").host("own.test").await.status], [403, 200]);
    customer.run("deploy site.toml").await.fails_in_a_sentence(&["suspended"]);
    customer.run("purge lab --all").await.ok();
    node.operate("tenant resume acme").await.ok();
    assert_eq!(status().await, 200);
}

#[tokio::test]
async fn a_tenant_that_is_made_again_inherits_nothing() {
    let customer = Customer::new(&[]).await;
    let node = &customer.node;
    customer
        .deploy(&site(
            &customer.origin,
            &format!("plugins = ['p']\n[plugins.p]\nwasm = '{}'", plugin("stamp").display()),
        ))
        .await
        .ok();
    node.operate("tenant delete acme").await.fails_in_a_sentence(&["delete its sites first"]);
    customer.run("site delete lab").await.ok();
    node.operate("tenant delete acme").await.ok();
    node.operate("tenant create acme").await.ok();
    customer.run("whoami").await.fails(&["does not accept this token"]);
    for list in ["audit", "token list", "domain list"] {
        assert_eq!(node.operate(&format!("{list} --json --tenant acme")).await.ok(), "[]", "{list}");
    }
    assert!(std::fs::read_dir(node.dir().join("objects/v1/plugins/acme")).into_iter().flatten().next().is_none());
}
