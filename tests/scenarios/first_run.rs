//! What a newcomer does: start `dev`, and paste the lines that it prints.

use tokio::process::Command;

use crate::lab::{Node, Output, eventually};

async fn paste(node: &Node, word: &str) -> String {
    let log = node.log();
    let line = |word: &str| log.lines().find(|line| line.starts_with("  ") && line.contains(word)).unwrap();
    let script = format!("{}\n{}", line("admin.env"), line(word));
    Output::of(Command::new("sh").args(["-c", &script]).env_clear().env("PATH", std::env::var("PATH").unwrap()))
        .await
        .ok()
}

#[tokio::test]
async fn the_printed_lines_resolve_fetch_purge_and_deploy() {
    let mut node = Node::plan(&["dev"]).started().await;
    eventually("the lines are printed", async || node.log().contains(" deploy ")).await;
    assert_eq!(paste(&node, "dig ").await, node.address.to_string());

    let (first, second) = (paste(&node, "curl ").await, paste(&node, "curl ").await);
    assert!(
        first.starts_with("HTTP/2 200") && first.contains("x-plugin: seen") && first.contains("fwd=uri-miss"),
        "{first}"
    );
    assert!(second.contains("x-plugin: seen") && second.contains("; hit") && second.contains("copy 1"), "{second}");

    paste(&node, " purge ").await;
    assert!(paste(&node, "curl ").await.contains("copy 2"));

    let file = node.dir().join("demo/site.toml");
    let edited = std::fs::read_to_string(&file).unwrap().replace(r#"plugins = ["stamp"]"#, "");
    std::fs::write(&file, &edited).unwrap();
    paste(&node, " deploy ").await;
    let after = paste(&node, "curl ").await;
    assert!(!after.contains("x-plugin") && after.contains("copy 2"), "{after}");

    let visit = async |target| node.get(target).host("demo.localhost").await;
    let (original, small) = (visit("/weave.png").await, visit("/weave.png?w=160").await);
    assert_eq!([&original.body[16..20], &small.body[16..20]], [1280_u32.to_be_bytes(), 160_u32.to_be_bytes()]);
    assert!(visit("/search?q=caches").await.text().contains("<a href=\"/guide/caching.html\">Caching</a>"));
    std::fs::write(node.dir().join("demo/public/index.html"), "<title>Zebra</title>stripes").unwrap();
    paste(&node, " sync ").await;
    eventually("it changes", async || visit("/").await.text().contains("Zebra")).await;
    eventually("it is found", async || visit("/search?q=stripe").await.text().contains("<a href=\"/\">Zebra")).await;

    node.restart().await;
    assert_eq!(std::fs::read_to_string(&file).unwrap(), edited, "a restart keeps the edits");
}

#[tokio::test]
async fn dev_without_the_demo_has_no_site_and_a_plain_api() {
    let node = Node::plan(&["dev", "--no-demo"]).started().await;
    assert_eq!(node.admin()["SELVEDGE_URL"], format!("http://{}:8090", node.address));
    assert_eq!(node.run(&["site", "list"]).await.ok(), "SITE  VERSION  HOSTS");
}
