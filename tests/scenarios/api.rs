//! The HTTP API, without the command line.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use selvedge_model::Digest;
use serde_json::{Value, json};

use crate::lab::{Api, Node, Output, plugin, repository, spec};

#[tokio::test]
async fn every_documented_operation_needs_a_token_and_the_docs_have_the_current_document() {
    let node = Node::control("control", &[]).await;
    let stranger = Api::of(&node).with_token("wrong");
    let (_, document) = stranger.call("get", "/openapi.json", "").await;
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            assert_eq!(stranger.call(method, &path.replace(['{', '}'], ""), "").await.0, 401, "{method} {path}");
        }
    }
    let text = serde_json::to_string_pretty(&document).unwrap() + "\n";
    for reference in text.split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"].get(name).is_some(), "{name} is not defined");
    }
    let published = repository().join("docs/openapi.json");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&published, &text).unwrap();
    }
    assert!(std::fs::read_to_string(published).unwrap() == text, "run the tests with UPDATE_DOCS=1");
}

#[tokio::test]
async fn concurrent_deploys_get_consecutive_versions_that_never_change() {
    let node = Node::control("control", &[]).await;
    let api = Api::of(&node);
    let deploy = async |number| {
        let host = format!("h{number}.example.test");
        (api.call("put", "/v1/sites/shop", spec("shop", &host).to_string()).await.1["version"].as_u64().unwrap(), host)
    };
    let deployed = join_all((0..8).map(deploy)).await;
    assert_eq!(deployed.iter().map(|(version, _)| *version).collect::<BTreeSet<_>>(), (1..=8).collect());
    for (version, host) in deployed {
        assert_eq!(
            api.call("get", &format!("/v1/sites/shop/versions/{version}"), "").await.1["spec"]["hosts"],
            json!([host])
        );
    }
    assert_eq!(api.call("get", "/v1/sites/shop", "").await.1["number"], 8);
}

#[tokio::test]
async fn of_sites_that_race_for_a_host_one_gets_it() {
    let node = Node::control("control", &[]).await;
    let api = Api::of(&node);
    let deploy = async |name| api.call("put", &format!("/v1/sites/{name}"), spec(name, "a.test").to_string()).await.0;
    let mut statuses = join_all(["a", "b", "c", "d"].map(deploy)).await;
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409]);
}

#[tokio::test]
async fn a_plugin_is_stored_under_its_digest_if_it_can_run() {
    let folder = tempfile::TempDir::new().unwrap();
    let node = Node::control("control", &["--object-store", &format!("file://{}", folder.path().display())]).await;
    let (api, wasm) = (Api::of(&node), std::fs::read(plugin("stamp")).unwrap());
    let (digest, path) = (Digest::of(&wasm), |digest| format!("/v1/plugins/{digest}"));
    assert_eq!(api.call("get", &path(digest), "").await.0, 404);
    assert_eq!(api.call("put", &path(Digest::of("other")), wasm.clone()).await.0, 422);
    assert_eq!(api.call("put", &path(digest), wasm.clone()).await.1["bytes"], wasm.len());
    assert!(std::fs::read(folder.path().join(format!("v1/plugins/operator/{digest}"))).unwrap() == wasm);

    let mut needy = wasm.clone();
    for at in (0..needy.len()).filter(|&at| wasm[at..].starts_with(b"selvedge:plugin/http")) {
        needy[at] = b'x';
    }
    let unfit = [
        (b"\0asm\x01\0\0\0".to_vec(), "core WebAssembly module"),
        (wasm[..999].to_vec(), "not a valid"),
        (needy, "xelvedge:plugin/http"),
    ];
    for (bytes, words) in unfit {
        let (status, problem) = api.call("put", &path(Digest::of(&bytes)), bytes).await;
        assert!(status == 422 && problem["detail"].as_str().unwrap().contains(words), "{problem}");
    }
}

