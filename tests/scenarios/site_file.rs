//! Site files with mistakes, and as editors really save them.

use crate::lab::{HOST, Lab, Output, plugin, repository, selvedge, site};

const GOOD: &str = r#"name = "lab"
hosts = ["www.example.test"]

[origins.main]
servers = ["https://origin.example.test"]

[[routes]]
path = "/*"
origin = "main"
"#;

#[tokio::test]
async fn a_mistake_gets_its_line_column_and_a_suggestion_and_changes_nothing() {
    let lab = Lab::new().await;
    let (handler, filter) = (plugin("test-handler"), plugin("stamp"));
    let with_plugin =
        |route: &str, wasm: &std::path::Path| format!("{route}\n[plugins.p]\nwasm = '{}'", wasm.display());
    let cases: &[(&str, &str, &[&str])] = &[
        ("hosts =", "hots =", &[":2:1:", "unknown key `hots`", "did you mean `hosts`?"]),
        ("servers", "Server", &[":5:1:", "did you mean `servers`?"]),
        ("path =", "zzz = 1\npath =", &[":8:1:", "the keys here are path, origin"]),
        ("origin = \"main\"", "origin = \"mian\"", &[":9:10:", "did you mean `main`?"]),
        ("origin = \"main\"", "", &[":8:8:", "nothing answers this route"]),
        ("origin = \"main\"", "origin = 'main'\nplugins = ['gone']", &[":10:12:", "add a table [plugins.gone]"]),
        (
            "origin = \"main\"",
            "origin = 'main'\n[[rules]]\ncache.share = ['privat']",
            &[":11:16:", "did you mean `private`?"],
        ),
        ("path = \"/*\"", "", &[":7:1:", "the key `path` is missing"]),
        ("\"/*\"", "\"api/*\"", &[":8:8:", "write \"/api/*\""]),
        ("\"lab\"", "lab", &[":1:8:", "quoted"]),
        ("\"lab\"", "\"my site\"", &[":1:8:", "not a valid name"]),
        ("[\"www.example.test\"]", "\"www.example.test\"", &[":2:9:", "a list in square brackets"]),
        ("\"www.example.test\"", "'a.test', 'https://b.test'", &[":2:20:", "leave out the scheme"]),
        ("\"www.example.test\"", "'a.test', 'A.test.'", &[":2:20:", "listed twice"]),
        ("https://origin", "origin", &[":5:12:", "start it with http://"]),
        ("origin.example.test", "origin.example.test/base", &[":5:12:", "only the scheme, host and port"]),
        ("[[routes]]", "[origins.Main]\nservers = []\n[[routes]]", &["defined twice"]),
        (
            "origin = \"main\"",
            "handler = 'p'\n[plugins.p]\nwasm = 'gone.wasm'",
            &[":11:8:", "cannot read", "gone.wasm"],
        ),
        (
            "origin = \"main\"",
            &with_plugin("handler = 'p'", &repository().join("Cargo.toml")),
            &[":11:8:", "`p`", "not WebAssembly"],
        ),
        ("origin = \"main\"", &with_plugin("handler = 'p'", &filter), &[":9:11:", "not a handler", "under `plugins`"]),
        ("origin = \"main\"", &with_plugin("origin = 'main'\nplugins = ['p']", &handler), &[":10:12:", "not a filter"]),
        (
            "origin = \"main\"",
            &(with_plugin("handler = 'p'", &handler) + "\ncpu_ms = 0"),
            &[":12:10:", "from 1 to 60000"],
        ),
    ];
    for &(right, wrong, words) in cases {
        lab.node.deploy(GOOD.replacen(right, wrong, 1)).await.fails(words);
    }
    assert_eq!(lab.node.run(&["site", "list"]).await.ok().lines().last().unwrap(), format!("lab   1        {HOST}"));
}

#[tokio::test]
async fn line_ends_a_byte_order_mark_and_letter_case_make_no_difference() {
    let lab = Lab::new().await;
    let shouted =
        site(&lab.origin, "").replace(HOST, "WWW.Example.TEST.").replace("'main'", "'Main'").replace("http:", "HTTP:");
    lab.node.deploy(format!("\u{feff}{}\r\n\r\n", shouted.replace('\n', " \t\r\n"))).await.ok();
    assert_eq!(lab.text("/a").await, "v1");
    lab.node
        .deploy(format!("\u{feff}{}", GOOD.replace("name", "nme").replace('\n', "\r\n")))
        .await
        .fails(&[":1:1:", "`name`"]);
    let utf16: Vec<u8> = GOOD.encode_utf16().flat_map(u16::to_le_bytes).collect();
    lab.node.deploy(utf16).await.fails_in_a_sentence(&["not UTF-8"]);
}

#[tokio::test]
async fn a_file_is_checked_before_a_control_plane_is_needed_and_its_text_stays_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\"\\u001b[2J\" = 1").unwrap();
    let said = Output::of(&mut selvedge(&["deploy", file.path().to_str().unwrap()])).await.fails(&["unknown key"]);
    assert!(!said.contains('\x1b'), "{said:?}");
}

#[tokio::test]
async fn a_plugins_path_is_relative_to_the_site_file() {
    let (lab, folder) = (Lab::new().await, tempfile::TempDir::new().unwrap());
    std::fs::copy(plugin("stamp"), folder.path().join("my stamp.wasm")).unwrap();
    let file = folder.path().join("site.toml");
    std::fs::write(&file, site(&lab.origin, "plugins = ['p']\n[plugins.p]\nwasm = 'my stamp.wasm'")).unwrap();
    lab.node.run(&["deploy", file.to_str().unwrap()]).await.ok();
    assert_eq!(lab.get("/a").await.header("x-plugin"), "none");
}
