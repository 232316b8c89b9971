//! The lifetimes on a video route. They count from a response's arrival, because `Date` and `Age` know only whole seconds.

use http::StatusCode;
use selvedge_model::Video;
use selvedge_video::is_playlist;

use crate::rules::Exchange;

/// In milliseconds.
#[derive(Clone, Copy)]
pub(crate) enum Lifetime {
    Exactly(u64),
    /// Unless the origin states a longer one.
    AtLeast(u64),
}

pub(crate) fn lifetime(video: Video, url: &str, Exchange { status, response, .. }: &Exchange<'_>) -> Option<Lifetime> {
    Some(match (video, *status, is_playlist(url, response)) {
        // It is about to be there.
        (Video::Live, StatusCode::NOT_FOUND, _) => Lifetime::Exactly(200),
        // A blocking reload names the version that it waits for, so a later one will do too.
        (Video::Live, StatusCode::OK, true) if url.contains("_HLS_msn=") => Lifetime::Exactly(2000),
        (Video::Live, StatusCode::OK, true) => Lifetime::Exactly(300),
        // An encoder that starts anew may use the same names.
        (Video::Live, StatusCode::OK, false) | (Video::OnDemand, StatusCode::OK, true) => Lifetime::AtLeast(60_000),
        (Video::OnDemand, StatusCode::OK, false) => Lifetime::AtLeast(86_400_000),
        _ => return None,
    })
}
