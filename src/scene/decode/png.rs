//! PNG. The `image` crate inflates a colour profile of any size, so this calls its decoder directly.

use std::io::Cursor;

use image::RgbImage;
use png::{BitDepth, Decoder, Reader, Transformations};

use super::{Header, working_memory};
use crate::scene::{Limits, Pixels, Samples};
use crate::{Error, Result};

pub fn header(bytes: &[u8], limits: &Limits) -> Result<Header> {
    // Reading on allocates a row, so the size has to be checked first.
    let size = decoder(bytes).read_header_info().map_err(Error::damaged_image)?.size().into();
    limits.check_size(size)?;
    let reader = reader(bytes)?;
    let (colour, depth) = reader.output_color_type();
    let bytes_per_pixel = colour.samples() as u64 * depth as u64 / 8;
    Ok(Header::new(size, reader.info().exif_metadata.as_deref(), bytes_per_pixel + 3))
}

pub fn decode(bytes: &[u8]) -> Result<RgbImage> {
    let mut reader = reader(bytes)?;
    let (width, height) = reader.info().size();
    let (colour, depth) = reader.output_color_type();
    let channels = colour.samples();
    let count = width as usize * height as usize * channels;
    let mut fill = |buffer: &mut [u8]| reader.next_frame(buffer).map_err(Error::damaged_image);
    let samples = if depth == BitDepth::Sixteen {
        let mut samples = vec![0; count];
        fill(bytemuck::cast_slice_mut(&mut samples))?;
        samples.iter_mut().for_each(|sample| *sample = u16::from_be(*sample));
        Samples::U16(samples.into())
    } else {
        let mut samples = vec![0; count];
        fill(&mut samples)?;
        Samples::U8(samples.into())
    };
    Pixels { width, height, channels, samples }.into_rgb()
}

fn reader(bytes: &[u8]) -> Result<Reader<Cursor<&[u8]>>> {
    decoder(bytes).read_info().map_err(Error::damaged_image)
}

fn decoder(bytes: &[u8]) -> Decoder<Cursor<&[u8]>> {
    let limits = png::Limits { bytes: working_memory(bytes.len()) as usize };
    let mut decoder = Decoder::new_with_limits(Cursor::new(bytes), limits);
    decoder.set_ignore_iccp_chunk(true);
    decoder.set_ignore_text_chunk(true);
    // Palettes and samples of fewer than 8 bits become 8-bit samples.
    decoder.set_transformations(Transformations::EXPAND);
    decoder
}
