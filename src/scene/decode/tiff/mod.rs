//! TIFF and BigTIFF, as scanners, microscopes and scientific libraries write them. Of a file with
//! several pages, the first is read. Of grey pixels with several bands, the first band is.

mod chunk;
mod colour;
mod directory;
mod page;

use image::RgbImage;
use image::metadata::Orientation;
use tiff::decoder::DecodingResult;
use tiff::tags::SampleFormat;

use self::colour::PageSample;
pub use self::directory::Directory;
use self::page::{Chunk, Page};
use super::Header;
use crate::Result;
use crate::scene::Limits;

pub fn header(file: &[u8], limits: &Limits) -> Result<Header> {
    let page = Page::read(file)?;
    let size = [page.width as u32, page.height as u32];
    limits.check_size(size)?;
    let pixels = (page.width * page.height) as u64;
    let samples = pixels * (page.channels * sample_length(&page)) as u64;
    // Beside the samples there is one chunk, and later their RGB copy.
    let pixel_memory = samples + chunk::memory(&page).max(3 * pixels);
    let orientation = page.directory.orientation().unwrap_or(Orientation::NoTransforms);
    Ok(Header { size, orientation, pixel_memory })
}

pub fn decode(file: &[u8]) -> Result<RgbImage> {
    let page = Page::read(file)?;
    match sample_length(&page) {
        1 => colour::to_rgb(&page, gather::<u8>(&page, file)?),
        2 => colour::to_rgb(&page, gather::<u16>(&page, file)?),
        _ => colour::to_rgb(&page, gather::<f32>(&page, file)?),
    }
}

/// The bytes in which each sample is kept. Signed and wider integers are kept as floats.
fn sample_length(page: &Page) -> usize {
    match (page.sample_format, page.bits) {
        (SampleFormat::Uint, ..=8) => 1,
        (SampleFormat::Uint, ..=16) => 2,
        _ => 4,
    }
}

/// The samples of all chunks, row by row, with each pixel's channels side by side.
fn gather<S: PageSample>(page: &Page, file: &[u8]) -> Result<Vec<S>> {
    let chunks = page.chunks(file)?;
    let mut samples = vec![S::default(); page.width * page.height * page.channels];
    for chunk in chunks {
        let chunk = chunk?;
        let mut place = Placement { page, chunk: &chunk, samples: &mut samples };
        match chunk::decompress(page, &chunk)? {
            DecodingResult::U8(values) => place.copy(&values, |value| S::exactly(value.into())),
            DecodingResult::U16(values) => place.copy(&values, S::exactly),
            DecodingResult::U32(values) => place.copy(&values, |value| S::nearest(value as f32)),
            DecodingResult::U64(values) => place.copy(&values, |value| S::nearest(value as f32)),
            DecodingResult::I8(values) => place.copy(&values, |value| S::nearest(value.into())),
            DecodingResult::I16(values) => place.copy(&values, |value| S::nearest(value.into())),
            DecodingResult::I32(values) => place.copy(&values, |value| S::nearest(value as f32)),
            DecodingResult::I64(values) => place.copy(&values, |value| S::nearest(value as f32)),
            DecodingResult::F16(values) => place.copy(&values, |value| S::nearest(value.into())),
            DecodingResult::F32(values) => place.copy(&values, S::nearest),
            DecodingResult::F64(values) => place.copy(&values, |value| S::nearest(value as f32)),
        }
    }
    Ok(samples)
}

/// A chunk, and the samples of the whole page into which it goes.
struct Placement<'a, S> {
    page: &'a Page<'a>,
    chunk: &'a Chunk<'a>,
    samples: &'a mut [S],
}

impl<S: PageSample> Placement<'_, S> {
    /// Copies the chunk's values, without its padding and without the channels that are not used.
    fn copy<T: Copy>(&mut self, values: &[T], to_sample: impl Fn(T) -> S) {
        let Page { width, channels, chunk_width, chunk_samples, .. } = *self.page;
        let convert = |to: &mut [S], from: &[T]| {
            to.iter_mut().zip(from).for_each(|(to, from)| *to = to_sample(*from));
        };
        let rows = self.samples.chunks_exact_mut(width * channels).skip(self.chunk.top);
        let chunk_rows = values.chunks_exact(chunk_width * chunk_samples).take(self.chunk.rows);
        for (row, chunk_row) in rows.zip(chunk_rows) {
            let row = &mut row[self.chunk.left * channels..];
            if chunk_samples == channels {
                convert(row, chunk_row);
                continue;
            }
            let pixels = row.chunks_exact_mut(channels).zip(chunk_row.chunks_exact(chunk_samples));
            for (pixel, values) in pixels {
                convert(&mut pixel[self.chunk.channel..], values);
            }
        }
    }
}
