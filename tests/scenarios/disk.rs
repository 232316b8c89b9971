//! The disk behind memory.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use rustix::process::Signal;

use crate::lab::{FRESH, Lab, Node, Origin, Reply, content, eventually, site};

const SMALL: [&str; 4] = ["--cache-mb", "2", "--disk-mb", "64"];

fn cache_files(node: &Node) -> impl Iterator<Item = PathBuf> {
    let list = |folder: PathBuf| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    list(node.dir().join("cache")).flat_map(list)
}

/// Which file has these bytes and where, once one has.
async fn written(node: &Node, bytes: &[u8]) -> (PathBuf, u64) {
    let mut found = None;
    eventually("it reaches the disk", async || {
        found = cache_files(node).find_map(|path| {
            let mut start = vec![0; 64 << 10];
            File::open(&path).unwrap().read_exact_at(&mut start, 0).ok()?;
            Some((path, start.windows(bytes.len()).position(|there| there == bytes)? as u64))
        });
        found.is_some()
    })
    .await;
    found.unwrap()
}

async fn stop(node: &mut Node) {
    node.signal(Signal::TERM);
    node.exit().await;
}

#[tokio::test]
async fn a_node_is_warm_after_a_kill_and_keeps_purges_and_writes_that_came_before() {
    let mut lab = Lab::with(&SMALL, "").await;
    lab.origin.answer(|seen| {
        Reply::ok(
            format!("copy {} of {}", seen.number, seen.header("x-team")),
            &[FRESH, "Vary: x-team", "Cache-Tag: all"],
        )
    });
    for (target, team) in [("/kept", "a"), ("/kept", "b"), ("/purged", ""), ("/written", "")] {
        lab.get(target).header("x-team", team).await;
    }
    lab.purge(&["--url", "/purged"]).await;
    lab.get("/written").method("POST").await;
    // Records reach the disk in order, and one batch ends before the next begins.
    for marker in ["/first", "/second"] {
        written(&lab.node, &lab.get(marker).await.body).await;
    }
    lab.node.restart().await;
    let again = async |target, team| lab.get(target).header("x-team", team).await;
    assert_eq!([again("/kept", "a").await.text(), again("/kept", "b").await.text()], ["copy 1 of a", "copy 2 of b"]);
    for target in ["/purged", "/written"] {
        assert_eq!(again(target, "").await.cache_status(), "fwd=uri-miss; stored", "{target}");
    }
    lab.purge(&["--tag", "all"]).await;
    assert_ne!(again("/kept", "a").await.text(), "copy 1 of a");
}

#[tokio::test]
async fn what_memory_cannot_hold_is_a_hit_from_disk_which_stays_within_its_size() {
    let lab = Lab::with(&SMALL, "").await;
    lab.origin.answer(|seen| Reply::ok(content(400_000, seen.target[1..].parse().unwrap()), &[FRESH]));
    let fetch = async |numbers: std::ops::Range<u8>| {
        for number in numbers {
            assert!(lab.get(&format!("/{number}")).await.body == content(400_000, number));
        }
    };
    fetch(0..25).await;
    fetch(0..25).await;
    assert_eq!(lab.origin.count(), 25);
    fetch(25..220).await;
    assert!(cache_files(&lab.node).map(|file| file.metadata().unwrap().blocks() * 512).sum::<u64>() <= 65 << 20);
}

#[tokio::test]
async fn a_corrupt_record_or_file_is_a_miss() {
    let mut lab = Lab::with(&SMALL, "").await;
    lab.origin.answer(|seen| Reply::ok(format!("the content of {}, copy {}", seen.target, seen.number), &[FRESH]));
    let (_, hurt) = (lab.get("/whole").await, lab.get("/hurt").await);
    let (file, at) = written(&lab.node, &hurt.body).await;
    stop(&mut lab.node).await;
    File::options().write(true).open(file).unwrap().write_all_at(b"X", at).unwrap();
    lab.node.start().await;
    assert_eq!(
        [lab.text("/whole").await, lab.text("/hurt").await],
        ["the content of /whole, copy 1", "the content of /hurt, copy 3"]
    );

    stop(&mut lab.node).await;
    let noise = content(4 << 20, 0);
    for file in cache_files(&lab.node) {
        std::fs::write(&file, &noise[..file.metadata().unwrap().len() as usize]).unwrap();
    }
    lab.node.start().await;
    assert_eq!([lab.text("/whole").await, lab.text("/whole").await], ["the content of /whole, copy 4"; 2]);
}

#[tokio::test]
async fn a_full_disk_leaves_a_cache_in_memory_and_room_for_purges() {
    let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    let mut edge = Node::plan_serve("edge", &["--name", "west", "--join", &control.token("edge").await]);
    let mount =
        format!("mkdir -p {0} && mount -t tmpfs -o size=80m none {0} && exec \"$0\" \"$@\"", edge.dir().display());
    edge.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", &mount].map(str::to_owned).into();
    let edge = control.admit(edge, "west").await;
    control.deploy(site(&origin, "")).await.ok();
    origin.answer(|_| Reply::ok(content(900_000, 1), &[FRESH]));
    for number in (0..110).chain(100..110) {
        assert_eq!(edge.get(&format!("/{number}")).await.body.len(), 900_000);
    }
    assert!(origin.count() == 110 && edge.log().contains("disk is full"), "{}", origin.count());
    control.purge(&["--all", "--strict"]).await.ok();
}

#[tokio::test]
async fn one_site_cannot_push_all_of_anothers_objects_out() {
    let (mut lab, flood) = (Lab::with(&SMALL, "").await, Origin::start().await);
    lab.node.deploy(site(&flood, "").replace("'lab'", "'flood'").replace("www.", "flood.")).await.ok();
    flood.answer(|_| Reply::ok(content(1_000_000, 1), &[FRESH]));
    let all = async |lab: &Lab| {
        futures_util::future::join_all((0..20).map(async |number| lab.text(&format!("/{number}")).await)).await
    };
    let before = all(&lab).await;
    for number in 0..200 {
        lab.get(&format!("/{number}")).host("flood.example.test").await;
    }
    stop(&mut lab.node).await;
    lab.node.start().await;
    assert_eq!(all(&lab).await, before);
    assert_eq!(
        lab.get("/0").host("flood.example.test").await.cache_status(),
        "fwd=uri-miss; stored",
        "the ring has not been round"
    );
}
