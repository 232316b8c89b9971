//! Content codings: which a client takes, which responses are worth one, and the encoders.

use std::io::{self, Write};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE};
use http_body::Frame;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use selvedge_net::{Body, BoxError, fields};
use tokio::sync::Semaphore;

use crate::directives::Directives;

/// Less than this fits into a packet or two anyway.
const MIN_BYTES: u64 = 256;
/// More than this takes long enough to hold up a serving thread.
const INLINE_BYTES: usize = 8 * 1024;

static THREADS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coding {
    Brotli,
    Zstd,
    Gzip,
}

impl Coding {
    /// In the order of our preference.
    const ALL: [Self; 3] = [Self::Brotli, Self::Zstd, Self::Gzip];

    pub fn name(self) -> &'static str {
        ["br", "zstd", "gzip"][self as usize]
    }
}

/// A request's weight for each of our codings, in thousandths (RFC 9110, 12.5.3).
#[derive(Clone, Copy)]
pub(crate) struct Accepted([u16; 3]);

impl Accepted {
    pub fn of(request: &HeaderMap) -> Self {
        let (mut named, mut others) = ([None; 3], None);
        for (name, weight) in fields::weighted(request, &ACCEPT_ENCODING) {
            match Coding::ALL.iter().position(|coding| name.eq_ignore_ascii_case(coding.name().as_bytes())) {
                Some(at) => named[at] = Some(weight),
                None if name == b"*" => others = Some(weight),
                None => {}
            }
        }
        Self(named.map(|weight| weight.or(others).unwrap_or(0)))
    }

    /// One spelling for all requests that take the same codings.
    pub fn field(self) -> Option<&'static str> {
        const FIELDS: [&str; 7] = ["br", "zstd", "br, zstd", "gzip", "gzip, br", "gzip, zstd", "gzip, br, zstd"];
        let set: usize = self.0.iter().enumerate().map(|(at, &weight)| usize::from(weight > 0) << at).sum();
        set.checked_sub(1).map(|set| FIELDS[set])
    }

    pub fn best(self) -> Option<Coding> {
        Coding::ALL
            .into_iter()
            .rev()
            .filter(|&coding| self.0[coding as usize] > 0)
            .max_by_key(|&coding| self.0[coding as usize])
    }
}

/// Whether a response would gain from a coding, and may be given one.
#[inline]
pub(crate) fn is_compressible(response: &HeaderMap, length: Option<u64>) -> bool {
    let Some(kind) = response.get(CONTENT_TYPE).filter(|_| length.is_none_or(|length| length >= MIN_BYTES)) else {
        return false;
    };
    let kind = fields::split_at(kind.as_bytes(), b';').0.trim_ascii_end();
    let ends =
        |end: &str| kind.len().checked_sub(end.len()).is_some_and(|at| kind[at..].eq_ignore_ascii_case(end.as_bytes()));
    let is_text = match kind.get(..5) {
        Some(start) if start.eq_ignore_ascii_case(b"text/") => !ends("/event-stream"),
        _ => ["json", "javascript", "/xml", "+xml", "/wasm", "/yaml", "/toml", "/ttf", "/otf", "icon", "mpegurl"]
            .into_iter()
            .any(ends),
    };
    is_text && !response.contains_key(CONTENT_ENCODING) && !forbids_change(response) && !fields::is_grpc(response)
}

pub(crate) fn forbids_change(message: &HeaderMap) -> bool {
    message.get_all(CACHE_CONTROL).iter().any(|line| fields::mentions(line, "transform"))
        && Directives::of(message).no_transform
}

#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// All three encoders write their end when they are dropped.
struct Encoder {
    writer: Option<Box<dyn Write + Send>>,
    output: Output,
}

impl Encoder {
    /// It tries harder for what will be stored.
    fn new(coding: Coding, to_store: bool) -> io::Result<Self> {
        let output = Output::default();
        let level = |once: u32, each_time: u32| if to_store { once } else { each_time };
        let writer: Box<dyn Write + Send> = match coding {
            Coding::Brotli => Box::new(brotli::CompressorWriter::new(output.clone(), 8192, level(6, 3), level(22, 18))),
            Coding::Zstd => Box::new(zstd::Encoder::new(output.clone(), level(9, 1) as i32)?.auto_finish()),
            Coding::Gzip => {
                Box::new(flate2::write::GzEncoder::new(output.clone(), flate2::Compression::new(level(7, 3))))
            }
        };
        Ok(Self { writer: Some(writer), output })
    }

    /// Returns all that a client needs to decode everything so far.
    async fn encode(mut self, chunk: Bytes, last: bool) -> Result<(Self, Bytes), BoxError> {
        let is_small = chunk.len() <= INLINE_BYTES;
        let work = move || {
            let writer = self.writer.as_mut().ok_or("the encoder has ended")?;
            writer.write_all(&chunk)?;
            if last {
                self.writer = None
            } else {
                writer.flush()?
            }
            let mut bytes = std::mem::take(&mut *self.output.0.lock());
            bytes.shrink_to_fit();
            Ok((self, bytes.into()))
        };
        if is_small {
            return work();
        }
        let _turn = THREADS.acquire().await?;
        tokio::task::spawn_blocking(work).await?
    }
}

pub(crate) async fn encode_whole(coding: Coding, content: Bytes, to_store: bool) -> Result<Bytes, BoxError> {
    Ok(Encoder::new(coding, to_store)?.encode(content, true).await?.1)
}

/// Each chunk is passed on as it comes. A broken body stays broken.
pub(crate) fn encode_stream(coding: Coding, body: Body) -> Body {
    let next = move |(mut body, encoder, trailers): (Body, Option<Encoder>, Option<HeaderMap>)| async move {
        let encoder = match encoder {
            Some(Encoder { writer: None, .. }) => {
                return Ok(trailers.map(|trailers| (Frame::trailers(trailers), (body, encoder, None))));
            }
            Some(encoder) => encoder,
            None => Encoder::new(coding, false)?,
        };
        let (chunk, last, trailers) = match body.frame().await.transpose()?.map(Frame::into_data) {
            Some(Ok(chunk)) => (chunk, body.is_empty(), None),
            end => (Bytes::new(), true, end.and_then(|frame| frame.err()?.into_trailers().ok())),
        };
        let (encoder, bytes) = encoder.encode(chunk, last).await?;
        Ok::<_, BoxError>(Some((Frame::data(bytes), (body, Some(encoder), trailers))))
    };
    Body::frames(stream::try_unfold((body, None, None), next), None)
}
