//! A handler: it answers in place of an origin, and is cached as one would be.

use selvedge_sdk::http::{Request, Response};
use selvedge_sdk::{Body, Result, config, get, handler};

handler!(handle);

fn handle(request: Request<Body>) -> Result<Response<Body>> {
    let body = match request.uri().path() {
        // `main` is the origin of that name in site.toml.
        "/origin" => get("http://main/")?.into_body(),
        "/echo" => request.into_body(),
        path => format!("{} from {path}\n", config("greeting").unwrap_or_default()).into(),
    };
    Ok(Response::builder().header("content-type", "text/plain; charset=utf-8").body(body)?)
}
