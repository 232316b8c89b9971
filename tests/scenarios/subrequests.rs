//! Plugins' own requests: where they may go, the cache, cycles, and what output inherits from them.

use crate::lab::{FRESH, HOST, Lab, Origin, Reply, Visit, content, plugin, sampler, site_with};

const OWN: &str = "query = ['do', 'get']";

#[tokio::test]
async fn they_share_the_cache_and_the_purges_of_visitors() {
    let lab = Lab::with_sampler(&[], "").await;
    assert_eq!(lab.text("/a").await, "v1");
    let both = format!("/h?get=http://main/a&get=http://{HOST}/a&max-age=600");
    assert_eq!(lab.text(&both).await, "[200 v1][200 v1]");
    lab.purge(&["--url", "/a"]).await;
    assert_eq!(lab.text(&both).await, "[200 v2][200 v2]");
    assert_eq!([lab.origin.last().header("host"), lab.origin.last().header("x-forwarded-for")], [HOST, "127.0.0.1"]);
}

#[tokio::test]
async fn what_is_fetched_with_a_field_that_may_be_a_secret_is_cached_only_for_that_field() {
    let lab = Lab::with_sampler(&[], "").await;
    lab.origin.answer(|seen| Reply::ok(format!("{} for [{}]", seen.number, seen.header("x-key")), &[FRESH]));
    for (url, path) in [("http://main".to_owned(), "/a"), (format!("http://{HOST}"), "/b"), (lab.origin.url(), "/c")] {
        let ask = async |key| {
            lab.get(&format!("/h?do=forward&to={url}{path}&n={}", fastrand::u64(..))).header("x-key", key).await.text()
        };
        let first = ask("secret").await;
        assert!(first.ends_with("[secret]") && ask("secret").await == first, "{first}");
        assert!(ask("guess").await.ends_with("[guess]") && lab.text(path).await.ends_with("[]"), "{url}");
    }
}

#[tokio::test]
async fn they_go_only_to_the_site_its_origins_and_the_hosts_that_this_plugin_lists() {
    let (listed, others, unlisted) = (Origin::start().await, Origin::start().await, Origin::start().await);
    let neighbour = sampler("q", &format!("hosts = ['{}']", others.url()));
    let lab = Lab::with_sampler(&[], &format!("hosts = ['{}']\n{neighbour}", listed.url())).await;
    let ask = async |url: String| lab.text(&format!("/h?get={url}/x")).await;
    assert_eq!([ask(listed.url()).await, ask(listed.url()).await, ask(lab.origin.url()).await], ["[200 v1]"; 3]);
    let seen = listed.last();
    assert_eq!([seen.header("host"), seen.header("x-forwarded-for")], [listed.address.to_string(), String::new()]);

    let (address, port) = (listed.address.ip(), listed.address.port());
    let disguised = [format!("https://{address}:{port}"), format!("http://{address}:{port}@{}", unlisted.address)];
    for url in [others.url(), unlisted.url(), "http://other.example.test".to_owned()].into_iter().chain(disguised) {
        assert!(!ask(url.clone()).await.contains("200"), "{url}");
    }
    assert_eq!((others.count(), unlisted.count()), (0, 0));
    assert!(lab.plugin_log().await.contains(&format!("cannot fetch from {}: it is not the site's", unlisted.url())));
}

#[tokio::test]
async fn a_listed_host_is_under_the_rule_for_private_addresses() {
    let (server, node) = (
        Origin::listen(([127, 0, 0, 1], 0).into(), None).await,
        crate::lab::Node::plan_serve("control,edge", &[]).started().await,
    );
    let site = |host: &str| {
        let routes = "name = 'lab'\nhosts = ['www.example.test']\nhttps_redirect = false\n[[routes]]\npath = '/*'\nhandler = 'p'\n";
        format!("{routes}{}", sampler("p", &format!("hosts = '{host}'")))
    };
    node.deploy(site(&server.url())).await.fails(&["is a private address", "--allow-private"]);
    let by_name = format!("http://localhost:{}", server.address.port());
    node.deploy(site(&by_name)).await.ok();
    assert!(node.get(&format!("/?get={by_name}/")).await.text().contains("failed") && server.count() == 0);
}

#[tokio::test]
async fn a_handler_can_pass_a_request_on_with_its_body() {
    let lab = Lab::with_sampler(&[], "cpu_ms = 30000").await;
    let upload = content(2 << 20, 3);
    let visit = lab
        .get("/h?do=forward&to=http://main/x")
        .method("PUT")
        .header("x-note", "kept")
        .header("x-forwarded-for", "192.0.2.9");
    assert_eq!(visit.body(upload.clone()).await.text(), "v1");
    let seen = lab.origin.last();
    assert!(seen.method == "PUT" && seen.body == upload);
    assert_eq!([seen.header("x-note"), seen.header("x-forwarded-for")], ["kept", "127.0.0.1"]);
}

#[tokio::test]
async fn their_number_and_depth_are_bounded_and_a_cycle_fails_at_once() {
    let lab = Lab::with_sampler(&[], "subrequests = 2").await;
    let three = "/h?get=http://main/a&get=http://main/a&get=http://main/a";
    assert_eq!(lab.text(three).await, "[200 v1][200 v1][the request is not allowed]");
    lab.deploy_sampler(&format!("config = {{ get = 'unused', to = 'http://{HOST}/h?do=forward' }}")).await.ok();
    assert_eq!(lab.get("/h?do=forward").await.status, 500);
    assert!(lab.plugin_log().await.contains("leads back to a response that is waiting for it"));

    let all = format!("[[routes]]\npath = '/*'\nhandler = 'p'\n{}", sampler("p", ""));
    lab.node.deploy(site_with(&lab.origin, &all)).await.ok();
    assert_eq!(lab.text("/?do=deeper&depth=0").await, "8: the request leads back to itself");
}

