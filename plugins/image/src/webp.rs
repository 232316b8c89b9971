//! WebP (RFC 9649). The `image` crate writes only the lossless kind, so this uses the codec below it.

use image::{DynamicImage, GenericImageView};
use image_webp::{ColorType, EncoderParams, WebPDecoder, WebPEncoder};
use selvedge_sdk::Result;

const HAS_PROFILE: u8 = 0x20;
const HAS_ALPHA: u8 = 0x10;
const LOSSLESS_ALPHA: u8 = 1;
const LOSSLESS_HEADER_BYTES: usize = 5;

pub fn is_lossy(file: &[u8]) -> bool {
    WebPDecoder::new(std::io::Cursor::new(file)).is_ok_and(|mut decoder| decoder.is_lossy())
}

fn chunk(name: &[u8; 4], content: &[u8]) -> Vec<u8> {
    [name, &(content.len() as u32).to_le_bytes(), content, &[0][..content.len() % 2]].concat()
}

/// The content of the only chunk in the file that the encoder makes.
fn stream(samples: &[u8], (width, height): (u32, u32), colour: ColorType, how: EncoderParams) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = WebPEncoder::new(&mut file);
    encoder.set_params(how);
    encoder.encode(samples, width, height, colour)?;
    let content = file.get(16..).and_then(<[u8]>::split_first_chunk);
    let content = content.and_then(|(length, rest)| rest.get(..u32::from_le_bytes(*length) as usize));
    Ok(content.ok_or("the encoder wrote no image")?.to_vec())
}

/// The encoder's scale is linear in its quantiser, which is far harsher than JPEG's. This is the curve of libwebp.
fn on_encoder_scale(quality: u32) -> u8 {
    let share = f64::from(quality.min(100)) / 100.0;
    let linear = if share < 0.75 { share * 2.0 / 3.0 } else { share * 2.0 - 1.0 };
    (linear.cbrt() * 100.0).round() as u8
}

/// The encoder fills partial blocks and odd edges with green, and gets the range of grey input wrong. So it is given
/// RGB in whole blocks, and the frame's header is then given the true size (RFC 6386, 9.1).
fn lossy_stream(pixels: &DynamicImage, quality: u32) -> Result<Vec<u8>> {
    let (width, height) = pixels.dimensions();
    let padded = (width.next_multiple_of(16), height.next_multiple_of(16));
    let mut samples = Vec::with_capacity(padded.0 as usize * padded.1 as usize * 3);
    for (x, y) in (0..padded.1).flat_map(|y| (0..padded.0).map(move |x| (x, y))) {
        samples.extend_from_slice(&pixels.get_pixel(x.min(width - 1), y.min(height - 1)).0[..3]);
    }
    let mut how = EncoderParams::default();
    (how.use_lossy, how.lossy_quality) = (true, on_encoder_scale(quality));
    let mut frame = stream(&samples, padded, ColorType::Rgb8, how)?;
    let size = [u16::try_from(width)?.to_le_bytes(), u16::try_from(height)?.to_le_bytes()];
    frame.get_mut(6..10).ok_or("the encoder wrote no frame")?.copy_from_slice(size.as_flattened());
    Ok(frame)
}

/// Alpha goes beside a lossy frame as a lossless image without its header (RFC 9649, 2.7.1.2).
fn alpha_stream(pixels: &DynamicImage) -> Result<Vec<u8>> {
    let alpha: Vec<_> = pixels.pixels().map(|(_, _, pixel)| pixel.0[3]).collect();
    let image = stream(&alpha, pixels.dimensions(), ColorType::L8, EncoderParams::default())?;
    Ok([LOSSLESS_ALPHA].into_iter().chain(image.into_iter().skip(LOSSLESS_HEADER_BYTES)).collect())
}

/// Without a quality it is lossless.
pub fn write(pixels: &DynamicImage, quality: Option<u32>, profile: Option<&[u8]>) -> Result<Vec<u8>> {
    let ((width, height), has_alpha) = (pixels.dimensions(), pixels.color().has_alpha());
    let mut chunks = vec![b"WEBP".to_vec()];
    let flags = if profile.is_some() { HAS_PROFILE } else { 0 } | if has_alpha { HAS_ALPHA } else { 0 };
    if flags != 0 {
        let header = [&[flags, 0, 0, 0], &(width - 1).to_le_bytes()[..3], &(height - 1).to_le_bytes()[..3]].concat();
        chunks.push(chunk(b"VP8X", &header));
    }
    chunks.extend(profile.map(|profile| chunk(b"ICCP", profile)));
    if let Some(quality) = quality {
        if has_alpha {
            chunks.push(chunk(b"ALPH", &alpha_stream(pixels)?));
        }
        chunks.push(chunk(b"VP8 ", &lossy_stream(pixels, quality)?));
    } else {
        let colour = match (pixels.color().has_color(), has_alpha) {
            (false, false) => ColorType::L8,
            (false, true) => ColorType::La8,
            (true, false) => ColorType::Rgb8,
            (true, true) => ColorType::Rgba8,
        };
        chunks.push(chunk(b"VP8L", &stream(pixels.as_bytes(), (width, height), colour, EncoderParams::default())?));
    }
    Ok(chunk(b"RIFF", &chunks.concat()))
}
