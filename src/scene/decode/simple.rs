//! BMP, GIF and WebP, which have 8 bits a sample, and are left to the `image` crate.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, RgbImage};

use super::{Format, Header};
use crate::scene::{Pixels, Samples};
use crate::{Error, Result};

/// A GIF's first frame may be this many bytes larger than its canvas, as some programs write it.
const FRAME_OVERHANG: u64 = 1 << 20;

pub fn header(format: ImageFormat, bytes: &[u8], exif: Option<&[u8]>) -> Result<Header> {
    let decoder = decoder(format, bytes)?;
    // Beside the decoded pixels there is their RGB copy, or before that a frame and a canvas.
    let beside = if format == ImageFormat::Bmp { 3 } else { 8 };
    let decoded = u64::from(decoder.color_type().bytes_per_pixel());
    Ok(Header::new(decoder.dimensions().into(), exif, decoded + beside))
}

pub fn decode(format: ImageFormat, bytes: &[u8]) -> Result<RgbImage> {
    let mut decoder = decoder(format, bytes)?;
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(decoder.total_bytes() + FRAME_OVERHANG);
    decoder.set_limits(limits).map_err(undecodable)?;
    let (width, height) = decoder.dimensions();
    let channels = decoder.color_type().channel_count().into();
    let image = DynamicImage::from_decoder(decoder).map_err(undecodable)?;
    Pixels { width, height, channels, samples: Samples::U8(image.into_bytes().into()) }.into_rgb()
}

fn decoder(format: ImageFormat, bytes: &[u8]) -> Result<impl ImageDecoder> {
    ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(undecodable)
}

fn undecodable(error: ImageError) -> Error {
    match error {
        ImageError::Unsupported(cause) => {
            Format::refusal(&format!("{}: such", cause.to_string().trim_end_matches('.')))
        }
        other => Error::damaged_image(other),
    }
}
