//! Sets `x-plugin` on every response: to `seen` if the request has a `User-Agent`, and otherwise to `none`.

use selvedge_sdk::{Error, Request, Response, response_filter};

response_filter!(stamp);

fn stamp(request: &Request, response: &mut Response) -> Result<(), Error> {
    let mark = if request.header("user-agent").is_some() { "seen" } else { "none" };
    response.set_header("x-plugin", mark)
}
