//! Fetching what a visitor is about to ask for, and what an owner wants warm.
//!
//! These requests take the pipeline, guards and filters included, with no cookie and no `Authorization`.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONTENT_ENCODING, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use http_body::Frame;
use http_body_util::BodyExt;
use moka::sync::Cache;
use selvedge_model::api::Warmed;
use selvedge_model::report::Metric;
use selvedge_model::signature::split_token;
use selvedge_model::{Name, RouteSpec, SiteId};
use selvedge_net::{Body, BoxError, Response, fields};
use selvedge_plugin_host::Visit;
use selvedge_video::{MAX_PLAYLIST_BYTES, is_playlist};
use tokio::sync::{Semaphore, mpsc};
use url::{Position, Url};

use crate::site::Site;
use crate::{Edge, page_links};

/// The budget: for one page, for one site on one edge, and for the node.
const PAGE_BYTES: usize = 256 << 10;
const RESOURCES_OF_A_PAGE: usize = 50;
const RESOURCE_BYTES: u64 = 16 << 20;
const SITE_A_SECOND: u32 = 500;
const AT_ONCE: usize = 256;
const SEGMENTS_AHEAD: usize = 2;
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Prefetcher {
    /// For the responses that are looked into, and for fetches.
    places: Arc<Semaphore>,
    fetches: Semaphore,
    /// By URL: what has been fetched or looked into lately, for a moment or for longer, and what cannot be cached.
    moment: Cache<String, ()>,
    lately: Cache<String, ()>,
    in_vain: Cache<String, ()>,
    /// Each segment's successor, without any signed prefix.
    successors: Cache<(SiteId, String), String>,
}

impl Prefetcher {
    pub fn new() -> Self {
        let lasting = |life| {
            Cache::builder()
                .max_capacity(4 << 20)
                .weigher(|url: &String, ()| url.len() as u32 + 100)
                .time_to_live(life)
                .build()
        };
        Self {
            places: Arc::new(Semaphore::new(AT_ONCE)),
            fetches: Semaphore::new(AT_ONCE),
            moment: lasting(Duration::from_millis(500)),
            lately: lasting(Duration::from_secs(10)),
            in_vain: lasting(Duration::from_secs(600)),
            successors: Cache::builder()
                .max_capacity(32 << 20)
                .weigher(|_, next: &String| 2 * next.len() as u32 + 150)
                .build(),
        }
    }
}

fn is_first(cache: &Cache<String, ()>, key: String) -> bool {
    !cache.contains_key(&key) && cache.entry(key).or_insert(()).is_fresh()
}

/// A copy of a response's first bytes as they pass, decoded.
fn tap(response: &mut Response, mut left: usize) -> Option<Body> {
    let copy = match response.body_mut() {
        Body::Whole(bytes) => bytes.clone().into(),
        body => {
            let (sender, mut chunks) = mpsc::unbounded_channel::<Bytes>();
            *body = Body::stream(std::mem::take(body).inspect_frame(move |frame| {
                if let Some(chunk) = frame.data_ref().filter(|_| left > 0) {
                    left = left.saturating_sub(chunk.len() + 64);
                    _ = sender.send(chunk.clone());
                }
            }));
            Body::frames(stream::poll_fn(move |cx| chunks.poll_recv(cx)).map(|chunk| Ok(Frame::data(chunk))), None)
        }
    };
    let mut copy = Response::new(copy);
    fields::set(copy.headers_mut(), CONTENT_ENCODING, response.headers().get(CONTENT_ENCODING).cloned());
    selvedge_net::decoded(copy).ok().map(Response::into_body)
}

/// What one visitor's request sets off.
#[derive(Clone)]
pub(crate) struct Prefetch {
    edge: Arc<Edge>,
    site: Arc<Site>,
    /// As the visitor has it, but for `token`.
    url: Url,
    token: String,
    client: IpAddr,
    headers: HeaderMap,
}

