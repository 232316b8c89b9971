//! Heads that the host owns. Only what a plugin asks for is copied.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use crate::bindings::selvedge::plugin::http as host;
use crate::{Answer, Error};

pub(crate) fn header_map(fields: Vec<host::Field>) -> HeaderMap {
    let parse = |(name, value): host::Field| Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?));
    fields.into_iter().filter_map(parse).collect()
}

pub(crate) fn fields(headers: &HeaderMap) -> Vec<host::Field> {
    headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect()
}

pub(crate) fn for_host(answer: Answer) -> host::Answer {
    host::Answer { status: answer.status().as_u16(), headers: fields(answer.headers()), body: answer.into_body() }
}

/// The head of the request that a filter is run for.
pub struct Request<'a>(pub(crate) &'a host::Request);

/// The head of the response that a filter or a transform is run for.
pub struct Response<'a>(pub(crate) &'a host::Response);

macro_rules! header_methods {
    () => {
        /// The first value of a header.
        pub fn header(&self, name: impl AsRef<str>) -> Option<HeaderValue> {
            self.0.header(name.as_ref()).and_then(|value| value.try_into().ok())
        }

        /// A copy of all headers.
        pub fn headers(&self) -> HeaderMap {
            header_map(self.0.headers())
        }

        pub fn set_header(&mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Result<(), Error> {
            self.0.set_header(name.as_ref(), value.as_ref())
        }

        pub fn append_header(&mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Result<(), Error> {
            self.0.append_header(name.as_ref(), value.as_ref())
        }

        pub fn remove_header(&mut self, name: impl AsRef<str>) -> Result<(), Error> {
            self.0.remove_header(name.as_ref())
        }
    };
}

impl Request<'_> {
    pub fn method(&self) -> Method {
        self.0.method().parse().expect("the host has parsed it")
    }

    pub fn set_method(&mut self, method: &Method) -> Result<(), Error> {
        self.0.set_method(method.as_str())
    }

    /// The path and query, as they were sent.
    pub fn target(&self) -> String {
        self.0.target()
    }

    /// The cache and the origin get the new target. The route stays the same.
    pub fn set_target(&mut self, target: &str) -> Result<(), Error> {
        self.0.set_target(target)
    }

    /// The host in lower case, with its port unless that is the scheme's own.
    pub fn authority(&self) -> String {
        self.0.authority()
    }

    pub fn is_https(&self) -> bool {
        self.0.is_https()
    }

    pub fn client_address(&self) -> IpAddr {
        self.0.client_address().parse().expect("the host has written it")
    }

    /// Keeps the cached responses of requests with different parts apart, whatever the origin's `Vary` says.
    pub fn extend_cache_key(&mut self, part: &str) -> Result<(), Error> {
        self.0.extend_cache_key(part)
    }

    header_methods!();
}

impl Response<'_> {
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.0.status()).expect("the host has parsed it")
    }

    pub fn set_status(&mut self, status: StatusCode) -> Result<(), Error> {
        self.0.set_status(status.as_u16())
    }

    header_methods!();
}
