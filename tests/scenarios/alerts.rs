//! Monitors, and alerts with their notices.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::lab::{Api, HOST, Node, Origin, Reply, authority, eventually, site, site_with};

struct Hook(Origin, hmac::Key);

impl Hook {
    async fn of(api: &Api) -> Self {
        let receiver = Origin::start().await;
        let set = api
            .ok("patch", "/v1/alert-settings", json!({"webhook": receiver.url() + "/hook", "quiet_seconds": 0}))
            .await;
        let secret = BASE64_STANDARD.decode(&set["secret"].as_str().unwrap()["whsec_".len()..]).unwrap();
        Self(receiver, hmac::Key::new(hmac::HMAC_SHA256, &secret))
    }

    /// The types of the notices about one kind, whose signatures must be right.
    fn told(&self, kind: &str) -> Vec<String> {
        let notices = self.0.all().into_iter().map(|seen| {
            let signed =
                [format!("{}.{}.", seen.header("webhook-id"), seen.header("webhook-timestamp")).as_bytes(), &seen.body]
                    .concat();
            assert_eq!(
                seen.header("webhook-signature"),
                format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(&self.1, &signed)))
            );
            serde_json::from_slice::<Value>(&seen.body).unwrap()
        });
        notices
            .filter(|notice| notice["data"]["kind"] == kind)
            .map(|notice| notice["type"].as_str().unwrap()[6..].to_owned())
            .collect()
    }

    async fn hears(&self, kind: &str, expected: &[&str]) {
        eventually(&format!("{kind}: {expected:?}"), async || self.told(kind).len() >= expected.len()).await;
        assert_eq!(self.told(kind), expected);
    }
}

#[tokio::test]
async fn a_failing_origin_and_monitor_are_told_once_and_so_is_their_recovery() {
    let (mut node, origin) = (Node::control("control,edge,store", &[]).await, Origin::start().await);
    let hook = Hook::of(&Api::of(&node)).await;
    origin.answer(|_| Reply::status(503, "down", &[]));
    let monitor = format!("[monitors.home]\nurl = '{}/'\nevery_seconds = 1\ncontains = 'welcome'", origin.url());
    node.deploy(site_with(
        &origin,
        &format!("health = {{ path = '/', interval_ms = 500 }}\n[[routes]]\npath = '/*'\norigin = 'main'\n{monitor}"),
    ))
    .await
    .ok();
    for _ in 0..12 {
        node.get("/").await;
    }
    for kind in ["monitor", "origin", "error-rate"] {
        hook.hears(kind, &["began"]).await;
    }
    assert!(
        node.operate("alert list")
            .await
            .ok()
            .contains("Monitor home of site lab fails from default: it answers 503, not 200.")
    );
    origin.answer(|_| Reply::ok("hello", &[]));
    node.restart().await;
    hook.hears("origin", &["began", "ended"]).await;
    hook.hears("error-rate", &["began", "ended"]).await;
    assert_eq!(hook.told("monitor"), ["began"], "its content is still wrong");
    origin.answer(|_| Reply::ok("welcome", &[]));
    hook.hears("monitor", &["began", "ended"]).await;
    eventually("the runs are stored", async || {
        node.json(&["report", "lab"]).await["monitors"][0]["sums"]["first_byte"].as_u64() > Some(0)
    })
    .await;
    assert_eq!(
        node.json(&["alert", "list"]).await.as_array().unwrap().iter().filter(|alert| alert["ended"].is_i64()).count(),
        3
    );
}

#[tokio::test]
async fn a_lost_node_and_an_expiring_certificate_are_told_even_if_the_webhook_fails_at_first() {
    let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    let (api, mut edge) = (Api::of(&control), control.join("edge", "west", "west").await);
    let hook = Hook::of(&api).await;
    hook.0.answer(|seen| Reply::status(if seen.number == 1 { 500 } else { 200 }, "", &[]));
    control.deploy(site(&origin, "")).await.ok();
    let (key, mut params) =
        (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::new([HOST.to_owned()]).unwrap());
    params.not_after = (std::time::SystemTime::now() + std::time::Duration::from_secs(86_400)).into();
    let chain = params.signed_by(&key, &authority()).unwrap().pem();
    api.ok("put", "/v1/sites/lab/certificates/own", json!({"chain": chain, "key": key.serialize_pem()})).await;
    hook.hears("certificate", &["began", "began"]).await;
    assert_eq!(hook.0.all()[0].header("webhook-id"), hook.0.all()[1].header("webhook-id"));
    edge.kill().await;
    hook.hears("node", &["began"]).await;
    edge.start().await;
    hook.hears("node", &["began", "ended"]).await;
}

#[tokio::test]
async fn a_tenant_hears_of_its_quota_and_its_monitors_and_webhook_obey_the_private_address_rule() {
    let (node, origin) = (Node::control("control,edge", &[]).await, Origin::start().await);
    let (operator, receiver) = (Api::of(&node), Origin::start().await);
    operator.ok("post", "/v1/tenants", json!({"name": "acme", "domains": ["example.test"]})).await;
    operator
        .ok("patch", "/v1/tenants/acme", json!({"allow_private": [origin.address], "quotas": {"transfer_mb": 1}}))
        .await;
    let api = operator.acting("acme", json!({"role": "owner"})).await;
    assert_eq!(api.call("patch", "/v1/alert-settings", json!({"webhook": receiver.url()}).to_string()).await.0, 422);
    let (status, problem) = api
        .call("put", "/v1/sites/lab/text", site(&origin, &format!("[monitors.m]\nurl = '{}'", receiver.url())))
        .await;
    assert!(
        status == 422 && problem["detail"].as_str().unwrap().contains("private") && problem["place"][0] == 10,
        "{problem}"
    );
    assert_eq!(api.call("put", "/v1/sites/lab/text", site(&origin, "")).await.0, 200);
    origin.answer(|_| Reply::ok(vec![0; 900_000], &[]));
    node.get("/").await;
    eventually("it is told", async || api.get("/v1/alerts").await[0]["subject"] == "transfer_mb").await;
    assert_eq!((operator.get("/v1/alerts").await, receiver.count()), (json!([]), 0));
}
