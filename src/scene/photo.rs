//! A photo: its size at once, and its pixels on demand.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use image::metadata::Orientation;
use image::{DynamicImage, RgbImage};
use sha2::{Digest, Sha256};

use super::decode::{self, Decoded, Format, Header};
use super::resize::resize;
use super::{Limits, Pixels, Point, Rect};
use crate::{Error, Fault, Part, Result};

/// The memory that resizing takes for each row or column of a photo, for a crop of 1,024 pixels a side.
const RESIZING_BYTES_PER_LINE: u64 = 3 * 1024 + 64;

/// A photo that is within the [`Limits`]. It comes from a file, from encoded bytes or from pixels.
/// Cloning it copies no data.
#[derive(Clone)]
pub struct Photo<'a> {
    content: Content<'a>,
    header: Header,
}

#[derive(Clone)]
enum Content<'a> {
    Borrowed(Format, &'a [u8]),
    Owned(Format, Arc<Vec<u8>>),
    Decoded(Arc<RgbImage>),
}

impl Photo<'static> {
    /// Reads a photo's file, and checks its header as [`Self::open`] does. A file that is not a
    /// photo, or is too large for one, is refused by its first bytes and its length.
    pub fn read(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        let path = path.as_ref();
        let mut file = open_regular_file(path).map_err(Error::io("open", path))?;
        let mut bytes = read_signature(&mut file).map_err(Error::io("read", path))?;
        let format = Format::of(&bytes)?;
        limits.check_file_length(file.metadata().map_err(Error::io("read", path))?.len())?;
        file.read_to_end(&mut bytes).map_err(Error::io("read", path))?;
        let header = decode::header(format, &bytes, limits)?;
        Ok(Self { content: Content::Owned(format, Arc::new(bytes)), header })
    }

    /// A photo from pixels that are already decoded. It keeps a copy of them, in 8-bit RGB.
    pub fn from_pixels(pixels: Pixels, limits: &Limits) -> Result<Self> {
        let size = [pixels.width, pixels.height];
        limits.check_size(size)?;
        Ok(Self::from_rgb(pixels.into_rgb()?, Orientation::NoTransforms))
    }

    fn from_rgb(image: RgbImage, orientation: Orientation) -> Self {
        let header = Header { size: image.dimensions().into(), orientation, pixel_memory: 0 };
        Self { content: Content::Decoded(Arc::new(image)), header }
    }
}

impl<'a> Photo<'a> {
    /// Reads the header of a JPEG, PNG, WebP, TIFF, BMP or GIF file, and checks it against the limits.
    pub fn open(bytes: &'a [u8], limits: &Limits) -> Result<Self> {
        let format = Format::of(bytes)?;
        let header = decode::header(format, bytes, limits)?;
        Ok(Self { content: Content::Borrowed(format, bytes), header })
    }