#[tokio::test]
async fn bad_requests_get_problems() {
    let node = Node::control("control", &[]).await;
    let (api, mut unuploaded) = (Api::of(&node), spec("shop", "a.test"));
    unuploaded["plugins"] = json!({"p": {"wasm": Digest::of("nothing")}});
    let cases = [
        ("put", "/v1/sites/shop", "{".to_owned(), 422, Value::Null),
        ("put", "/v1/sites/shop", "[".repeat(10_000), 422, Value::Null),
        ("put", "/v1/sites/shop", " ".repeat(600_000), 413, Value::Null),
        ("put", "/v1/sites/other", spec("shop", "a.test").to_string(), 422, json!("/name")),
        ("put", "/v1/sites/shop", unuploaded.to_string(), 422, json!("/plugins/p/wasm")),
        ("get", "/v1/sites/a%2Fb", String::new(), 400, Value::Null),
        ("get", "/v1/sites/shop", String::new(), 404, Value::Null),
        ("get", "/v2", String::new(), 404, Value::Null),
        ("patch", "/v1/status", String::new(), 405, Value::Null),
    ];
    for (method, path, body, expected, pointer) in cases {
        let (status, problem) = api.call(method, path, body).await;
        assert_eq!(
            (status, &problem["status"], &problem["pointer"]),
            (expected, &json!(expected), &pointer),
            "{problem}"
        );
    }
}

#[tokio::test]
async fn a_repeated_request_takes_effect_once_and_gets_the_same_answer() {
    let node = Node::control("control", &[]).await;
    let (plain, site) = (Api::of(&node), spec("shop", "a.test"));
    let keyed = plain.with_header("idempotency-key", "one");
    let versions = join_all((0..4).map(|_| keyed.ok("put", "/v1/sites/shop", site.clone()))).await;
    assert!(
        versions.iter().all(|deployed| deployed["version"] == 1) && plain.get("/v1/sites/shop").await["number"] == 1
    );
    assert_eq!(keyed.call("put", "/v1/sites/shop", spec("shop", "b.test").to_string()).await.0, 422);
    let keyed = plain.with_header("idempotency-key", "two");
    let token = async || keyed.ok("post", "/v1/tokens", json!({"rights": {"role": "viewer"}})).await;
    assert_eq!(token().await, token().await);
    let delete = async || plain.with_header("idempotency-key", "three").call("delete", "/v1/sites/shop", "").await.0;
    assert_eq!([delete().await, delete().await], [200, 200]);
}

#[tokio::test]
async fn lists_come_in_pages_and_a_long_audit_log_is_read_whole_from_its_archive() {
    let node = Node::control("control", &[]).await;
    let api = Api::of(&node);
    for name in ["c", "a", "b"] {
        api.ok("put", &format!("/v1/sites/{name}"), spec(name, &format!("{name}.test"))).await;
    }
    let first = api.send("get", "/v1/sites?limit=2", "").await;
    assert_eq!(first.headers()["link"], "<?after=b&limit=2>; rel=\"next\"");
    let rest = api.send("get", "/v1/sites?after=b&limit=2", "").await;
    assert!(!rest.headers().contains_key("link") && rest.json::<Value>().await.unwrap()[0]["name"] == "c");

    for number in 0..1100 {
        api.ok("put", "/v1/users/ada", json!({"role": "viewer", "sites": [format!("s{number}")]})).await;
    }
    crate::lab::eventually("the log is archived", async || node.dir().join("objects/v1/audit").exists()).await;
    let log = node.json(&["audit", "--limit", "1100"]).await;
    let expected = (0..1100).rev().map(|number| format!("gave user ada the role viewer for s{number}"));
    assert!(log.as_array().unwrap().iter().map(|entry| entry["what"].as_str().unwrap()).eq(expected));
}