impl Prefetch {
    /// `asked` is the target before any rule, and `addressed` a preview's own host.
    pub fn follow(
        edge: &Arc<Edge>,
        site: &Arc<Site>,
        route: &RouteSpec,
        visit: &Visit,
        addressed: Option<&HeaderValue>,
        asked: &Uri,
        response: &mut Response,
    ) -> Option<()> {
        (visit.head.method == Method::GET
            && !visit.client.is_unspecified()
            && matches!(response.status(), StatusCode::OK | StatusCode::PARTIAL_CONTENT))
        .then_some(())?;
        let (target, prefetcher) = (asked.path_and_query()?.as_str(), &edge.prefetcher);
        let (token, target) = split_token(target).unwrap_or(("", target));
        let is_page = route.prefetch && fields::media_type(response.headers()) == b"text/html";
        let is_list = route.video.is_some() && is_playlist(target, response.headers());
        let scheme = if visit.https { "https" } else { "http" };
        let url = (is_page || route.video.is_some())
            .then_some(addressed.unwrap_or(&visit.authority))?
            .to_str()
            .ok()
            .map(|host| format!("{scheme}://{host}{target}"))?;
        let is_live = route.video == Some(selvedge_model::Video::Live);
        // A blocking reload has a new query each time, and is the same playlist.
        let seen = format!("seen {}", if is_live { url.split('?').next()? } else { &url });
        is_first(if is_live && is_list { &prefetcher.moment } else { &prefetcher.lately }, seen).then_some(())?;
        let kept = [ACCEPT_ENCODING, ACCEPT_LANGUAGE, USER_AGENT]
            .into_iter()
            .filter_map(|name| Some((name.clone(), visit.head.headers.get(name)?.clone())));
        let own = Self {
            edge: edge.clone(),
            site: site.clone(),
            url: url.parse().ok()?,
            token: token.to_owned(),
            client: visit.client,
            headers: kept.collect(),
        };
        let work: BoxFuture<'static, Option<()>> = match () {
            () if is_page => Box::pin(own.resources(tap(response, PAGE_BYTES)?)),
            () if is_list => Box::pin(own.playlist(tap(response, MAX_PLAYLIST_BYTES)?)),
            () => Box::pin(own.next_segments()),
        };
        let place = prefetcher.places.clone().try_acquire_owned().ok()?;
        tokio::spawn(async move { (tokio::time::timeout(PATIENCE, work).await, drop(place)) });
        Some(())
    }

    /// It looks again whenever four times as much of the page has passed, so a page's head is not held up by its end.
    async fn resources(self, mut copy: Body) -> Option<()> {
        let (mut page, mut taken, mut fetches) = (Vec::new(), 0, tokio::task::JoinSet::new());
        let mut is_whole = false;
        while !is_whole && taken < RESOURCES_OF_A_PAGE {
            let enough = (page.len() * 4).clamp(1, PAGE_BYTES);
            while !is_whole && page.len() < enough {
                let chunk = copy.frame().await.and_then(|frame| frame.ok()?.into_data().ok());
                page.extend(chunk.iter().flatten().take(PAGE_BYTES - page.len()));
                is_whole = chunk.is_none() || page.len() == PAGE_BYTES;
            }
            let (text, url) = (page.clone(), self.url.clone());
            let mut found = tokio::task::spawn_blocking(move || page_links::resources(&text, &url)).await.ok()?;
            found.retain(|url| {
                url.origin() == self.url.origin()
                    || self
                        .site
                        .upstreams
                        .version
                        .hosts()
                        .iter()
                        .any(|own| url.host_str().is_some_and(|host| own.as_str() == host))
            });
            let new: Vec<_> = found.into_iter().take(RESOURCES_OF_A_PAGE).skip(taken).collect();
            taken += new.len();
            let own = Self { token: String::new(), ..self.clone() };
            fetches.spawn(async move {
                stream::iter(new).for_each_concurrent(8, async |url| _ = own.fetch(&url).await).await
            });
        }
        fetches.join_all().await;
        Some(())
    }

    async fn playlist(self, copy: Body) -> Option<()> {
        let (text, own) = (copy.read(MAX_PLAYLIST_BYTES).await.ok()?, self.clone());
        let learn = move || {
            let (mut listing, site) =
                (selvedge_video::read(&text, &own.url, SystemTime::now())?, own.site.upstreams.version.id());
            for track in &mut listing.tracks {
                track.segments.retain(|segment| segment.url.origin() == own.url.origin() && segment.bytes.is_none());
                track.segments.drain(..if listing.is_live { track.segments.len().saturating_sub(10) } else { 0 });
                for pair in track.segments.windows(2) {
                    own.edge
                        .prefetcher
                        .successors
                        .insert((site.clone(), pair[0].url.to_string()), pair[1].url.to_string());
                }
            }
            // Of several tracks, only a player knows which it wants.
            let [track] = listing.tracks.as_slice() else { return None };
            Some(if listing.is_live { track.segments.last() } else { track.segments.first() }?.url.clone())
        };
        self.fetch(&tokio::task::spawn_blocking(learn).await.ok()??).await
    }

    async fn next_segments(self) -> Option<()> {
        let (site, mut last) = (self.site.upstreams.version.id(), self.url.to_string());
        for _ in 0..SEGMENTS_AHEAD {
            last = self.edge.prefetcher.successors.get(&(site.clone(), last))?;
            self.fetch(&last.parse().ok()?).await;
        }
        Some(())
    }

    async fn fetch(&self, url: &Url) -> Option<()> {
        let (prefetcher, name) = (&self.edge.prefetcher, url[..Position::AfterQuery].to_owned());
        // Another tenant's wildcard or exact host is not this site's to warm.
        let is_own = self
            .edge
            .sites
            .find(url.host_str()?)
            .is_some_and(|site| site.upstreams.meter.account == self.site.upstreams.meter.account);
        (is_own && !prefetcher.in_vain.contains_key(&name) && is_first(&prefetcher.lately, name.clone()))
            .then_some(())?;
        let _place = prefetcher.fetches.try_acquire().ok()?;
        self.site.prefetch_pace.take(SITE_A_SECOND, Duration::from_secs(1)).ok()?;
        self.site.upstreams.meter.add(Metric::Prefetches, 1);
        let signed = format!(
            "{}{}{}",
            &url[..Position::BeforePath],
            self.token,
            &url[Position::BeforePath..Position::AfterQuery]
        );
        let (_, is_stored, _) =
            self.edge.fill(&signed, self.client, self.headers.clone(), RESOURCE_BYTES).await.ok()?;
        (!is_stored).then(|| prefetcher.in_vain.insert(name, ()))
    }
}

