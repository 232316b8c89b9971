//! The macros that export a plugin, and what they call.

use std::fmt::Display;

use http::Uri;

#[cfg(feature = "json")]
pub use crate::aggregate::Steps;
use crate::bindings::selvedge::plugin::{http as host, streams};
pub use crate::handle::handle;
use crate::{Answer, Pipe, Request, Response, heads, log};

/// Without WASI a panic's message would go nowhere.
#[inline]
pub(crate) fn log_panics() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| std::panic::set_hook(Box::new(|panic| log::error(panic))));
}

#[cold]
pub(crate) fn fail(error: impl Display) -> ! {
    log::error(error);
    std::process::abort()
}

pub fn on_request<E: Display>(
    request: &host::Request,
    filter: impl FnOnce(&mut Request<'_>) -> Result<Option<Answer>, E>,
) -> Option<host::Answer> {
    log_panics();
    filter(&mut Request(request)).unwrap_or_else(|error| fail(error)).map(heads::for_host)
}

pub fn on_response<E: Display>(
    request: &host::Request,
    response: &host::Response,
    filter: impl FnOnce(&Request<'_>, &mut Response<'_>) -> Result<(), E>,
) {
    log_panics();
    filter(&Request(request), &mut Response(response)).unwrap_or_else(|error| fail(error));
}

pub fn transform<E: Display>(
    url: &str,
    response: &host::Response,
    body: &streams::Body,
    transform: impl FnOnce(&Uri, &mut Response<'_>, &mut Pipe<'_>) -> Result<(), E>,
) -> Result<(), String> {
    log_panics();
    let (url, mut pipe) = (url.parse().map_err(|_| "the URL is not valid")?, Pipe::new(body));
    transform(&url, &mut Response(response), &mut pipe).map_err(|error| error.to_string())
}

/// Exports a `fn(&mut Request) -> Result<Option<Answer>>`. An answer ends the request.
#[macro_export]
macro_rules! request_filter {
    ($filter:path) => {
        const _: () = {
            use $crate::bindings::requests as world;
            use $crate::bindings::selvedge::plugin::http as host;
            struct Exported;
            impl world::exports::selvedge::plugin::request_filter::Guest for Exported {
                fn on_request(request: &host::Request) -> Option<host::Answer> {
                    $crate::exports::on_request(request, $filter)
                }
            }
    world::export_requests!(Exported with_types_in world);
        };
    };
}

/// Exports a `fn(&Request, &mut Response) -> Result<()>`.
#[macro_export]
macro_rules! response_filter {
    ($filter:path) => {
        const _: () = {
            use $crate::bindings::responses as world;
            use $crate::bindings::selvedge::plugin::http as host;
            struct Exported;
            impl world::exports::selvedge::plugin::response_filter::Guest for Exported {
                fn on_response(request: &host::Request, response: &host::Response) {
                    $crate::exports::on_response(request, response, $filter)
                }
            }
    world::export_responses!(Exported with_types_in world);
        };
    };
}

/// Exports a `fn(&Uri, &mut Response, &mut Pipe) -> Result<()>`.
#[macro_export]
macro_rules! transform {
    ($transform:path) => {
        const _: () = {
            use $crate::bindings::selvedge::plugin as host;
            use $crate::bindings::transforms as world;
            struct Exported;
            impl world::exports::selvedge::plugin::transformer::Guest for Exported {
                fn transform(
                    url: String,
                    response: &host::http::Response,
                    body: &host::streams::Body,
                ) -> ::std::result::Result<(), String> {
                    $crate::exports::transform(&url, response, body, $transform)
                }
            }
    world::export_transforms!(Exported with_types_in world);
        };
    };
}

/// Exports a type that implements [`Aggregator`](crate::Aggregator).
#[macro_export]
macro_rules! aggregator {
    ($aggregator:ty) => {
        const _: () = {
            use $crate::bindings::aggregates as world;
            type Exported = $crate::exports::Steps<$aggregator>;
    world::export_aggregates!(Exported with_types_in world);
        };
    };
}

/// Exports a `fn(http::Request<Body>) -> Result<http::Response<impl Into<Body>>>`, as a standard `wasi:http` handler.
#[macro_export]
macro_rules! handler {
    ($handler:path) => {
        const _: () = {
            use $crate::bindings::wasip2 as world;
            struct Exported;
            impl world::exports::http::incoming_handler::Guest for Exported {
                fn handle(request: world::http::types::IncomingRequest, out: world::http::types::ResponseOutparam) {
                    $crate::exports::handle(request, out, $handler)
                }
            }
    world::http::proxy::export!(Exported with_types_in world);
        };
    };
}
