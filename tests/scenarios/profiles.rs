//! Customisation: a plugin sees the profile fields that it names, and its output is cached for each combination.

use serde_json::json;

use crate::lab::{HOST, Lab, geoip, plugin};

#[tokio::test]
async fn each_fact_is_read_from_the_request() {
    let declared = "[profile]\nplan = { from = 'cookie:plan', values = ['free', 'pro'] }\nlanguage = { from = 'language', values = ['en-US', 'de', 'pt-BR', 'pt'] }";
    let lab = Lab::with_sampler(
        &[],
        &format!("profile = ['device', 'language', 'formats', 'save-data', 'plan']\n{declared}"),
    )
    .await;
    let cases = [
        ("user-agent", "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) Mobile/15E148", "device=mobile"),
        ("user-agent", "Mozilla/5.0 (iPad; CPU OS 12_5 like Mac OS X) Mobile/15E148", "device=tablet"),
        ("user-agent", "Mozilla/5.0 (Linux; Android 10; K) Chrome/120.0.0.0 Mobile Safari/537.36", "device=mobile"),
        ("user-agent", "Mozilla/5.0 (Linux; Android 10; K) Chrome/120.0.0.0 Safari/537.36", "device=tablet"),
        ("user-agent", "Mozilla/5.0 (Linux; Android 6.0.1) Mobile (compatible; Googlebot/2.1)", "device=bot"),
        ("accept-language", "fr;q=0.9, de-AT;q=0.8, en;q=0.1", "device=desktop language=de"),
        ("accept-language", "de;q=0.5, EN", "device=desktop language=en-US"),
        ("accept-language", "pt-br", "device=desktop language=pt-BR"),
        ("accept-language", "pt-PT", "device=desktop language=pt"),
        ("accept-language", "de;q=0, *", "device=desktop"),
        ("accept", "image/webp,image/avif;q=0.9,*/*", "device=desktop formats=image/avif,image/webp"),
        ("accept", "image/*,image/webp;q=0", "device=desktop"),
        ("save-data", "On", "device=desktop save-data=on"),
        ("cookie", "session=1; plan=pro", "device=desktop plan=pro"),
        ("cookie", "plan=gold", "device=desktop"),
    ];
    for (name, value, known) in cases.repeat(2) {
        assert_eq!(lab.get("/t").header(name, value).await.header("x-known"), known, "{value}");
    }
    assert_eq!((lab.origin.count(), lab.counted("p", "transforms").await), (1, 11));
    let vary = lab.get("/t").await.header("vary");
    assert_eq!(vary, "user-agent, accept-language, accept, save-data, cookie");
}

#[tokio::test]
async fn a_plugin_sees_only_its_own_fields_and_is_cached_by_no_others() {
    let lab = Lab::with_sampler(&[], "profile = 'language'").await;
    for target in ["/h?max-age=600", "/g?quality=1&max-age=600", "/t"] {
        let run = async |language, agent| {
            lab.get(target).header("accept-language", language).header("user-agent", agent).await.header("x-run")
        };
        let first = run("de-CH", "iPhone").await;
        assert!(first == run("de", "Firefox").await && first != run("fr", "iPhone").await, "{target}");
    }
    assert_eq!(
        lab.get("/t").header("accept-language", "de").header("save-data", "on").await.header("x-known"),
        "language=de"
    );
    lab.deploy_sampler("profile = ['langauge']")
        .await
        .fails(&["not a field of the site's profile", "did you mean `language`"]);
}

#[tokio::test]
async fn a_field_survives_a_rule_that_leaves_its_cookie_out_and_reaches_fragments() {
    let rest = "profile = 'plan'\nquery = 'get'\n[profile]\nplan = 'cookie:plan'\n[[rules]]\ncache.key.cookies = []";
    let lab = Lab::with_sampler(&[], rest).await;
    for plan in ["free", "pro"] {
        let page = lab
            .get(&format!("/t?get=http://{HOST}/h%3Fdo=known%26max-age=600"))
            .header("cookie", &format!("plan={plan}"))
            .await;
        assert_eq!(page.text(), format!("([200 plan={plan}]v1)"));
    }
}

#[tokio::test]
async fn the_country_comes_from_the_edges_database_and_only_handlers_and_filters_see_the_client() {
    let file = geoip(&[
        ("192.0.2.0/24", json!({ "country": { "iso_code": "NZ" } })),
        ("198.51.100.0/24", json!({ "country_code": "KE" })),
    ]);
    let flags = ["--geoip", file.path().to_str().unwrap(), "--trusted-proxy", "127.0.0.1", "--pop", "south"];
    let lab = Lab::with_sampler(&flags, "profile = 'country'").await;
    for (address, known) in [("192.0.2.7", "country=NZ"), ("198.51.100.7", "country=KE"), ("203.0.113.7", "")] {
        let answer = lab.get("/t").header("x-forwarded-for", address).await;
        assert_eq!([answer.header("x-known"), answer.header("cache-control")], [known, "private, max-age=600"]);
    }
    let told = lab.get("/h?do=known").h2(true).header("x-forwarded-for", "192.0.2.7").await.text();
    assert_eq!(told, "country=NZ 192.0.2.7 Some(\"NZ\") HTTP/2.0 south");
}

#[tokio::test]
async fn a_filter_can_keep_cached_responses_apart() {
    let lab =
        Lab::with(&[], &format!("plugins = ['f']\n[plugins.f]\nwasm = '{}'", plugin("test-filter").display())).await;
    let ask = async |part| lab.get("/a").header("x-do", "key").header("x-part", part).await.text();
    assert_eq!([ask("a").await, ask("b").await, ask("a").await, lab.text("/a").await], ["v1", "v2", "v1", "v3"]);
    lab.purge(&["--url", "/a"]).await;
    assert_eq!(ask("b").await, "v4");
}
