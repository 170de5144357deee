//! An encoded photo: its header first, its pixels on demand.

use std::borrow::Cow;
use std::io::Cursor;

use image::metadata::Orientation;
use image::{
    DynamicImage, GenericImageView, ImageDecoder, ImageError, ImageFormat, ImageReader, Rgb,
    RgbImage,
};

use super::resize::resize;
use super::{Limits, Point, Rect, jpeg};
use crate::{Error, Fault, Part, Result};

/// JPEG's own limit. Resizing takes memory for each row and column, however thin the photo.
const LONGEST_SIDE: u32 = 65_535;
/// What decoding may take for each pixel of the limit. Deeper photos have to be smaller.
const MOST_BYTES_PER_PIXEL: u64 = 12;

/// A photo whose header has been read and found within the limits.
#[derive(Clone)]
pub struct Photo<'a> {
    bytes: Cow<'a, [u8]>,
    format: ImageFormat,
    orientation: Orientation,
    /// Width and height before the orientation is applied.
    stored: [u32; 2],
    /// While it is decoded.
    bytes_per_pixel: u64,
}

impl<'a> Photo<'a> {
    pub fn open(bytes: &'a [u8], limits: &Limits) -> Result<Self> {
        let format = image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled);
        let format = format.ok_or_else(|| unknown_format(bytes))?;
        let (stored @ [width, height], orientation, bytes_per_pixel) = header(bytes, format)?;
        let (pixels, most) = (u64::from(width) * u64::from(height), limits.max_megapixels);
        let most_pixels = u64::from(most) * 1_000_000;
        let too_large = |fault: Fault, why: String| {
            Err(fault.at(Part::Image, format!("a {width} × {height} photo {why}")))
        };
        if pixels == 0 {
            Err(Error::damaged_image("it has no pixels"))
        } else if pixels > most_pixels {
            too_large(
                Fault::TooManyPixels,
                format!("is past the limit of {most} megapixels; scale it down"),
            )
        } else if width.max(height) > LONGEST_SIDE {
            too_large(
                Fault::SideTooLong,
                format!(
                    "is past the limit of {LONGEST_SIDE} pixels a side; crop it or scale it down"
                ),
            )
        } else if pixels * bytes_per_pixel > most_pixels * MOST_BYTES_PER_PIXEL {
            too_large(
                Fault::TooManyPixels,
                "of this depth takes too much memory; save it with 8 bits a channel".to_owned(),
            )
        } else {
            Ok(Self { bytes: bytes.into(), format, orientation, stored, bytes_per_pixel })
        }
    }

    /// The same photo with its own copy of the data, to keep after the caller's is gone.
    pub fn into_owned(self) -> Photo<'static> {
        let Self { bytes, format, orientation, stored, bytes_per_pixel } = self;
        Photo { bytes: bytes.into_owned().into(), format, orientation, stored, bytes_per_pixel }
    }

    /// The whole photo, as a viewer shows it.
    pub fn bounds(&self) -> Rect {
        let [width, height] = self.turned(self.stored);
        Rect::of_size(width, height)
    }

    /// Keypoints that were labelled at another width and height would be in the wrong places.
    pub fn check_labelled_size(&self, labelled: Option<[f32; 2]>) -> Result<()> {
        let size @ [width, height] = self.bounds().size();
        let Some([x, y]) = labelled.filter(|labelled| *labelled != size) else { return Ok(()) };
        Err(Fault::OutsidePhoto.at(Part::Image, format!("it was labelled as {x} × {y} pixels, but shows as {width} × {height}; use the photo that was labelled, at that size and orientation")))
    }

    /// An upper estimate of the memory that [`Self::crop`] takes, in bytes.
    pub fn decoding_cost(&self) -> u64 {
        u64::from(self.stored[0]) * u64::from(self.stored[1]) * self.bytes_per_pixel
    }

    /// Decodes `area`, which lies within [`Self::bounds`], upright and resized to `size`.
    pub fn crop(&self, area: Rect, size: [u32; 2]) -> Result<RgbImage> {
        // Cropping comes before turning, so that only the small result is turned.
        let area = Rect::extent(&[area.min, area.max].map(|corner| self.as_stored(corner)));
        let size = self.turned(size);
        let (pixels, reduction) = if self.format == ImageFormat::Jpeg {
            let spare = (area.size()[0] / size[0] as f32).min(area.size()[1] / size[1] as f32);
            jpeg::decode(&self.bytes, spare)?
        } else {
            let decoded = DynamicImage::from_decoder(decoder(&self.bytes, self.format)?);
            (on_white(decoded.map_err(undecodable)?), 1.0)
        };
        let area =
            Rect { min: area.min.map(|v| v / reduction), max: area.max.map(|v| v / reduction) };
        let mut crop = DynamicImage::from(resize(&pixels, area, size)?);
        crop.apply_orientation(self.orientation);
        Ok(crop.into_rgb8())
    }

    fn turned(&self, [a, b]: [u32; 2]) -> [u32; 2] {
        use Orientation::*;
        match self.orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => [b, a],
            NoTransforms | Rotate180 | FlipHorizontal | FlipVertical => [a, b],
        }
    }

    /// Where a point of the upright photo lies in the stored pixels.
    fn as_stored(&self, [x, y]: Point) -> Point {
        let [width, height] = self.stored.map(|side| side as f32);
        match self.orientation {
            Orientation::NoTransforms => [x, y],
            Orientation::FlipHorizontal => [width - x, y],
            Orientation::FlipVertical => [x, height - y],
            Orientation::Rotate180 => [width - x, height - y],
            Orientation::Rotate90 => [y, height - x],
            Orientation::Rotate270 => [width - y, x],
            Orientation::Rotate90FlipH => [y, x],
            Orientation::Rotate270FlipH => [width - y, height - x],
        }
    }
}

