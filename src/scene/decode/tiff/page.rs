//! What a TIFF page's tags say about its pixels, checked.

use tiff::tags::{CompressionMethod, PhotometricInterpretation, SampleFormat, Tag};

use super::Directory;
use crate::scene::decode::Format;
use crate::{Error, Result};

/// The first pages are searched this far for one that is not a thumbnail.
const MOST_THUMBNAILS: usize = 8;
/// Each strip or tile costs time of its own. At the least size of 16 × 16, 250 megapixels have this many.
const MOST_CHUNKS: usize = 1 << 20;
/// A tile may be this much wider or higher than its image.
const MOST_PADDING: usize = 4096;

/// The first full-size page of a TIFF. Its pixels are stored in chunks: strips or tiles.
pub struct Page<'a> {
    pub directory: Directory<'a>,
    pub width: usize,
    pub height: usize,
    pub chunk_width: usize,
    pub chunk_height: usize,
    pub interpretation: PhotometricInterpretation,
    pub compression: CompressionMethod,
    pub sample_format: SampleFormat,
    pub bits: usize,
    /// The samples of one pixel in a chunk. Where each channel has chunks of its own, this is 1.
    pub chunk_samples: usize,
    /// How many of a pixel's samples are used: its colour, and then its alpha if it has one.
    pub channels: usize,
    pub alpha: Alpha,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Alpha {
    Absent,
    Premultiplied,
    Straight,
}

/// One strip or tile.
pub struct Chunk<'a> {
    pub left: usize,
    pub top: usize,
    /// The channel that its first sample belongs to.
    pub channel: usize,
    /// Its rows that lie within the image.
    pub rows: usize,
    pub compressed: &'a [u8],
}

