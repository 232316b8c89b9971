//! Fleets with store nodes, on a folder or on SeaweedFS.

use std::net::IpAddr;
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};

use futures_util::TryStreamExt;
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use serde_json::Value;
use tempfile::TempDir;

use super::{Api, HOST, Node, Output, eventually, new_address, plugin, repository};

const LOGIN: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "tests"), ("AWS_SECRET_ACCESS_KEY", "not-a-secret")];

/// All tests share one, which ends with the thread that has started it.
static SEAWEED: LazyLock<IpAddr> = LazyLock::new(|| {
    let (address, home) = (new_address(), std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("seaweedfs"));
    _ = std::fs::remove_dir_all(&home);
    std::fs::create_dir_all(&home).unwrap();
    let program =
        String::from_utf8(Command::new(repository().join("scripts/seaweedfs")).output().unwrap().stdout).unwrap();
    let flags = format!(
        "server -dir=. -ip={address} -ip.bind={address} -s3 -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=30"
    );
    std::thread::spawn(move || {
        let log = std::fs::File::create(home.join("log")).unwrap();
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", program.trim()]).args(flags.split(' ')).envs(LOGIN).current_dir(home);
        command.stdout(Stdio::null()).stderr(log).status()
    });
    address
});

/// Makes two tests of an `async fn(Backing)`.
#[macro_export]
macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test]
            async fn on_a_folder() {
                super::$test($crate::lab::Backing::folder()).await;
            }

            #[tokio::test]
            async fn on_seaweedfs() {
                super::$test($crate::lab::Backing::seaweed().await).await;
            }
        }
    )*};
}

pub struct Backing {
    pub objects: Arc<dyn ObjectStore>,
    pub endpoint: Option<String>,
    url: String,
    _folder: Option<TempDir>,
}

impl Backing {
    pub fn folder() -> Self {
        let folder = TempDir::new().unwrap();
        let (objects, url) =
            (LocalFileSystem::new_with_prefix(&folder).unwrap(), format!("file://{}", folder.path().display()));
        Self { objects: Arc::new(objects), endpoint: None, url, _folder: Some(folder) }
    }

    pub async fn seaweed() -> Self {
        let (endpoint, prefix) = (format!("http://{}:8333", *SEAWEED), format!("{:x}", fastrand::u64(..)));
        let put = async |path: &str| {
            let mut curl = tokio::process::Command::new("curl");
            curl.args([
                "-fsm5",
                "-XPUT",
                "--noproxy",
                "*",
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
                "-Hx-amz-content-sha256:UNSIGNED-PAYLOAD",
            ]);
            curl.args(["-u", &format!("{}:{}", LOGIN[0].1, LOGIN[1].1), &format!("{endpoint}/{path}")]);
            Output::of(curl.args(path.contains('/').then_some("-dready"))).await.status.success()
        };
        eventually("SeaweedFS takes writes", async || (put("tests").await, put("tests/ready").await).1).await;
        let builder = AmazonS3Builder::new().with_endpoint(&endpoint).with_allow_http(true).with_bucket_name("tests");
        let objects = PrefixStore::new(
            builder.with_access_key_id(LOGIN[0].1).with_secret_access_key(LOGIN[1].1).build().unwrap(),
            prefix.as_str(),
        );
        Self {
            objects: Arc::new(objects),
            endpoint: Some(endpoint),
            url: format!("s3://tests/{prefix}"),
            _folder: None,
        }
    }

    pub fn plan(&self, roles: &str, flags: &[&str]) -> Node {
        let mut node = Node::plan_serve(roles, &[&["--object-store", &self.url], flags].concat());
        let service = self
            .endpoint
            .iter()
            .flat_map(|url| [("AWS_ENDPOINT", url.as_str()), ("AWS_ALLOW_HTTP", "true")].into_iter().chain(LOGIN));
        node.environment.extend(service.map(|(name, value)| (name.to_owned(), value.to_owned())));
        node
    }

    /// Those whose paths have this in them.
    pub async fn files(&self, part: &str) -> Vec<Path> {
        // A folder may lose a file while it is listed.
        loop {
            if let Ok(all) =
                self.objects.list(Some(&"data".into())).map_ok(|it| it.location).try_collect::<Vec<_>>().await
            {
                return all.into_iter().filter(|path| path.as_ref().contains(part)).collect();
            }
        }
    }
}

/// A control node that is an edge too, and store nodes named `s0` and on.
pub struct Depot {
    pub node: Node,
    pub stores: Vec<Node>,
    pub api: Api,
    pub backing: Backing,
}

impl Depot {
    pub async fn new(backing: Backing, stores: usize) -> Self {
        let node =
            backing.plan("control,edge", &["--name", "control", "--allow-private", "127.0.0.0/8"]).started().await;
        let mut depot = Self { api: Api::of(&node), node, stores: Vec::new(), backing };
        let names: Vec<_> = (0..stores).map(|number| format!("s{number}")).collect();
        depot.stores = futures_util::future::join_all(names.iter().map(|name| depot.join(name))).await;
        depot
    }

    pub async fn join(&self, name: &str) -> Node {
        self.node
            .admit(self.backing.plan("store", &["--name", name, "--join", &self.node.token("store").await]), name)
            .await
    }

    pub async fn run(&self, line: &str) -> String {
        self.node.operate(line).await.ok()
    }

    pub async fn json(&self, line: &str) -> Value {
        self.node.json(&line.split(' ').collect::<Vec<_>>()).await
    }

    /// The number of the first node of a tablet or shard.
    pub async fn holder(&self, dataset: &str, part: usize) -> usize {
        self.api.get(&format!("/v1/{dataset}")).await["parts"][part]["nodes"][0].as_str().unwrap()[1..].parse().unwrap()
    }

    /// Makes the folder `public` hold exactly these.
    pub fn publish(&self, files: &[(&str, &[u8])]) {
        let folder = self.node.home.path().join("public");
        _ = std::fs::remove_dir_all(&folder);
        for (name, content) in files {
            std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            std::fs::write(folder.join(name), content).unwrap();
        }
    }

    pub async fn deploy(&self, rest: &str) -> Output {
        self.node.deploy(format!("name = 'lab'\nhosts = ['{HOST}']\nhttps_redirect = false\n{rest}\n")).await
    }

    /// `/sum` goes to an aggregator and all else to a handler, which are both `p`, with `settings`.
    pub async fn deploy_user(&self, settings: &str) {
        let routes = "[[routes]]\npath = '/sum'\naggregator = 'p'\n[[routes]]\npath = '/*'\nhandler = 'p'";
        self.deploy(&format!("{routes}\n[plugins.p]\nwasm = '{}'\n{settings}", plugin("test-data").display()))
            .await
            .ok();
    }
}
