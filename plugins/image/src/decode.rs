//! Reading an original: first its header, and its pixels only if that is within bounds.

use std::io::Cursor;

use image::codecs::gif::GifDecoder;
use image::codecs::jpeg::JpegDecoder;
use image::codecs::png::PngDecoder;
use image::codecs::webp::WebPDecoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, Limits};
use selvedge_sdk::Result;

use crate::encode::Format;
use crate::settings::Settings;
use crate::webp;

/// What a PNG's compressed profile and texts may unpack to.
const MAX_METADATA_BYTES: u64 = 16 << 20;

pub struct Original<'a> {
    decoder: Box<dyn ImageDecoder + 'a>,
    /// `None` for GIF, which is not written.
    pub format: Option<Format>,
    pub is_lossy: bool,
    orientation: Orientation,
    profile: Option<Vec<u8>>,
}

/// Its pixels have 8 bits for each channel.
pub struct Picture {
    pub pixels: DynamicImage,
    /// What has still to be done to stand it upright.
    pub orientation: Orientation,
    pub profile: Option<Vec<u8>>,
}

/// The kind of pixels that an ICC profile describes (ICC.1, 7.2.6).
pub fn colour_space(profile: &[u8]) -> &[u8] {
    profile.get(16..20).unwrap_or_default()
}

/// A size after or before a turn by `orientation`.
pub fn turned<T>((width, height): (T, T), orientation: Orientation) -> (T, T) {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    match orientation {
        Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => (height, width),
        _ => (width, height),
    }
}

fn allowing(bytes: u64) -> Limits {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(bytes);
    limits
}

fn is_animated_gif(bytes: &[u8]) -> Result<bool> {
    let mut options = gif::DecodeOptions::new();
    options.skip_frame_decoding(true);
    let mut frames = options.read_info(bytes)?;
    Ok(frames.read_next_frame()?.is_some() && frames.read_next_frame()?.is_some())
}

impl<'a> Original<'a> {
    /// `None` for what converting would spoil: an animation, or colours that are meant for print.
    pub fn open(bytes: &'a [u8], settings: &Settings) -> Result<Option<Self>> {
        if bytes.len() > settings.max_bytes {
            return Err(format!("it has more than the {} KiB of `max_input_kb`", settings.max_bytes >> 10).into());
        }
        let input = Cursor::new(bytes);
        let (mut decoder, format, is_lossy): (Box<dyn ImageDecoder>, _, _) = match image::guess_format(bytes)? {
            ImageFormat::Jpeg => (Box::new(JpegDecoder::new(input)?), Some(Format::Jpeg), true),
            ImageFormat::Png => match PngDecoder::with_limits(input, allowing(MAX_METADATA_BYTES))? {
                decoder if decoder.is_apng()? => return Ok(None),
                decoder => (Box::new(decoder), Some(Format::Png), false),
            },
            ImageFormat::WebP => match WebPDecoder::new(input)? {
                decoder if decoder.has_animation() => return Ok(None),
                decoder => (Box::new(decoder), Some(Format::WebP), webp::is_lossy(bytes)),
            },
            ImageFormat::Gif if !is_animated_gif(bytes)? => (Box::new(GifDecoder::new(input)?), None, false),
            _ => return Ok(None),
        };
        let (width, height) = decoder.dimensions();
        if !(1..=settings.max_pixels).contains(&(u64::from(width) * u64::from(height))) {
            return Err(format!("its {width}x{height} pixels are not within `max_pixels`").into());
        }
        // A GIF's frame may claim to be larger than its header said.
        decoder.set_limits(allowing(settings.max_pixels * 4 + MAX_METADATA_BYTES))?;
        let (orientation, profile) = (decoder.orientation()?, decoder.icc_profile()?);
        let is_for_print = profile.as_deref().is_some_and(|profile| colour_space(profile) == b"CMYK");
        Ok((!is_for_print).then_some(Self { decoder, format, is_lossy, orientation, profile }))
    }

    pub fn upright_size(&self) -> (u32, u32) {
        turned(self.decoder.dimensions(), self.orientation)
    }

    /// WebP has no grey pixels for such a profile to describe.
    pub fn has_grey_profile(&self) -> bool {
        self.profile.as_deref().is_some_and(|profile| colour_space(profile) == b"GRAY")
    }

    pub fn decode(self) -> Result<Picture> {
        let pixels = match DynamicImage::from_decoder(self.decoder)? {
            DynamicImage::ImageLuma16(deep) => narrow(deep.dimensions(), &deep, DynamicImage::ImageLuma8)?,
            DynamicImage::ImageLumaA16(deep) => narrow(deep.dimensions(), &deep, DynamicImage::ImageLumaA8)?,
            DynamicImage::ImageRgb16(deep) => narrow(deep.dimensions(), &deep, DynamicImage::ImageRgb8)?,
            DynamicImage::ImageRgba16(deep) => narrow(deep.dimensions(), &deep, DynamicImage::ImageRgba8)?,
            pixels => pixels,
        };
        Ok(Picture { pixels, orientation: self.orientation, profile: self.profile })
    }
}

/// The library's own conversions would bring its whole colour management into the component.
fn narrow<P: image::Pixel<Subpixel = u8>>(
    (width, height): (u32, u32),
    samples: &[u16],
    wrap: fn(image::ImageBuffer<P, Vec<u8>>) -> DynamicImage,
) -> Result<DynamicImage> {
    let samples = samples.iter().map(|sample| sample.to_be_bytes()[0]).collect();
    Ok(wrap(image::ImageBuffer::from_raw(width, height, samples).ok_or("its pixels do not fill it")?))
}
