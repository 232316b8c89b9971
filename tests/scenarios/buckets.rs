//! Objects, `sync`, and sites that are served from a bucket.

use futures_util::future::join_all;
use object_store::ObjectStoreExt;
use selvedge_model::Digest;
use serde_json::json;

use crate::lab::{Backing, Depot, content, eventually};

crate::on_both!(
    a_synced_site_is_served_and_switches_at_once,
    objects_have_ranges_conditions_and_checksums,
    records_of_many_writers_are_appended_whole,
    snapshots_copy_nothing_and_what_nothing_needs_is_collected
);

const ROUTE: &str = "[[routes]]\npath = '/*'\nbucket = 'site'";

async fn a_synced_site_is_served_and_switches_at_once(backing: Backing) {
    let (depot, film) = (Depot::new(backing, 1).await, content(9 << 20, 1));
    let shield = depot.node.join("shield", "shield", "core").await;
    let mut files =
        vec![("index.html", &b"home"[..]), ("docs/index.html", b"docs"), ("é +%.css", b"a{}"), ("empty", b"")];
    files.extend([("film.mp4", &*film), (".env", b"secret"), (".well-known/a.txt", b"known"), ("old.txt", b"old")]);
    depot.publish(&files);
    let said = depot.run("sync public site").await;
    assert!(said.contains("Wrote 7 files") && said.contains("public/.env"), "{said}");
    depot.deploy(ROUTE).await.ok();
    let get = async |target| depot.node.get(target).await;
    let cases = [
        ("/", 200, "home", "text/html; charset=utf-8"),
        ("/docs/?a=1", 200, "docs", "text/html; charset=utf-8"),
        ("/%C3%A9%20+%25.css", 200, "a{}", "text/css; charset=utf-8"),
        ("/empty", 200, "", "application/octet-stream"),
        ("/.well-known/a.txt", 200, "known", "text/plain; charset=utf-8"),
        ("/.env", 404, "There is no such page.\n", "text/plain; charset=utf-8"),
        ("/new.txt", 404, "There is no such page.\n", "text/plain; charset=utf-8"),
        ("/old.txt", 200, "old", "text/plain; charset=utf-8"),
    ];
    for (target, status, text, kind) in cases {
        let (answer, again) = (get(target).await, get(target).await);
        assert_eq!((answer.status, &*answer.text(), &*answer.header("content-type")), (status, text, kind), "{target}");
        assert!(again.cache_status().ends_with("hit") && !again.headers.contains_key("surrogate-key"), "{target}");
    }
    assert_eq!(get("/docs?a=1").await.header("location"), "./docs/?a=1");
    assert_eq!(depot.node.get("/").method("POST").await.status, 405);
    assert_eq!(depot.node.get("/").header("if-none-match", &get("/").await.header("etag")).await.status, 304);
    let part = depot.node.get("/film.mp4").header("range", "bytes=4194000-4195000").await;
    assert!(part.status == 206 && part.body == film[4_194_000..=4_195_000] && get("/film.mp4").await.body == film);

    files.truncate(5);
    files[0].1 = b"new home";
    files.extend([("new.txt", &b"new"[..]), ("404.html", b"lost"), ("copy.mp4", &film)]);
    depot.publish(&files);
    assert!(depot.run("sync public site --dry-run").await.contains("- old.txt"));
    assert_eq!(depot.json("sync public site").await["sent_bytes"], 15, "the copy's chunks are there already");
    eventually("it changes", async || get("/").await.text() == "new home").await;
    assert_eq!(
        [get("/new.txt").await.text(), get("/old.txt").await.text(), get("/.env").await.text()],
        ["new", "lost", "lost"]
    );
    assert!(get("/docs/?a=1").await.cache_status().ends_with("hit"), "what has not changed stays cached");
    drop(shield);

    let single = "[[routes]]\npath = '/*'\nbucket = { name = 'site', prefix = 'docs/', fallback = 'index.html' }";
    depot.deploy(single).await.ok();
    assert_eq!([get("/any/view").await.text(), get("/").await.text()], ["docs", "docs"]);
    assert_eq!([get("/missing.js").await.status, get("/%2e%2e/new.txt").await.status], [404, 404]);
    let blob = depot.backing.files("/blobs/").await.remove(0).to_string();
    depot.run("bucket delete site").await;
    assert_eq!(get("/").await.status, 404);
    let folder = blob.split_once("blobs/").unwrap().0;
    eventually("it is erased", async || depot.backing.files(folder).await.is_empty()).await;
}

