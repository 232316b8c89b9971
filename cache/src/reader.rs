//! Reads content that is not whole in memory: from its spool, else from stored slices, else from the source.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::header::{CACHE_CONTROL, COOKIE, ETAG, IF_RANGE, SET_COOKIE};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body::Frame;
use selvedge_net::{Body, BoxError, Refusal, Trace, fields};

use crate::fill::{as_fill, ask_for_slice};
use crate::flights::{Making, Missing};
use crate::object::Head;
use crate::range::{SLICE, content_range, slice};
use crate::rules::{Exchange, strong_validator};
use crate::spool::{Read, Seat, Spool};
use crate::store::Keep;
use crate::vary::Variant;
use crate::{Fetch, Key};

/// How many slices are on their way while one is being sent.
const AHEAD: u64 = 2;

/// What is the same for all slices of one response.
struct Slices {
    fetch: Fetch,
    head: Arc<Head>,
    length: Option<u64>,
    keep: Keep,
    /// The request that gets a slice again, if that is possible.
    refetch: Option<Parts>,
}

pub(crate) struct Reader {
    slices: Arc<Slices>,
    seat: Option<Seat>,
    coming: VecDeque<(u64, Making)>,
}

impl Reader {
    /// `None` if some of the content is gone for good.
    pub fn new(
        fetch: &Fetch,
        request: &Parts,
        head: Arc<Head>,
        length: Option<u64>,
        spool: Option<&Arc<Spool>>,
        keep: Keep,
    ) -> Option<Self> {
        // The seat comes first, so that the spool drops nothing more while we look.
        let seat = spool.map(|spool| spool.seat(0));
        let refetch = (length > Some(SLICE) && head.can_refetch()).then(|| {
            let mut request = as_fill(request);
            request.method = Method::GET;
            request.headers.remove(CACHE_CONTROL);
            fields::set(&mut request.headers, IF_RANGE, strong_validator(&head.headers).cloned());
            request
        });
        let slices = Slices { fetch: fetch.clone(), head, length, keep, refetch };
        if slices.refetch.is_none() {
            let stored = spool.map_or(length, |spool| spool.first())?;
            slices.are_stored(stored).then_some(())?;
        }
        Some(Self { slices: Arc::new(slices), seat, coming: VecDeque::new() })
    }

    pub fn length(&self) -> Option<u64> {
        self.slices.length
    }

    pub fn is_all_stored(&self) -> bool {
        !self.is_arriving() && self.length().is_some_and(|length| self.slices.are_stored(length))
    }

    fn is_arriving(&self) -> bool {
        self.seat.is_some()
    }

    /// Gets the slice that `position` is in, so that a change of version shows before any head has been sent. True
    /// if it had to be fetched.
    pub async fn prepare(&mut self, position: u64) -> Result<bool, Missing> {
        let index = position / SLICE;
        if self.is_arriving() {
            return Ok(false);
        }
        let stored = self.slices.fetch.cache.store.has_blob(&self.slices.key(index));
        let making = self.slices.get(index);
        self.coming.push_back((index, making.clone()));
        making.await.map(|_| !stored)
    }

    /// The content, or a part of it.
    pub fn body(self, part: Option<Range<u64>>) -> Body {
        let (start, end) = part.map_or((0, self.length()), |part| (part.start, Some(part.end)));
        let next = move |state: Option<(Self, u64)>| async move {
            let Some((mut reader, position)) = state else { return Ok(None) };
            Ok::<_, BoxError>(match reader.read(position, end).await? {
                Read::Data(mut chunk) => {
                    chunk.truncate(end.map_or(usize::MAX, |end| (end - position) as usize));
                    let position = position + chunk.len() as u64;
                    Some((Frame::data(chunk), Some((reader, position))))
                }
                Read::End(trailers) => trailers.map(|trailers| (Frame::trailers(trailers), None)),
                Read::Elsewhere => return Err("the body broke off".into()),
            })
        };
        Body::frames(stream::try_unfold(Some((self, start)), next), end.map(|end| end - start))
    }

