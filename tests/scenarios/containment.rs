//! What a stranger's plugin can take of a node, and what its author is told.

use http_body_util::BodyExt;

use crate::lab::{Lab, Node, Output, Reply, eventually, plugin, repository, sampler, site, site_with};

#[tokio::test]
async fn settings_and_secrets_reach_the_plugin_and_secrets_go_nowhere_else() {
    let lab = Lab::new().await;
    lab.node.write("key.txt", "\u{feff}open-sesame\r\n");
    let settings = "secrets = { key = 'key.txt' }\nconfig = { ratio = 1.10, list = [1, 'a'], table = { b = true } }";
    lab.deploy_sampler(settings).await.ok();
    assert_eq!(lab.text("/h?do=secret").await, "Some(\"open-sesame\") None");
    for (key, text) in [("ratio", "1.10"), ("list", "[1,\"a\"]"), ("table", "{\"b\":true}")] {
        assert_eq!(lab.text(&format!("/h?do=config&key={key}")).await, text);
    }
    let log = lab.plugin_log().await;
    assert!(log.contains(" control p warning: the key is ***********\n    and a second line \u{fffd}[31m"), "{log}");
    let story = lab.node.run(&["explain", "http://www.example.test/h?do=secret"]).await.ok();
    assert!(story.contains("logs: the key is"), "{story}");
    let state = String::from_utf8_lossy(&std::fs::read(lab.node.dir().join("control.redb")).unwrap()).into_owned();
    assert!([story, state, lab.node.log()].iter().all(|text| !text.contains("open-sesame")));
}

#[tokio::test]
async fn log_volume_is_bounded_and_what_is_dropped_is_counted() {
    let lab = Lab::with_sampler(&[], "log_kb = 1\nreuse = true").await;
    for _ in 0..3 {
        assert_eq!(lab.text("/h?do=flood").await, "done");
    }
    assert_eq!(
        (lab.plugin_log().await.lines().count(), lab.counted("p", "selvedge.dropped-log-lines").await),
        (21, 2979)
    );
    assert_eq!(lab.get("/h?do=panic").await.status, 500);
    let log = lab.plugin_log().await;
    assert!(log.contains("panicked at fixtures/sampler/src/lib.rs") && log.contains("as asked"), "{log}");
    assert_eq!([lab.counted("p", "calls").await, lab.counted("p", "selvedge.failures").await], [4, 1]);
}

#[tokio::test]
async fn the_operators_ceilings_refuse_a_deploy_and_lower_the_defaults() {
    let lab =
        Lab::with_sampler(&["--plugin-limit", "timeout_ms=500,memory_mb=16", "--plugin-limit", "wasm_mb=1"], "").await;
    assert!(
        lab.text("/h?do=sleep").await.contains("out of time")
            && lab.text("/h?do=hoard").await.contains("out of memory")
    );
    lab.deploy_sampler("memory_mb = 17")
        .await
        .fails(&["the operator allows a memory_mb of up to 16", "memory_mb = 17"]);
    lab.node.write("large.wasm", vec![0; (1 << 20) + 1]);
    lab.node
        .deploy(site(&lab.origin, "[plugins.large]\nwasm = 'large.wasm'"))
        .await
        .fails(&["plugin `large`", "at most 1048576 bytes"]);
    for (setting, said) in [("cpu=5", "did you mean `cpu_ms`"), ("memory_mb=2000", "from 1 to 1024")] {
        Output::of(&mut Node::plan_serve("control", &["--plugin-limit", setting]).command())
            .await
            .fails_in_a_sentence(&[said]);
    }
}

