//! An origin whose every byte a test scripts.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use http::{HeaderMap, HeaderName};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::{FRESH, eventually, new_address};

/// A request as the origin got it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub target: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// 1 for the first.
    pub number: usize,
    /// It was not the first on its connection.
    pub reused: bool,
}

impl Seen {
    /// All its lines, or an empty string.
    pub fn header(&self, name: &str) -> String {
        super::client::joined(&self.headers, name)
    }
}

/// Holds a reply back until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }
}

enum Step {
    Write(Vec<u8>),
    Wait(Gate),
    /// Sends back whatever comes, until that ends.
    Echo,
    HangUp,
}

#[derive(Default)]
pub struct Reply(Vec<Step>);

impl Reply {
    pub fn ok(body: impl AsRef<[u8]>, headers: &[&str]) -> Self {
        Self::status(200, body, headers)
    }

    pub fn status(status: u16, body: impl AsRef<[u8]>, headers: &[&str]) -> Self {
        let length = format!("Content-Length: {}", body.as_ref().len());
        Self::head(status, &[headers, &[length.as_str()]].concat()).bytes(body)
    }

    /// With a `Date`, unless `headers` has one.
    pub fn head(status: u16, headers: &[&str]) -> Self {
        let date = format!("Date: {}", httpdate::fmt_http_date(SystemTime::now()));
        let date = Some(date.as_str()).filter(|_| !headers.iter().any(|line| line.starts_with("Date:")));
        let lines: String = headers.iter().copied().chain(date).flat_map(|line| [line, "\r\n"]).collect();
        Self::default().bytes(format!("HTTP/1.1 {status} Lab\r\n{lines}\r\n"))
    }

    pub fn chunked(headers: &[&str]) -> Self {
        Self::head(200, &[headers, &["Transfer-Encoding: chunked"]].concat())
    }

    pub fn bytes(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.push(Step::Write(bytes.as_ref().to_vec()));
        self
    }

    /// An empty one ends the body.
    pub fn chunk(self, bytes: impl AsRef<[u8]>) -> Self {
        self.bytes(format!("{:x}\r\n", bytes.as_ref().len())).bytes(bytes).bytes("\r\n")
    }

    pub fn wait(mut self, gate: &Gate) -> Self {
        self.0.push(Step::Wait(gate.clone()));
        self
    }

    pub fn after(mut self, gate: &Gate) -> Self {
        self.0.insert(0, Step::Wait(gate.clone()));
        self
    }

    pub fn echo(mut self) -> Self {
        self.0.push(Step::Echo);
        self
    }

    /// What a file server answers. It honours `If-None-Match`, `If-Range` and one range with a start.
    pub fn file(seen: &Seen, content: &[u8], tag: &str, headers: &[&str]) -> Self {
        let tag_line = format!("ETag: {tag}");
        let headers = [headers, &[tag_line.as_str(), "Accept-Ranges: bytes"]].concat();
        let range = seen.header("range");
        let range = range.strip_prefix("bytes=").and_then(|range| range.split_once('-'));
        let range = range.filter(|_| ["", tag].contains(&seen.header("if-range").as_str()));
        match range.and_then(|(first, last)| Some((first.parse::<usize>().ok()?, last.parse().unwrap_or(usize::MAX)))) {
            _ if seen.header("if-none-match") == tag => Self::head(304, &headers),
            None => Self::ok(content, &headers),
            Some((first, _)) if first >= content.len() => {
                Self::status(416, "", &[&format!("Content-Range: bytes */{}", content.len())])
            }
            Some((first, last)) => {
                let last = last.min(content.len() - 1);
                let range = format!("Content-Range: bytes {first}-{last}/{}", content.len());
                Self::status(206, &content[first..=last], &[&headers[..], &[range.as_str()]].concat())
            }
        }
    }

    pub fn hang_up(mut self) -> Self {
        self.0.push(Step::HangUp);
        self
    }
}

type Script = Box<dyn Fn(&Seen) -> Reply + Send>;

#[derive(Clone)]
pub struct Origin {
    pub address: SocketAddr,
    state: Arc<Mutex<(Script, Vec<Seen>)>>,
}

impl Origin {
    /// Until it gets a script, it answers `v1`, `v2` and so on, each cacheable.
    pub async fn start() -> Self {
        Self::listen((new_address(), 0).into(), None).await
    }

