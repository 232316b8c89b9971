//! Showing and following a site's log.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use http::Method;
use selvedge_model::api::LogLine;
use selvedge_model::report::{AccessLine, LogRecord};

use super::Client;
use super::api::{Refused, query};
use crate::arguments::LogsArguments;
use crate::diagnostic::{printable, printable_json};

fn time(milliseconds: u64) -> impl std::fmt::Display {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(milliseconds))
}

pub(super) fn plugin_line(LogLine { milliseconds, node, plugin, level, message }: &LogLine) -> String {
    format!("{} {node} {plugin} {level}: {}", time(*milliseconds), message.replace('\n', "\n    "))
}

impl Client {
    /// Says whether somebody still reads.
    fn print_record(&self, record: &LogRecord) -> Result<bool> {
        let text = match record {
            _ if self.out.json => printable_json(&serde_json::to_string(record)?),
            LogRecord::Plugin(line) => plugin_line(line),
            LogRecord::Dropped { node, lines } => format!("({node} has had {lines} more lines: a filter leaves fewer)"),
            LogRecord::Access(line @ AccessLine { node, client, method, host, target, status, bytes, .. }) => format!(
                "{} {node} {client} {method} {host}{target} {status} {bytes} B {} {:.1} ms {:?}",
                time(line.milliseconds),
                line.cache.as_str(),
                line.microseconds as f64 / 1000.0,
                line.user_agent.as_deref().unwrap_or_default()
            ),
        };
        Ok(writeln!(std::io::stdout(), "{}", printable(&text)).is_ok())
    }

    pub(super) async fn logs(&self, arguments: LogsArguments) -> Result<()> {
        let LogsArguments { site, follow, limit, kind, status, path, client, cache, node, contains } = arguments;
        let (client, node) = (client.map(|it| it.to_string()), node.map(|it| it.to_string()));
        let filter = query([
            ("kind", kind),
            ("status", status),
            ("path", path),
            ("client", client),
            ("cache", cache),
            ("node", node),
            ("contains", contains),
        ]);
        for record in self.api.get::<Vec<LogRecord>>(format_args!("sites/{site}/logs?limit={limit}&{filter}")).await? {
            self.print_record(&record)?;
        }
        let stream = format!("sites/{site}/logs/stream?{filter}");
        while follow && self.follow(&stream).await? {
            eprintln!("The stream has broken off, so lines may be missing here.");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    /// Says whether to begin anew.
    async fn follow(&self, path: &str) -> Result<bool> {
        let (mut response, mut unread) = match self.api.call(Method::GET, path).run(async |response| Ok(response)).await
        {
            Err(error) if Refused::may_pass(&error) => return Ok(true),
            response => (response?, Vec::new()),
        };
        while let Ok(Some(piece)) = response.chunk().await {
            unread.extend(piece);
            let whole = unread.iter().rposition(|byte| *byte == b'\n').unwrap_or(0);
            for record in serde_json::Deserializer::from_slice(&unread[..whole]).into_iter() {
                if !self.print_record(&record?)? {
                    return Ok(false);
                }
            }
            unread.drain(..whole);
        }
        Ok(true)
    }
}
