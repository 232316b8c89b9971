//! Other people's servers: etcd, a name server, and an ACME authority.

use std::fs::File;
use std::net::IpAddr;
use std::path::PathBuf;

use futures_util::future::join_all;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::{Node, eventually, new_address};

pub fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, in PEM.
pub fn issue(authority: &CertifiedIssuer<'_, KeyPair>, name: &str) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    (CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

pub struct Server {
    pub address: IpAddr,
    pub home: TempDir,
    command: String,
    process: Option<Child>,
}

impl Server {
    pub(super) fn new() -> Self {
        Self { address: new_address(), home: TempDir::new().unwrap(), command: String::new(), process: None }
    }

    pub fn path(&self, name: &str) -> String {
        self.home.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Writes `ca.pem`, `cert.pem` and `key.pem`.
    fn certify(&self) {
        let authority = authority();
        let (certificate, key) = issue(&authority, &self.address.to_string());
        for (name, text) in [("ca.pem", authority.pem()), ("cert.pem", certificate), ("key.pem", key)] {
            self.write(name, &text);
        }
    }

    pub fn spawn(&mut self) {
        let (log, mut words) = (
            File::options().create(true).append(true).open(self.path("log")).unwrap(),
            self.command.split_whitespace(),
        );
        let mut command = Command::new("env");
        command
            .args(&mut words)
            .current_dir(&self.home)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .kill_on_drop(true);
        self.process = Some(command.spawn().unwrap());
    }

    pub(super) async fn run(&mut self, command: String, port: u16) {
        self.command = command;
        self.spawn();
        eventually("a server listens", async || TcpStream::connect((self.address, port)).await.is_ok()).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.as_ref().unwrap().id().unwrap().try_into().unwrap()).unwrap(), signal)
            .unwrap();
    }

    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn client(&self) -> reqwest::Client {
        let roots =
            reqwest::Certificate::from_pem_bundle(&std::fs::read(self.path("ca.pem")).unwrap_or_default()).unwrap();
        reqwest::Client::builder().tls_certs_only(roots).no_proxy().http1_only().build().unwrap()
    }
}

pub struct Etcd {
    pub members: Vec<Server>,
    scheme: &'static str,
    /// The master key, and the object store.
    shared: TempDir,
}

impl Etcd {
    pub async fn start() -> Self {
        let etcd = Self::with(3, "http", "").await;
        etcd.has_quorum().await;
        etcd
    }

    /// One member, which may want a client's certificate from its own authority.
    pub async fn with_tls(wants_certificate: bool) -> Self {
        let clients = if wants_certificate { "--client-cert-auth --trusted-ca-file ca.pem" } else { "" };
        Self::with(1, "https", &format!("--cert-file cert.pem --key-file key.pem {clients}")).await
    }

