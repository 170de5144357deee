//! JPEG decoding. The `image` crate can neither decode at a reduced scale nor tell that a file was
//! cut off, so this calls its decoder directly.

use image::RgbImage;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

use super::SceneError;
use super::error::damaged;

/// Decoded pixels kept for each pixel wanted, so that the bicubic resize decides the result.
const HEADROOM: f32 = 1.5;

/// Decodes a photo that has `spare` times the resolution wanted. Also gives the factor by which it
/// was reduced.
pub fn decode(bytes: &[u8], spare: f32) -> Result<(RgbImage, f32), SceneError> {
    let scales = [(JpegScale::Eighth, 8.0), (JpegScale::Quarter, 4.0), (JpegScale::Half, 2.0)];
    let (scale, reduction) =
        scales.into_iter().find(|(_, factor)| factor * HEADROOM <= spare).unzip();
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB)
        .jpeg_set_scale(scale);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    // This makes an early end an error, while still passing the harmless quirks of real cameras.
    decoder.set_incremental_mode(true);
    let pixels = decoder.decode().map_err(damaged)?;
    let size = decoder.output_dimensions();
    let image =
        size.and_then(|(width, height)| RgbImage::from_raw(width as u32, height as u32, pixels));
    Ok((
        image.ok_or_else(|| damaged("its size and its pixels disagree"))?,
        reduction.unwrap_or(1.0),
    ))
}
