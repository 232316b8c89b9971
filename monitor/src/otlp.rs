//! OTLP over HTTP, in its JSON encoding.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::HeaderMap;
use http::header::RETRY_AFTER;
use selvedge_model::SiteVersion;
use selvedge_model::report::Otlp;
use selvedge_net::{BoxError, Span};
use selvedge_upstream::{Callee, Outside};
use serde_json::{Map, Value, json};
use url::Url;

const TRIES: u32 = 4;

pub(crate) struct Collector {
    callee: Callee,
    url: Url,
    headers: HeaderMap,
    resource: Value,
}

/// JSON has 64-bit numbers as text.
fn attribute(key: &str, value: &Value) -> Value {
    json!({"key": key, "value": if value.is_number() { json!({"intValue": value.to_string()}) } else { json!({"stringValue": value}) }})
}

/// By OpenTelemetry's conventions, where those have a name for it.
fn conventional(field: &str) -> String {
    match field {
        "client" => "client.address",
        "method" => "http.request.method",
        "host" => "server.address",
        "status" => "http.response.status_code",
        "bytes" => "http.response.body.size",
        "user_agent" => "user_agent.original",
        own => return format!("selvedge.{own}"),
    }
    .to_owned()
}

fn log_record(mut line: Map<String, Value>) -> Value {
    let mut take = |field| line.remove(field).unwrap_or_default();
    let (time, trace, level, message) = (take("milliseconds"), take("trace_id"), take("level"), take("message"));
    let text = |field| line.get(field).and_then(Value::as_str).unwrap_or_default();
    let request = || format!("{} {}{}", text("method"), text("host"), text("target"));
    json!({
        "timeUnixNano": format!("{time}000000"),
        "severityNumber": if level == "error" { 17 } else if level == "warning" { 13 } else { 9 },
        "body": {"stringValue": message.as_str().map_or_else(request, str::to_owned)},
        "traceId": trace.as_str().unwrap_or_default(),
        "attributes": line.iter().map(|(field, value)| attribute(&conventional(field), value)).collect::<Vec<_>>(),
    })
}

fn span_record(span: &Span) -> Value {
    let own = span.attributes.iter().map(|(key, value)| (key.as_str(), json!(value)));
    let status = span.status.map(|status| ("http.response.status_code", json!(status)));
    json!({
        "traceId": format!("{:032x}", span.trace),
        "spanId": format!("{:016x}", span.id),
        "parentSpanId": span.parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
        "name": span.name,
        "kind": span.kind as u8,
        "startTimeUnixNano": span.time.start.to_string(),
        "endTimeUnixNano": span.time.end.to_string(),
        "attributes": own.chain(status).chain([("selvedge.node", json!(span.node))]).map(|(key, value)| attribute(key, &value)).collect::<Vec<_>>(),
        "status": {"code": if span.status >= Some(500) { 2 } else { 0 }},
    })
}

impl Collector {
    pub fn new(otlp: &Otlp, site: &SiteVersion, outside: &Arc<Outside>) -> Result<Self> {
        let headers = otlp.headers.iter().map(|(name, value)| Ok((name.0.clone(), value.0.parse()?)));
        let names = [("service.name", json!("selvedge")), ("selvedge.site", json!(site.spec.name))];
        Ok(Self {
            callee: Callee::new(&otlp.url.0, otlp.ca.as_ref(), site.tenant.clone(), outside.clone())?,
            url: otlp.url.0.clone(),
            headers: headers.collect::<Result<_>>()?,
            resource: json!({"attributes": names.map(|(key, value)| attribute(key, &value))}),
        })
    }

    pub async fn send_lines(&self, lines: Bytes) -> Result<u64, BoxError> {
        let resource = self.resource.clone();
        let encode = move || {
            let records: Vec<_> =
                serde_json::Deserializer::from_slice(&lines).into_iter().flatten().map(log_record).collect();
            json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}).to_string()
        };
        self.send("logs", tokio::task::spawn_blocking(encode).await?).await
    }

    pub async fn send_spans(&self, spans: &[&Span]) -> Result<u64, BoxError> {
        let spans: Vec<_> = spans.iter().copied().map(span_record).collect();
        self.send(
            "traces",
            json!({"resourceSpans": [{"resource": self.resource, "scopeSpans": [{"spans": spans}]}]}).to_string(),
        )
        .await
    }

    /// It tries again for the statuses that OTLP names, and when there is no answer. Returns how many records were rejected.
    async fn send(&self, signal: &str, json: String) -> Result<u64, BoxError> {
        let (mut url, json, mut tries) = (self.url.clone(), Bytes::from(json), 0);
        url.set_path(&format!("{}/v1/{signal}", self.url.path().trim_end_matches('/')));
        loop {
            let mut wait = Duration::from_millis(250 << tries);
            let why = match self
                .callee
                .post_json(&url, self.headers.clone(), json.clone().into())
                .await
                .map(http::Response::into_parts)
            {
                Ok((head, body)) if head.status.is_success() => {
                    return Ok(body.read(64 << 10).await.ok().and_then(|answer| rejected(&answer)).unwrap_or(0));
                }
                Ok((head, _)) => {
                    let asked =
                        head.headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse::<u64>().ok());
                    wait = asked.map_or(wait, |seconds| Duration::from_secs(seconds.min(30)));
                    tries = if matches!(head.status.as_u16(), 429 | 502..=504) { tries } else { TRIES };
                    format!("the collector answers {}", head.status).into()
                }
                Err(why) => why,
            };
            tries += 1;
            if tries >= TRIES {
                return Err(why);
            }
            tokio::time::sleep(wait).await;
        }
    }
}

/// A 64-bit number may be written as text.
fn rejected(answer: &[u8]) -> Option<u64> {
    let partial = &serde_json::from_slice::<serde_json::Value>(answer).ok()?["partialSuccess"];
    let count = partial.get("rejectedLogRecords").or_else(|| partial.get("rejectedSpans"))?;
    count.as_u64().or_else(|| count.as_str()?.parse().ok())
}
