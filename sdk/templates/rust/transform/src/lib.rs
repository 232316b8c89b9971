//! A transform: it changes a body as that streams by. The original and the result are both cached.

use selvedge_sdk::http::Uri;
use selvedge_sdk::{Pipe, Response, Result, profile, transform};

transform!(shout);

fn shout(_: &Uri, response: &mut Response, body: &mut Pipe) -> Result<()> {
    response.set_header("x-device", profile("device").unwrap_or_default())?;
    while let Some(mut chunk) = body.chunk() {
        chunk.make_ascii_uppercase();
        body.send(chunk);
    }
    Ok(())
}
