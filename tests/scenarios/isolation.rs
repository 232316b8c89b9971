//! Every route of the API, with every role of another tenant.

use std::collections::BTreeSet;

use selvedge_model::Digest;
use serde_json::{Value, json};

use crate::lab::{Api, Node, authority, issue, plugin, spec};

/// All that belongs to the victim has this in its name.
const MARK: &str = "victim";
const HOST: &str = "www.victim.test";
const ZONE: &str = "@ NS ns.victim.test.\nns A 192.0.2.1";

struct Victim {
    api: Api,
    digest: Digest,
    token: String,
    preview: String,
    key: String,
    certificate: Value,
}

impl Victim {
    async fn new(operator: &Api) -> Self {
        operator.ok("post", "/v1/tenants", json!({"name": MARK, "domains": ["victim.test"]})).await;
        let (api, wasm) = (operator.with_header("selvedge-tenant", MARK), std::fs::read(plugin("stamp")).unwrap());
        let (digest, (chain, key)) = (Digest::of(&wasm), issue(&authority(), HOST));
        let (site, certificate) = (spec(MARK, HOST), json!({"chain": chain, "key": key}));
        assert_eq!(api.call("put", &format!("/v1/plugins/{digest}"), wasm).await.0, 200);
        for _ in 0..2 {
            api.ok("put", "/v1/sites/victim", site.clone()).await;
        }
        api.ok("put", "/v1/sites/victim/certificates/victim", certificate.clone()).await;
        api.ok("put", "/v1/users/victim", json!({"role": "owner"})).await;
        api.ok("post", "/v1/sites/victim/canary", json!({"site": site, "audience": {"percent": 5}, "seconds": 9000}))
            .await;
        assert_eq!(api.call("put", "/v1/zones/victim.test/file", ZONE).await.0, 200);
        let key = api.ok("post", "/v1/zones/victim.test/keys", Value::Null).await["zone"]["keys"][0]["tag"].to_string();
        for (path, body) in
            [("buckets/victim", json!({})), ("tables/victim", json!({})), ("indexes/victim", json!({"bucket": MARK}))]
        {
            api.ok("put", &format!("/v1/{path}"), body).await;
        }
        api.ok("put", "/v1/buckets/victim/objects/victim", MARK.into()).await;
        api.ok("put", "/v1/buckets/victim/snapshots/victim", Value::Null).await;
        api.ok("post", "/v1/tables/victim/changes", json!([{"key": MARK, "set": {"v": MARK}}])).await;
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let preview =
            text(&api.ok("post", "/v1/sites/victim/previews", json!({"site": site})).await["preview"]["label"]);
        let token = text(
            &api.ok("post", "/v1/tokens", json!({"rights": {"role": "owner"}, "label": MARK})).await["token"]["id"],
        );
        Self { api, digest, token, preview, key, certificate }
    }

    fn path(&self, template: &str) -> String {
        let name = if template.starts_with("/v1/nodes") { "control" } else { MARK };
        let label = if template.contains("previews/") { &self.preview } else { MARK };
        let values = [
            ("name", name),
            ("label", label),
            ("number", "1"),
            ("domain", "victim.test"),
            ("id", &self.token),
            ("purpose", "api"),
            ("zone", "victim.test"),
            ("host", HOST),
            ("tag", &self.key),
            ("object", MARK),
        ];
        let path =
            values.iter().fold(template.to_owned(), |path, (key, value)| path.replace(&format!("{{{key}}}"), value));
        let is_keyed = path.ends_with("/row") || path.ends_with("/history");
        path.replace("{digest}", &self.digest.to_string()) + if is_keyed { "?key=victim" } else { "" }
    }

    /// One that would work for whoever may make the call.
    fn body(&self, method: &str, template: &str) -> Value {
        match (method, template.rsplit('/').find(|part| !part.starts_with('{')).unwrap()) {
            ("get" | "delete", _) => Value::Null,
            (_, "sites" | "diff") => spec(MARK, HOST),
            (_, "text") => toml::to_string(&spec(MARK, HOST)).unwrap().into(),
            (_, "alert-settings" | "sign-in-links") => json!({}),
            (_, "previews") => json!({"site": spec(MARK, HOST)}),
            (_, "canary") => json!({"site": spec(MARK, HOST), "audience": {"percent": 5}}),
            (_, "warmings") => json!({"urls": ["/"]}),
            (_, "purges") => json!({"all": true}),
            (_, "explanations") => json!({"url": format!("https://{HOST}/")}),
            (_, "certificates") => self.certificate.clone(),
            (_, "users") => json!({"role": "viewer"}),
            (_, "tokens") => json!({"rights": {"role": "operator"}}),
            (_, "join-tokens") => json!({"roles": ["edge"]}),
            ("post", "tenants") => json!({"name": "another"}),
            (_, "tenants") => json!({"suspended": true}),
            (_, "nodes") => json!({"drained": true}),
            (_, "settings") => json!({"allow_private": ["10.0.0.0/8"]}),
            (_, "acme") => json!({"account": {"directory": "https://localhost:1/"}, "agree": true}),
            (_, "file") if template.contains("tables") => "key,v\na,1".into(),
            (_, "changes") if template.contains("tables") => json!([{"key": MARK, "clear": true}]),
            (_, "changes") => json!({"objects": [{"name": MARK}]}),
            (_, "missing-chunks") => json!([self.digest]),
            (_, "indexes") => json!({"bucket": MARK}),
            (_, "buckets" | "tables" | "objects" | "chunks" | "snapshots" | "searches") => json!({}),
            (_, "file") => ZONE.into(),
            (_, "records") => json!({"add": [{"name": "new", "type": "A", "data": "192.0.2.2"}]}),
            (_, "transfer-key") => json!({"name": "key", "algorithm": "hmac-sha256", "secret": "a".repeat(44)}),
            (_, "dns-explanations") => json!({"host": HOST, "from": "192.0.2.1"}),
            (_, "zones" | "steered" | "refreshes" | "keys" | "checks") => json!({}),
            (_, "rollbacks" | "promotion" | "certificate-retries" | "backups" | "plugins" | "domains") => json!({}),
            (_, new) => panic!("give {new} a body that would work"),
        }
    }

