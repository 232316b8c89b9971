//! Writing a picture, with its colour profile and no other metadata.

use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{GenericImageView, ImageEncoder};
use selvedge_sdk::Result;

use crate::decode::{Picture, colour_space};
use crate::webp;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Jpeg,
    Png,
    WebP,
}

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        let name = if name == "jpg" { "jpeg" } else { name };
        [Self::Jpeg, Self::Png, Self::WebP].into_iter().find(|format| format.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Jpeg => "jpeg",
            Self::Png => "png",
            Self::WebP => "webp",
        }
    }

    pub fn media_type(self) -> String {
        format!("image/{}", self.name())
    }
}

pub struct Encoding {
    pub quality: u32,
    /// For WebP, which can be either.
    pub is_lossy: bool,
}

impl Encoding {
    pub fn write(&self, picture: &Picture, format: Format) -> Result<Vec<u8>> {
        let is_grey = !picture.pixels.color().has_color() && format != Format::WebP;
        let space = if is_grey { b"GRAY" } else { b"RGB " };
        let profile = picture.profile.as_deref().filter(|profile| colour_space(profile) == space);
        let mut bytes = Vec::new();
        match format {
            Format::Jpeg => self.jpeg(picture, profile, &mut bytes)?,
            Format::WebP => bytes = webp::write(&picture.pixels, self.is_lossy.then_some(self.quality), profile)?,
            Format::Png => png(picture, profile, &mut bytes)?,
        }
        Ok(bytes)
    }

    fn jpeg(&self, Picture { pixels, .. }: &Picture, profile: Option<&[u8]>, bytes: &mut Vec<u8>) -> Result<()> {
        let mut encoder = jpeg_encoder::Encoder::new(bytes, self.quality.try_into()?);
        encoder.set_chroma_subsampling_method(jpeg_encoder::ChromaSubsamplingMethod::Average);
        if let Some(profile) = profile {
            encoder.add_icc_profile(profile)?;
        }
        let (colour, (width, height)) = (pixels.color(), pixels.dimensions());
        let kind = if colour.has_color() { jpeg_encoder::ColorType::Rgb } else { jpeg_encoder::ColorType::Luma };
        let flattened = colour.has_alpha().then(|| on_white(pixels.as_bytes(), colour.channel_count().into()));
        let samples = flattened.as_deref().unwrap_or(pixels.as_bytes());
        Ok(encoder.encode(samples, width.try_into()?, height.try_into()?, kind)?)
    }
}

/// Without the last of the `channels`, which is alpha.
fn on_white(samples: &[u8], channels: usize) -> Vec<u8> {
    let blend = |sample: u8, alpha: u8| 255 - ((u32::from(255 - sample) * u32::from(alpha) + 127) / 255) as u8;
    let pixels = samples.chunks_exact(channels).filter_map(<[u8]>::split_last);
    pixels.flat_map(|(&alpha, colour)| colour.iter().map(move |&sample| blend(sample, alpha))).collect()
}

fn png(Picture { pixels, .. }: &Picture, profile: Option<&[u8]>, bytes: &mut Vec<u8>) -> Result<()> {
    let mut encoder = PngEncoder::new_with_quality(bytes, CompressionType::Default, FilterType::Adaptive);
    if let Some(profile) = profile {
        encoder.set_icc_profile(profile.to_vec())?;
    }
    Ok(encoder.write_image(pixels.as_bytes(), pixels.width(), pixels.height(), pixels.color().into())?)
}
