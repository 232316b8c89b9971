//! Appends each beacon to a bucket, as one line of JSON.

use selvedge_sdk::data::Bucket;
use selvedge_sdk::http::header::{ALLOW, ORIGIN};
use selvedge_sdk::http::{Method, Request, StatusCode};
use selvedge_sdk::{Answer, Body, Result, answer, client, config, count, handler, log, now, only_settings, setting};
use serde_json::json;
use serde_json::value::RawValue;
use time::UtcDateTime;

handler!(handle);

fn handle(request: Request<Body>) -> Result<Answer> {
    only_settings(&["bucket", "prefix", "max_bytes", "origins"])?;
    let (bucket, origins) =
        (config("bucket").ok_or("the setting `bucket` is missing")?, setting::<Vec<String>>("origins")?);
    let most = Some(setting("max_bytes")?.unwrap_or(16_384)).filter(|most| (1..=131_072).contains(most));
    let (most, (head, body)) = (most.ok_or("the setting `max_bytes` is from 1 to 131072")?, request.into_parts());
    let is_listed = |listed: &Vec<String>| {
        listed.iter().any(|own| {
            head.headers
                .get(ORIGIN)
                .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(own.trim_end_matches('/').as_bytes()))
        })
    };
    if head.method != Method::POST {
        let mut refusal = answer(StatusCode::METHOD_NOT_ALLOWED, "Send beacons with POST.\n");
        refusal.headers_mut().insert(ALLOW, "POST".parse()?);
        return Ok(refusal);
    } else if !origins.as_ref().is_none_or(is_listed) {
        return Ok(answer(StatusCode::FORBIDDEN, "This page may not send beacons here.\n"));
    }
    let Ok(bytes) = body.bytes(most) else {
        return Ok(answer(StatusCode::PAYLOAD_TOO_LARGE, format!("A beacon has up to {most} bytes.\n")));
    };
    let Ok(text) = str::from_utf8(&bytes) else {
        return Ok(answer(StatusCode::BAD_REQUEST, "A beacon is UTF-8 text.\n"));
    };
    // In valid JSON, a line break can only be space between tokens.
    let data = serde_json::from_str::<&RawValue>(text)
        .map_or_else(|_| json!(text).to_string(), |json| json.get().replace(['\r', '\n'], " "));
    let (time, country) = (now(), json!(client().and_then(|client| client.country)));
    let line = format!(
        "{{\"time\":{},\"path\":{},\"country\":{country},\"data\":{data}}}\n",
        time.as_millis(),
        json!(head.uri.path())
    );
    let hour = UtcDateTime::from_unix_timestamp(time.as_secs() as i64).map_err(|error| error.to_string())?;
    let name = format!("{}{}/{:02}.jsonl", config("prefix").unwrap_or_default(), hour.date(), hour.hour());
    if let Err(why) = Bucket(&bucket).append(&name, line) {
        log::error(why);
        return Ok(answer(StatusCode::SERVICE_UNAVAILABLE, "The beacon may not have been stored.\n"));
    }
    count("beacons", 1);
    Ok(answer(StatusCode::NO_CONTENT, ""))
}
