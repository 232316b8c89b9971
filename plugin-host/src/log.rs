//! A guest's log: its own messages, its standard output and error, and what the host has to tell its author.

use std::fmt::{self, Write};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use selvedge_model::api::{LogLevel, LogLine};
use selvedge_model::report::LogRecord;
use selvedge_net::Trace;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::journal::LINE_OVERHEAD;
use crate::plugin::Setup;

pub(crate) const FAILURES: &str = "selvedge.failures";
const MAX_MESSAGE_BYTES: usize = 4096;
/// Hiding a shorter secret would hide ordinary words, and show what it is.
const MIN_HIDDEN_BYTES: usize = 6;

/// Text that stops growing at a limit, however much is written to it.
struct Cut(String, usize);

impl Write for Cut {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(self.1 - self.0.len());
        self.0.push_str(&text[..fitting]);
        if fitting == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

impl Setup {
    /// Returns the bytes that it took.
    pub fn log(&self, trace: Option<&Trace>, level: LogLevel, message: impl fmt::Display) -> usize {
        // Line by line, because that is how a key in PEM would come from standard output.
        let secrets = self.spec.secrets.values().flat_map(|secret| secret.0.lines());
        let secrets: Vec<_> = secrets.filter(|secret| secret.len() >= MIN_HIDDEN_BYTES).collect();
        let longest = secrets.iter().map(|secret| secret.len()).max().unwrap_or(0);
        let mut text = Cut(String::new(), MAX_MESSAGE_BYTES + longest);
        _ = write!(text, "{message}");
        let hidden = secrets.iter().fold(text.0, |text, secret| text.replace(secret, &"*".repeat(secret.len())));
        let mut text = hidden[..hidden.floor_char_boundary(MAX_MESSAGE_BYTES)].trim_end().replace("\r\n", "\n");
        text = text.replace('\t', "    ").replace(|it: char| it.is_control() && it != '\n', "\u{fffd}");

        let (bytes, label) = (text.len() + LINE_OVERHEAD, &self.label);
        // Further lines are indented, so that none can pass for one of the node's own.
        let indented = || text.replace('\n', "\n    ");
        trace.inspect(|trace| trace.push(format!("{label} logs: {}", indented())));
        match level {
            _ if !self.share.tenant.log_rate.allows(&text) => {}
            LogLevel::Info => tracing::info!("{label}: {}", indented()),
            LogLevel::Warning | LogLevel::Error => tracing::warn!("{label}: {}", indented()),
        }
        if let Some(node) = selvedge_telemetry::NODE.get().cloned() {
            let (meter, milliseconds) = (&self.share.meter, selvedge_telemetry::milliseconds());
            let line = LogLine { milliseconds, node, plugin: self.name.clone(), level, message: text.clone() };
            meter.log(LogRecord::Plugin(line), meter.delivers_one_in.load(Relaxed) > 0, true);
        }
        self.share.journal.keep(&self.name, level, text);
        bytes
    }

    /// Adds to one of the counters that the host keeps for every plugin.
    pub fn note(&self, counter: &str) {
        self.share.journal.count(&self.name, counter, 1, true);
    }
}

/// One call's log.
pub(crate) struct Pen {
    setup: Arc<Setup>,
    trace: Option<Trace>,
    left: usize,
    /// The unfinished lines of standard output and error.
    unfinished: [Vec<u8>; 2],
}

pub(crate) type SharedPen = Arc<Mutex<Pen>>;

impl Pen {
    pub fn new(setup: Arc<Setup>, trace: Option<Trace>) -> Self {
        let left = setup.spec.log_kb.min(setup.limits().log_kb) as usize * 1024;
        Self { setup, trace, left, unfinished: Default::default() }
    }

    pub fn write(&mut self, level: LogLevel, message: impl fmt::Display) {
        match self.left {
            0 => self.setup.note("selvedge.dropped-log-lines"),
            _ => self.left = self.left.saturating_sub(self.setup.log(self.trace.as_ref(), level, message)),
        }
    }

    fn print(&mut self, stream: Stream, bytes: &[u8]) {
        if self.left == 0 {
            return self.write(LogLevel::Info, "");
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = &mut self.unfinished[stream as usize];
            // With room to spare, so that a secret at the cut is still whole when it is looked for.
            line.extend(piece.iter().take((2 * MAX_MESSAGE_BYTES).saturating_sub(line.len())));
            if piece.ends_with(b"\n") {
                self.end_line(stream);
            }
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let line = std::mem::take(&mut self.unfinished[stream as usize]);
        if !line.trim_ascii().is_empty() {
            self.write([LogLevel::Info, LogLevel::Warning][stream as usize], String::from_utf8_lossy(&line));
        }
    }

    pub fn flush(&mut self) {
        self.end_line(Stream::Output);
        self.end_line(Stream::Error);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Output,
    Error,
}

/// A standard stream, which is always ready.
#[derive(Clone)]
pub(crate) struct Printer(pub SharedPen, pub Stream);

impl IsTerminal for Printer {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Printer {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for Printer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0.lock().print(self.1, &bytes[..bytes.len().min(Self::MAX_WRITE)]);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(Self::MAX_WRITE)
    }
}

impl Printer {
    const MAX_WRITE: usize = 16 * 1024;
}

#[async_trait::async_trait]
impl Pollable for Printer {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Printer {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let taken = bytes.len().min(Self::MAX_WRITE);
        self.0.lock().print(self.1, &bytes[..taken]);
        Poll::Ready(Ok(taken))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
