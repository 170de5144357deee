//! JPEG decoding. The `image` crate can neither decode at a reduced scale nor tell that a file was
//! cut off, so this calls its decoder directly.

use image::RgbImage;
use image::metadata::Orientation;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

use crate::{Error, Result};

/// Decoded pixels kept for each pixel wanted, so that the bicubic resize decides the result.
const HEADROOM: f32 = 1.25;

/// The stored width and height, the orientation, and the most bytes a pixel that decoding takes.
pub fn header(bytes: &[u8]) -> Result<([u32; 2], Orientation, u64)> {
    let mut decoder = decoder(bytes, None);
    decoder.decode_headers().map_err(Error::damaged_image)?;
    let info = decoder.info().ok_or_else(|| Error::damaged_image("it has no header"))?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    let coefficients = if decoder.buffers_all_coefficients() == Some(false) {
        0
    } else {
        2 * u64::from(info.components)
    };
    Ok((
        [info.width, info.height].map(u32::from),
        orientation.unwrap_or(Orientation::NoTransforms),
        4 + coefficients,
    ))
}

fn decoder(bytes: &[u8], scale: Option<JpegScale>) -> JpegDecoder<ZCursor<&[u8]>> {
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB)
        .jpeg_set_scale(scale);
    JpegDecoder::new_with_options(ZCursor::new(bytes), options)
}

/// Decodes a photo that has `spare` times the resolution wanted. Also gives the factor by which it
/// was reduced.
pub fn decode(bytes: &[u8], spare: f32) -> Result<(RgbImage, f32)> {
    let scales = [(JpegScale::Eighth, 8.0), (JpegScale::Quarter, 4.0), (JpegScale::Half, 2.0)];
    let (scale, reduction) =
        scales.into_iter().find(|(_, factor)| factor * HEADROOM <= spare).unzip();
    let mut decoder = decoder(bytes, scale);
    // This makes an early end an error, while still passing the harmless quirks of real cameras.
    decoder.set_incremental_mode(true);
    let pixels = decoder.decode().map_err(Error::damaged_image)?;
    let size = decoder.output_dimensions();
    let image =
        size.and_then(|(width, height)| RgbImage::from_raw(width as u32, height as u32, pixels));
    Ok((
        image.ok_or_else(|| Error::damaged_image("its size and its pixels disagree"))?,
        reduction.unwrap_or(1.0),
    ))
}