    /// Every change to it, or to the fleet, shows in one of these.
    async fn state(&self, operator: &Api) -> Vec<Value> {
        let paths = ["audit", "sites", "buckets/victim/objects", "buckets/victim/snapshots", "tables/victim/rows"];
        let own =
            futures_util::future::join_all(paths.map(async |path| self.api.get(&format!("/v1/{path}")).await)).await;
        [own, vec![operator.get("/v1/audit").await]].concat()
    }
}

#[tokio::test]
async fn no_role_of_another_tenant_can_read_or_change_anything() {
    let names = crate::lab::NameServer::start().await;
    let node = Node::control("control,edge,store", &["--resolver", &names.socket()]).await;
    let operator = Api::of(&node);
    let (victim, document) = (Victim::new(&operator).await, operator.get("/openapi.json").await);
    operator.ok("post", "/v1/tenants", json!({"name": "rival", "domains": ["rival.test"]})).await;
    // It could otherwise make data of its own with the same names.
    operator.ok("patch", "/v1/tenants/rival", json!({"quotas": {"partitions": 0}})).await;
    let (before, mut answered) = (victim.state(&operator).await, BTreeSet::new());
    // The owner comes last: it may name a user of its own as it likes.
    for role in ["viewer", "purge-only", "deployer", "owner"] {
        let own = operator.acting("rival", json!({"role": role})).await;
        for (api, is_posing) in [
            (own.with_header("selvedge-tenant", MARK), true),
            (own.with_header("selvedge-tenant", "operator"), true),
            (own, false),
        ] {
            for (template, operations) in document["paths"].as_object().unwrap() {
                for method in operations.as_object().unwrap().keys() {
                    let body = victim.body(method, template);
                    let body = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
                    let (status, answer) = api.call(method, &victim.path(template), body).await;
                    let what = format!("{role}: {method} {template}: {status} {answer}");
                    assert!((400..429).contains(&status) || (status == 200 && !is_posing), "{what}");
                    let only_echoes = ["/v1/users/{name}", "/v1/sites/{name}/diff"].contains(&template.as_str());
                    assert!(status != 200 || only_echoes || !answer.to_string().contains(MARK), "{what}");
                    assert!(status != 200 || !template.ends_with("diff") || answer["from"] == 0, "{what}");
                    answered.extend((status == 200).then(|| format!("{method} {}", &template[4..])));
                }
            }
        }
    }
    let about_its_own = [
        "get alert-settings",
        "get alerts",
        "get audit",
        "get buckets",
        "get domains",
        "get indexes",
        "get sites",
        "get sites/{name}/previews",
        "get tables",
        "get tokens",
        "get usage",
        "get users",
        "get whoami",
        "get zones",
        "patch alert-settings",
        "post sign-in-links",
        "post sites/{name}/diff",
        "put users/{name}",
    ];
    assert!(answered.iter().eq(about_its_own), "{answered:?}");
    assert_eq!(victim.state(&operator).await, before);

    let (rival, mut borrowing) = (operator.acting("rival", json!({"role": "owner"})).await, spec("own", "rival.test"));
    borrowing["plugins"] = json!({"p": {"wasm": victim.digest}});
    assert!(
        rival.call("put", "/v1/sites/own", borrowing.to_string()).await.1["detail"]
            .as_str()
            .unwrap()
            .contains("no uploaded plugin")
    );
}

#[tokio::test]
async fn each_role_may_do_what_the_manual_says_and_only_to_its_sites() {
    let node = Node::control("control", &[]).await;
    let operator = Api::of(&node);
    operator.ok("post", "/v1/tenants", json!({"name": "acme", "domains": ["acme.test"]})).await;
    let calls = |site: &str| {
        let path = format!("/v1/sites/{site}");
        [
            ("get", path.clone(), Value::Null),
            ("post", format!("{path}/purges"), json!({"all": true})),
            ("put", path.clone(), spec(site, &format!("{site}.acme.test"))),
            ("get", "/v1/tokens".to_owned(), Value::Null),
            ("get", "/v1/status".to_owned(), Value::Null),
            ("delete", path, Value::Null),
        ]
    };
    let cases = [
        (json!({"role": "viewer"}), "y-----", "y-----"),
        (json!({"role": "purge-only"}), "-y----", "-y----"),
        (json!({"role": "deployer"}), "yyy---", "yyy---"),
        (json!({"role": "owner"}), "yyyy-y", "yyyy-y"),
        (json!({"role": "owner", "sites": ["a"]}), "yyy--y", "------"),
    ];
    for (rights, on_a, on_b) in cases {
        let api = operator.acting("acme", rights.clone()).await;
        for (site, expected) in [("a", on_a), ("b", on_b)] {
            operator
                .with_header("selvedge-tenant", "acme")
                .ok("put", &format!("/v1/sites/{site}"), calls(site)[2].2.clone())
                .await;
            for ((method, path, body), may) in calls(site).into_iter().zip(expected.chars()) {
                assert_eq!(
                    api.call(method, &path, body.to_string()).await.0,
                    if may == 'y' { 200 } else { 403 },
                    "{rights} {method} {path}"
                );
            }
        }
    }
    assert_eq!(
        operator.acting("acme", json!({"role": "viewer", "sites": ["a"]})).await.get("/v1/sites").await,
        json!([])
    );
}
