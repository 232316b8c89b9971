//! A `selvedge` process, and client commands aimed at it.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::{PATIENCE, Visit, eventually, new_address};

pub fn selvedge(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_selvedge"));
    command.args(arguments).env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

#[must_use]
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub async fn of(command: &mut Command) -> Self {
        Self::within(PATIENCE, command).await
    }

    pub async fn within(patience: std::time::Duration, command: &mut Command) -> Self {
        let output = tokio::time::timeout(patience, command.output()).await.expect("the command hangs").unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// It failed, and said all of these.
    #[track_caller]
    pub fn fails(self, words: &[&str]) -> String {
        assert!(!self.status.success() && words.iter().all(|word| self.stderr.contains(word)), "{words:?}: {self:#?}");
        self.stderr
    }

    /// It failed with one line that says all of these.
    #[track_caller]
    pub fn fails_in_a_sentence(self, words: &[&str]) {
        let said = self.fails(words);
        assert_eq!(said.lines().count(), 1, "{said}");
    }
}

pub struct Node {
    pub address: IpAddr,
    pub home: TempDir,
    pub arguments: Vec<String>,
    /// A command that ends by running its further arguments.
    pub wrapper: Vec<String>,
    pub environment: Vec<(String, String)>,
    /// The root that verifies its certificates.
    pub ca: PathBuf,
    process: Option<Child>,
}

impl Node {
    /// Not yet started.
    pub fn plan(arguments: &[&str]) -> Self {
        let (address, home) = (new_address(), TempDir::new().unwrap());
        let dir = home.path().join("data");
        let own = ["--listen", &address.to_string(), "--dir", dir.to_str().unwrap()].map(str::to_owned);
        let arguments = arguments.iter().map(|&word| word.to_owned()).chain(own).collect();
        Self {
            address,
            home,
            arguments,
            environment: Vec::new(),
            wrapper: Vec::new(),
            ca: dir.join("ca.pem"),
            process: None,
        }
    }

    pub fn plan_serve(roles: &str, flags: &[&str]) -> Self {
        Self::plan(&[&["serve", "--roles", roles, "--port-offset", "8000", "--workers", "2"], flags].concat())
    }

    pub async fn control(roles: &str, flags: &[&str]) -> Self {
        Self::plan_serve(roles, &[&["--allow-private", "127.0.0.0/8", "--name", "control"], flags].concat())
            .started()
            .await
    }

    /// For a node with the control role.
    pub async fn started(mut self) -> Self {
        self.start().await;
        self
    }

    pub async fn token(&self, roles: &str) -> String {
        self.run(&["node", "token", "--roles", roles]).await.ok()
    }

    pub async fn join(&self, roles: &str, name: &str, pop: &str) -> Self {
        self.join_with(roles, name, &["--pop", pop]).await
    }

    pub async fn join_with(&self, roles: &str, name: &str, flags: &[&str]) -> Self {
        self.admit(
            Self::plan_serve(roles, &[&["--name", name, "--join", &self.token(roles).await], flags].concat()),
            name,
        )
        .await
    }

    pub async fn admit(&self, mut node: Self, name: &str) -> Self {
        node.ca.clone_from(&self.ca);
        node.spawn();
        self.run(&["node", "wait", name]).await.ok();
        node
    }

    pub fn command(&self) -> Command {
        let mut command = match self.wrapper.split_first() {
            Some((program, arguments)) => {
                let mut command = Command::new(program);
                command.args(arguments).arg(env!("CARGO_BIN_EXE_selvedge")).kill_on_drop(true);
                command
            }
            None => selvedge(&[]),
        };
        // So that no test asks the machine's own name servers. Nothing listens there.
        command.env("SELVEDGE_RESOLVER", format!("{}:9", self.address));
        command.args(&self.arguments).envs(self.environment.iter().cloned()).current_dir(&self.home);
        command
    }

    pub fn spawn(&mut self) {
        let log = File::options().create(true).append(true).open(self.home.path().join("log")).unwrap();
        self.process = Some(self.command().stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    /// Returns when its API answers or, without one, when its HTTP port is open.
    pub async fn start(&mut self) {
        self.spawn();
        let is_control = self.arguments.iter().any(|word| word == "dev" || word.starts_with("control"));
        eventually("the node starts", async || {
            assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "it exited: {}", self.log());
            match is_control {
                true => self.dir().join("admin.env").exists() && self.run(&["status"]).await.status.success(),
                false => TcpStream::connect((self.address, 8080)).await.is_ok(),
            }
        })
        .await;
    }

    pub fn id(&self) -> Pid {
        Pid::from_raw(self.process.as_ref().unwrap().id().unwrap().try_into().unwrap()).unwrap()
    }

    /// A file beside the site files that it deploys.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.home.path().join(name), contents).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        tokio::time::timeout(PATIENCE, self.process.take().unwrap().wait()).await.unwrap().unwrap()
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exit().await;
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        self.start().await;
    }

    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    pub fn admin(&self) -> BTreeMap<String, String> {
        let text = std::fs::read_to_string(self.dir().join("admin.env")).unwrap();
        text.lines().map(|line| line.split_once('=').unwrap()).map(|(key, value)| (key.into(), value.into())).collect()
    }

    pub fn client(&self, arguments: &[&str]) -> Command {
        let mut command = selvedge(arguments);
        command.envs(self.admin()).current_dir(&self.home);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.client(arguments)).await
    }

    pub async fn json(&self, arguments: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat()).await.ok()).unwrap()
    }

    /// The words of `line` are the arguments.
    pub async fn run_as(&self, token: &str, line: &str) -> Output {
        Output::of(self.client(&line.split(' ').collect::<Vec<_>>()).env("SELVEDGE_TOKEN", token)).await
    }

    pub async fn operate(&self, line: &str) -> Output {
        self.run_as(&self.admin()["SELVEDGE_TOKEN"], line).await
    }

    pub async fn deploy(&self, site: impl AsRef<[u8]>) -> Output {
        let file = tempfile::Builder::new().suffix("-site.toml").tempfile_in(&self.home).unwrap();
        std::fs::write(&file, site).unwrap();
        self.run(&["deploy", file.path().to_str().unwrap()]).await
    }

    pub async fn import(&self, zone: &str, file: impl AsRef<[u8]>) -> Output {
        self.write("zone.txt", file);
        self.run(&["zone", "import", zone, "zone.txt"]).await
    }

    pub async fn purge(&self, how: &[&str]) -> Output {
        self.run(&[&["purge", "lab"], how].concat()).await
    }

    pub fn get(&self, target: &str) -> Visit {
        Visit::new(self.address, self.ca.clone(), target)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("--- the log of {}\n{log}", self.address);
        } else {
            // A plugin's panic has no thread.
            assert!(!log.lines().any(|line| line.starts_with("thread") && line.contains("panicked")), "{log}");
        }
    }
}
