//! HLS playlists and DASH manifests, as far as a cache and a test viewer need them. Nothing here does I/O.

mod dash;
mod hls;

use std::ops::Range;
use std::time::SystemTime;

use http::HeaderMap;
use url::Url;

pub const MAX_PLAYLIST_BYTES: usize = 4 << 20;
/// In one listing. Of more, a live one has its last and any other its first.
const MAX_SEGMENTS: usize = 20_000;

#[derive(Debug, Default)]
pub struct Listing {
    /// An HLS master playlist has only these: other playlists, each with its bits a second.
    pub variants: Vec<(u64, Url)>,
    pub tracks: Vec<Track>,
    pub is_live: bool,
}

#[derive(Debug, Default)]
pub struct Track {
    /// Bits a second, or 0 if that is not stated.
    pub bandwidth: u64,
    pub initialization: Option<Url>,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    /// It rises along the track, and stays the same in later versions of a live one.
    pub place: u64,
    pub url: Url,
    pub seconds: f64,
    pub bytes: Option<Range<u64>>,
}

/// By its path or its response's type.
pub fn is_playlist(url: &str, response: &HeaderMap) -> bool {
    let ends = |end: &str| {
        let path = url.split('?').next().unwrap_or_default().as_bytes();
        path[path.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes())
    };
    let kind = response.get(http::header::CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    let says = |word: &[u8]| kind.windows(word.len()).any(|there| there.eq_ignore_ascii_case(word));
    [".m3u8", ".m3u", ".mpd"].into_iter().any(ends) || says(b"mpegurl") || says(b"dash+xml")
}

/// `None` if it is neither kind.
pub fn read(bytes: &[u8], base: &Url, now: SystemTime) -> Option<Listing> {
    let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').trim_start();
    if text.starts_with("#EXTM3U") { hls::read(text, base) } else { dash::read(text, base, now) }
}
