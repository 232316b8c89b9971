//! gzip, brotli and zstd.

use std::io::{Read, Write};

use http_body_util::BodyExt;

use crate::lab::{Answer, FRESH, Gate, Lab, Reply, usual_scheme};

const TEXT: &str = "Content-Type: text/html; charset=utf-8";

fn page(lines: usize) -> String {
    (0..lines).map(|line| format!("<p>This is line {line}.</p>\n")).collect()
}

fn decoded(answer: &Answer) -> String {
    let (body, mut text) = (answer.body.as_ref(), String::new());
    let mut reader: Box<dyn Read> = match answer.header("content-encoding").as_str() {
        "gzip" => Box::new(flate2::read::GzDecoder::new(body)),
        "br" => Box::new(brotli::Decompressor::new(body, 4096)),
        "zstd" => Box::new(zstd::Decoder::new(body).unwrap()),
        _ => Box::new(body),
    };
    reader.read_to_string(&mut text).unwrap();
    text
}

#[tokio::test]
async fn each_client_gets_its_best_coding_of_one_stored_copy() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| Reply::ok(page(seen.target[1..].parse().unwrap()), &[FRESH, TEXT, "ETag: \"a\""]));
    let choices = [
        ("gzip, deflate, br, zstd", "br"),
        ("gzip", "gzip"),
        ("br;q=0.5, zstd", "zstd"),
        ("*, br;q=0", "zstd"),
        ("deflate", ""),
        ("gzip;q=0", ""),
    ];
    for lines in [100, 60_000] {
        for (accepted, coding) in choices.into_iter().chain([choices[0]]) {
            let answer = lab.get(&format!("/{lines}")).header("accept-encoding", accepted).await;
            let tag = if coding.is_empty() { "\"a\"" } else { "W/\"a\"" };
            assert_eq!(
                ["content-encoding", "vary", "etag"].map(|name| answer.header(name)),
                [coding, "Accept-Encoding", tag]
            );
            assert!(
                decoded(&answer) == page(lines) && (coding.is_empty() || answer.body.len() < page(lines).len() / 4)
            );
        }
    }
    assert_eq!(lab.origin.count(), 2);
    assert!(
        lab.node
            .run(&["explain", &format!("{}://www.example.test/100", usual_scheme()), "-H", "Accept-Encoding: br"])
            .await
            .ok()
            .contains("once for all visitors")
    );

    let gzip = || lab.get("/100").header("accept-encoding", "gzip");
    assert_eq!(gzip().header("if-none-match", "W/\"a\"").await.status, 304);
    assert_eq!(gzip().method("HEAD").await.header("content-length"), gzip().await.body.len().to_string());
    assert_eq!(gzip().header("range", "bytes=0-2").await.text(), "<p>");
}

#[tokio::test]
async fn a_new_version_is_compressed_anew() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| Reply::ok(page(100 + seen.number), &[FRESH, TEXT, "ETag: \"same\""]));
    for version in [101, 102] {
        for _ in 0..2 {
            assert_eq!(decoded(&lab.get("/a").header("accept-encoding", "br").await), page(version));
        }
        lab.purge(&["--all"]).await;
    }
}

/// A target, the lines of its body, its headers, a request header, and the coding that the visitor gets.
type Case<'a> = (&'a str, usize, &'a [&'a str], (&'a str, &'a str), &'a str);

#[tokio::test]
async fn some_responses_are_left_as_they_are() {
    let lab =
        Lab::with_rules("when.path = '/off'\ncompress = false\n[[rules]]\nwhen.path = '/on'\ncompress = true").await;
    let rows: [Case; 10] = [
        ("/on", 100, &[TEXT], ("cookie", "id=1"), "gzip"),
        ("/private", 100, &[TEXT], ("x-none", "1"), "gzip"),
        ("/off", 100, &[FRESH, TEXT], ("x-none", "1"), ""),
        ("/short", 2, &[FRESH, TEXT], ("x-none", "1"), ""),
        ("/image", 100, &[FRESH, "Content-Type: image/png"], ("x-none", "1"), ""),
        ("/encoded", 100, &[FRESH, TEXT, "Content-Encoding: br"], ("x-none", "1"), "br"),
        ("/forbidden", 100, &["Cache-Control: max-age=600, No-Transform", TEXT], ("x-none", "1"), ""),
        ("/unwanted", 100, &[FRESH, TEXT], ("cache-control", "no-transform"), ""),
        ("/personal", 100, &[TEXT], ("cookie", "id=1"), ""),
        ("/shared", 100, &[FRESH, TEXT], ("cookie", "id=1"), "gzip"),
    ];
    for (target, lines, headers, (name, value), coding) in rows {
        lab.origin.answer(move |_| Reply::ok(page(lines), headers));
        assert_eq!(
            lab.get(target).header("accept-encoding", "gzip").header(name, value).await.header("content-encoding"),
            coding,
            "{target}"
        );
    }
}

#[tokio::test]
async fn a_stream_is_not_held_back_and_a_broken_one_stays_broken() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.target.as_str() {
        "/broken" => Reply::chunked(&[TEXT]).chunk("half").hang_up(),
        "/stored" => Reply::chunked(&[TEXT, FRESH]).chunk("early").wait(&Gate::default()),
        _ => Reply::chunked(&[TEXT]).chunk("early").wait(&Gate::default()),
    });
    for target in ["/passed", "/stored"] {
        let mut response = lab.get(target).header("accept-encoding", "gzip").open().await.unwrap();
        let mut decoder = flate2::write::GzDecoder::new(Vec::new());
        while decoder.get_ref() != b"early" {
            decoder.write_all(&response.frame().await.unwrap().unwrap().into_data().unwrap()).unwrap();
            decoder.flush().unwrap();
        }
    }
    assert!(lab.get("/broken").header("accept-encoding", "gzip").fails().await);
}
