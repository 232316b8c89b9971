//! Objects as HTTP responses, and a bucket in the place of an origin.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use http::header::{
    ACCEPT_RANGES, ALLOW, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_NONE_MATCH, IF_RANGE,
    LAST_MODIFIED, LOCATION, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use percent_encoding::percent_decode_str;
use selvedge_cache::Source;
use selvedge_cache::range::Wanted;
use selvedge_model::Name;
use selvedge_model::data::{BucketRoute, Kind, Subject, check_object_name};
use selvedge_net::{Body, Refusal, Response, Trace, fields};

use crate::wire::{Fetch, Found, Portion};
use crate::{Handle, Stores};

/// Writes purge what they change, so this only bounds the harm while the control plane is away.
const AT_THE_EDGE: &str = "max-age=86400, stale-if-error=604800";
const FOR_BROWSERS: &str = "public, max-age=0, must-revalidate";

impl Fetch {
    /// With the request's range and conditions.
    pub fn like(request: &HeaderMap, method: &Method, names: Vec<String>) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            plain: names.len(),
            names,
            snapshot: None,
            range: Wanted::of(request),
            if_range: request.get(IF_RANGE).map(|tag| text(tag.as_bytes())),
            if_none_match: fields::list(request, &IF_NONE_MATCH)
                .map(|tag| text(tag.strip_prefix(b"W/").unwrap_or(tag)))
                .take(20)
                .collect(),
            is_head: method == Method::HEAD,
        }
    }
}

fn set(response: &mut Response, name: HeaderName, value: impl ToString) {
    fields::set(response.headers_mut(), name, value.to_string().try_into().ok());
}

pub fn object_response(Found { info, portion, .. }: Found, body: Body) -> Response {
    let (mut response, size) = (Response::new(body), info.size);
    let (status, length) = match portion {
        Portion::Whole => (StatusCode::OK, Some(size)),
        Portion::Unchanged => (StatusCode::NOT_MODIFIED, None),
        Portion::Part(range) if range.is_empty() => {
            set(&mut response, CONTENT_RANGE, format_args!("bytes */{size}"));
            (StatusCode::RANGE_NOT_SATISFIABLE, None)
        }
        Portion::Part(range) => {
            set(&mut response, CONTENT_RANGE, format_args!("bytes {}-{}/{size}", range.start, range.end - 1));
            (StatusCode::PARTIAL_CONTENT, Some(range.end - range.start))
        }
    };
    *response.status_mut() = status;
    fields::set(response.headers_mut(), CONTENT_LENGTH, length.map(Into::into));
    set(&mut response, ETAG, format_args!("\"{}\"", info.tag));
    set(&mut response, LAST_MODIFIED, httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(info.modified as u64)));
    set(&mut response, CONTENT_TYPE, info.content_type);
    set(&mut response, ACCEPT_RANGES, "bytes");
    set(&mut response, X_CONTENT_TYPE_OPTIONS, "nosniff");
    info.cache_control.into_iter().for_each(|own| set(&mut response, CACHE_CONTROL, own));
    response
}

pub struct BucketSource {
    pub stores: Arc<Stores>,
    pub tenant: Name,
    pub route: BucketRoute,
    /// A missing segment is waited for: an encoder may name one before its upload has ended.
    pub is_live: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Itself,
    /// The path lacks its final slash.
    Folder,
    Error,
}

impl BucketSource {
    /// The objects that may answer a path, in order.
    fn candidates(&self, path: &str) -> Vec<(Use, String)> {
        let (route, decoded) = (&self.route, percent_decode_str(path).decode_utf8().unwrap_or("\0".into()));
        let (name, last) =
            (decoded.strip_prefix('/').unwrap_or(&decoded), decoded.rsplit('/').next().unwrap_or_default());
        let mut all = match last {
            "" => vec![(Use::Itself, format!("{name}{}", route.index))],
            _ => vec![(Use::Itself, name.to_owned()), (Use::Folder, format!("{name}/{}", route.index))],
        };
        // A path with `..` must not leave the prefix.
        all.retain(|(_, name)| check_object_name(name).is_ok());
        all.extend(route.fallback.clone().filter(|_| !last.contains('.')).map(|name| (Use::Itself, name)));
        all.push((Use::Error, route.error_page.clone()));
        all.into_iter()
            .map(|(purpose, name)| (purpose, format!("{}{}", route.prefix, name.trim_start_matches('/'))))
            .collect()
    }
}

#[async_trait]
impl Source for BucketSource {
    async fn fetch(&self, request: &Parts, _: Body, _: Option<&selvedge_cache::Fetch>) -> Result<Response, Refusal> {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let mut response = Response::from(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "This can only be read."));
            set(&mut response, ALLOW, "GET, HEAD");
            return Ok(response);
        }
        let (name, path) = (Kind::Bucket.named(&self.route.name), request.uri.path());
        let bucket = Handle { is_for_site: true, ..self.stores.open(&self.tenant, &name)? };
        let (uses, names): (Vec<_>, Vec<_>) = self.candidates(path).into_iter().unzip();
        let asked = Fetch::like(&request.headers, &request.method, names.clone());
        let asked = Fetch { snapshot: self.route.snapshot.clone(), plain: names.len() - 1, ..asked };
        let (mut found, waits) =
            (bucket.fetch(asked.clone()).await?, self.is_live && !selvedge_video::is_playlist(path, &HeaderMap::new()));
        for _ in (0..20).filter(|_| waits) {
            if found.as_ref().is_some_and(|(found, _)| uses[found.place] != Use::Error) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
            found = bucket.fetch(asked.clone()).await?;
        }
        let place = found.as_ref().map(|(found, _)| found.place);
        Trace::note(request, || format!("{name}: {}", place.map_or("it has no such object", |place| &names[place])));
        let mut response = match found.map(|(found, body)| (uses[found.place], object_response(found, body))) {
            Some((Use::Itself, response)) => response,
            Some((Use::Folder, _)) => {
                let (mut response, query) = (Response::default(), request.uri.query().map(|query| format!("?{query}")));
                set(
                    &mut response,
                    LOCATION,
                    format_args!("./{}/{}", path.rsplit('/').next().unwrap_or_default(), query.unwrap_or_default()),
                );
                *response.status_mut() = StatusCode::MOVED_PERMANENTLY;
                response
            }
            page => {
                let mut response = page.map_or_else(
                    || Refusal::new(StatusCode::NOT_FOUND, "There is no such page.").into(),
                    |(_, page)| page,
                );
                [ETAG, LAST_MODIFIED, ACCEPT_RANGES, CACHE_CONTROL]
                    .into_iter()
                    .for_each(|name| drop(response.headers_mut().remove(name)));
                *response.status_mut() = StatusCode::NOT_FOUND;
                response
            }
        };
        if !response.headers().contains_key(CACHE_CONTROL) {
            set(&mut response, CACHE_CONTROL, FOR_BROWSERS);
            set(&mut response, HeaderName::from_static("cdn-cache-control"), AT_THE_EDGE);
        }
        // It depends on the absence of those before it, too.
        let read = match &self.route.snapshot {
            Some(snapshot) => vec![Subject::key(&format!("/{snapshot}"))],
            None => {
                names.iter().take(place.map_or(usize::MAX, |place| place + 1)).map(|name| Subject::key(name)).collect()
            }
        };
        let tags: Vec<_> = read.into_iter().chain([Subject::All]).map(|subject| name.tag(subject)).collect();
        set(&mut response, HeaderName::from_static("surrogate-key"), tags.join(" "));
        Ok(response)
    }
}
