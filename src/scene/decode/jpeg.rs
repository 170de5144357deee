//! JPEG. The `image` crate can neither decode at a reduced scale nor tell that a file was cut off,
//! so this calls its decoder directly.

use std::ops::RangeInclusive;

use image::RgbImage;
use sha2::{Digest, Sha256};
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
const START_OF_SCAN: u8 = 0xda;
const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
const RESTART_MARKERS: RangeInclusive<u8> = 0xd0..=0xd7;

type Decoder<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

pub fn header(bytes: &[u8]) -> Result<Header> {
    let mut decoder = decoder(bytes, options());
    let info = read_info(&mut decoder)?;
    let size = [info.width, info.height].map(u32::from);
    let mut header = Header::new(size, decoder.exif().map(Vec::as_slice), 4);
    if decoder.buffers_all_coefficients() != Some(false) {
        let planes = decoder.raw_output().layout().into_iter().flatten();
        let coefficients: usize = planes.map(|plane| plane.byte_size).sum();
        // Each coefficient has 16 bits, and the decoder works on a copy of them during each scan.
        header.pixel_memory += 4 * coefficients as u64;
    }
    Ok(header)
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
    let size = decoder.output_dimensions();
    size.and_then(|(width, height)| RgbImage::from_raw(width as u32, height as u32, pixels))
        .ok_or_else(|| Error::damaged_image("its size and its pixels disagree"))
}

/// Decodes a file that has every pixel, but not the marker that should follow them. A file that is
/// cut off decodes too once it has that marker. The two are told apart by putting noise before the
/// marker: if no pixel changes, then none was missing.
fn decode_without_end_marker(bytes: &[u8]) -> Option<RgbImage> {
    let info = read_info(&mut decoder(bytes, options())).ok()?;
    let scans = &bytes[..end_of_scans(bytes, info.components.into())?];
    // A file may be cut off in the middle of its end marker.
    let scans = scans.strip_suffix(&END_OF_IMAGE[..1]).unwrap_or(scans);
    // A file that is cut off where a restart is due skips all noise up to the next restart marker.
    let noise = RESTART_MARKERS.flat_map(|marker| [&[0xa5; 64][..], &[0xff, marker]].concat());
    let noisy_digest = {
        let noisy = [scans, &Vec::from_iter(noise), &[0xa5; 64], &END_OF_IMAGE].concat();
        let mut lenient = JpegDecoder::new_with_options(ZCursor::new(noisy), options());
        Sha256::digest(lenient.decode().ok()?)
    };
    let image = decode_at(&[scans, &END_OF_IMAGE].concat(), None).ok()?;
    (Sha256::digest(image.as_raw()) == noisy_digest).then_some(image)
}

/// Where the data of the last scan ends: at the next marker, or with the file. The last scan is the
/// one that completes every coefficient. `None` if the file ends before that scan starts.
fn end_of_scans(bytes: &[u8], components: usize) -> Option<usize> {
    let mut unfinished_coefficients = 64 * components;
    let mut position = next_marker(bytes, 2);
    while unfinished_coefficients > 0 {
        let [_, marker, high, low] = *bytes.get(position..)?.first_chunk()?;
        let end = position + 2 + usize::from(u16::from_be_bytes([high, low]));
        // The low four bits of a scan's header say how many bits it leaves to later scans.
        if marker == START_OF_SCAN
            && let [scanned_components, .., first, last, bits] = *bytes.get(position + 4..end)?
            && bits & 0xf == 0
        {
            let coefficients = usize::from(last.checked_sub(first)?) + 1;
            let finished = usize::from(scanned_components) * coefficients;
            unfinished_coefficients = unfinished_coefficients.saturating_sub(finished);
        }
        position = next_marker(bytes, end);
    }
    Some(position)
}

/// The position of the next marker, or the file's length. Stuffed zeros, fill bytes and restart
/// markers belong to a scan's data.
fn next_marker(bytes: &[u8], start: usize) -> usize {
    let is_marker = |pair: &[u8]| {
        pair[0] == 0xff && !matches!(pair[1], 0 | 0xff) && !RESTART_MARKERS.contains(&pair[1])
    };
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
