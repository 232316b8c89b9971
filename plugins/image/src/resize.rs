//! The size of a variant, and scaling to it.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x2, U8x3, U8x4};
use fast_image_resize::{PixelTrait, ResizeOptions, Resizer};
use image::metadata::Orientation;
use image::{DynamicImage, GenericImageView};
use selvedge_sdk::Result;

use crate::decode::{Picture, turned};
use crate::query::Wishes;
use crate::settings::Settings;

pub struct Geometry {
    /// Upright, and never beyond the original's.
    pub size: (u32, u32),
    crops: bool,
}

impl Geometry {
    pub fn new(original: (u32, u32), wishes: &Wishes, settings: &Settings) -> Self {
        let frame =
            (wishes.width.unwrap_or(settings.widths.largest()), wishes.height.unwrap_or(settings.heights.largest()));
        // To cover a frame, it is the frame that shrinks until it fits in the original.
        let size = if wishes.covers { shrink(frame, original) } else { shrink(original, frame) };
        Self { size, crops: wishes.covers }
    }
}

fn shrink((width, height): (u32, u32), room: (u32, u32)) -> (u32, u32) {
    let scale = (f64::from(room.0) / f64::from(width)).min(f64::from(room.1) / f64::from(height)).min(1.0);
    let side = |length: u32| ((f64::from(length) * scale).round() as u32).max(1);
    (side(width), side(height))
}

/// Turns the picture upright last, when it has fewer pixels to move.
pub fn apply(mut picture: Picture, geometry: &Geometry) -> Result<Picture> {
    let (width, height) = turned(geometry.size, picture.orientation);
    if (width, height) != picture.pixels.dimensions() {
        let options = ResizeOptions::new();
        let options = if geometry.crops { options.fit_into_destination(None) } else { options };
        let (source, mut scaled) = (&picture.pixels, DynamicImage::new(width, height, picture.pixels.color()));
        match &mut scaled {
            DynamicImage::ImageLuma8(target) => scale::<U8>(source, (width, height), target, &options)?,
            DynamicImage::ImageLumaA8(target) => scale::<U8x2>(source, (width, height), target, &options)?,
            DynamicImage::ImageRgb8(target) => scale::<U8x3>(source, (width, height), target, &options)?,
            DynamicImage::ImageRgba8(target) => scale::<U8x4>(source, (width, height), target, &options)?,
            _ => return Err("its kind of pixels is not supported".into()),
        }
        picture.pixels = scaled;
    }
    picture.pixels.apply_orientation(std::mem::replace(&mut picture.orientation, Orientation::NoTransforms));
    Ok(picture)
}

/// The resizer weighs colours by their alpha, so that what is invisible does not tint the edges.
fn scale<P: PixelTrait>(source: &DynamicImage, size: (u32, u32), target: &mut [u8], how: &ResizeOptions) -> Result<()> {
    let source = TypedImageRef::<P>::from_buffer(source.width(), source.height(), source.as_bytes())?;
    Ok(Resizer::new().resize_typed(&source, &mut TypedImage::<P>::from_buffer(size.0, size.1, target)?, how)?)
}
