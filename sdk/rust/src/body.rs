//! The body of a handler's request or response, and of a subrequest.

use std::io::{self, Read};

use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use wasip2::http::types::{Fields, HeaderError, IncomingBody, OutgoingBody};
use wasip2::io::poll::{Pollable, poll};
use wasip2::io::streams::{InputStream, OutputStream, StreamError};

const CHUNK_BYTES: usize = 64 * 1024;

/// Made from bytes or text with `into`, or from a reader. One that has come from the host streams as it is read.
pub struct Body(Content);

enum Content {
    Bytes(io::Cursor<Vec<u8>>),
    Reader(Box<dyn Read>),
}

struct Incoming {
    // It must be dropped before its body.
    stream: InputStream,
    _body: IncomingBody,
    deadline: Option<Pollable>,
}

fn broken(error: StreamError) -> io::Error {
    match error {
        StreamError::Closed => io::ErrorKind::BrokenPipe.into(),
        StreamError::LastOperationFailed(error) => io::Error::other(error.to_debug_string()),
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(deadline) = &self.deadline
                && !poll(&[&self.stream.subscribe(), deadline]).contains(&0)
            {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the body timed out"));
            }
            match self.stream.blocking_read(buffer.len() as u64) {
                Ok(bytes) if bytes.is_empty() && !buffer.is_empty() => {}
                Ok(bytes) => return bytes.as_slice().read(buffer),
                Err(StreamError::Closed) => return Ok(0),
                Err(error) => return Err(broken(error)),
            }
        }
    }
}

impl Body {
    pub fn from_reader(reader: impl Read + 'static) -> Self {
        Self(Content::Reader(Box::new(reader)))
    }

    /// All of it, unless that is more than `limit` bytes.
    pub fn bytes(self, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if self.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)? > limit {
            return Err(io::Error::other(format!("the body has more than {limit} bytes")));
        }
        Ok(bytes)
    }

    /// The same as UTF-8 text.
    pub fn text(self, limit: usize) -> io::Result<String> {
        String::from_utf8(self.bytes(limit)?).map_err(io::Error::other)
    }

    pub(crate) fn incoming(body: IncomingBody, deadline: Option<Pollable>) -> Self {
        Self::from_reader(Incoming { stream: body.stream().expect("it is taken only here"), _body: body, deadline })
    }

    /// The fields for a message with this body, without those that are the host's to set.
    pub(crate) fn fields(&self, headers: &HeaderMap, says_length: bool) -> Result<Fields, HeaderError> {
        let length = match &self.0 {
            Content::Bytes(bytes) if says_length => Some(bytes.get_ref().len() as u64 - bytes.position()),
            _ => None,
        };
        let fields = Fields::new();
        for (name, value) in headers.iter().filter(|(name, _)| *name != CONTENT_LENGTH || length.is_none()) {
            match fields.append(name.as_str(), value.as_bytes()) {
                Ok(()) | Err(HeaderError::Forbidden) => {}
                Err(error) => return Err(error),
            }
        }
        length.map_or(Ok(()), |length| fields.append(CONTENT_LENGTH.as_str(), length.to_string().as_bytes()))?;
        Ok(fields)
    }

    /// After an error `outgoing` is left unfinished, so that its reader can tell.
    pub(crate) fn write_to(self, outgoing: OutgoingBody) -> io::Result<()> {
        let stream = outgoing.write().expect("it is taken only here");
        match self.0 {
            Content::Bytes(bytes) => write_all(&stream, &bytes.get_ref()[bytes.position() as usize..])?,
            Content::Reader(mut reader) => {
                let mut buffer = vec![0; CHUNK_BYTES];
                while let length @ 1.. = reader.read(&mut buffer)? {
                    write_all(&stream, &buffer[..length])?;
                }
            }
        }
        drop(stream);
        OutgoingBody::finish(outgoing, None).map_err(io::Error::other)
    }
}

fn write_all(stream: &OutputStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let room = stream.check_write().map_err(broken)?.try_into().unwrap_or(usize::MAX);
        let (now, later) = bytes.split_at(bytes.len().min(room));
        if now.is_empty() {
            stream.subscribe().block();
        } else {
            stream.write(now).map_err(broken)?;
        }
        bytes = later;
    }
    Ok(())
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Content::Bytes(bytes) => bytes.read(buffer),
            Content::Reader(reader) => reader.read(buffer),
        }
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Content::Bytes(io::Cursor::new(bytes)))
    }
}

impl From<&[u8]> for Body {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&str> for Body {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<()> for Body {
    fn from((): ()) -> Self {
        Vec::new().into()
    }
}
