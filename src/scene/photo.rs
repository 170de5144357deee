//! An encoded photo: its header first, its pixels on demand.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Rgb, RgbImage};

use super::error::damaged;
use super::resize::resize;
use super::{Fault, Limits, Part, Point, Rect, SceneError, jpeg};

/// A photo whose header has been read and found within the limits.
pub struct Photo<'a> {
    bytes: &'a [u8],
    format: ImageFormat,
    orientation: Orientation,
    /// Width and height before the orientation is applied.
    stored: [u32; 2],
    bytes_per_pixel: u64,
}

impl<'a> Photo<'a> {
    pub fn open(bytes: &'a [u8], limits: &Limits) -> Result<Self, SceneError> {
        let format = image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled);
        let format = format.ok_or_else(|| unknown_format(bytes))?;
        let mut decoder = decoder(bytes, format)?;
        let ((width, height), most) = (decoder.dimensions(), limits.max_megapixels);
        if width == 0 || height == 0 {
            return Err(damaged("it has no pixels"));
        }
        if u64::from(width) * u64::from(height) > u64::from(most) * 1_000_000 {
            return Err(Fault::TooManyPixels.at(Part::Image, format!("a {width} × {height} photo is past the limit of {most} megapixels; scale it down, or raise --max-megapixels")));
        }
        Ok(Self {
            bytes,
            format,
            orientation: decoder.orientation().map_err(undecodable)?,
            stored: [width, height],
            bytes_per_pixel: decoder.color_type().bytes_per_pixel().into(),
        })
    }

    /// The whole photo, as a viewer shows it.
    pub fn bounds(&self) -> Rect {
        let [width, height] = self.turned(self.stored);
        Rect::of_size(width, height)
    }

    /// An upper estimate of the memory that [`Self::crop`] takes, in bytes: the decoded pixels, and
    /// their RGB copy or a progressive JPEG's coefficients.
    pub fn decoding_cost(&self) -> u64 {
        u64::from(self.stored[0]) * u64::from(self.stored[1]) * (self.bytes_per_pixel + 6)
    }

    /// Decodes `area`, which lies within [`Self::bounds`], upright and resized to `size`.
    pub fn crop(&self, area: Rect, size: [u32; 2]) -> Result<RgbImage, SceneError> {
        // Cropping comes before turning, so that only the small result is turned.
        let area = Rect::extent(&[area.min, area.max].map(|corner| self.as_stored(corner)));
        let size = self.turned(size);
        let (pixels, reduction) = if self.format == ImageFormat::Jpeg {
            let spare = (area.size()[0] / size[0] as f32).min(area.size()[1] / size[1] as f32);
            jpeg::decode(self.bytes, spare)?
        } else {
            let decoded = DynamicImage::from_decoder(decoder(self.bytes, self.format)?);
            (on_white(decoded.map_err(undecodable)?), 1.0)
        };
        let area =
            Rect { min: area.min.map(|v| v / reduction), max: area.max.map(|v| v / reduction) };
        let mut crop = DynamicImage::from(resize(&pixels, area, size).map_err(damaged)?);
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

fn decoder(bytes: &[u8], format: ImageFormat) -> Result<impl ImageDecoder, SceneError> {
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
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [colour @ .., alpha] = image.get_pixel(x, y).0.map(u32::from);
        Rgb(colour.map(|value| ((value * alpha + 255 * (255 - alpha)) / 255) as u8))
    })
}

const FORMATS: &str = "JPEG, PNG, WebP, TIFF, BMP or GIF";

fn undecodable(error: ImageError) -> SceneError {
    match error {
        ImageError::Unsupported(cause) => Fault::UnknownFormat
            .at(Part::Image, format!("{cause}; save the photo as ordinary {FORMATS}")),
        other => damaged(other),
    }
}

fn unknown_format(bytes: &[u8]) -> SceneError {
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