    async fn read(&mut self, position: u64, end: Option<u64>) -> Result<Read, Missing> {
        let can_refetch = self.slices.refetch.is_some();
        if let Some(seat) = &self.seat {
            match seat.read(position, can_refetch).await {
                Read::Elsewhere if !seat.is_ahead(position) => {}
                // A reader that is far ahead must not count as one that waits for the spool.
                Read::Elsewhere if can_refetch => self.seat = None,
                read => return Ok(read),
            }
        }
        let index = position / SLICE;
        self.coming.retain(|(coming, _)| *coming >= index);
        let last = end.filter(|_| !self.is_arriving()).map_or(index, |end| ((end - 1) / SLICE).min(index + AHEAD));
        for wanted in self.coming.back().map_or(index, |(coming, _)| coming + 1)..=last {
            self.coming.push_back((wanted, self.slices.get(wanted)));
        }
        let (_, making) = self.coming.pop_front().filter(|(coming, _)| *coming == index).ok_or(Missing::Gone)?;
        let (bytes, offset) = (making.await?, (position % SLICE) as usize);
        if offset < bytes.len() { Ok(Read::Data(bytes.slice(offset..))) } else { Err(Missing::Gone) }
    }
}

impl Slices {
    fn key(&self, index: u64) -> Key {
        self.fetch.key.blob(self.head.facts.content, index)
    }

    fn are_stored(&self, up_to: u64) -> bool {
        (0..up_to.div_ceil(SLICE)).all(|index| self.fetch.cache.store.has_blob(&self.key(index)))
    }

    fn get(self: &Arc<Self>, index: u64) -> Making {
        use futures_util::FutureExt;
        let (slices, key, cache) = (self.clone(), self.key(index), &self.fetch.cache);
        if let Some(bytes) = cache.store.blob_in_memory(&key) {
            return std::future::ready(Ok(bytes)).boxed().shared();
        }
        cache.make_once(self.fetch.tier, key.clone(), async move {
            let store = &slices.fetch.cache.store;
            if let Some(bytes) = store.blob(&key, slices.keep).await {
                return Ok(bytes);
            }
            let fetched = slices.refetch(index).await;
            match &fetched {
                Ok(bytes) => drop(store.put_blob(&key, bytes.clone(), slices.keep).await),
                Err(Missing::Gone) => store.forget(&slices.fetch.key, slices.head.facts.content),
                Err(Missing::Failed(_)) => {}
            }
            fetched
        })
    }

    /// Takes only the very bytes of the very version, and only if they are meant for everyone.
    async fn refetch(&self, index: u64) -> Result<Bytes, Missing> {
        let (mut request, length) = self.refetch.clone().zip(self.length).ok_or(Missing::Gone)?;
        ask_for_slice(&mut request, index);
        Trace::note(&request, || format!("cache: slice {index} is not stored"));
        let (mut head, body) = self.fetch.source.fetch(&request, Body::empty(), Some(&self.fetch)).await?.into_parts();
        if head.status.is_server_error() {
            return Err(
                Refusal::new(StatusCode::BAD_GATEWAY, "The origin failed to send a part of the content.").into()
            );
        }
        // A load balancer gives every newcomer a cookie. Nobody gets a slice's fields, and these bytes are not personal.
        if head.headers.contains_key(ETAG) || !request.headers.contains_key(COOKIE) {
            head.headers.remove(SET_COOKIE);
        }
        let same = head.status == StatusCode::PARTIAL_CONTENT
            && Exchange::may_be_added(&self.fetch.policy.rule, &request.headers, &head.headers)
            && Variant::of(&request.headers, &head.headers)
                .names()
                .all(|name| self.head.facts.variant.names().any(|own| own == name))
            && content_range(&head.headers) == Some((slice(index, length), length))
            && strong_validator(&head.headers) == strong_validator(&self.head.headers)
            && head.headers.get(http::header::CONTENT_ENCODING)
                == self.head.headers.get(http::header::CONTENT_ENCODING);
        if same { Ok(read_slice(body, slice(index, length)).await?) } else { Err(Missing::Gone) }
    }
}

pub(crate) async fn read_slice(body: Body, range: Range<u64>) -> Result<Bytes, Refusal> {
    let bytes = body.read(SLICE as usize).await.ok().filter(|bytes| bytes.len() as u64 == range.end - range.start);
    // A body of one chunk is still a part of its connection's buffer.
    let bytes = bytes.map(|bytes| if bytes.is_unique() { bytes } else { Bytes::copy_from_slice(&bytes) });
    bytes.ok_or_else(|| Refusal::new(StatusCode::BAD_GATEWAY, "The origin's response broke off."))
}
