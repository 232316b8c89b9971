//! Write Selvedge filters in Rust.
//!
//! A filter is a function, exported with [`request_filter!`] or [`response_filter!`]. A plugin may have one of each.

#[cfg(all(feature = "allocator", target_family = "wasm", not(target_feature = "atomics")))]
mod allocator;
#[doc(hidden)]
pub mod bindings;

use std::net::IpAddr;

pub use http;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use crate::bindings::selvedge::plugin::http as host;
pub use crate::bindings::selvedge::plugin::http::Error;

/// A response that a request filter gives in place of the route's own.
pub type Answer = http::Response<Vec<u8>>;

/// A value from the plugin's `config` table in the site file.
pub fn config(key: &str) -> Option<String> {
    bindings::selvedge::plugin::config::get(key)
}

pub struct Request<'a>(&'a host::Request);

pub struct Response<'a>(&'a host::Response);

macro_rules! header_methods {
    () => {
        /// The first value of a header.
        pub fn header(&self, name: impl AsRef<str>) -> Option<HeaderValue> {
            self.0.header(name.as_ref()).and_then(|value| value.try_into().ok())
        }

        /// A copy of all headers.
        pub fn headers(&self) -> HeaderMap {
            let parse = |(name, value): host::Field| Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?));
            self.0.headers().into_iter().filter_map(parse).collect()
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

/// Exports a `fn(&mut Request) -> Result<Option<Answer>, Error>`. An error fails the request.
#[macro_export]
macro_rules! request_filter {
    ($filter:path) => {
        const _: () = {
            use $crate::bindings::selvedge::plugin::http as host;
            struct Exported;
            impl $crate::bindings::requests::exports::selvedge::plugin::request_filter::Guest for Exported {
                fn on_request(request: &host::Request) -> Option<host::Answer> {
                    $crate::bindings::on_request(request, $filter)
                }
            }
    $crate::bindings::requests::export_requests!(Exported with_types_in $crate::bindings::requests);
        };
    };
}

/// Exports a `fn(&Request, &mut Response) -> Result<(), Error>`. An error fails the request.
#[macro_export]
macro_rules! response_filter {
    ($filter:path) => {
        const _: () = {
            use $crate::bindings::selvedge::plugin::http as host;
            struct Exported;
            impl $crate::bindings::responses::exports::selvedge::plugin::response_filter::Guest for Exported {
                fn on_response(request: &host::Request, response: &host::Response) {
                    $crate::bindings::on_response(request, response, $filter)
                }
            }
    $crate::bindings::responses::export_responses!(Exported with_types_in $crate::bindings::responses);
        };
    };
}
