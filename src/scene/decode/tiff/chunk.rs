//! Decompressing one strip or tile of a TIFF.
//!
//! The `tiff` crate refuses palettes, 12-bit samples and several other layouts, though it can
//! decompress them all. So each chunk is handed to it as a plain grey image of one strip.

use std::io::Cursor;

use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::{CompressionMethod, Tag, Type};

use super::page::{Chunk, Page};
use crate::scene::decode::jpeg;
use crate::{Error, Result};

/// The chunk's samples, in rows of the page's `chunk_width`. Packed samples come as `U16`.
pub fn decompress(page: &Page, chunk: &Chunk) -> Result<DecodingResult> {
    if page.is_jpeg() {
        return decompress_jpeg(page, chunk).map(DecodingResult::U8);
    }
    let decoder = Decoder::new(Cursor::new(as_grey_tiff(page, chunk)));
    let decoded = decoder.and_then(|decoder| decoder.with_limits(Limits::unlimited()).read_image());
    Ok(match decoded.map_err(Error::damaged_image)? {
        DecodingResult::U8(bytes) if page.is_packed() => DecodingResult::U16(unpack(page, &bytes)),
        samples => samples,
    })
}

/// The memory that [`decompress`] takes, apart from its copy of the compressed data.
pub fn memory(page: &Page) -> u64 {
    let bytes_per_sample = match page.bits {
        // The samples, and the coefficients of a progressive JPEG.
        _ if page.is_jpeg() => 6,
        bits if page.is_packed() => 2 + bits.div_ceil(8),
        bits => bits / 8,
    };
    (page.chunk_width * page.chunk_height * page.chunk_samples * bytes_per_sample) as u64
}

/// The `tiff` crate would decode a JPEG of any size, whatever the size of its chunk.
fn decompress_jpeg(page: &Page, chunk: &Chunk) -> Result<Vec<u8>> {
    // The tables that all chunks share are a JPEG file with no image. Its end marker and the
    // chunk's start marker are dropped to join the two.
    let file = match page.directory.bytes(Tag::JPEGTables).zip(chunk.compressed.get(2..)) {
        Some(([tables @ .., _, _], image)) => [tables, image].concat(),
        _ => chunk.compressed.to_vec(),
    };
    let size = [page.chunk_width, page.chunk_height];
    let (samples, width) = jpeg::decode_tiff_chunk(&file, size, page.jpeg_gives_rgb())?;
    if width != page.chunk_width || samples.len() < chunk.rows * width * page.chunk_samples {
        return Err(Error::damaged_image("a strip or tile has the wrong size"));
    }
    Ok(samples)
}

/// A whole TIFF file that holds only this chunk. Packed samples are described as single bits.
fn as_grey_tiff(page: &Page, chunk: &Chunk) -> Vec<u8> {
    let (width, samples, bits) = if page.is_packed() {
        (page.chunk_width * page.chunk_samples * page.bits, 1, 1)
    } else {
        (page.chunk_width, page.chunk_samples, page.bits)
    };
    // A predictor belongs to the compression, and means nothing without one.
    let is_compressed = page.compression != CompressionMethod::None;
    let predictor = page.directory.number(Tag::Predictor).filter(|_| is_compressed);
    const ENTRIES: usize = 10;
    const DATA_OFFSET: usize = 8 + 2 + 12 * ENTRIES + 4;
    let entries: [_; ENTRIES] = [
        (Tag::ImageWidth, width),
        (Tag::ImageLength, chunk.rows),
        (Tag::BitsPerSample, bits),
        (Tag::Compression, page.compression.to_u16().into()),
        (Tag::PhotometricInterpretation, 1),
        (Tag::StripOffsets, DATA_OFFSET),
        (Tag::SamplesPerPixel, samples),
        (Tag::StripByteCounts, chunk.compressed.len()),
        (Tag::Predictor, predictor.unwrap_or(1)),
        (Tag::SampleFormat, page.sample_format.to_u16().into()),
    ];

    // The samples are in the page's byte order, so the new header has to be too.
    let is_big_endian = page.directory.is_big_endian;
    let short = if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
    let long = if is_big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
    let mut file = Vec::with_capacity(DATA_OFFSET + chunk.compressed.len());
    file.extend(if is_big_endian { b"MM" } else { b"II" });
    file.extend(short(42));
    file.extend(long(8));
    file.extend(short(ENTRIES as u16));
    for (tag, value) in entries {
        file.extend(short(tag.to_u16()));
        file.extend(short(Type::LONG.to_u16()));
        file.extend(long(1));
        file.extend(long(value.try_into().unwrap_or(u32::MAX)));
    }
    file.extend(long(0));
    file.extend(chunk.compressed);
    if page.directory.number(Tag::FillOrder) == Some(2) {
        file[DATA_OFFSET..].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
    }
    file
}

/// Packed samples start with their highest bit, and each row starts with a new byte.
fn unpack(page: &Page, bytes: &[u8]) -> Vec<u16> {
    let row_samples = page.chunk_width * page.chunk_samples;
    let rows = bytes.chunks_exact((row_samples * page.bits).div_ceil(8));
    let mut samples = Vec::with_capacity(rows.len() * row_samples);
    for row in rows {
        samples.extend((0..row_samples).map(|index| {
            let first_bit = index * page.bits;
            let byte = |offset| row.get(first_bit / 8 + offset).copied().unwrap_or(0);
            let window = u32::from_be_bytes([byte(0), byte(1), byte(2), 0]) << (first_bit % 8);
            (window >> (32 - page.bits)) as u16
        }));
    }
    samples
}