#[tokio::test]
async fn a_tenant_that_calls_too_often_and_an_address_that_guesses_tokens_are_told_to_wait() {
    let node = Node::control("control", &[]).await;
    let operator = Api::of(&node);
    operator.ok("post", "/v1/tenants", json!({"name": "busy"})).await;
    for (api, allowed, status) in [
        (operator.acting("busy", json!({"role": "viewer"})).await, 1200, 200),
        (operator.with_token("guess"), 120, 401),
    ] {
        let mut calls = 0;
        let refusal = loop {
            let response = api.send("get", "/v1/whoami", "").await;
            calls += 1;
            if response.status() != status || calls > 20 * allowed {
                break response;
            }
        };
        assert!(
            calls > allowed && refusal.status() == 429 && refusal.headers().contains_key("retry-after"),
            "{calls} {refusal:?}"
        );
    }
    operator.get("/v1/status").await;
}

#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_answer_that_departs_from_the_document() {
    // Made-up names and addresses lead nowhere: the node is no edge, and has a name server and a proxy that are not there.
    let (nowhere, mut node) = (crate::lab::new_address(), Node::plan_serve("control,store", &["--name", "shop"]));
    node.environment =
        vec![("SELVEDGE_RESOLVER".into(), nowhere.to_string()), ("ALL_PROXY".into(), format!("http://{nowhere}:1"))];
    let node = node.started().await;
    let (api, mut tools) = (Api::of(&node), tokio::process::Command::new(repository().join("scripts/python-tools")));
    let program = format!("{}/schemathesis", Output::within(crate::lab::SLOW, &mut tools).await.ok());
    api.ok("put", "/v1/sites/shop", spec("shop", "a.test")).await;
    api.ok("post", "/v1/tenants", json!({"name": "shop"})).await;
    // It deletes only what is not there or is spare, so that the other calls have something to work on.
    let spare = api.ok("post", "/v1/tokens", json!({"rights": {"role": "viewer"}})).await["token"]["id"].clone();
    let deletions = format!(
        "include-method = 'DELETE'\nparameters = {{ 'path.name' = 'spare', 'path.zone' = 'spare.test', 'path.id' = {spare} }}"
    );
    let others = "exclude-method = 'DELETE'\nparameters = { 'path.name' = 'shop', 'path.zone' = 'shop.test', 'body.name' = 'shop', 'body.site.name' = 'shop' }";
    node.write(
        "schemathesis.toml",
        format!("hooks = 'hooks'\n[[operations]]\n{deletions}\n[[operations]]\n{others}\n"),
    );
    node.write(
        "hooks.py",
        "import schemathesis\nschemathesis.serializer.alias('application/wasm', 'application/octet-stream')\n",
    );
    assert_eq!(api.call("put", "/v1/zones/shop.test/file", "@ NS ns.example.\nwww A 192.0.2.1").await.0, 200);
    node.operate("table create shop").await.ok();
    node.operate("index create shop --table shop --text body").await.ok();
    api.ok("put", "/v1/sites/spare", spec("spare", "b.test")).await;
    let (admin, mut command) = (node.admin(), tokio::process::Command::new(program));
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    command.args(["run", &format!("{}/openapi.json", admin["SELVEDGE_URL"]), "--checks", checks]);
    // It has no end.
    command.args(["--exclude-path-regex", "/logs/stream$"]);
    command
        .args([
            "--phases",
            "coverage,fuzzing",
            "--max-examples",
            "15",
            "--seed",
            "2027",
            "--suppress-health-check",
            "all",
            "--tls-verify",
        ])
        .arg(&node.ca);
    command.args([
        "-H",
        &format!("Authorization: Bearer {}", admin["SELVEDGE_TOKEN"]),
        "-H",
        "Selvedge-Tenant: operator",
    ]);
    let said = Output::within(crate::lab::SLOW, command.current_dir(&node.home).kill_on_drop(true)).await;
    assert!(said.status.success() && said.stdout.contains("passed"), "{}\n{}", said.stdout, said.stderr);
    assert!(!node.log().contains("ERROR"), "{}", node.log());
    assert_eq!(api.get("/v1/whoami").await["token"]["tenant"], "operator", "it has had a valid token to the end");
}
