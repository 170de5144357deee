//! Decoding image files. Each format's module has a `header`, which decodes no pixels and says how
//! much memory they will take, and a `decode`, which stays within that.

mod format;
mod jpeg;
mod panics;
mod png;
mod simple;
mod tiff;
mod webp;

use std::sync::Arc;

use image::metadata::Orientation;
use image::{ImageFormat, RgbImage};

pub use self::format::{Format, unread_format};
use self::tiff::Directory;
use super::Limits;
use crate::Result;

/// What a file says of its image before any pixel is decoded.
#[derive(Clone, Copy)]
pub struct Header {
    /// The width and height before the orientation is applied.
    pub size: [u32; 2],
    pub orientation: Orientation,
    /// The most bytes that the pixels take at one time while they are decoded.
    pub pixel_memory: u64,
}

impl Header {
    fn new(size: [u32; 2], exif: Option<&[u8]>, bytes_per_pixel: u64) -> Self {
        let pixels = u64::from(size[0]) * u64::from(size[1]);
        let pixel_memory = pixels.saturating_mul(bytes_per_pixel);
        let orientation = exif.and_then(exif_orientation).unwrap_or(Orientation::NoTransforms);
        Self { size, orientation, pixel_memory }
    }
}

/// A file's pixels, with the orientation not yet applied.
pub struct Decoded {
    pub image: Arc<RgbImage>,
    /// How many times smaller the image is than the file's full size.
    pub reduction: f32,
}

/// Reads a file's header, and checks it against the limits.
pub fn header(format: Format, bytes: &[u8], limits: &Limits) -> Result<Header> {
    let header = panics::as_errors(|| match format {
        Format::Jpeg => jpeg::header(bytes),
        Format::Png => png::header(bytes, limits),
        Format::Tiff => tiff::header(bytes, limits),
        Format::WebP => webp::header(bytes),
        Format::Bmp => simple::header(ImageFormat::Bmp, bytes, None),
        Format::Gif => simple::header(ImageFormat::Gif, bytes, None),
    })?;
    limits.check_size(header.size)?;
    // A JPEG always has 8 bits a channel, so the limit on depth is not meant for it.
    if !matches!(format, Format::Jpeg) {
        limits.check_memory(header.size, header.pixel_memory)?;
    }
    Ok(header)
}

/// Decodes a file whose [`header`] has been checked, for a caller who will make the image
/// `shrinkage` times smaller. A JPEG can then be decoded at a reduced size, which is faster.
pub fn pixels(format: Format, bytes: &[u8], shrinkage: f32) -> Result<Decoded> {
    panics::as_errors(|| {
        let image = match format {
            Format::Jpeg => return jpeg::decode(bytes, shrinkage),
            Format::Png => png::decode(bytes),
            Format::Tiff => tiff::decode(bytes),
            Format::WebP => simple::decode(ImageFormat::WebP, bytes),
            Format::Bmp => simple::decode(ImageFormat::Bmp, bytes),
            Format::Gif => simple::decode(ImageFormat::Gif, bytes),
        };
        Ok(Decoded { image: Arc::new(image?), reduction: 1.0 })
    })
}

/// The memory that a decoder takes beside the pixels: its tables, and its copies of a file's
/// metadata or compressed data, in buffers that grow by doubling.
pub fn working_memory(file_length: usize) -> u64 {
    (4 << 20) + 3 * file_length as u64
}

/// EXIF data is a TIFF directory. Some programs leave JPEG's prefix on it in other formats too.
fn exif_orientation(exif: &[u8]) -> Option<Orientation> {
    Directory::first(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))?.orientation()
}
