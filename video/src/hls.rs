//! RFC 8216.

use m3u8_rs::{MediaPlaylistType, Playlist};
use url::Url;

use crate::{Listing, MAX_SEGMENTS, Segment, Track};

pub(crate) fn read(text: &str, base: &Url) -> Option<Listing> {
    let media = match m3u8_rs::parse_playlist_res(format!("{text}\n").as_bytes()).ok()? {
        Playlist::MediaPlaylist(media) => media,
        Playlist::MasterPlaylist(master) => {
            let variants = master.variants.iter().filter(|variant| !variant.is_i_frame).take(100);
            let variants =
                variants.filter_map(|variant| Some((variant.bandwidth, base.join(&variant.uri).ok()?))).collect();
            return Some(Listing { variants, ..Listing::default() });
        }
    };
    let (is_live, mut end) = (!media.end_list && media.playlist_type != Some(MediaPlaylistType::Vod), 0_u64);
    let skipped = if is_live { media.segments.len().saturating_sub(MAX_SEGMENTS) } else { 0 };
    let segments = media
        .segments
        .iter()
        .enumerate()
        .skip(skipped)
        .take(MAX_SEGMENTS)
        .filter(|(_, segment)| segment.duration.is_finite())
        .filter_map(|(at, segment)| {
            let bytes = segment.byte_range.as_ref().map(|range| {
                let start = range.offset.unwrap_or(end);
                end = start.saturating_add(range.length);
                start..end
            });
            let url = base.join(&segment.uri).ok()?;
            Some(Segment {
                place: media.media_sequence.saturating_add(at as u64),
                url,
                seconds: segment.duration.into(),
                bytes,
            })
        });
    let map = media.segments.iter().find_map(|segment| segment.map.as_ref()).filter(|map| map.byte_range.is_none());
    let track = Track {
        bandwidth: 0,
        initialization: map.and_then(|map| base.join(&map.uri).ok()),
        segments: segments.collect(),
    };
    Some(Listing { variants: Vec::new(), tracks: vec![track], is_live })
}
