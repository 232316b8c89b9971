//! The HTTP API, as a program other than the command line would call it.

use http::HeaderMap;
use serde_json::{Value, json};

use super::Node;

#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    url: String,
    token: String,
    headers: HeaderMap,
}

impl Api {
    pub fn of(node: &Node) -> Self {
        let roots = reqwest::Certificate::from_pem_bundle(&std::fs::read(&node.ca).unwrap()).unwrap();
        let (client, mut admin) =
            (reqwest::Client::builder().tls_certs_only(roots).no_proxy().build().unwrap(), node.admin());
        Self {
            client,
            url: admin.remove("SELVEDGE_URL").unwrap(),
            token: admin.remove("SELVEDGE_TOKEN").unwrap(),
            headers: HeaderMap::new(),
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.insert(name, value.parse().unwrap());
        api
    }

    pub async fn send(&self, method: &str, path: &str, body: impl Into<reqwest::Body>) -> reqwest::Response {
        let request = self.client.request(method.to_uppercase().parse().unwrap(), format!("{}{path}", self.url));
        let request = if self.token.is_empty() { request } else { request.bearer_auth(&self.token) };
        request.headers(self.headers.clone()).body(body).send().await.unwrap()
    }

    pub async fn call(&self, method: &str, path: &str, body: impl Into<reqwest::Body>) -> (u16, Value) {
        let response = self.send(method, path, body).await;
        (response.status().as_u16(), response.json().await.unwrap())
    }

    pub async fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.call(method, path, body.to_string()).await;
        assert_eq!(status, 200, "{method} {path}: {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok("get", path, Value::Null).await
    }

    /// With a new token of a tenant.
    pub async fn acting(&self, tenant: &str, rights: Value) -> Self {
        let made =
            self.with_header("selvedge-tenant", tenant).ok("post", "/v1/tokens", json!({ "rights": rights })).await;
        self.with_token(made["secret"].as_str().unwrap())
    }
}

/// A site whose origin is never asked.
pub fn spec(name: &str, host: &str) -> Value {
    let origins = json!({"main": {"servers": ["https://origin.example.test"]}});
    json!({"name": name, "hosts": [host], "origins": origins, "routes": [{"path": "/*", "origin": "main"}]})
}