#[tokio::test]
async fn two_visitors_who_enter_a_cycle_at_different_places_do_not_wait_for_each_other() {
    let lab = Lab::new().await;
    let route = |own: &str, other: &str| {
        let plugin =
            sampler(own, &format!("timeout_ms = 600000\nconfig = {{ do = 'forward', to = 'http://{HOST}/{other}' }}"));
        format!("[[routes]]\npath = '/{own}'\nhandler = '{own}'\n{plugin}")
    };
    lab.node.deploy(site_with(&lab.origin, &(route("a", "b") + &route("b", "a")))).await.ok();
    let visits: Vec<_> = ["/a", "/b"].repeat(20).into_iter().map(|target| lab.get(target)).map(Visit::later).collect();
    for visit in visits {
        assert_eq!(visit.await.unwrap().status, 500);
    }
}

#[tokio::test]
async fn a_transforms_output_lasts_no_longer_than_what_it_fetched_and_is_purged_with_that() {
    let lab = Lab::with_sampler(&[], OWN).await;
    lab.origin.answer(|seen| {
        let lifetime = match seen.target.as_str() {
            "/brief" => "Cache-Control: max-age=50",
            "/live" => "Cache-Control: no-store",
            _ => "Cache-Control: public, max-age=600, s-maxage=900",
        };
        Reply::ok(format!("v{}", seen.number), &[lifetime, &format!("Cache-Tag: {}", &seen.target[1..])])
    });
    let page = lab.get("/t?get=http://main/brief").await;
    let lifetimes: Vec<u32> =
        page.header("cache-control").split(['=', ',']).filter_map(|word| word.parse().ok()).collect();
    assert!(lifetimes.len() == 2 && lifetimes.iter().all(|seconds| (30..=55).contains(seconds)), "{page:?}");
    assert_eq!(lab.get("/t?get=http://main/brief").await.header("x-run"), page.header("x-run"));
    lab.purge(&["--tag", "brief"]).await;
    assert_eq!(lab.text("/t?get=http://main/brief").await, "([200 v3]v1)");

    let live = lab.get("/t?get=http://main/live").await;
    assert_eq!([live.text(), live.header("cache-control")], ["([200 v4]v1)", "no-store"]);
    assert_eq!(lab.text("/t?get=http://main/live").await, "([200 v5]v1)");
}

#[tokio::test]
async fn output_that_reads_a_source_after_its_head_has_gone_is_not_kept() {
    let lab = Lab::with_sampler(&[], &format!("{OWN}\ncpu_ms = 30000")).await;
    lab.origin.answer(|seen| match seen.target.as_str() {
        "/t" => Reply::ok(content(2 << 20, 1), &[FRESH]),
        _ => Reply::ok(format!("v{}", seen.number), &[FRESH]),
    });
    assert!(lab.text("/t?do=late&get=http://main/part").await.ends_with("[200 v2])"));
    lab.purge(&["--url", "/part"]).await;
    assert!(lab.text("/t?do=late&get=http://main/part").await.ends_with("[200 v3])"));
}

#[tokio::test]
async fn a_new_version_of_a_fragments_plugin_starts_the_page_afresh() {
    let lab = Lab::new().await;
    for label in ["one", "two"] {
        let routes = "[[routes]]\npath = '/part'\norigin = 'main'\nplugins = ['inner']\n[[routes]]\npath = '/*'\nhandler = 'outer'\n";
        let plugins = sampler("inner", &format!("config = {{ label = '{label}' }}")) + &sampler("outer", "");
        lab.node.deploy(site_with(&lab.origin, &format!("{routes}{plugins}"))).await.ok();
        assert_eq!(lab.text(&format!("/?max-age=600&get=http://{HOST}/part")).await, format!("[200 {label}(v1)]"));
    }
}

#[tokio::test]
async fn a_handler_for_wasi_0_3_streams_fetches_and_keeps_to_its_limits() {
    for reuse in [false, true] {
        let wasm = plugin("test-concurrent");
        let table =
            format!("[plugins.h]\nwasm = '{}'\nreuse = {reuse}\ncpu_ms = 2000\ntimeout_ms = 8000", wasm.display());
        let lab = Lab::new().await;
        lab.node.deploy(site_with(&lab.origin, &format!("[[routes]]\npath = '/*'\nhandler = 'h'\n{table}"))).await.ok();
        let (asleep, looping) = (lab.get("/sleep").later(), lab.get("/loop").later());
        assert_eq!(lab.text("/a?b").await, format!("1 Scheme::Http {HOST} /a?b"));
        assert_eq!((lab.text("/proxy").await.as_str(), lab.origin.last().target.as_str()), ("v1", "/proxy"));
        let upload = content(1 << 20, 2);
        assert!(lab.get("/echo").method("POST").body(upload.clone()).await.body == upload);
        assert_eq!(lab.get("/big").h2(true).await.body.len(), 16 << 20);
        assert!(lab.get("/cut").fails().await && lab.get("/error").fails().await);
        assert_eq!([asleep.await.unwrap().status, looping.await.unwrap().status], [500, 500]);
        let counts = [lab.text("/").await, lab.text("/").await, lab.text("/").await];
        assert_eq!(counts.iter().any(|text| !text.starts_with("1 ")), reuse, "{counts:?}");
    }
}
