//! What a video route does to players' requests, and tells them of lifetimes.

use http::header::{CACHE_CONTROL, COOKIE, EXPIRES, PRAGMA, RANGE};
use http::{HeaderMap, HeaderValue};
use selvedge_cache::{Outcome, Served};
use selvedge_model::Video;
use selvedge_model::rule::CacheRule;
use selvedge_video::is_playlist;

/// So that all players share one fetch, and get a live segment as it arrives.
pub(crate) fn shape_request(video: Video, rule: &CacheRule, request: &mut HeaderMap) {
    // What the origin answers is shared without its leave, so it must not depend on who asks.
    if !rule.bypass && rule.key.cookies.is_none() {
        request.remove(COOKIE);
    }
    [CACHE_CONTROL, PRAGMA].into_iter().for_each(|name| drop(request.remove(name)));
    if video == Video::Live && request.get(RANGE).is_some_and(|range| range == "bytes=0-") {
        request.remove(RANGE);
    }
}

pub(crate) fn tell_players(video: Video, target: &str, served: &mut Served) {
    let (is_shared, is_found) = (served.outcome != Outcome::Passed, served.response.status().is_success());
    let headers = served.response.headers_mut();
    let lifetime = match (video, is_playlist(target, headers)) {
        _ if !is_shared => return,
        (Video::Live, is_playlist) if is_playlist || !is_found => "no-cache",
        _ if !is_found || headers.contains_key(CACHE_CONTROL) || headers.contains_key(EXPIRES) => return,
        (Video::OnDemand, false) => "max-age=86400",
        _ => "max-age=60",
    };
    headers.insert(CACHE_CONTROL, HeaderValue::from_static(lifetime));
}