async fn objects_have_ranges_conditions_and_checksums(backing: Backing) {
    let (depot, large) = (Depot::new(backing, 1).await, content(10 << 20, 2));
    let (api, path) = (&depot.api, "/v1/buckets/b/objects/a/large.bin");
    depot.run("bucket create b").await;
    let (status, stored) = api.with_header("if-none-match", "*").call("put", path, large.clone()).await;
    assert_eq!((status, &stored["last"]["size"]), (200, &json!(10 << 20)));
    let read = async |range| api.with_header("range", range).send("get", path, "").await;
    for (range, bytes) in
        [("bytes=0-", 0..10 << 20), ("bytes=65535-4194304", 65_535..4_194_305), ("bytes=-7", (10 << 20) - 7..10 << 20)]
    {
        assert!(read(range).await.bytes().await.unwrap() == large[bytes], "{range}");
    }
    assert_eq!(read("bytes=99999999-").await.status(), 416);
    assert_eq!(api.with_header("if-none-match", "*").call("put", path, "other").await.0, 412);
    assert_eq!(api.with_header("if-match", &Digest::of("").to_string()).call("delete", path, "").await.0, 412);

    // An upload that was cut off after its first chunk goes on from there.
    let film = content(6 << 20, 3);
    let first = format!("/v1/buckets/b/chunks/{}", Digest::of(&film[..4 << 20]));
    assert_eq!(
        [api.call("put", &first, "other").await.0, api.call("put", &first, film.slice(..4 << 20)).await.0],
        [422, 200]
    );
    depot.publish(&[("film", &film)]);
    assert_eq!(depot.json("sync public b --to films").await["sent_bytes"], 2 << 20);
    let half = json!({"objects": [{"name": "a/large.bin"}, {"name": "x", "chunks": [Digest::of("missing")]}]});
    assert_eq!(api.call("post", "/v1/buckets/b/changes", half.to_string()).await.0, 409);
    let first_page = api.send("get", "/v1/buckets/b/objects?limit=1", "").await;
    assert!(first_page.headers()["link"].to_str().unwrap().contains("after=a%2Flarge.bin"));
    assert_eq!(depot.json("object list b films/").await[0]["name"], "films/film");

    let blob = depot.backing.files(&Digest::of(&large[4 << 20..8 << 20]).to_string()).await.remove(0);
    let mut damaged = large[4 << 20..8 << 20].to_vec();
    damaged[100_000] ^= 1;
    depot.backing.objects.put(&blob, damaged.into()).await.unwrap();
    assert_eq!(
        [read("bytes=4194304-4194400").await.status(), read("bytes=4294300-4294310").await.status()],
        [206, 502]
    );
    depot.node.operate("object get b a/large.bin").await.fails(&["not whole"]);
}

async fn records_of_many_writers_are_appended_whole(backing: Backing) {
    let depot = Depot::new(backing, 1).await;
    depot.run("bucket create logs").await;
    depot.node.write("first", "start\n");
    depot.run("object put logs a.log first").await;
    let write = async |writer: usize| {
        let (api, record) = (
            depot.api.with_header("idempotency-key", &writer.to_string()),
            format!("{}\n", writer.to_string().repeat(500)),
        );
        let send = || api.call("post", "/v1/buckets/logs/objects/a.log", record.clone());
        let (first, repeated) = tokio::join!(send(), send());
        assert_eq!(first, repeated);
        (first.1["offset"].as_u64().unwrap() as usize, record)
    };
    let records = join_all((0..100).map(write)).await;
    let whole = depot.api.send("get", "/v1/buckets/logs/objects/a.log", "").await.text().await.unwrap();
    assert_eq!(whole.lines().count(), 101);
    assert!(records.iter().all(|(offset, record)| whole[*offset..].starts_with(record)));
}

async fn snapshots_copy_nothing_and_what_nothing_needs_is_collected(backing: Backing) {
    let depot = Depot::new(backing, 1).await;
    let blobs = async || depot.backing.files("/blobs/").await.len();
    depot.publish(&[("index.html", b"one"), ("same", b"same"), ("twin", b"same")]);
    depot.run("sync public site").await;
    depot.run("settings set storage_grace_seconds=1").await;
    depot.run("object append site log first").await;
    depot.run("snapshot create site v1").await;
    assert_eq!(blobs().await, 2);
    depot.run("object append site log second").await;
    for text in ["two", "three"] {
        depot.publish(&[("index.html", text.as_bytes()), ("same", b"same")]);
        depot.run("sync public site --keep").await;
    }
    depot.run("object delete site twin").await;
    eventually("the second version goes", async || blobs().await == 3).await;
    assert_eq!(
        [depot.run("object get site log --snapshot v1").await, depot.run("object get site log").await],
        ["first", "first\nsecond"]
    );
    depot.deploy("[[routes]]\npath = '/*'\nbucket = { name = 'site', snapshot = 'v1' }").await.ok();
    assert_eq!([depot.node.get("/").await.text(), depot.node.get("/twin").await.text()], ["one", "same"]);

    depot.run("snapshot delete site v1").await;
    eventually("the first goes", async || blobs().await == 2 && depot.node.get("/").await.status == 404).await;
    assert_eq!(depot.run("object get site same").await, "same");
    let names_and_content = "index.htmlthreesamesamelogfirst\nsecond\n".len();
    assert_eq!(
        depot.json("bucket show site").await["parts"][0]["usage"],
        json!({"count": 3, "bytes": names_and_content})
    );
}

#[tokio::test]
async fn sync_refuses_what_would_lose_or_leak_files() {
    let depot = Depot::new(Backing::folder(), 1).await;
    depot.publish(&[("a", b"a")]);
    depot.run("sync public site").await;
    std::os::unix::fs::symlink(depot.node.dir().join("admin.env"), depot.node.home.path().join("public/link")).unwrap();
    depot.node.operate("sync public site").await.fails_in_a_sentence(&["leads out of the folder"]);
    depot.publish(&[(".hidden", b"")]);
    depot.node.operate("sync public site").await.fails_in_a_sentence(&["has no files"]);
    depot.node.operate("sync typo site").await.fails_in_a_sentence(&["is not a folder"]);
    assert_eq!(depot.run("object get site a").await, "a");
}
