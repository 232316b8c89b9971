//! A filter: it sees the head of every request and response on its route, cached or not.

use selvedge_sdk::http::StatusCode;
use selvedge_sdk::{Answer, Request, Response, Result, answer, config, count, log, request_filter, response_filter};

request_filter!(on_request);
response_filter!(on_response);

fn on_request(request: &mut Request) -> Result<Option<Answer>> {
    if request.header("x-team").is_some_and(|team| team == "rivals") {
        log::info(format_args!("turned away a request for {}", request.target()));
        count("refusals", 1);
        return Ok(Some(answer(StatusCode::FORBIDDEN, "No entry.\n")));
    }
    request.set_header("x-checked", "yes")?;
    Ok(None)
}

fn on_response(_: &Request, response: &mut Response) -> Result<()> {
    Ok(response.set_header("x-greeting", config("greeting").unwrap_or_default())?)
}
