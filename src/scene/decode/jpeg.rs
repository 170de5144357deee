//! JPEG. The `image` crate can neither decode at a reduced scale nor tell that a file was cut off,
//! so this calls its decoder directly.

use image::RgbImage;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};
use zune_jpeg::{ImageInfo, JpegDecoder};

use super::{Decoded, Header};
use crate::{Error, Result};

/// A reduced decoding keeps this many pixels for each pixel wanted, so that the bicubic resize
/// decides the result.
const HEADROOM: f32 = 1.25;
const SCALES: [(JpegScale, f32); 3] =
    [(JpegScale::Eighth, 8.0), (JpegScale::Quarter, 4.0), (JpegScale::Half, 2.0)];
/// The decoder reads up to this many bytes ahead of the pixels that it is decoding.
const LOOK_AHEAD: usize = 8;
const START_OF_SCAN: u8 = 0xda;

type Decoder<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

pub fn header(bytes: &[u8]) -> Result<Header> {
    let mut decoder = decoder(bytes, options());
    let info = read_info(&mut decoder)?;
    let streams_rows = decoder.buffers_all_coefficients() == Some(false);
    let coefficients = if streams_rows { 0 } else { 2 * u64::from(info.components) };
    let size = [info.width, info.height].map(u32::from);
    Ok(Header::new(size, decoder.exif().map(Vec::as_slice), 4 + coefficients))
}

/// Decodes at the smallest scale that suits a caller who will make the image `shrinkage` times smaller.
pub fn decode(bytes: &[u8], shrinkage: f32) -> Result<Decoded> {
    let reduced = SCALES.into_iter().find(|(_, reduction)| reduction * HEADROOM <= shrinkage);
    let (scale, reduction) = reduced.unzip();
    match decode_at(bytes, scale) {
        Ok(image) => Ok(Decoded { image: image.into(), reduction: reduction.unwrap_or(1.0) }),
        Err(error) => {
            let image = decode_without_end_marker(bytes).ok_or(error)?;
            Ok(Decoded { image: image.into(), reduction: 1.0 })
        }
    }
}

/// Decodes a strip or tile of a TIFF that is at most `size` large. With `to_rgb`, YCbCr becomes
/// RGB. Without it, the samples stay as they are stored. Gives the samples and the width.
pub fn decode_tiff_chunk(bytes: &[u8], size: [usize; 2], to_rgb: bool) -> Result<(Vec<u8>, usize)> {
    let options = options().set_max_width(size[0]).set_max_height(size[1]);
    let mut decoder = decoder(bytes, options);
    let info = read_info(&mut decoder)?;
    if let Some(stored) = decoder.input_colorspace().filter(|_| !to_rgb) {
        decoder.set_options(options.jpeg_set_out_colorspace(stored));
    }
    Ok((decoder.decode().map_err(Error::damaged_image)?, info.width.into()))
}

fn decode_at(bytes: &[u8], scale: Option<JpegScale>) -> Result<RgbImage> {
    let mut decoder = decoder(bytes, options().jpeg_set_scale(scale));
    let pixels = decoder.decode().map_err(Error::damaged_image)?;
    into_image(&decoder, pixels)
        .ok_or_else(|| Error::damaged_image("its size and its pixels disagree"))
}

/// Decodes a file that has every pixel, but not the marker that should follow them. The decoder
/// reports an early end for it, as for a file that is cut off, so this asks how far it got.
fn decode_without_end_marker(bytes: &[u8]) -> Option<RgbImage> {
    let info = read_info(&mut decoder(bytes, options())).ok()?;
    let scans = Scans::of(bytes, info.components.into())?;
    let padded = [&bytes[..scans.end], &[0; LOOK_AHEAD]].concat();
    let mut decoder = decoder(&padded, options());
    decoder.decode_headers().ok()?;
    let mut pixels = vec![0; decoder.output_buffer_size()?];
    decoder.decode_into(&mut pixels).err().filter(|error| error.is_recoverable_eof())?;
    let is_complete = match decoder.decoded_scans() {
        Some(progressive_scans) => progressive_scans == scans.count,
        None => decoder.decoded_scanlines() == Some(info.height.into()),
    };
    into_image(&decoder, pixels).filter(|_| is_complete)
}

/// The scans that together give every bit of every coefficient. A baseline file usually has one.
struct Scans {
    count: usize,
    /// Where the last one's data ends: at the next marker, or with the file.
    end: usize,
}

impl Scans {
    fn of(bytes: &[u8], components: usize) -> Option<Self> {
        let mut unfinished_coefficients = 64 * components;
        let mut count = 0;
        let mut position = next_marker(bytes, 2);
        while unfinished_coefficients > 0 {
            let [_, marker, high, low] = *bytes.get(position..)?.first_chunk()?;
            let end = position + 2 + usize::from(u16::from_be_bytes([high, low]));
            if marker == START_OF_SCAN {
                let [scanned, .., first, last, bits] = *bytes.get(position + 4..end)? else {
                    return None;
                };
                // The low four bits say how many bits of these coefficients are left to later scans.
                if bits & 0xf == 0 {
                    let coefficients = usize::from(last.checked_sub(first)?) + 1;
                    let finished = usize::from(scanned) * coefficients;
                    unfinished_coefficients = unfinished_coefficients.saturating_sub(finished);
                }
                count += 1;
            }
            position = next_marker(bytes, end);
        }
        Some(Self { count, end: position })
    }
}

/// The position of the next marker, or the file's length. Stuffed zeros, fill bytes and restart
/// markers belong to a scan's data.
fn next_marker(bytes: &[u8], start: usize) -> usize {
    let is_marker = |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 0xd0..=0xd7 | 0xff);
    let found = bytes.get(start..).and_then(|rest| rest.windows(2).position(is_marker));
    found.map_or(bytes.len(), |offset| start + offset)
}

fn options() -> DecoderOptions {
    DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB)
}

fn decoder(bytes: &[u8], options: DecoderOptions) -> Decoder<'_> {
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    // This makes an early end an error, while still passing the harmless quirks of real cameras.
    decoder.set_incremental_mode(true);
    decoder
}

fn read_info(decoder: &mut Decoder) -> Result<ImageInfo> {
    decoder.decode_headers().map_err(Error::damaged_image)?;
    decoder.info().ok_or_else(|| Error::damaged_image("it has no header"))
}

fn into_image(decoder: &Decoder, pixels: Vec<u8>) -> Option<RgbImage> {
    let (width, height) = decoder.output_dimensions()?;
    RgbImage::from_raw(width as u32, height as u32, pixels)
}