impl<'a> Page<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self> {
        let directory = full_size_directory(file)?;
        let number = |tag, default| directory.number(tag).unwrap_or(default);
        let code = |tag, default| u16::try_from(number(tag, default)).unwrap_or(u16::MAX);
        let size = |tag| {
            let size = directory.number(tag).filter(|size| (1..=u32::MAX as usize).contains(size));
            size.ok_or_else(|| Error::damaged_image("a width or a height is missing"))
        };
        let width = size(Tag::ImageWidth)?;
        let height = size(Tag::ImageLength)?;
        let is_tiled = directory.contains(Tag::TileWidth);
        let strip_height = size(Tag::RowsPerStrip).unwrap_or(height).min(height);
        let samples = usize::from(code(Tag::SamplesPerPixel, 1));
        let interpretation =
            PhotometricInterpretation::from_u16(code(Tag::PhotometricInterpretation, 1))
                .ok_or_else(|| Format::refusal("raw or high-dynamic-range TIFF"))?;
        let colours = colour_channels(interpretation)?;
        let alpha = match directory.number(Tag::ExtraSamples) {
            _ if samples <= colours => Alpha::Absent,
            Some(1) => Alpha::Premultiplied,
            Some(2) => Alpha::Straight,
            None if interpretation == PhotometricInterpretation::RGB => Alpha::Straight,
            _ => Alpha::Absent,
        };
        if samples < colours {
            return Err(Error::damaged_image("its pixels have too few samples for their colours"));
        }
        let page = Self {
            directory,
            width,
            height,
            chunk_width: if is_tiled { size(Tag::TileWidth)? } else { width },
            chunk_height: if is_tiled { size(Tag::TileLength)? } else { strip_height },
            interpretation,
            compression: CompressionMethod::from_u16_exhaustive(code(Tag::Compression, 1)),
            sample_format: SampleFormat::from_u16_exhaustive(code(Tag::SampleFormat, 1)),
            bits: number(Tag::BitsPerSample, 1),
            chunk_samples: if number(Tag::PlanarConfiguration, 1) == 2 { 1 } else { samples },
            channels: colours + usize::from(alpha != Alpha::Absent),
            alpha,
        };
        page.check_encoding()?;
        Ok(page)
    }

    /// Whether samples of this depth share bytes.
    pub fn is_packed(&self) -> bool {
        ![8, 16, 32, 64].contains(&self.bits)
    }

    pub fn is_jpeg(&self) -> bool {
        self.compression == CompressionMethod::ModernJPEG
    }

    /// Whether the JPEG decoder turns this page's YCbCr into RGB.
    pub fn jpeg_gives_rgb(&self) -> bool {
        self.is_jpeg()
            && self.interpretation == PhotometricInterpretation::YCbCr
            && self.chunk_samples == 3
    }

    /// The chunks that hold the channels in use.
    pub fn chunks(&self, file: &'a [u8]) -> Result<impl Iterator<Item = Result<Chunk<'a>>>> {
        let across = self.width.div_ceil(self.chunk_width);
        let per_plane = across * self.height.div_ceil(self.chunk_height);
        let count = per_plane * self.channels.div_ceil(self.chunk_samples);
        let either = |tiles, strips| {
            self.directory.numbers(if self.directory.contains(tiles) { tiles } else { strips })
        };
        let offsets = either(Tag::TileOffsets, Tag::StripOffsets);
        let lengths = either(Tag::TileByteCounts, Tag::StripByteCounts);
        if offsets.len().min(lengths.len()) < count || count > MOST_CHUNKS {
            return Err(Error::damaged_image("it lists the wrong number of strips or tiles"));
        }
        // Equal tiles may share their data, but reading it again and again must not take for ever.
        let tables = self.directory.bytes(Tag::JPEGTables).map_or(0, <[u8]>::len);
        let read = lengths.clone().take(count).fold(count * tables, usize::saturating_add);
        let samples = count * self.chunk_width * self.chunk_height * self.chunk_samples;
        if read > file.len() + 8 * samples + (1 << 20) {
            return Err(Error::damaged_image("its strips or tiles are longer than the file"));
        }
        Ok(offsets.zip(lengths).take(count).enumerate().map(move |(index, (offset, length))| {
            let top = index % per_plane / across * self.chunk_height;
            // Some programs state too long a last strip. If data is missing, decoding finds out.
            let rest = file.get(offset..).ok_or_else(|| Error::damaged_image("it ends early"))?;
            Ok(Chunk {
                left: index % across * self.chunk_width,
                top,
                channel: index / per_plane,
                rows: self.chunk_height.min(self.height - top),
                compressed: rest.get(..length).unwrap_or(rest),
            })
        }))
    }

    fn check_encoding(&self) -> Result<()> {
        use CompressionMethod::{Deflate, Fax4, LZW, ModernJPEG, OldDeflate, PackBits};
        let refuse = |kind: &str| Err(Format::refusal(&format!("{kind} TIFF")));
        match self.compression {
            CompressionMethod::None | LZW | Deflate | OldDeflate | PackBits | Fax4 => {}
            ModernJPEG if self.bits == 8 => {}
            other => return refuse(&format!("{}-compressed", compression_name(other.to_u16()))),
        }
        let is_readable = match self.sample_format {
            SampleFormat::Uint => matches!(self.bits, 1..=16 | 32 | 64),
            SampleFormat::Int => matches!(self.bits, 8 | 16 | 32 | 64),
            SampleFormat::IEEEFP => matches!(self.bits, 16 | 32 | 64),
            _ => return refuse("complex-valued"),
        };
        if !is_readable {
            return refuse(&format!("{}-bit", self.bits));
        }
        if self.directory.numbers(Tag::BitsPerSample).any(|bits| bits != self.bits) {
            return refuse("mixed-depth");
        }
        let is_subsampled = !self.directory.numbers(Tag::ChromaSubsampling).eq([1, 1]);
        let is_ycbcr = self.interpretation == PhotometricInterpretation::YCbCr;
        if is_ycbcr && is_subsampled && !self.jpeg_gives_rgb() {
            return refuse("subsampled YCbCr");
        }
        if self.chunk_width > self.width + MOST_PADDING
            || self.chunk_height > self.height + MOST_PADDING
        {
            return Err(Error::damaged_image("its tiles are far larger than the image"));
        }
        Ok(())
    }
}

/// Some files start with a thumbnail, on which keypoints would be in the wrong places.
fn full_size_directory(file: &[u8]) -> Result<Directory<'_>> {
    let first = Directory::first(file).ok_or_else(|| Error::damaged_image("it has no header"))?;
    let mut pages = std::iter::successors(Some(first), Directory::next_page).take(MOST_THUMBNAILS);
    match pages.find(|page| page.number(Tag::NewSubfileType).unwrap_or(0) & 1 == 0) {
        Some(page) => Ok(page),
        // A camera's raw file has its real image in a directory below the preview's.
        None if first.contains(Tag::SubIfd) => Err(Format::refusal("raw camera")),
        None => Ok(first),
    }
}

fn colour_channels(interpretation: PhotometricInterpretation) -> Result<usize> {
    use PhotometricInterpretation::*;
    match interpretation {
        BlackIsZero | WhiteIsZero | RGBPalette | TransparencyMask => Ok(1),
        RGB | YCbCr => Ok(3),
        CMYK => Ok(4),
        _ => Err(Format::refusal("Lab-colour TIFF")),
    }
}

fn compression_name(code: u16) -> String {
    let name = match code {
        2 | 3 => "Group 3 fax",
        6 => "old-style JPEG",
        7 => "12-bit JPEG",
        33_003 | 33_005 | 34_712 => "JPEG 2000",
        34_925 => "LZMA",
        50_000 => "Zstandard",
        50_001 => "WebP",
        _ => return format!("method {code}"),
    };
    name.to_owned()
}
