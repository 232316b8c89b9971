//! The data of LOC records (RFC 1876).

/// The equator, and the prime meridian, in thousandths of a second of arc.
const ZERO_ANGLE: i64 = 1 << 31;
/// In centimetres.
const ZERO_ALTITUDE: i64 = 10_000_000;

fn centimetres(text: &str) -> Option<i64> {
    Some((text.trim_end_matches(['m', 'M']).parse::<f64>().ok()? * 100.0).round() as i64)
}

pub(crate) fn parse(tokens: &[&[u8]]) -> Option<Vec<u8>> {
    let words = tokens.iter().map(|token| str::from_utf8(token).ok()).collect::<Option<Vec<_>>>()?;
    let mut rest = words.as_slice();
    let mut angle = |sides: [&str; 2], most: i64| {
        let (parts, after) =
            rest.split_at(rest.iter().position(|word| sides.iter().any(|side| side.eq_ignore_ascii_case(word)))?);
        let units = parts
            .iter()
            .zip([3_600_000.0, 60_000.0, 1000.0])
            .map(|(part, unit)| Some(part.parse::<f64>().ok()? * unit));
        let size = Some(units.sum::<Option<f64>>()?.round() as i64)
            .filter(|size| (0..=most * 3_600_000).contains(size) && (1..=3).contains(&parts.len()))?;
        rest = &after[1..];
        Some((ZERO_ANGLE + if sides[0].eq_ignore_ascii_case(after[0]) { size } else { -size }) as u32)
    };
    let (latitude, longitude) = (angle(["N", "S"], 90)?, angle(["E", "W"], 180)?);
    let altitude =
        u32::try_from(centimetres(rest.first().filter(|_| rest.len() <= 4)?)?.checked_add(ZERO_ALTITUDE)?).ok()?;
    let mut data = vec![0];
    for (at, default) in [(1, "1"), (2, "10000"), (3, "10")] {
        let size = centimetres(rest.get(at).unwrap_or(&default)).filter(|size| (0..=9_000_000_000).contains(size))?;
        let exponent = size.checked_ilog10().unwrap_or(0);
        data.push((((size / 10_i64.pow(exponent)) as u8) << 4) | exponent as u8);
    }
    data.extend([latitude, longitude, altitude].map(u32::to_be_bytes).concat());
    Some(data)
}

pub(crate) fn text(data: &[u8]) -> Option<String> {
    let (&[0, size, horizontal, vertical], rest) = data.split_first_chunk()? else { return None };
    let [latitude, longitude, altitude] =
        <[[u8; 4]; 3]>::try_from(rest.as_chunks().0).ok()?.map(|four| i64::from(u32::from_be_bytes(four)));
    let angle = |value: i64, sides: [char; 2]| {
        let size = value.abs_diff(ZERO_ANGLE);
        format!(
            "{} {} {} {}",
            size / 3_600_000,
            size / 60_000 % 60,
            (size % 60_000) as f64 / 1000.0,
            sides[usize::from(value < ZERO_ANGLE)]
        )
    };
    let sizes = [size, horizontal, vertical].map(|byte| i64::from(byte >> 4) * 10_i64.pow((byte & 15).into()));
    let metres = [altitude - ZERO_ALTITUDE].into_iter().chain(sizes).map(|size| format!(" {}m", size as f64 / 100.0));
    Some(format!("{} {}{}", angle(latitude, ['N', 'S']), angle(longitude, ['E', 'W']), metres.collect::<String>()))
}
