//! A visitor's request over HTTP/3.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::stream;
use http_body_util::BodyExt;
use hyper::body::Frame;
use quinn::crypto::rustls::QuicClientConfig;
use selvedge_net::{Body, BoxError, Request, Response};

pub async fn connect(
    address: IpAddr,
    mut tls: rustls::ClientConfig,
    host: &str,
) -> Result<quinn::Connection, BoxError> {
    tls.alpn_protocols = vec![b"h3".to_vec()];
    let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    Ok(quinn::Endpoint::client((Ipv4Addr::LOCALHOST, 0).into())?
        .connect_with(config, (address, 8443).into(), host)?
        .await?)
}

pub async fn exchange(connection: quinn::Connection, request: Request) -> Result<Response, BoxError> {
    let (mut driver, mut sender) = h3::client::new(h3_quinn::Connection::new(connection)).await?;
    tokio::spawn(async move { driver.wait_idle().await });
    let (head, mut body) = request.into_parts();
    let (mut upload, mut download) = sender.send_request(http::Request::from_parts(head, ())).await?.split();
    tokio::spawn(async move {
        while let Some(frame) = body.frame().await {
            upload.send_data(frame.ok()?.into_data().ok()?).await.ok()?;
        }
        upload.finish().await.ok()
    });
    let mut response = download.recv_response().await?;
    while response.status().is_informational() {
        response = download.recv_response().await?;
    }
    let frames = stream::try_unfold(Some((download, sender)), async |state| {
        let Some((mut download, sender)) = state else { return Ok(None) };
        let chunk: Option<Bytes> = download.recv_data().await?.map(|mut chunk| chunk.copy_to_bytes(chunk.remaining()));
        match chunk {
            Some(chunk) => Ok(Some((Frame::data(chunk), Some((download, sender))))),
            None => Ok(download.recv_trailers().await?.map(|trailers| (Frame::trailers(trailers), None))),
        }
    });
    Ok(response.map(|()| Body::frames(frames, None)))
}
