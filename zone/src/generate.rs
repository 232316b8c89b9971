//! BIND's `$GENERATE`.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};

/// From `START-STOP` or `START-STOP/STEP`.
pub(crate) fn range(text: &[u8]) -> Result<std::iter::StepBy<RangeInclusive<u32>>> {
    let parse = || {
        let text = str::from_utf8(text).ok()?;
        let (span, step) = text.split_once('/').unwrap_or((text, "1"));
        let (start, stop) = span.split_once('-')?;
        let (range, step) = (start.parse().ok()?..=stop.parse().ok()?, step.parse().ok().filter(|&step| step > 0)?);
        (!range.is_empty()).then(|| range.step_by(step))
    };
    parse().context("$GENERATE starts with a range like 1-254 or 0-100/2")
}

/// Puts the number in place of each `$` and `${OFFSET,WIDTH,BASE}`.
pub(crate) fn expand(mut template: &[u8], number: u32) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    loop {
        let (piece, length) = match template {
            [] => return Ok(text),
            [b'\\', _, ..] => (template[..2].to_vec(), 2),
            [b'$', b'$', ..] => (b"\\$".to_vec(), 2),
            [b'$', b'{', rest @ ..] => {
                let end = rest.iter().position(|&byte| byte == b'}');
                let piece = end.and_then(|end| formatted(str::from_utf8(&rest[..end]).ok()?, number));
                (piece.context("write a number's format like ${0,3,d}")?.into(), end.unwrap_or(0) + 3)
            }
            [b'$', ..] => (number.to_string().into(), 1),
            [byte, ..] => (vec![*byte], 1),
        };
        text.extend(piece);
        template = &template[length..];
    }
}

fn formatted(format: &str, number: u32) -> Option<String> {
    let mut parts = format.split(',');
    let (number, width) = (
        number.checked_add_signed(parts.next()?.parse().ok()?)?,
        usize::from(parts.next().unwrap_or("0").parse::<u8>().ok()?),
    );
    Some(match parts.next().unwrap_or("d") {
        "d" => format!("{number:0width$}"),
        "o" => format!("{number:0width$o}"),
        "x" => format!("{number:0width$x}"),
        "X" => format!("{number:0width$X}"),
        // Nibbles, lowest first. The width counts their dots.
        "n" | "N" => {
            format!("{number:00$x}", width.div_ceil(2)).chars().rev().map(String::from).collect::<Vec<_>>().join(".")
        }
        _ => return None,
    })
}