/// The stored width and height, the orientation, and the most bytes a pixel that decoding takes.
fn header(bytes: &[u8], format: ImageFormat) -> Result<([u32; 2], Orientation, u64)> {
    if format == ImageFormat::Jpeg {
        return jpeg::header(bytes);
    }
    let mut decoder = decoder(bytes, format)?;
    let decoded = u64::from(decoder.color_type().bytes_per_pixel());
    // Beside the decoded pixels there is their RGB copy, or before that the decoder's own.
    let beside = match format {
        ImageFormat::Tiff => {
            u64::from(decoder.original_color_type().bits_per_pixel().div_ceil(8)).max(3)
        }
        ImageFormat::WebP | ImageFormat::Gif => 8,
        _ => 3,
    };
    Ok((decoder.dimensions().into(), decoder.orientation().map_err(undecodable)?, decoded + beside))
}

fn decoder(bytes: &[u8], format: ImageFormat) -> Result<impl ImageDecoder> {
    // The crate's default of 512 MiB would refuse legal 16-bit photos; this still bounds metadata.
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(2 << 30);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    reader.into_decoder().map_err(undecodable)
}

/// Transparent pixels may hide any colour, so they count as the white that a viewer shows.
fn on_white(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [colour @ .., alpha] = image.get_pixel(x, y).0.map(u32::from);
        Rgb(colour.map(|value| ((value * alpha + 255 * (255 - alpha)) / 255) as u8))
    })
}

const FORMATS: &str = "JPEG, PNG, WebP, TIFF, BMP or GIF";

fn undecodable(error: ImageError) -> Error {
    match error {
        ImageError::Unsupported(cause) => Fault::UnknownFormat
            .at(Part::Image, format!("{cause}; save the photo as ordinary {FORMATS}")),
        other => Error::damaged_image(other),
    }
}

fn unknown_format(bytes: &[u8]) -> Error {
    let cause = match bytes.get(4..12) {
        Some(b"ftypavif" | b"ftypavis") => "AVIF photos are not read",
        Some(b"ftypheic" | b"ftypheix" | b"ftyphevc" | b"ftypmif1" | b"ftypmsf1") => {
            "HEIC photos are not read"
        }
        _ if bytes.is_empty() => "the image is empty",
        _ => "this is not an image in a known format",
    };
    Fault::UnknownFormat.at(Part::Image, format!("{cause}; send {FORMATS}"))
}
