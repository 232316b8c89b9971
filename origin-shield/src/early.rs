//! Interim responses over the link, whose client cannot see a 1xx.
//!
//! A node that gets one before it has its answer responds at once. The body of that response has a line of JSON for
//! each head, the final one last, and then the content.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream};
use selvedge_net::{Body, Interim, InterimSender, Response};
use serde::{Deserialize, Serialize};

const EARLY: HeaderName = HeaderName::from_static("selvedge-early");

#[derive(Serialize, Deserialize)]
struct Head {
    status: u16,
    fields: Vec<(String, Vec<u8>)>,
    length: Option<u64>,
}

fn line<B>(response: &http::Response<B>, length: Option<u64>) -> Vec<u8> {
    let fields = response.headers().iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect();
    let mut line = serde_json::to_vec(&Head { status: response.status().as_u16(), fields, length }).unwrap_or_default();
    line.push(b'\n');
    line
}

/// An answer that is being made, and the interim responses that come of that.
pub(crate) struct Answering {
    pub answer: BoxFuture<'static, Response>,
    pub interim: Interim,
}

impl Answering {
    /// The lines of the interim responses since the last call, and the answer once it is there.
    async fn next(&mut self) -> (Vec<u8>, Option<Response>) {
        poll_fn(|cx| {
            let answer = self.answer.as_mut().poll(cx);
            let lines: Vec<_> = self.interim.take(cx).iter().flat_map(|head| line(head, None)).collect();
            match answer {
                Poll::Ready(answer) => Poll::Ready((lines, Some(answer))),
                Poll::Pending if lines.is_empty() => Poll::Pending,
                Poll::Pending => Poll::Ready((lines, None)),
            }
        })
        .await
    }

    pub async fn respond(mut self) -> Response {
        match self.next().await {
            (lines, Some(answer)) if lines.is_empty() => answer,
            (lines, answer) => {
                let mut response = Response::new(self.continue_after(lines, answer));
                response.headers_mut().insert(EARLY, HeaderValue::from_static("1"));
                response
            }
        }
    }

    fn continue_after(mut self, mut lines: Vec<u8>, answer: Option<Response>) -> Body {
        if let Some(answer) = answer {
            lines.extend(line(&answer, answer.body().length()));
            return join(lines.into(), answer.into_body(), None);
        }
        let rest = stream::once(async move {
            let (lines, answer) = self.next().await;
            BodyStream::new(self.continue_after(lines, answer))
        });
        join(lines.into(), Body::frames(rest.flatten(), None), None)
    }
}

fn join(start: Bytes, rest: Body, length: Option<u64>) -> Body {
    let start = (!start.is_empty()).then(|| Ok(Frame::data(start)));
    Body::frames(stream::iter(start).chain(BodyStream::new(rest)), length)
}

/// The final response. Interim ones before it go to `visitor`.
pub(crate) async fn unpack(
    response: Response,
    visitor: Option<&InterimSender>,
    patience: Duration,
) -> Option<Response> {
    if !response.headers().contains_key(EARLY) {
        return Some(response);
    }
    let (mut body, mut read) = (response.into_body(), BytesMut::new());
    loop {
        let Some(end) = read.iter().position(|&byte| byte == b'\n') else {
            read.extend_from_slice(tokio::time::timeout(patience, body.frame()).await.ok()??.ok()?.data_ref()?);
            continue;
        };
        let Head { status, fields, length } = serde_json::from_slice(&read.split_to(end + 1)).ok()?;
        let mut head = http::Response::new(());
        *head.status_mut() = StatusCode::from_u16(status).ok()?;
        for (name, value) in fields {
            head.headers_mut().append(HeaderName::try_from(name).ok()?, value.try_into().ok()?);
        }
        if !head.status().is_informational() {
            return Some(head.map(|()| join(read.freeze(), body, length)));
        }
        visitor.inspect(|visitor| visitor.send(head));
    }
}
