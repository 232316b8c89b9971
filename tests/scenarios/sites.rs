//! Hosts, routes and versions.

use crate::lab::{HOST, Lab, Origin, Reply, site, site_with};

#[tokio::test]
async fn each_host_has_its_own_site_and_certificate() {
    let (lab, wild) = (Lab::new().await, Origin::start().await);
    wild.answer(|seen| Reply::ok(format!("wild {}", seen.header("host")), &[]));
    lab.node
        .deploy(site(&wild, "").replace("'lab'", "'wild'").replace(HOST, "*.example.test', 'bücher.test"))
        .await
        .ok();
    for h2 in [false, true] {
        assert!(lab.get("/").h2(h2).await.text().starts_with('v'), "an exact host wins over a wildcard");
        for host in ["a.example.test", "xn--bcher-kva.test"] {
            assert_eq!(lab.get("/").h2(h2).host(host).await.text(), format!("wild {host}"));
        }
    }
    for host in ["example.test", "a.b.example.test"] {
        assert_eq!(lab.get("/").host(host).await.status, 404);
        assert!(lab.get("/").host(host).h2(true).attempt().await.is_err(), "{host} got a certificate");
    }
}

#[tokio::test]
async fn plain_http_is_redirected_by_default() {
    let lab = Lab::new().await;
    lab.node.deploy(site(&lab.origin, "").replace("https_redirect = false", "")).await.ok();
    let moved = lab.get("/a?b").host("www.example.test:8080").await;
    assert_eq!((moved.status, moved.header("location")), (301, format!("https://{HOST}:8443/a?b")));
    assert_eq!([lab.get("/a").method("POST").await.status, lab.get("/a").h2(true).await.status], [308, 200]);
}

#[tokio::test]
async fn the_first_route_that_matches_the_decoded_path_wins() {
    let (lab, admin) = (Lab::new().await, Origin::start().await);
    lab.origin.answer(|_| Reply::ok("main", &[]));
    admin.answer(|_| Reply::ok("admin", &[]));
    let route = |path, origin| format!("[[routes]]\npath = '{path}'\norigin = '{origin}'\n");
    let routes =
        [route("/admin/open", "main"), route("/admin/*", "admin"), route("/*.txt", "main"), route("/pub/*", "main")];
    lab.node
        .deploy(site_with(&lab.origin, &format!("[origins.admin]\nservers = ['{}']\n{}", admin.url(), routes.concat())))
        .await
        .ok();
    for target in ["/admin/", "/admin/a.txt", "/%61dmin/a.txt", "/admin//a.txt", "/admin%2fa.txt", "/admin/a/../b"] {
        assert_eq!(lab.text(target).await, "admin", "{target}");
        assert_eq!(admin.last().target, target);
    }
    assert_eq!([lab.text("/admin/open?x").await, lab.text("/a/b.txt").await], ["main", "main"]);
    for (target, status) in
        [("/pub/../admin/a", 400), ("//admin/a.txt", 400), ("/pub/%2e%2e/admin/a", 400), ("/admin", 404)]
    {
        assert_eq!(lab.get(target).await.status, status, "{target}");
    }
}

#[tokio::test]
async fn adding_a_server_keeps_the_cache_and_moving_to_others_does_not() {
    let (lab, other) = (Lab::new().await, Origin::start().await);
    other.answer(|_| Reply::ok("other", &[]));
    lab.get("/a").await;
    let both = format!("{}', '{}", other.url(), lab.origin.url());
    lab.node.deploy(site(&lab.origin, "").replace(&lab.origin.url(), &both)).await.ok();
    assert_eq!(lab.text("/a").await, "v1");
    lab.deploy("").await;
    lab.node.deploy(site(&other, "")).await.ok();
    assert_eq!(lab.text("/a").await, "other");
}

#[tokio::test]
async fn a_host_belongs_to_one_site_at_a_time() {
    let lab = Lab::new().await;
    let rival = site(&lab.origin, "").replace("'lab'", "'rival'");
    lab.get("/a").await;
    lab.node.deploy(&rival).await.fails(&[":2:10", "belongs to the site lab"]);
    lab.node.deploy(site(&lab.origin, "").replace(HOST, "new.example.test")).await.ok();
    assert_eq!(lab.get("/a").await.status, 404);
    lab.node.deploy(&rival).await.ok();
    assert_eq!(lab.text("/a").await, "v2");
}

#[tokio::test]
async fn a_site_that_is_deleted_and_made_again_starts_empty() {
    let lab = Lab::new().await;
    lab.purge(&["--all"]).await;
    lab.get("/a").await;
    lab.node.run(&["site", "delete", "lab"]).await.ok();
    assert_eq!(lab.get("/a").await.status, 404);
    assert!(lab.node.deploy(site(&lab.origin, "")).await.ok().contains("version 2 "));
    assert_eq!(lab.text("/a").await, "v2");
    lab.purge(&["--all"]).await;
    assert_eq!(lab.text("/a").await, "v3");
}
