//! Reading HLS and DASH.

use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use selvedge_video::read;

const HLS: &str = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:7\n#EXTINF:2.0,\na.ts\n#EXTINF:2.0,\n../b.ts?x=1\n#EXT-X-ENDLIST";
const TIMELINE: &str = "<MPD type='dynamic'><Period><BaseURL>v/</BaseURL><AdaptationSet><SegmentTemplate timescale='10' \
    media='$RepresentationID$-$Time$'><SegmentTimeline><S t='50' d='20' r='1'/><S d='10'/></SegmentTimeline></SegmentTemplate>\
    <Representation id='hd'/></AdaptationSet></Period></MPD>";
const NUMBERED: &str = "<MPD mediaPresentationDuration='PT0H0M5.0S' availabilityStartTime='1970-01-01T00:00:00Z'><Period>\
    <AdaptationSet><Representation><SegmentTemplate duration='2' startNumber='4' media='$Number%03d$$$'/></Representation>\
    </AdaptationSet></Period></MPD>";

fn targets(text: &str) -> Vec<String> {
    let listing = read(text.as_bytes(), &"https://a.test/x/list".parse().unwrap(), UNIX_EPOCH + Duration::from_secs(5));
    listing
        .into_iter()
        .flat_map(|it| it.tracks)
        .flat_map(|track| track.segments)
        .map(|it| it.url.as_str()[14..].to_owned())
        .collect()
}

#[test]
fn segments_are_found_however_the_file_was_saved() {
    let live = NUMBERED.replace("<MPD", "<MPD type='dynamic'");
    for (text, expected) in [
        (HLS, "/x/a.ts /b.ts?x=1"),
        (TIMELINE, "/x/v/hd-50 /x/v/hd-70 /x/v/hd-90"),
        (NUMBERED, "/x/004$ /x/005$ /x/006$"),
        (&live, "/x/004$ /x/005$"),
    ] {
        for saved in [text.to_owned(), format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n\r\n"))] {
            assert_eq!(targets(&saved).join(" "), expected);
        }
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn no_number_makes_reading_fail_or_grow(
        text in prop::sample::select(&[HLS, TIMELINE, NUMBERED]),
        old in "[0-7]",
        new in "0|-1|NaN|1e308|99999999999|18446744073709551615",
    ) {
        prop_assert!(targets(&text.replace(&old, &new)).len() <= 20_000);
    }
}
