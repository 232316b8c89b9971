//! Playing a stream as a viewer would: the best variant, from three segments before a live one's end, into a buffer that time empties.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use http::header::{LOCATION, RANGE};
use http::{HeaderMap, Method};
use http_body_util::BodyExt;
use selvedge_model::Name;
use selvedge_model::report::{Measures, MonitorSpec};
use selvedge_net::BoxError;
use selvedge_upstream::{Callee, Outside};
use selvedge_video::{Listing, MAX_PLAYLIST_BYTES, Segment, Track};
use tokio::time::{sleep, timeout};
use url::Url;

/// For one run.
const MAX_BYTES: u64 = 1 << 30;
const MAX_REQUESTS: u32 = 2000;
/// A run fails if it stands still for more than this share of its time.
const STALLED_SHARE: f64 = 0.25;

struct Viewer<'a> {
    tenant: &'a Name,
    spec: &'a MonitorSpec,
    outside: &'a Arc<Outside>,
    servers: BTreeMap<String, Callee>,
    measures: Measures,
    bytes: u64,
    requests: u32,
}

impl Viewer<'_> {
    /// With the URL that it came from. Only a body that may be a playlist is kept.
    async fn fetch(&mut self, mut url: Url, part: Option<&Range<u64>>) -> Result<(Url, Vec<u8>), BoxError> {
        let mut headers = HeaderMap::new();
        headers.extend(part.and_then(|part| {
            Some((RANGE, format!("bytes={}-{}", part.start, part.end.checked_sub(1)?).try_into().ok()?))
        }));
        for _ in 0..4 {
            let server = url.origin().ascii_serialization();
            if !self.servers.contains_key(&server) {
                self.servers.insert(
                    server.clone(),
                    Callee::new(&url, self.spec.ca.as_ref(), self.tenant.clone(), self.outside.clone())?,
                );
            }
            self.requests += 1;
            let mut response = match self.requests {
                1 => self.servers[&server].examine(&url, &mut self.measures).await?,
                ..=MAX_REQUESTS => {
                    self.servers[&server].send(Method::GET, &url, headers.clone(), Default::default()).await?
                }
                _ => return Err("its segments are too short".into()),
            };
            if let Some(next) = response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
                url = url.join(next.to_str()?)?;
                continue;
            } else if !response.status().is_success() {
                return Err(format!(
                    "it answers {} with {}",
                    selvedge_model::report::redacted(url.path()),
                    response.status().as_u16()
                )
                .into());
            }
            let mut content = Vec::new();
            while let Some(chunk) = response.frame().await.transpose()?.and_then(|frame| frame.into_data().ok()) {
                self.bytes = Some(self.bytes + chunk.len() as u64)
                    .filter(|bytes| *bytes <= MAX_BYTES)
                    .ok_or("it has sent over a GiB")?;
                content.extend_from_slice(&chunk[..chunk.len().min(MAX_PLAYLIST_BYTES - content.len())]);
            }
            return Ok((url, content));
        }
        Err("it redirects too often".into())
    }

    async fn in_time(&mut self, url: Url, part: Option<&Range<u64>>) -> Result<(Url, Vec<u8>), BoxError> {
        let patience = self.spec.timeout_ms;
        timeout(Duration::from_millis(patience.into()), self.fetch(url, part))
            .await
            .map_err(|_| format!("it has not answered within {patience} ms"))?
    }

    async fn list(&mut self, url: &Url) -> Result<Listing, BoxError> {
        let (base, content) = self.in_time(url.clone(), None).await?;
        let listing =
            tokio::task::spawn_blocking(move || selvedge_video::read(&content, &base, SystemTime::now())).await?;
        Ok(listing.ok_or("it is no HLS playlist or DASH manifest")?)
    }
}

fn best(listing: Listing) -> Track {
    listing.tracks.into_iter().max_by_key(|track| track.bandwidth).unwrap_or_default()
}

pub(crate) async fn play(
    tenant: &Name,
    spec: &MonitorSpec,
    outside: &Arc<Outside>,
    mut wanted: f64,
) -> Result<Measures, BoxError> {
    let mut viewer = Viewer {
        tenant,
        spec,
        outside,
        servers: BTreeMap::new(),
        measures: Measures::default(),
        bytes: 0,
        requests: 0,
    };
    let (began, mut url) = (Instant::now(), spec.url.0.clone());
    let mut listing = viewer.list(&url).await?;
    if let Some((_, variant)) = listing.variants.iter().max().cloned() {
        (listing, url) = (viewer.list(&variant).await?, variant);
    }
    let (mut is_live, mut track) = (listing.is_live, best(listing));
    let start = track
        .segments
        .get(if is_live { track.segments.len().saturating_sub(3) } else { 0 })
        .ok_or("it lists no segment")?;
    let (mut next, pause) = (start.place, Duration::from_secs_f64((start.seconds / 2.0).clamp(0.1, 5.0)));
    if is_live {
        // What is listed already would let a stream pass that has stopped.
        wanted =
            wanted.max(track.segments.iter().rev().take(3).map(|it| it.seconds.clamp(0.0, 60.0)).sum::<f64>() + 0.001);
    }
    if let Some(initialization) = track.initialization.take() {
        viewer.in_time(initialization, None).await?;
    }
    // All in seconds: what has been fetched, when playing began, and how long it has stood still.
    let (mut fetched, mut started, mut stalled, mut media_bytes) = (0.0, None, 0.0, 0);
    let lack = |started: Option<f64>, ahead: f64| {
        started.map_or(0.0, |started| began.elapsed().as_secs_f64() - started - ahead)
    };
    while fetched < wanted && stalled + lack(started, fetched + stalled).max(0.0) <= wanted * STALLED_SHARE {
        let Some(Segment { place, url: source, seconds, bytes }) =
            track.segments.iter().find(|segment| segment.place >= next).cloned()
        else {
            if !is_live {
                break;
            }
            sleep(pause).await;
            let listing = viewer.list(&url).await?;
            (is_live, track) = (listing.is_live, best(listing));
            continue;
        };
        let before = viewer.bytes;
        viewer.in_time(source, bytes.as_ref()).await?;
        let waited = lack(started, fetched + stalled).max(0.0);
        (viewer.measures.stalls, stalled) = (viewer.measures.stalls + u64::from(waited > 0.0), stalled + waited);
        started.get_or_insert(began.elapsed().as_secs_f64());
        (next, fetched, media_bytes) =
            (place.saturating_add(1), fetched + seconds.clamp(0.0, 60.0), media_bytes + viewer.bytes - before);
    }
    if fetched < wanted && (is_live || stalled > wanted * STALLED_SHARE) {
        return Err(format!(
            "it has stood still for over {:.1} s after {fetched:.1} s of play",
            wanted * STALLED_SHARE
        )
        .into());
    }
    let [total, startup, stalled_for] =
        [began.elapsed().as_secs_f64(), started.unwrap_or(0.0), stalled].map(|seconds| (seconds * 1e6) as u64);
    let bits_per_second = (media_bytes as f64 * 8.0 / (fetched + stalled).max(0.001)) as u64;
    Ok(Measures { total, startup, stalled: stalled_for, bits_per_second, ..viewer.measures })
}
