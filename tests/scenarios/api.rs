//! The HTTP API, without the command line.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use selvedge_model::Digest;
use serde_json::{Value, json};

use crate::lab::{Node, plugin, repository};

pub struct Api {
    client: reqwest::Client,
    url: String,
    token: String,
}

impl Api {
    pub fn of(node: &Node) -> Self {
        let roots = reqwest::Certificate::from_pem_bundle(&std::fs::read(&node.ca).unwrap()).unwrap();
        let client = reqwest::Client::builder().tls_certs_only(roots).no_proxy().build().unwrap();
        Self { client, url: node.admin()["SELVEDGE_URL"].clone(), token: node.admin()["SELVEDGE_TOKEN"].clone() }
    }

    pub async fn call(&self, method: &str, path: &str, body: impl Into<reqwest::Body>) -> (u16, Value) {
        let request = self.client.request(method.to_uppercase().parse().unwrap(), format!("{}{path}", self.url));
        let response = request.bearer_auth(&self.token).body(body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }
}

fn site(name: &str, host: &str) -> Value {
    let origins = json!({"main": {"servers": ["https://origin.example.test"]}});
    json!({"name": name, "hosts": [host], "origins": origins, "routes": [{"path": "/*", "origin": "main"}]})
}

#[tokio::test]
async fn every_documented_operation_needs_a_token_and_the_docs_have_the_current_document() {
    let node = Node::control("control", &[]).await;
    let stranger = Api { token: "wrong".to_owned(), ..Api::of(&node) };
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
        (api.call("put", "/v1/sites/shop", site("shop", &host).to_string()).await.1["version"].as_u64().unwrap(), host)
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
    let deploy = async |name| api.call("put", &format!("/v1/sites/{name}"), site(name, "a.test").to_string()).await.0;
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
    let (api, mut unuploaded) = (Api::of(&node), site("shop", "a.test"));
    unuploaded["plugins"] = json!({"p": {"wasm": Digest::of("nothing")}});
    let cases = [
        ("put", "/v1/sites/shop", "{".to_owned(), 422, Value::Null),
        ("put", "/v1/sites/shop", "[".repeat(10_000), 422, Value::Null),
        ("put", "/v1/sites/shop", " ".repeat(600_000), 413, Value::Null),
        ("put", "/v1/sites/other", site("shop", "a.test").to_string(), 422, json!("/name")),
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