#[tokio::test]
async fn a_client_that_leaves_frees_its_instance() {
    // A site has half of its tenant's instances, which here is one.
    let lab = Lab::with_sampler(&["--plugin-limit", "tenant_instances=2"], "timeout_ms = 600000\ncpu_ms = 60000").await;
    let _never = lab.origin.gated(|_, gate| Reply::chunked(&[crate::lab::FRESH]).chunk("half").wait(gate));
    let is_free = async || lab.get("/h").method("POST").await.status == 200;
    let targets =
        ["/h?do=sleep", "/h?do=trickle&max-age=600", "/h?do=trickle", "/t", "/g?quality=1&deadline=500000&get=/a"];
    for (target, h2) in targets.into_iter().flat_map(|target| [(target, false), (target, true)]) {
        let visit = || lab.get(target).h2(h2).open();
        let mut client = tokio::spawn(async { None });
        eventually("it takes the instance", async || {
            if client.is_finished() {
                let opening = visit();
                client = tokio::spawn(async move { opening.await.ok()?.collect().await.ok() });
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            !is_free().await
        })
        .await;
        client.abort();
        eventually(target, is_free).await;
    }
}

#[tokio::test]
async fn a_tenants_instances_share_one_allowance_of_memory() {
    let lab = Lab::with_sampler(&["--plugin-limit", "tenant_memory_mb=64"], "cpu_ms = 30000").await;
    let gate = lab.origin.gated(|_, gate| Reply::ok("", &[]).after(gate));
    let first = lab.get("/h?do=hoard&get=http://main/a").later();
    lab.origin.has_seen(1).await;
    assert_eq!([lab.get("/h?do=hoard").await.status, lab.get("/h").await.status], [503, 200]);
    gate.open();
    assert_eq!([first.await.unwrap().status, lab.get("/h?do=hoard").await.status], [200, 200]);
}

#[tokio::test]
async fn compiled_code_is_kept_for_a_restart_and_made_again_if_it_is_damaged() {
    let mut lab = Lab::with_sampler(&[], "").await;
    let compiled = std::fs::read_dir(lab.node.dir().join("compiled")).unwrap().next().unwrap().unwrap().path();
    let inode = || std::os::unix::fs::MetadataExt::ino(&compiled.metadata().unwrap());
    let (first, mut bytes) = (inode(), std::fs::read(&compiled).unwrap());
    lab.node.restart().await;
    assert_eq!((lab.get("/h").await.status, inode()), (200, first));
    lab.node.kill().await;
    bytes[8192] ^= 0xff;
    std::fs::write(&compiled, &bytes).unwrap();
    lab.node.start().await;
    assert!(lab.get("/h").await.status == 200 && std::fs::read(&compiled).unwrap() != bytes);
}

#[tokio::test]
async fn a_missing_import_or_a_wrong_export_is_refused_by_name() {
    let lab = Lab::new().await;
    let original = std::fs::read(plugin("stamp")).unwrap();
    let edited = |from: &str, to: &str| {
        let mut bytes = original.clone();
        while let Some(at) = bytes.windows(from.len()).position(|there| there == from.as_bytes()) {
            bytes[at..at + to.len()].copy_from_slice(to.as_bytes());
        }
        bytes
    };
    let cases = [
        (edited("plugin/log@", "plugin/fog@"), "plugins = ['p']", "selvedge:plugin/fog@0.1.1"),
        (
            edited("response-filter@0.1", "response-filter@0.7"),
            "plugins = ['p']",
            "it exports selvedge:plugin/response-filter@0.7.1",
        ),
        (edited("on-response", "on-resp0nse"), "plugins = ['p']", "it has no function `on-response`"),
        (original.clone(), "[[routes]]\npath = '/a'\naggregator = 'p'", "it is a filter: list it under `plugins`"),
    ];
    for (bytes, usage, said) in cases {
        lab.node.write("p.wasm", bytes);
        let routes = format!("[[routes]]\npath = '/'\norigin = 'main'\n{usage}\n[plugins.p]\nwasm = 'p.wasm'");
        lab.node.deploy(site_with(&lab.origin, &routes)).await.fails(&["plugin `p`", said]);
    }
    lab.deploy_sampler("types = 'html'").await.fails(&["like text/html"]);
    lab.node
        .deploy(site(&lab.origin, "[plugins.p]\nwasm = 'p.wasm'\nquery = 'w'"))
        .await
        .fails(&["`query` is for a transform"]);
}

#[tokio::test]
async fn a_filter_that_was_built_for_the_first_version_of_the_interface_still_runs() {
    let wasm = repository().join("tests/released/filter-0.1.0.wasm");
    let lab = Lab::with(&[], &format!("plugins = ['old']\n[plugins.old]\nwasm = '{}'", wasm.display())).await;
    assert_eq!(lab.get("/").header("user-agent", "a").await.header("x-plugin"), "seen");
}

#[tokio::test]
async fn a_new_version_drops_no_request() {
    let lab = Lab::new().await;
    let gate = lab.origin.gated(|seen, gate| match seen.target.as_str() {
        "/slow" => Reply::chunked(&[]).chunk("early").wait(gate).chunk("late").chunk(""),
        _ => Reply::ok("page", &[]),
    });
    let version = |label: usize| {
        format!("plugins = ['p']\n{}", sampler("p", &format!("reuse = true\nconfig = {{ label = {label} }}")))
    };
    lab.deploy(&version(0)).await;
    let (slow, done) = (lab.get("/slow").open().await.unwrap(), std::cell::Cell::new(false));
    let deploying = async {
        for label in 1..=5 {
            lab.deploy(&version(label)).await;
        }
        done.set(true);
    };
    let visiting = async {
        while !done.get() {
            assert!(lab.text("/").await.ends_with("(page)"));
        }
    };
    tokio::join!(deploying, visiting);
    gate.open();
    assert_eq!(
        [crate::lab::Answer::read(slow).await.unwrap().text(), lab.text("/").await],
        ["0(earlylate)", "5(page)"]
    );
}
