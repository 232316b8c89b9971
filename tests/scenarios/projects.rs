//! From nothing to a deployed plugin, in each language and with its real toolchain.

use std::path::Path;
use std::process::Command as Blocking;
use std::sync::LazyLock;

use tempfile::TempDir;
use tokio::process::Command;

use crate::lab::{Lab, Node, Output, Reply, SLOW, eventually, plugin, repository, selvedge, site_with};

static PATH: LazyLock<String> = LazyLock::new(|| {
    let folders = |script: &str, arguments: &[&str]| {
        let output = Blocking::new(repository().join("scripts").join(script)).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    format!("{}:{}", folders("plugin-tools", &[]), folders("wasm-cargo", &["--print-path"]))
});

/// Rust projects share a build folder, so that their dependencies are built once.
fn with_toolchains(command: &mut Command) -> &mut Command {
    let own = std::env::vars().filter(|(name, _)| !name.starts_with("SELVEDGE_") && name != "RUSTUP_TOOLCHAIN");
    command
        .envs(own)
        .env("PATH", &*PATH)
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("projects"))
}

async fn run(node: &Node, arguments: &[&str]) -> Output {
    Output::within(SLOW, with_toolchains(&mut node.client(arguments))).await
}

async fn every_kind_is_made_built_deployed_and_served(language: &str) {
    let lab = Lab::new().await;
    lab.origin.answer(|_| Reply::ok("two words", &["Content-Type: text/plain"]));
    let kinds = [
        ("filter", "two words"),
        ("transform", "TWO WORDS"),
        ("aggregator", "4 words in 2 of 2 sources\n"),
        ("handler", "Hello from /page\n"),
    ];
    for (kind, expected) in kinds {
        let (name, origin) = (format!("{language}-{kind}"), lab.origin.url());
        run(&lab.node, &["plugin", "new", &name, "--lang", language, "--kind", kind, "--origin", &origin]).await.ok();
        run(&lab.node, &["plugin", "build", &name]).await.ok();
        let project = lab.node.home.path().join(&name);
        assert!(project.join(format!("{name}.wasm")).is_file());
        run(&lab.node, &["deploy", &format!("{name}/site.toml")]).await.ok();
        let answer = lab.get("/page").host(&format!("{name}.localhost")).await;
        assert_eq!(
            (answer.text().as_str(), answer.header("x-greeting") == "hello"),
            (expected, kind == "filter"),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn in_rust() {
    every_kind_is_made_built_deployed_and_served("rust").await;
}

#[tokio::test]
async fn in_javascript() {
    every_kind_is_made_built_deployed_and_served("js").await;
}

#[tokio::test]
async fn in_python() {
    every_kind_is_made_built_deployed_and_served("python").await;
}

#[tokio::test]
async fn components_from_stock_tools_that_know_nothing_of_selvedge_run() {
    let (lab, stock) = (Lab::new().await, repository().join("tests/stock"));
    let home = lab.node.home.path();
    let copy =
        "mkdir -p wit/deps && cp \"$0\"/*.js \"$0\"/*.py . && cp \"$0\"/world.wit wit && cp \"$1\"/*.wit wit/deps";
    let builds = "jco componentize hello.js --wit wit -o js.wasm && componentize-py -d wit -w hello componentize hello -o py.wasm";
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{copy} && {builds}")]).arg(stock).arg(repository().join("sdk/wasi")).current_dir(home);
    Output::within(SLOW, with_toolchains(&mut shell)).await.ok();
    let route =
        |name| format!("[[routes]]\npath = '/{name}'\nhandler = '{name}'\n[plugins.{name}]\nwasm = '{name}.wasm'\n");
    lab.node.write("stock.toml", site_with(&lab.origin, &["js", "py"].map(route).concat()));
    run(&lab.node, &["deploy", "stock.toml"]).await.ok();
    assert_eq!([lab.text("/js").await, lab.text("/py").await], ["JavaScript at /js", "Python at /py"]);
    let log = lab.plugin_log().await;
    assert!(log.contains("js info: asked for /js") && log.contains("py info: asked for /py"), "{log}");
}

#[tokio::test]
async fn plugin_test_passes_a_new_project_and_says_where_and_why_a_test_fails() {
    let node = Node::plan(&[]);
    let run = async |arguments: &[&str]| {
        Output::within(SLOW, with_toolchains(selvedge(arguments).current_dir(&node.home))).await
    };
    for kind in ["transform", "aggregator", "handler", "filter"] {
        run(&["plugin", "new", kind, "--kind", kind]).await.ok();
        assert!(run(&["plugin", "test", kind]).await.ok().ends_with("passed."));
    }
    run(&["plugin", "new", "filter"]).await.fails_in_a_sentence(&["already exists"]);
    let edit = |file: &str, from: &str, to: &str| {
        let path = node.home.path().join("filter").join(file);
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
    };
    edit("src/lib.rs", "\"yes\")?", "selvedge_sdk::secret(\"key\").expect(\"no key\"))?");
    let failed = run(&["plugin", "test", "filter"]).await;
    let said = [
        "FAILED  a request is marked",
        "filter/tests.toml:7:1",
        "the status is 500, not 200",
        "no key",
        "filter/src/lib.rs:15",
    ];
    assert!(said.iter().all(|words| failed.stdout.contains(words)), "{failed:?}");
    failed.fails(&["1 of 2 tests failed"]);

    edit("site.toml", "config =", "secrets = { key = 'not-in-ci.key' }\nconfig =");
    run(&["plugin", "test", "filter"]).await.fails(&["the secret `key` has no file"]);
    edit("tests.toml", "[[fixtures]]", "[secrets]\nkey = 'yes'\n[[fixtures]]");
    run(&["plugin", "test", "filter"]).await.ok();
    edit("tests.toml", "url = \"/*\"", "url = \"/other\"");
    assert!(run(&["plugin", "test", "filter"]).await.stdout.contains("no fixture answers filter.localhost/page"));
    edit("tests.toml", "sent_headers", "sent_header");
    run(&["plugin", "test", "filter"]).await.fails(&["tests.toml:", "did you mean `sent_headers`"]);
}

#[tokio::test]
async fn a_missing_toolchain_is_named_with_the_command_that_installs_it() {
    let folder = TempDir::new().unwrap();
    let run = async |arguments: &[&str]| {
        Output::of(selvedge(arguments).env("PATH", folder.path()).current_dir(&folder)).await
    };
    for (language, install) in [
        ("rust", "rustup"),
        ("js", "npm install --global @bytecodealliance/jco"),
        ("python", "pip install componentize-py"),
    ] {
        run(&["plugin", "new", language, "--lang", language]).await.ok();
        run(&["plugin", "build", language]).await.fails_in_a_sentence(&["is not installed", install]);
    }
    run(&["deploy", "js/site.toml"]).await.fails(&["has not been built: run `selvedge plugin build js`"]);
    run(&["plugin", "build"]).await.fails_in_a_sentence(&["has no Cargo.toml"]);
}

#[tokio::test]
async fn dev_rebuilds_on_save_keeps_serving_through_a_mistake_and_shows_the_line_of_a_trap() {
    let mut node = Node::plan(&["dev", "--no-demo", "--site", "watched/site.toml"]);
    for arguments in [&["plugin", "new", "watched", "--kind", "handler"][..], &["plugin", "build", "watched"]] {
        Output::within(SLOW, with_toolchains(selvedge(arguments).current_dir(&node.home))).await.ok();
    }
    let mut environment = Command::new("unused");
    let variables = with_toolchains(&mut environment).as_std().get_envs();
    node.environment =
        variables.filter_map(|(name, value)| Some((name.to_str()?.into(), value?.to_str()?.into()))).collect();
    node.spawn();
    let shows = async |words: &str| crate::lab::within(SLOW, words, async || node.log().contains(words)).await;
    let says = async |text: &str| {
        eventually(text, async || node.get("/a").host("watched.localhost").await.text() == text).await
    };
    let edit = |file: &str, from: &str, to: &str| {
        let path = node.home.path().join("watched").join(file);
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
    };
    shows("curl ").await;
    edit("site.toml", "Hello", "Welcome");
    says("Welcome from /a\n").await;
    edit("src/lib.rs", "request.into_body(),", "mistake,");
    shows("could not build").await;
    says("Welcome from /a\n").await;
    edit("src/lib.rs", "mistake,", "panic!(\"on purpose\"),");
    shows("Deployed version 3").await;
    assert_eq!(node.get("/echo").host("watched.localhost").await.status, 500);
    shows("on purpose").await;
    shows("watched/src/lib.rs:12").await;
}

#[tokio::test]
async fn the_ready_made_plugins_pass_their_own_tests() {
    let copy = TempDir::new().unwrap();
    let names = ["compose", "experiment", "html", "image", "jwt", "merge", "showcase"];
    Output::of(Command::new("cp").arg("-r").args(names).arg(copy.path()).current_dir(repository().join("plugins")))
        .await
        .ok();
    for name in &names[..6] {
        std::fs::copy(plugin(name), copy.path().join(format!("{name}/{name}.wasm"))).unwrap();
    }
    for name in names {
        let said =
            Output::within(SLOW, selvedge(&["plugin", "test", "--no-build", name]).current_dir(&copy)).await.ok();
        assert!(said.ends_with("tests passed."), "{said}");
    }
}
