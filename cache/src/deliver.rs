//! Shapes a response for one client: its conditions, its range and its content coding.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{
    ACCEPT_RANGES, AUTHORIZATION, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
    COOKIE, ETAG, SET_COOKIE,
};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use selvedge_net::{Body, Refusal, Response, Trace, fields};
use tokio::sync::Semaphore;

use crate::compress::{self, Accepted, Coding};
use crate::flights::Missing;
use crate::range::{Wanted, is_unmodified};
use crate::reader::Reader;
use crate::rules::Terms;
use crate::store::Keep;
use crate::{Cache, Key, Tier};

/// Stored content that is longer than this is sent as it is.
const MAX_COMPRESSED_BYTES: u64 = 32 << 20;

/// Bounds the memory of sliced content that is put together to be compressed.
static GATHERING: Semaphore = Semaphore::const_new(4);

/// How a response was come by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Hit,
    /// Fetched, and fit to be shared.
    Filled,
    /// Fetched or made for this request alone.
    Passed,
}

/// A response whose head may still be changed. Its body is only there after [`Served::deliver`].
pub struct Served {
    pub response: Response,
    pub outcome: Outcome,
    stored: Option<Stored>,
}

pub(crate) struct Stored {
    pub content: u128,
    /// `None` if this very response is not for others.
    pub terms: Option<Terms>,
    /// Without one, the response has the whole content.
    pub reader: Option<Box<Reader>>,
}

impl From<Response> for Served {
    fn from(response: Response) -> Self {
        Self { response, outcome: Outcome::Passed, stored: None }
    }
}

/// What is left to do for a response that has to be compressed.
pub struct Compression {
    coding: Coding,
    /// Set if the result is worth storing.
    content: Option<u128>,
}

impl Served {
    #[inline]
    pub(crate) fn stored(response: Response, outcome: Outcome, stored: Stored) -> Self {
        Self { response, outcome, stored: Some(stored) }
    }

    /// The terms on which others may have it too, if they may.
    pub fn terms(&self) -> Option<Terms> {
        self.stored.as_ref()?.terms
    }

    /// Names the stored content that it has. A confirmation by the origin keeps that, and a new copy does not.
    pub fn content(&self) -> Option<u128> {
        self.terms().and(self.stored.as_ref()).map(|stored| stored.content)
    }

    /// With all its content, whatever the request's conditions and range were. One that the cache has had no part in
    /// stays as it came.
    pub fn into_whole(self) -> Response {
        match self.stored.and_then(|stored| stored.reader) {
            Some(reader) => self.response.map(|_| reader.body(None)),
            None => self.response,
        }
    }

    /// Whether the cache has the content, and so [`Served::into_whole`] would give it even after a HEAD.
    pub fn has_content(&self) -> bool {
        self.stored.is_some()
    }

    /// Makes a 304, 206 or 416 of a stored response if the request calls for one. What was fetched for this request
    /// alone has had that done by its origin. `compress` is what the site's rules say, if anything.
    #[inline]
    pub fn deliver(self, request: &Parts, compress: Option<bool>) -> (Response, Option<Compression>) {
        let Self { mut response, stored, .. } = self;
        let (content, reader) = stored.map_or((None, None), |stored| (Some(stored.content), stored.reader));
        let length = reader.as_ref().map_or_else(|| response.body().length(), |reader| reader.length());
        let coding = match compress {
            Some(false) => None,
            _ => choose_coding(request, &mut response, length, content.is_some() || compress.is_some()),
        };

        let asks = |name: &http::HeaderName| matches!(name.as_str(), "if-none-match" | "if-modified-since" | "range");
        let mut part = None;
        if content.is_some() && response.status() == StatusCode::OK && request.headers.keys().any(asks) {
            if is_unmodified(&request.headers, response.headers()) {
                return (not_modified(response, coding.is_some()), None);
            }
            let wanted = Wanted::given(&request.headers, response.headers()).filter(|_| request.method == Method::GET);
            if let Some((wanted, length @ 1..)) = wanted.zip(length) {
                let range = wanted.within(length);
                if range.is_empty() {
                    return (unsatisfiable(length), None);
                }
                mark_partial(&mut response, &range, length);
                part = Some(range);
            }
        }
        let coding = coding.filter(|_| part.is_none());
        let is_settled = reader.as_ref().is_none_or(|reader| coding.is_some() && reader.is_all_stored());
        match (reader, part, response.body_mut()) {
            (Some(reader), part, body) => *body = reader.body(part),
            (None, Some(part), Body::Whole(bytes)) => *bytes = bytes.slice(part.start as usize..part.end as usize),
            _ => {}
        }
        (response, coding.map(|coding| Compression { coding, content: content.filter(|_| is_settled) }))
    }
}