    pub async fn listen(address: SocketAddr, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let script: Script = Box::new(|seen| Reply::ok(format!("v{}", seen.number), &[FRESH]));
        let origin =
            Self { address: listener.local_addr().unwrap(), state: Arc::new(Mutex::new((script, Vec::new()))) };
        let serving = origin.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (origin, tls) = (serving.clone(), tls.clone());
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => origin.serve(tls.accept(stream).await.ok()?).await,
                        None => origin.serve(stream).await,
                    }
                });
            }
        });
        origin
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn answer(&self, script: impl Fn(&Seen) -> Reply + Send + 'static) {
        self.state.lock().unwrap().0 = Box::new(script);
    }

    /// Answers `v1`, `v2` and so on with these headers.
    pub fn number_with(&self, headers: &[&str]) {
        let headers: Vec<_> = headers.iter().map(|&line| line.to_owned()).collect();
        self.answer(move |seen| {
            Reply::ok(format!("v{}", seen.number), &headers.iter().map(String::as_str).collect::<Vec<_>>())
        });
    }

    pub fn count(&self) -> usize {
        self.state.lock().unwrap().1.len()
    }

    pub fn all(&self) -> Vec<Seen> {
        self.state.lock().unwrap().1.clone()
    }

    /// A script with a gate of its own, which is returned.
    pub fn gated(&self, script: impl Fn(&Seen, &Gate) -> Reply + Send + 'static) -> Gate {
        let gate = Gate::default();
        let held = gate.clone();
        self.answer(move |seen| script(seen, &held));
        gate
    }

    pub fn last(&self) -> Seen {
        self.state.lock().unwrap().1.last().unwrap().clone()
    }

    pub async fn has_seen(&self, count: usize) {
        eventually("the origin is asked", async || self.count() >= count).await;
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let (mut stream, mut reused) = (BufReader::new(stream), false);
        loop {
            let mut seen = read_request(&mut stream).await?;
            let (reply, head_only) = {
                let (script, all) = &mut *self.state.lock().unwrap();
                (seen.number, seen.reused, reused) = (all.len() + 1, reused, true);
                all.push(seen.clone());
                (script(&seen), seen.method == "HEAD")
            };
            for step in reply.0 {
                match step {
                    Step::Write(bytes) => {
                        stream.write_all(&bytes).await.ok()?;
                        stream.flush().await.ok()?;
                        if head_only {
                            break;
                        }
                    }
                    Step::Wait(gate) => drop(gate.0.subscribe().wait_for(|open| *open).await),
                    Step::Echo => {
                        let (mut from, mut to) = tokio::io::split(&mut stream);
                        return tokio::io::copy(&mut from, &mut to).await.ok().map(drop);
                    }
                    Step::HangUp => return None,
                }
            }
        }
    }
}

async fn read_line(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    let mut line = String::new();
    stream.read_line(&mut line).await.ok().filter(|&count| count > 0)?;
    Some(line.trim_end().to_owned())
}

async fn read_fields(stream: &mut (impl AsyncBufRead + Unpin), into: &mut HeaderMap) -> Option<()> {
    while let Some((name, value)) = read_line(stream).await?.split_once(':') {
        into.append(name.parse::<HeaderName>().ok()?, value.trim().as_bytes().try_into().ok()?);
    }
    Some(())
}

async fn read_request(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<Seen> {
    let line = read_line(stream).await?;
    let [method, target, _] = *line.split(' ').collect::<Vec<_>>() else { return None };
    let (method, target) = (method.to_owned(), target.to_owned());
    let mut seen = Seen { method, target, headers: HeaderMap::new(), body: Vec::new(), number: 0, reused: false };
    read_fields(stream, &mut seen.headers).await?;
    if seen.header("transfer-encoding") != "chunked" {
        seen.body.resize(seen.header("content-length").parse().unwrap_or(0), 0);
        return stream.read_exact(&mut seen.body).await.ok().map(|_| seen);
    }
    while let length @ 1.. = u64::from_str_radix(&read_line(stream).await?, 16).ok()? {
        (&mut *stream).take(length).read_to_end(&mut seen.body).await.ok()?;
        read_line(stream).await?;
    }
    read_fields(stream, &mut seen.headers).await.map(|()| seen)
}