impl Edge {
    /// The status, whether a cache has it, and how much was read, which stops after `most`.
    fn fill(
        self: &Arc<Self>,
        url: &str,
        client: IpAddr,
        headers: HeaderMap,
        most: u64,
    ) -> BoxFuture<'static, Result<(StatusCode, bool, u64), BoxError>> {
        let (edge, request) = (self.clone(), http::Request::get(url).body(Body::empty()));
        Box::pin(async move {
            let (mut request, mut bytes) = (request?, 0);
            *request.headers_mut() = headers;
            let mut response = edge.visit(request, client).await;
            let says = fields::list(response.headers(), &http::HeaderName::from_static("cache-status"))
                .last()
                .map(String::from_utf8_lossy);
            let is_stored =
                says.is_some_and(|says| ["; hit", "; stored", "; collapsed"].iter().any(|word| says.contains(word)));
            while is_stored
                && bytes < most
                && let Some(frame) = response.frame().await
            {
                bytes += frame?.data_ref().map_or(0, |chunk| chunk.len() as u64);
            }
            Ok((response.status(), is_stored, bytes))
        })
    }

    /// As a browser would ask for them. A path is on `host`.
    pub async fn warm(self: &Arc<Self>, pop: &Name, host: &str, urls: Vec<String>) -> Vec<Warmed> {
        let headers = HeaderMap::from_iter(
            [(ACCEPT_ENCODING, "gzip, deflate, br, zstd"), (USER_AGENT, "Selvedge warm")]
                .map(|(name, value)| (name, HeaderValue::from_static(value))),
        );
        let deadline = tokio::time::Instant::now() + 3 * PATIENCE;
        let warm = |url: String| {
            let url = match (url.strip_prefix('/'), self.place.ports.https) {
                (Some(path), 443) => format!("https://{host}/{path}"),
                (Some(path), port) => format!("https://{host}:{port}/{path}"),
                (None, _) => url,
            };
            let filling = tokio::time::timeout_at(deadline, self.fill(&url, [0; 4].into(), headers.clone(), u64::MAX));
            async move {
                let (bytes, problem) = match filling.await {
                    Ok(Ok((status, ..))) if !status.is_success() => {
                        (0, Some(format!("it answers {}", status.as_u16())))
                    }
                    Ok(Ok((_, is_stored, bytes))) => (bytes, (!is_stored).then(|| "it cannot be cached".to_owned())),
                    Ok(Err(_)) => (0, Some("its content has broken off".to_owned())),
                    Err(_) => (0, Some("it takes too long".to_owned())),
                };
                Warmed { pop: pop.clone(), url, bytes, problem }
            }
        };
        stream::iter(urls).map(warm).buffered(8).collect().await
    }
}