/// Unless it `is_safe`, a personal response is left alone: its compressed length could give its secrets away (BREACH).
#[inline]
fn choose_coding(request: &Parts, response: &mut Response, length: Option<u64>, is_safe: bool) -> Option<Coding> {
    let has_content = matches!(response.status().as_u16(), 200 | 203 | 400..);
    if !has_content || !compress::is_compressible(response.headers(), length) || length > Some(MAX_COMPRESSED_BYTES) {
        return None;
    }
    fields::vary_on(response.headers_mut(), HeaderValue::from_static("Accept-Encoding"));
    let may_be_personal = || {
        [COOKIE, AUTHORIZATION].iter().any(|name| request.headers.contains_key(name))
            || response.headers().contains_key(SET_COOKIE)
    };
    Accepted::of(&request.headers)
        .best()
        .filter(|_| (is_safe || !may_be_personal()) && !compress::forbids_change(&request.headers))
}

/// The compressed form is not the same bytes (RFC 9110, 8.8.3.3).
fn weaken_tag(response: &mut Response) {
    if let Some(tag) = response.headers_mut().get_mut(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"))
        && let Ok(weak) = HeaderValue::try_from([b"W/", tag.as_bytes()].concat())
    {
        *tag = weak;
    }
}

fn not_modified(mut response: Response, compressed: bool) -> Response {
    (*response.status_mut(), *response.body_mut()) = (StatusCode::NOT_MODIFIED, Body::empty());
    for name in [CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE] {
        response.headers_mut().remove(name);
    }
    if compressed {
        weaken_tag(&mut response);
    }
    response
}

fn unsatisfiable(length: u64) -> Response {
    let mut response =
        Response::from(Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, "The range is outside the content."));
    fields::set(response.headers_mut(), CONTENT_RANGE, format!("bytes */{length}").try_into().ok());
    response
}

pub(crate) fn mark_partial(response: &mut Response, part: &Range<u64>, length: u64) {
    *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    response.headers_mut().insert(CONTENT_LENGTH, (part.end - part.start).into());
    let range = format!("bytes {}-{}/{length}", part.start, part.end - 1);
    fields::set(response.headers_mut(), CONTENT_RANGE, range.try_into().ok());
}

impl Compression {
    /// `key` is any of the site's. If compressing fails, that was because the content broke off.
    pub async fn apply(
        self,
        cache: &Arc<Cache>,
        key: Option<&Key>,
        request: &Parts,
        mut response: Response,
    ) -> Response {
        let Self { coding, content } = self;
        let body = std::mem::take(response.body_mut());
        let stored = content.zip(key).map(|(content, key)| key.blob(content, coding.name()));
        Trace::note(request, || {
            format!(
                "compressed with {}{}",
                coding.name(),
                if stored.is_some() { ", once for all visitors" } else { "" }
            )
        });
        let encoded = match (stored, body) {
            (Some(key), body) => cache.compressed(key, coding, body).await.map(Body::Whole),
            (None, _) if request.method == Method::HEAD => Ok(Body::empty()),
            (None, Body::Whole(bytes)) => {
                compress::encode_whole(coding, bytes, false).await.map(Body::Whole).map_err(|_| Missing::Gone)
            }
            (None, body) => Ok(compress::encode_stream(coding, body)),
        };
        let Ok(body) = encoded else { return Refusal::new(StatusCode::BAD_GATEWAY, "The content broke off.").into() };
        *response.body_mut() = body;
        weaken_tag(&mut response);
        let headers = response.headers_mut();
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding.name()));
        headers.remove(CONTENT_LENGTH);
        headers.remove(ACCEPT_RANGES);
        fields::remove_digests(headers);
        response
    }
}

impl Cache {
    async fn compressed(self: &Arc<Self>, key: Key, coding: Coding, content: Body) -> Result<Bytes, Missing> {
        if let Some(bytes) = self.store.blob_in_memory(&key) {
            return Ok(bytes);
        }
        let (cache, listed) = (self.clone(), key.clone());
        let make = async move {
            if let Some(bytes) = cache.store.blob(&key, Keep::Everywhere).await {
                return Ok(bytes);
            }
            let _turn = if matches!(content, Body::Stream(_)) { GATHERING.acquire().await.ok() } else { None };
            let content = content.read(MAX_COMPRESSED_BYTES as usize).await.map_err(|_| Missing::Gone)?;
            let bytes = compress::encode_whole(coding, content, true).await.map_err(|_| Missing::Gone)?;
            cache.store.put_blob(&key, bytes.clone(), Keep::Everywhere).await;
            Ok(bytes)
        };
        self.make_once(Tier::Edge, listed, make).await
    }
}
