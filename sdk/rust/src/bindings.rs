//! The generated side of the WIT, and what the export macros call.

use crate::{Answer, Error, Request, Response, host};

wit_bindgen::generate!({ path: "../wit", world: "imports" });

pub mod requests {
    wit_bindgen::generate!({
        path: "../wit",
        world: "filters-requests",
        pub_export_macro: true,
        export_macro_name: "export_requests",
        with: {
            "selvedge:plugin/config@0.1.0": super::selvedge::plugin::config,
            "selvedge:plugin/http@0.1.0": super::selvedge::plugin::http,
        },
    });
}

pub mod responses {
    wit_bindgen::generate!({
        path: "../wit",
        world: "filters-responses",
        pub_export_macro: true,
        export_macro_name: "export_responses",
        with: {
            "selvedge:plugin/config@0.1.0": super::selvedge::plugin::config,
            "selvedge:plugin/http@0.1.0": super::selvedge::plugin::http,
        },
    });
}

pub fn on_request(
    request: &host::Request,
    filter: impl FnOnce(&mut Request<'_>) -> Result<Option<Answer>, Error>,
) -> Option<host::Answer> {
    let (head, body) = filter(&mut Request(request)).expect("the filter failed")?.into_parts();
    let headers = head.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect();
    Some(host::Answer { status: head.status.as_u16(), headers, body })
}

pub fn on_response(
    request: &host::Request,
    response: &host::Response,
    filter: impl FnOnce(&Request<'_>, &mut Response<'_>) -> Result<(), Error>,
) {
    filter(&Request(request), &mut Response(response)).expect("the filter failed");
}
