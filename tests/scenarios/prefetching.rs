//! Prefetching a page's resources, and `selvedge warm`.

use std::collections::BTreeSet;
use std::io::Write;

use crate::lab::{FRESH, Fleet, HOST, Lab, Reply, eventually, site};

const HEAD: &str = "<link rel='Stylesheet' href=a.css><script src='/b.js?v=1&amp;w=2'>'<img src=/in-a-script>'</script><!-- <img src=/no> -->\
<a href=/link>x</a><img src=//elsewhere.test/c><img src=/lazy loading=lazy><img src=/private/d><img src=/personal>";

#[tokio::test]
async fn a_pages_own_resources_are_warmed_while_it_arrives_without_credentials_and_within_a_budget() {
    let lab = Lab::with(&[], "prefetch = true\n[[rules]]\nwhen.path = '/private/*'\ndeny = '127.0.0.0/8'").await;
    let gate = lab.origin.gated(|seen, gate| match seen.target.as_str() {
        "/shop/" => Reply::chunked(&["Content-Type: text/html"])
            .chunk(HEAD)
            .wait(gate)
            .chunk((0..99).map(|n| format!("<img src=/many/{n}>")).collect::<String>())
            .chunk(""),
        "/personal" => Reply::ok("", &["Cache-Control: private"]),
        _ => Reply::ok("resource", &[FRESH]),
    });
    let page = lab.get("/shop/").header("cookie", "a=b").header("authorization", "Basic x").later();
    lab.origin.has_seen(4).await;
    let targets: BTreeSet<_> = lab.origin.all().into_iter().map(|seen| seen.target).collect();
    assert!(targets.iter().eq(["/b.js?v=1&w=2", "/personal", "/shop/", "/shop/a.css"]), "{targets:?}");
    gate.open();
    assert!(page.await.unwrap().text().starts_with(HEAD));
    lab.origin.has_seen(50).await;
    eventually("it is stored", async || lab.get("/shop/a.css").await.cache_status() == "hit").await;
    assert!(
        lab.origin.count() == 50
            && lab.origin.all()[1..]
                .iter()
                .all(|seen| seen.header("cookie").is_empty() && seen.header("authorization").is_empty())
    );
}

#[tokio::test]
async fn warm_fills_the_chosen_pops_from_lists_and_sitemaps() {
    let Fleet { control, edges: [west, east], origin, .. } = &Fleet::new().await;
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(packed, "<?xml version='1.0'?><urlset xmlns='http://www.sitemaps.org/schemas/sitemap/0.9'><url><loc> https://{HOST}:8443/c?a&amp;b </loc></url></urlset>").unwrap();
    let packed = packed.finish().unwrap();
    origin.answer(move |seen| match seen.target.as_str() {
        "/map.gz" => Reply::ok(&packed, &[]),
        "/missing" => Reply::status(404, "", &[]),
        _ => Reply::ok("content", &[FRESH]),
    });
    control.write("list", format!("\u{feff}/a\r\n\r\n# b\r\nhttps://{HOST}:8443/b \r\n/a"));
    control
        .write("index", format!("<sitemapindex><sitemap><loc>{}/map.gz</loc></sitemap></sitemapindex>", origin.url()));
    assert_eq!(
        control.operate("warm lab --from list --from index --pop west").await.ok(),
        "Asked for 3 URLs in 1 PoP, and read 21 B."
    );
    for target in ["/a", "/b", "/c?a&b"] {
        assert!(
            west.get(target).host("www.example.test:8443").h2(true).await.cache_status() == "hit"
                && east.get(target).host("www.example.test:8443").h2(true).await.cache_status() != "hit"
        );
    }
    control.deploy(site(origin, "[[rules]]\nallow = ['192.0.2.0/24']")).await.ok();
    let failed = control.operate("warm lab https://other.test/ /a /missing").await;
    assert!(
        failed.stdout.contains("/missing in east: it answers 404.") && failed.stdout.contains("no URL of site lab")
    );
    failed.fails(&["4 of 6"]);
    control.operate("warm lab /a --pop north").await.fails_in_a_sentence(&["north"]);
}
