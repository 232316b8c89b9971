//! The site files that `selvedge init` writes, deployed as they are.

use crate::lab::{HOST, Lab, Reply, Seen, Visit};

async fn preset(name: &str) -> Lab {
    let lab = Lab::new().await;
    let init = ["init", "--preset", name, "--name", "lab", "--host", HOST, "--origin", &lab.origin.url()];
    lab.node.run(&init).await.ok();
    lab.node.run(&init).await.fails_in_a_sentence(&["site.toml already exists"]);
    lab.node.run(&["deploy", "site.toml"]).await.ok();
    lab.origin.answer(|seen| Reply::ok(format!("{} {}", seen.number, seen.target), &[]));
    lab
}

fn get(lab: &Lab, target: &str, cookies: &str) -> Visit {
    lab.get(target).h2(true).header("cookie", cookies)
}

#[tokio::test]
async fn a_static_site_is_cached_whatever_visitors_bring_along() {
    let lab = preset("static").await;
    assert_eq!(
        [get(&lab, "/a?utm_source=x", "_ga=1").await.text(), get(&lab, "/a", "_ga=2").await.text()],
        ["1 /a"; 2]
    );
}

#[tokio::test]
async fn a_single_page_app_has_one_page_its_files_and_a_live_api() {
    let lab = preset("spa").await;
    let mut answers = Vec::new();
    for target in ["/users/7?tab=a", "/", "/app.js", "/app.js", "/api/me", "/api/me"] {
        answers.push(get(&lab, target, "session=1").await.text());
    }
    assert_eq!(answers, ["1 /index.html", "1 /index.html", "2 /app.js", "2 /app.js", "3 /api/me", "4 /api/me"]);
    assert_eq!(lab.origin.last().header("cookie"), "session=1");
    lab.purge(&["--url", &format!("https://{HOST}/")]).await;
    assert_eq!(get(&lab, "/users/8", "").await.text(), "5 /index.html");
    assert_eq!(get(&lab, "/live?room=1", "").header("sec-websocket-key", "a2V5").await.text(), "6 /live?room=1");
}

/// WordPress at its least careful: it marks no page as private, and signs in with a cookie.
fn wordpress(seen: &Seen) -> Reply {
    let cookies = seen.header("cookie");
    let cookie = |start: &str| {
        cookies
            .split("; ")
            .find(|cookie| cookie.starts_with(start))
            .and_then(|cookie| cookie.split_once('='))
            .map(|(_, value)| value)
    };
    match seen.target.split_once('?').unwrap_or((&seen.target, "")) {
        ("/wp-login.php", _) => Reply::status(
            302,
            "",
            &[&format!("Set-Cookie: wordpress_logged_in_5c01={}", String::from_utf8_lossy(&seen.body))],
        ),
        (_, query) if query.starts_with("add-to-cart") => {
            Reply::ok("added", &["Set-Cookie: wp_woocommerce_session_5c01=hat"])
        }
        (path, _) => {
            let (user, cart) = (
                cookie("wordpress_logged_in_").unwrap_or("guest"),
                cookie("wp_woocommerce_session_").unwrap_or("nothing"),
            );
            Reply::ok(format!("{path} for {user} with {cart}"), &[])
        }
    }
}

#[tokio::test]
async fn wordpress_keeps_two_signed_in_users_and_a_shopper_apart_and_caches_for_guests() {
    let lab = preset("wordpress").await;
    lab.origin.answer(wordpress);
    let sign_in =
        async |user: &'static str| get(&lab, "/wp-login.php", "").method("POST").body(user).await.header("set-cookie");
    let (ada, bob, shopper) =
        (sign_in("ada").await, sign_in("bob").await, get(&lab, "/shop/?add-to-cart=1", "").await.header("set-cookie"));
    let visitors = [
        (ada.as_str(), "ada with nothing"),
        ("_ga=1", "guest with nothing"),
        (&bob, "bob with nothing"),
        (&shopper, "guest with hat"),
    ];
    for target in ["/", "/shop/", "/cart/", "/my-account/orders/", "/wp-admin/", "/wp-content/plugins/x/page.php"] {
        for (cookies, sees) in visitors.repeat(2) {
            assert_eq!(get(&lab, target, &format!("_gid=2; {cookies}")).await.text(), format!("{target} for {sees}"));
        }
    }
    let status = async |target, cookies| get(&lab, target, cookies).await.cache_status();
    assert_eq!([status("/shop/?utm_source=ad", "_ga=9").await, status("/cart/", "").await], ["hit", "fwd=bypass"]);
    for target in ["/de/wp-json/wc/store/v1/cart", "/?rest.route=/wc/store/v1/cart", "/blog/my-account/"] {
        assert_eq!(status(target, "").await, "fwd=bypass", "{target}");
    }
    assert!(get(&lab, "/wp-content/uploads/members/a.pdf", &ada).await.text().contains("for ada"));
    assert_eq!(get(&lab, "/wp-content/a.css", &ada).await.text(), "/wp-content/a.css for guest with nothing");
    assert_eq!(status("/wp-content/a.css", &bob).await, "hit");
}

#[test]
fn the_manuals_examples_are_valid_sites() {
    let start = "name = 'a'\nhosts = ['a.test']\n[origins.main]\nservers = 'https://b.test'\n";
    let route = "[[routes]]\npath = '/*'\norigin = 'main'\n";
    for (page, before) in [("sites", String::new()), ("plugins", start.to_owned()), ("rules", [start, route].concat())]
    {
        let text = std::fs::read_to_string(crate::lab::repository().join(format!("docs/{page}.md"))).unwrap();
        let examples: Vec<_> = text.split("```").filter_map(|block| block.strip_prefix("toml\n")).collect();
        assert!(!examples.is_empty(), "{page}");
        for example in examples {
            let read = |path: &str, _| Ok(selvedge_model::Digest::of(path).to_string());
            let after = if before.contains("routes") || example.contains("[[routes]]") { "" } else { route };
            assert_eq!(
                selvedge_model::site_file::parse(&[&before, example, after].concat(), read).err(),
                None,
                "{example}"
            );
        }
    }
}
