//! `selvedge explain`.

use crate::lab::{Fleet, HOST, plugin, site};

#[track_caller]
fn tells_in_order(story: &str, steps: &[&str]) {
    let squeezed = story.split_whitespace().collect::<Vec<_>>().join(" ");
    steps.iter().fold(squeezed.as_str(), |rest, step| {
        rest.split_once(step).unwrap_or_else(|| panic!("no {step:?} in\n{story}")).1
    });
}

#[tokio::test]
async fn it_tells_one_requests_story_across_the_tiers_to_the_owner_alone() {
    let fleet = Fleet::new().await;
    let rest = format!(
        "plugins = ['stamp']\n[plugins.stamp]\nwasm = '{}'\n[[rules]]\ndeny = '198.51.100.7'",
        plugin("stamp").display()
    );
    fleet.control.deploy(site(&fleet.origin, &rest)).await.ok();
    let explain =
        async |more: &[&str]| fleet.control.run(&[&["explain", &format!("{HOST}/a")], more].concat()).await.ok();
    let cold = [
        "dns DNS answers www.example.test with 127.",
        "west site lab, version 2",
        "rule 1 matches",
        "route /* leads to the origin main",
        "cache key: operator/lab/",
        "https://www.example.test/a",
        "west cache: miss: nothing is stored",
        "asking the shield",
        "shield cache: miss",
        "shield origin: asking http://",
        "shield origin: answered 200",
        "west cache: the 200 may be stored, and is fresh for 600 s",
        "plugin stamp of site operator/lab: saw the response",
        "sent 2 bytes",
        "HTTP 200",
        "x-plugin: none",
    ];
    tells_in_order(&explain(&["--edge", "west"]).await, &cold);
    tells_in_order(&explain(&["--edge", "west"]).await, &["west cache: hit (in memory"]);
    tells_in_order(&explain(&["--edge", "east"]).await, &["east cache: miss", "shield cache: hit"]);
    tells_in_order(&explain(&["--from", "198.51.100.7"]).await, &["HTTP 403"]);

    fleet.control.purge(&["--all"]).await.ok();
    fleet.origin.number_with(&["Set-Cookie: a=1"]);
    tells_in_order(
        &explain(&["--edge", "west"]).await,
        &["because it was purged", "not stored, because it sets a cookie"],
    );
    fleet.control.run(&["explain", "https://other.test/"]).await.fails_in_a_sentence(&["no site of yours"]);

    let posing =
        fleet.edges[0].get("/b").header("selvedge-envelope", "{\"traced\":true}").header("selvedge-trace", "1").await;
    assert!(!posing.headers.keys().any(|name| name.as_str().starts_with("selvedge-")), "{posing:?}");
}
