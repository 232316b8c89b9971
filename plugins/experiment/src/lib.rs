//! A sticky A/B test. Each visitor is put in one arm, and each arm has its own copies in the cache.

mod settings;

use std::cell::Cell;

use selvedge_sdk::http::StatusCode;
use selvedge_sdk::{Answer, Request, Response, Result, answer, count, request_filter, response_filter};

use crate::settings::Settings;

request_filter!(on_request);
response_filter!(on_response);

thread_local! {
    /// The `Set-Cookie` for a visitor who has just been assigned. One instance sees a request and its response.
    static NEW_COOKIE: Cell<Option<String>> = const { Cell::new(None) };
}

fn on_request(request: &mut Request) -> Result<Option<Answer>> {
    let settings = Settings::read()?;
    let target = request.target();
    if settings.has_prefixes() && may_leave_prefix(&target) {
        return Ok(Some(answer(StatusCode::BAD_REQUEST, "The path is not valid.\n")));
    }

    // Without the cookie the origin sees one arm only, and the cache does not take the request for a personal one.
    let known = request.take_cookies(&settings.cookie)?.iter().find_map(|name| settings.open_arm(name));
    let arm = known.unwrap_or_else(|| settings.draw());
    NEW_COOKIE.set(known.is_none().then(|| settings.set_cookie(arm, request.is_https())));
    if known.is_none() {
        count(&format!("{}.{}.assigned", settings.name, arm.name), 1);
        // The browser's copy may be another arm's, with the same validators.
        if request.method().is_safe() {
            request.remove_header("if-none-match")?;
            request.remove_header("if-modified-since")?;
        }
    }
    count(&format!("{}.{}.requests", settings.name, arm.name), 1);

    request.remove_header_spellings(&settings.header)?;
    request.set_header(&settings.header, &arm.name)?;
    request.extend_cache_key(&format!("experiment {}={}", settings.name, arm.name))?;
    if let Some(prefix) = &arm.prefix {
        request.set_target(&format!("{prefix}{target}"))?;
    }
    Ok(None)
}

/// Whether some server would read a segment of the path as `..`.
fn may_leave_prefix(target: &str) -> bool {
    let path = target.split('?').next().unwrap_or_default().to_ascii_lowercase();
    let path = path.replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
    path.split(['/', '\\', ';']).any(|segment| segment == "..")
}

fn on_response(_: &Request, response: &mut Response) -> Result<()> {
    if let Some(cookie) = NEW_COOKIE.take() {
        response.append_header("set-cookie", cookie)?;
    }
    response.keep_from_shared_caches()?;
    Ok(response.append_header("vary", "Cookie")?)
}