    async fn with(count: usize, scheme: &'static str, flags: &str) -> Self {
        let (mut members, shared) = ((0..count).map(|_| Server::new()).collect::<Vec<_>>(), TempDir::new().unwrap());
        std::fs::write(shared.path().join("master.key"), "5e".repeat(32)).unwrap();
        let ring = members.iter().map(|it| format!("{0}=http://{0}:2380", it.address)).collect::<Vec<_>>().join(",");
        join_all(members.iter_mut().map(|member| {
            let address = member.address;
            let (peers, clients) = (format!("http://{address}:2380"), format!("{scheme}://{address}:2379"));
            let command = format!(
                "etcd --name {address} --data-dir data --initial-cluster {ring} --listen-peer-urls {peers} \
                --initial-advertise-peer-urls {peers} --listen-client-urls {clients} --advertise-client-urls {clients} {flags}"
            );
            member.certify();
            member.run(command, 2379)
        }))
        .await;
        Self { members, scheme, shared }
    }

    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| format!("{}://{}:2379", self.scheme, member.address)).collect()
    }

    /// Of the last member, which tests leave alone the longest.
    pub async fn call(&self, path: &str, body: Value) -> Option<Value> {
        let request = self.members.last()?.client().post(format!("{}/v3/{path}", self.urls().last()?)).json(&body);
        request.timeout(std::time::Duration::from_secs(3)).send().await.ok()?.error_for_status().ok()?.json().await.ok()
    }

    pub async fn has_quorum(&self) {
        eventually("etcd has a quorum", async || self.call("kv/range", json!({ "key": "AA==" })).await.is_some()).await;
    }

    pub fn objects(&self) -> PathBuf {
        self.shared.path().join("objects")
    }

    pub fn master_key(&self) -> PathBuf {
        self.shared.path().join("master.key")
    }

    /// Those that all its control nodes have.
    pub fn flags(&self) -> Vec<String> {
        let (key, objects) = (self.master_key().display().to_string(), format!("file://{}", self.objects().display()));
        ["--etcd", &self.urls().join(","), "--master-key", &key, "--object-store", &objects].map(str::to_owned).into()
    }

    /// A control node that has not been started.
    pub fn plan(&self, name: &str) -> Node {
        let mut node = Node::plan_serve("control", &["--allow-private", "127.0.0.0/8", "--name", name]);
        node.arguments.extend(self.flags());
        node
    }

    /// Three that start at the same moment. It returns when each knows of the others.
    pub async fn controls(&self) -> Vec<Node> {
        let nodes = join_all(["c0", "c1", "c2"].map(|name| self.plan(name).started())).await;
        let knows_both =
            |node: &Node| node.admin().get("SELVEDGE_FALLBACK_URLS").is_some_and(|urls| urls.contains(','));
        eventually("the control nodes meet", async || nodes.iter().all(knows_both)).await;
        nodes
    }
}

/// It answers every name with one address, until it is told otherwise.
pub struct NameServer(Server);

impl NameServer {
    pub async fn start() -> Self {
        let mut server = Server::new();
        let address = server.address;
        let off = "-http01= -https01= -tlsalpn01= -defaultIPv6=";
        server
            .run(
                format!(
                    "pebble-challtestsrv -dns01 {address}:8053 -management {address}:8055 -defaultIPv4 {address} {off}"
                ),
                8055,
            )
            .await;
        Self(server)
    }

    pub fn socket(&self) -> String {
        format!("{}:8053", self.0.address)
    }

    pub async fn tell(&self, command: &str, body: Value) {
        self.0
            .client()
            .post(format!("http://{}:8055/{command}", self.0.address))
            .json(&body)
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    }

    pub async fn point(&self, host: &str, address: IpAddr) {
        self.tell("clear-a", json!({ "host": host })).await;
        self.tell("add-a", json!({ "host": host, "addresses": [address] })).await;
    }
}

pub struct Pebble(pub Server);

impl Pebble {
    /// It refuses some good nonces, as real authorities sometimes do.
    pub async fn start(names: &str, certificate_seconds: u32) -> Self {
        let mut server = Server::new();
        let address = server.address;
        server.certify();
        let settings = json!({"pebble": {
            "listenAddress": format!("{address}:14000"), "managementListenAddress": format!("{address}:15000"),
            "certificate": "cert.pem", "privateKey": "key.pem", "httpPort": 8080, "tlsPort": 8443,
            "certificateValidityPeriod": certificate_seconds,
        }});
        server.write("pebble.json", &settings.to_string());
        let manners = "PEBBLE_VA_NOSLEEP=1 PEBBLE_AUTHZREUSE=0 PEBBLE_WFE_NONCEREJECT=5";
        server.run(format!("{manners} pebble -config pebble.json -dnsserver {names}"), 15000).await;
        let root =
            server.client().get(format!("https://{address}:15000/roots/0")).send().await.unwrap().text().await.unwrap();
        server.write("root.pem", &root);
        Self(server)
    }

    /// What verifies the certificates that it issues.
    pub fn root(&self) -> PathBuf {
        self.0.path("root.pem").into()
    }

    pub async fn enable(&self, control: &Node, flags: &[&str]) {
        let (directory, ca) = (format!("https://{}:14000/dir", self.0.address), self.0.path("ca.pem"));
        control
            .run(&[&["acme", "enable", "--agree", "--directory", &directory, "--ca", &ca], flags].concat())
            .await
            .ok();
    }
}
