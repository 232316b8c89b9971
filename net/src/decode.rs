//! Undoes a response's content codings as it is read, for plugins that need its plain bytes.

use std::io;
use std::pin::Pin;

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use futures_util::TryStreamExt;
use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::{Body, Refusal, Response, fields};

/// Each layer multiplies what a few bytes can stand for.
const MAX_CODINGS: usize = 2;
const CHUNK_BYTES: usize = 64 * 1024;

pub fn decoded(mut response: Response) -> Result<Response, Refusal> {
    let unreadable = || Refusal::new(StatusCode::BAD_GATEWAY, "The origin used a content coding that cannot be read.");
    let codings = fields::list(response.headers(), &CONTENT_ENCODING).map(<[u8]>::to_ascii_lowercase);
    let codings: Vec<_> = codings.filter(|coding| coding != b"identity").collect();
    response.headers_mut().remove(CONTENT_ENCODING);
    if codings.len() > MAX_CODINGS {
        return Err(unreadable());
    }
    for coding in codings.iter().rev() {
        let body = Some(std::mem::take(response.body_mut())).filter(|body| !body.is_empty());
        *response.body_mut() = body.map_or(Some(Body::empty()), |body| decode(coding, body)).ok_or_else(unreadable)?;
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    Ok(response)
}

fn decode(coding: &[u8], body: Body) -> Option<Body> {
    let encoded = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let plain: Pin<Box<dyn AsyncRead + Send>> = match coding {
        b"gzip" | b"x-gzip" => {
            let mut decoder = GzipDecoder::new(encoded);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        b"zstd" => {
            // HTTP allows a window of 8 MiB (RFC 9659).
            let mut decoder = ZstdDecoder::with_params(encoded, &[DParameter::window_log_max(23)]);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        b"br" => Box::pin(BrotliDecoder::new(encoded)),
        b"deflate" => Box::pin(ZlibDecoder::new(encoded)),
        _ => return None,
    };
    Some(Body::frames(ReaderStream::with_capacity(plain, CHUNK_BYTES).map_ok(Frame::data).map_err(Into::into), None))
}