    /// The same photo with its own copy of the data, to keep after the caller's is gone.
    pub fn into_owned(self) -> Photo<'static> {
        let content = match self.content {
            Content::Borrowed(format, bytes) => Content::Owned(format, Arc::new(bytes.to_vec())),
            Content::Owned(format, bytes) => Content::Owned(format, bytes),
            Content::Decoded(image) => Content::Decoded(image),
        };
        Photo { content, header: self.header }
    }

    /// The same photo, decoded at its full size. [`Self::crop`] decodes a file anew for each crop,
    /// so this saves time where many are needed. The result holds three bytes for each pixel.
    pub fn decoded(&self) -> Result<Photo<'static>> {
        let content = Content::Decoded(self.pixels(1.0)?.image);
        Ok(Photo { content, header: Header { pixel_memory: 0, ..self.header } })
    }

    /// The whole photo, as a viewer shows it.
    pub fn bounds(&self) -> Rect {
        let [width, height] = self.turned(self.header.size);
        Rect::of_size(width, height)
    }

    /// The width and height of the pixels in the file, before the EXIF orientation is applied.
    pub fn stored_size(&self) -> [u32; 2] {
        self.header.size
    }

    /// The file's EXIF orientation, from 1 to 8. With 1, a viewer shows the pixels as they are stored.
    pub fn exif_orientation(&self) -> u8 {
        self.header.orientation.to_exif()
    }

    /// A hash of the photo's contents.
    pub(crate) fn digest(&self) -> [u8; 32] {
        let bytes = match &self.content {
            Content::Borrowed(_, bytes) => bytes,
            Content::Owned(_, bytes) => &bytes[..],
            Content::Decoded(image) => &image.as_raw()[..],
        };
        let size = bytemuck::cast_slice(&self.header.size);
        Sha256::new_with_prefix(size).chain_update(bytes).finalize().into()
    }

    /// Keypoints that were labelled at another width and height would be in the wrong places.
    pub(crate) fn check_labelled_size(&self, labelled: Option<[f32; 2]>) -> Result<()> {
        let size @ [width, height] = self.bounds().size();
        let Some([x, y]) = labelled.filter(|labelled| *labelled != size) else { return Ok(()) };
        Err(Fault::OutsidePhoto.at(Part::Image, format!("it was labelled as {x} × {y} pixels, but shows as {width} × {height}; use the photo that was labelled, at that size and orientation")))
    }

    /// An upper estimate of the memory that [`Self::crop`] takes beside its result, in bytes.
    pub fn decoding_cost(&self) -> u64 {
        let file_length = match &self.content {
            Content::Borrowed(_, bytes) => bytes.len(),
            Content::Owned(_, bytes) => bytes.len(),
            Content::Decoded(_) => 0,
        };
        let [width, height] = self.header.size;
        let resizing = u64::from(width.max(height)) * RESIZING_BYTES_PER_LINE;
        self.header.pixel_memory + decode::working_memory(file_length) + resizing
    }

    /// Fails if the pixels are damaged, which the header does not show.
    pub(crate) fn check_decodes(&self) -> Result<()> {
        self.crop(self.bounds(), [1, 1]).map(drop)
    }

    /// Decodes `area`, which lies within [`Self::bounds`], upright and resized to `size`.
    pub fn crop(&self, area: Rect, size: [u32; 2]) -> Result<RgbImage> {
        // Cropping comes before turning, so that only the small result is turned.
        let area = Rect::extent(&[area.min, area.max].map(|corner| self.as_stored(corner)));
        let size = self.turned(size);
        let shrinkage = (area.size()[0] / size[0] as f32).min(area.size()[1] / size[1] as f32);
        let Decoded { image, reduction } = self.pixels(shrinkage)?;
        let area = Rect::from(area.corners().map(|coordinate| coordinate / reduction));
        let mut crop = DynamicImage::from(resize(&image, area, size)?);
        crop.apply_orientation(self.header.orientation);
        Ok(crop.into_rgb8())
    }

    /// The stored pixels, for a caller who will make them `shrinkage` times smaller.
    fn pixels(&self, shrinkage: f32) -> Result<Decoded> {
        match &self.content {
            Content::Borrowed(format, bytes) => decode::pixels(*format, bytes, shrinkage),
            Content::Owned(format, bytes) => decode::pixels(*format, bytes, shrinkage),
            Content::Decoded(image) => Ok(Decoded { image: image.clone(), reduction: 1.0 }),
        }
    }

    /// Swaps a width and a height if the orientation has a quarter turn.
    fn turned(&self, [width, height]: [u32; 2]) -> [u32; 2] {
        use Orientation::*;
        match self.header.orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => [height, width],
            NoTransforms | Rotate180 | FlipHorizontal | FlipVertical => [width, height],
        }
    }

    /// Where a point of the upright photo lies in the stored pixels.
    fn as_stored(&self, [x, y]: Point) -> Point {
        let [width, height] = self.header.size.map(|side| side as f32);
        match self.header.orientation {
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

/// Opening a named pipe would wait for a writer, and a device may never end.
pub(super) fn open_regular_file(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// The first bytes of a file, which are enough to tell its format.
pub(super) fn read_signature(file: &mut File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(Format::SIGNATURE_LENGTH).read_to_end(&mut bytes)?;
    Ok(bytes)
}
