//! The portal's sessions, and sites as text.

use serde_json::{Value, json};

use crate::lab::{Api, Lab, Node, site};

/// Returns the cookie's line, and a caller that has only that and its proof.
async fn sign_in(api: &Api, with: Value) -> Result<(String, Api), u16> {
    let response = api.with_header("content-type", "application/json").send("post", "/session", with.to_string()).await;
    let line = response.headers().get("set-cookie").ok_or(response.status().as_u16())?.to_str().unwrap().to_owned();
    let proof = response.json::<Value>().await.unwrap()["proof"].as_str().unwrap().to_owned();
    Ok((
        line.clone(),
        api.with_token("").with_header("cookie", line.split(';').next().unwrap()).with_header("selvedge-proof", &proof),
    ))
}

#[tokio::test]
async fn a_session_takes_its_cookie_and_its_proof_and_ends_with_its_token() {
    let node = Node::control("control", &[]).await;
    let (api, status) = (Api::of(&node), async |api: &Api| api.call("get", "/v1/sites", "").await.0);
    let token = node.json(&["token", "create", "--role", "viewer"]).await;
    let (line, session) = sign_in(&api, json!({"token": token["secret"]})).await.unwrap();
    assert!(line.ends_with("HttpOnly; SameSite=Strict; Secure"), "{line}");
    assert_eq!([status(&session).await, session.call("get", "/v1/tokens", "").await.0], [200, 403]);
    assert_eq!(
        [status(&session.with_header("selvedge-proof", "")).await, status(&session.with_header("cookie", "a=b")).await],
        [401; 2]
    );
    assert_eq!(
        api.call("post", "/session", json!({"token": token["secret"]}).to_string()).await.0,
        403,
        "a form could send that"
    );
    api.ok("delete", &format!("/v1/tokens/{}", token["token"]["id"].as_str().unwrap()), Value::Null).await;
    assert_eq!(status(&session).await, 401);

    let code = json!({"code": node.operate("portal").await.ok().split_once("/#code=").unwrap().1});
    let (_, session) = sign_in(&api, code.clone()).await.unwrap();
    assert_eq!((sign_in(&api, code).await.err(), status(&session).await), (Some(401), 200));
    session.ok("delete", "/session", Value::Null).await;
    assert_eq!(status(&session).await, 401);
    let policy =
        async |path| api.send("get", path, "").await.headers()["content-security-policy"].to_str().unwrap().to_owned();
    assert!(policy("/").await.contains("script-src 'self';") && policy("/v1/sites").await.ends_with("sandbox"));
}

#[tokio::test]
async fn a_sites_text_keeps_its_secrets_without_showing_them_or_letting_them_move() {
    const KEY: &str = "0123456789abcdef0123456789abcdef";
    let lab = Lab::new().await;
    lab.node.write("key", KEY);
    lab.node.deploy(site(&lab.origin, "[[rules]]\nsigned_with = 'key'")).await.ok();
    let api = Api::of(&lab.node);
    let text = api.get("/v1/sites/lab/text").await["text"].as_str().unwrap().to_owned();
    let placeholder = text.split('"').find(|part| part.starts_with("(secret")).unwrap();
    let moved = format!("{text}[otlp]\nurl = '{}'\nheaders.x = '{placeholder}'\n", lab.origin.url());
    let (status, problem) = api.call("put", "/v1/sites/lab/text", moved.clone()).await;
    assert!(status == 422 && problem["place"][0] == moved.lines().count() && !text.contains(KEY), "{problem}");
    let edited = format!("\u{feff}{text}[[rules]]\ncompress = false\n").replace('\n', "\r\n");
    let (_, tried) = api.call("put", "/v1/sites/lab/text?dry_run=true", edited.clone()).await;
    let changed: Vec<_> = tried["difference"]["diff"]
        .as_str()
        .unwrap()
        .lines()
        .skip(2)
        .filter(|line| line.len() > 1 && line.starts_with(['+', '-']))
        .collect();
    assert!(changed.len() == 2 && changed.contains(&"+compress = false"), "{tried}");
    assert_eq!(api.call("put", "/v1/sites/lab/text", edited).await.1["deployed"]["version"], 3);
    let signed = lab.node.operate("sign http://www.example.test/a --key key").await.ok();
    assert_eq!(lab.get(&signed["http://www.example.test".len()..]).await.status, 200);
}
