//! What a test expects of its request, and how the outcome falls short of that.

use std::path::PathBuf;

use bytes::Bytes;
use http::HeaderMap;
use selvedge_model::Glob;
use selvedge_model::api::LogLine;
use selvedge_model::values::{FieldName, one_or_many};
use serde::Deserialize;

use super::fixtures::{Headers, Sent, url_matches};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    status: Option<u16>,
    headers: Headers,
    #[serde(deserialize_with = "one_or_many")]
    no_headers: Vec<FieldName>,
    pub body: Option<String>,
    pub body_file: Option<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    body_has: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    body_lacks: Vec<String>,
    /// The body breaks off.
    broken: bool,
    #[serde(deserialize_with = "one_or_many")]
    log_has: Vec<String>,
    /// How many requests reach the fixtures.
    fetches: Option<usize>,
    /// These three are about the last of those.
    sent_url: Option<String>,
    sent_headers: Headers,
    #[serde(deserialize_with = "one_or_many")]
    no_sent_headers: Vec<FieldName>,
}

pub struct Outcome {
    pub head: http::response::Parts,
    /// `None` if it broke off.
    pub body: Option<Bytes>,
    pub log: Vec<LogLine>,
    pub sent: Vec<Sent>,
}

fn excerpt(bytes: &[u8]) -> String {
    let more = if bytes.len() > 300 { format!("... ({} bytes)", bytes.len()) } else { String::new() };
    format!("{:?}{more}", String::from_utf8_lossy(&bytes[..bytes.len().min(300)]))
}

fn compare(whose: &str, actual: &HeaderMap, wanted: &Headers, unwanted: &[FieldName], faults: &mut Vec<String>) {
    let value = |name: &FieldName| {
        let lines: Vec<_> = actual.get_all(&name.0).iter().map(|line| line.as_bytes()).collect();
        (!lines.is_empty()).then(|| lines.join(b", ".as_slice()))
    };
    for (name, pattern) in wanted {
        match value(name) {
            Some(value) if Glob::new(&pattern.to_string()).matches(&value) => {}
            Some(value) => faults.push(format!("{whose} {name} is {}, not \"{pattern}\"", excerpt(&value))),
            None => faults.push(format!("{whose} {name} is missing")),
        }
    }
    let present = unwanted.iter().filter_map(|name| Some((name, value(name)?)));
    faults.extend(present.map(|(name, value)| format!("{whose} {name} is there: {}", excerpt(&value))));
}

impl Expect {
    /// `whole` is the content of its `body` or `body_file`.
    pub fn faults(&self, whole: Option<&Bytes>, Outcome { head, body, log, sent }: &Outcome) -> Vec<String> {
        let unforeseen = sent.iter().filter(|sent| !sent.had_fixture);
        let mut faults: Vec<_> = unforeseen.map(|sent| format!("no fixture answers {}", sent.url)).collect();
        let mut unless = |holds: bool, fault: &dyn Fn() -> String| faults.extend((!holds).then(fault));
        let (status, content) = (self.status.unwrap_or(200), body.as_deref().unwrap_or_default());
        unless(head.status == status, &|| {
            format!("the status is {}, not {status}: {}", head.status.as_u16(), excerpt(content))
        });
        unless(body.is_some() || self.broken, &|| "the body broke off".to_owned());
        unless(body.is_none() || !self.broken, &|| "the body did not break off".to_owned());
        if let Some(whole) = whole {
            unless(whole == content, &|| format!("the body is {}, not {}", excerpt(content), excerpt(whole)));
        }
        let text = String::from_utf8_lossy(content);
        for part in &self.body_has {
            unless(text.contains(part), &|| format!("the body lacks {part:?}: it is {}", excerpt(content)));
        }
        for part in &self.body_lacks {
            unless(!text.contains(part), &|| format!("the body has {part:?}: it is {}", excerpt(content)));
        }
        for part in &self.log_has {
            unless(log.iter().any(|line| line.message.contains(part)), &|| format!("the log lacks {part:?}"));
        }
        let urls = || sent.iter().map(|sent| sent.url.as_str()).collect::<Vec<_>>();
        if let Some(count) = self.fetches {
            unless(sent.len() == count, &|| format!("the fetches are {:?}, which is not {count}", urls()));
        }
        if let Some(url) = &self.sent_url {
            unless(sent.last().is_some_and(|last| url_matches(url, &last.url)), &|| {
                format!("the last of the fetches {:?} is not {url}", urls())
            });
        }
        let is_about_sent = !self.sent_headers.is_empty() || !self.no_sent_headers.is_empty();
        unless(!sent.is_empty() || !is_about_sent, &|| "nothing was fetched".to_owned());
        if let Some(last) = sent.last() {
            compare("the fetch's", &last.headers, &self.sent_headers, &self.no_sent_headers, &mut faults);
        }
        compare("the header", &head.headers, &self.headers, &self.no_headers, &mut faults);
        faults
    }
}
