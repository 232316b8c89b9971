//! The edge's part of `selvedge explain`: a real request, with a trace on it.

use std::net::Ipv4Addr;
use std::sync::Arc;

use selvedge_model::Name;
use selvedge_model::api::{ExplainRequest, Explanation, Step};
use selvedge_net::{Body, Refusal, Request, Trace};

use crate::Edge;

/// A larger body is not waited for.
const MAX_READ_BYTES: usize = 8 << 20;

impl Edge {
    pub async fn explain(self: &Arc<Self>, me: &Name, asked: ExplainRequest) -> Result<Explanation, Refusal> {
        let mut request = http::Request::get(&asked.url)
            .body(())
            .map_err(|_| Refusal::new(http::StatusCode::BAD_REQUEST, "the URL is not valid"))?
            .into_parts()
            .0;
        request.headers.extend(asked.headers.into_iter().map(|(name, value)| (name.0, value.0)));
        let trace = Trace::start(&mut request, me);
        let from = asked.from.unwrap_or(Ipv4Addr::new(192, 0, 2, 1).into());
        let (head, body) = self.visit(Request::from_parts(request, Body::empty()), from).await.into_parts();
        trace.push(format!("sending the head of a {}", head.status.as_u16()));
        let read = tokio::time::timeout(std::time::Duration::from_secs(5), body.read(MAX_READ_BYTES)).await;
        trace.push(match read {
            Ok(Ok(bytes)) => format!("sent {} bytes of content", bytes.len()),
            _ => "the content broke off, or is too large or too slow to wait for".to_owned(),
        });
        let step = |(time, node, what): (std::time::Duration, _, _)| Step {
            microseconds: time.as_micros() as u64,
            node,
            what,
        };
        Ok(Explanation {
            steps: trace.steps().into_iter().map(step).collect(),
            status: head.status.as_u16(),
            headers: head
                .headers
                .iter()
                .map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value.as_bytes())))
                .collect(),
        })
    }
}
