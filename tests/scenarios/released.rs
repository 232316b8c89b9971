//! A node's folder as a release has left it. Its keys were made for this test alone.

use tokio::process::Command;

use crate::lab::{Node, Output, eventually, repository, short};

#[tokio::test]
async fn a_folder_in_format_2_opens_whole() {
    let node = Node::plan_serve("control,dns,edge,store", &[]);
    let archive = repository().join("tests/released/folder-2.tar.gz");
    Output::of(Command::new("tar").arg("-xzf").arg(archive).current_dir(&node.home)).await.ok();
    let node = node.started().await;
    eventually("the bucket is served", async || node.get("/").await.text() == "home").await;
    assert_eq!(node.get("/").await.header("x-plugin"), "none");
    let sealed_key = "Bearer 0123456789abcdef0123456789abcdef";
    assert_eq!(node.get("/new").method("PUT").header("authorization", sealed_key).body("x").await.status, 204);
    assert_eq!(short(node.address, "ns.zone.test A").await, ["192.0.2.1"]);
    assert!(!short(node.address, "zone.test DNSKEY").await.is_empty());
    for (line, expected) in [
        ("table export people", "London calling"),
        ("search places london", "ada"),
        ("tenant list", "acme"),
        ("usage --month 2027-01", "lab"),
    ] {
        eventually(line, async || node.operate(line).await.stdout.contains(expected)).await;
    }
}
