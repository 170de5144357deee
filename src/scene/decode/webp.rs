//! WebP's header. The decoder allocates whatever a chunk's length or a lossy frame's size claims,
//! before it compares them with the file and the canvas, so those are looked at here.

use image::ImageFormat;

use super::{Header, simple};
use crate::{Error, Result};

/// "RIFF", the file's length and "WEBP".
const FILE_HEADER: usize = 12;
/// The position, size and duration that come before the chunks of an animation's frame.
const FRAME_HEADER: usize = 16;

pub fn header(bytes: &[u8]) -> Result<Header> {
    let body = bytes.get(FILE_HEADER..).unwrap_or_default();
    let header = simple::header(ImageFormat::WebP, bytes, chunks(body, b"EXIF").next())?;
    let first_frame = chunks(body, b"ANMF").next().and_then(|frame| frame.get(FRAME_HEADER..));
    let animated = chunks(first_frame.unwrap_or_default(), b"VP8 ");
    let [width, height] = header.size;
    let mut sizes = chunks(body, b"VP8 ").chain(animated).filter_map(lossy_frame_size);
    if sizes.any(|[frame_width, frame_height]| frame_width > width || frame_height > height) {
        return Err(Error::damaged_image("a frame is larger than its canvas"));
    }
    Ok(header)
}

/// The contents of the RIFF chunks that have this name, as far as the file holds them.
fn chunks<'a>(mut rest: &'a [u8], name: &[u8; 4]) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || {
        loop {
            let (found, after_name) = rest.split_first_chunk::<4>()?;
            let (length, contents) = after_name.split_first_chunk()?;
            let length = u32::from_le_bytes(*length) as usize;
            rest = contents.get(length.next_multiple_of(2)..).unwrap_or_default();
            if found == name {
                return Some(contents.get(..length).unwrap_or(contents));
            }
        }
    })
}

/// A VP8 key frame's width and height have 14 bits each, and follow its tag and its start code.
fn lossy_frame_size(frame: &[u8]) -> Option<[u32; 2]> {
    let side = |at: usize| Some(u16::from_le_bytes(*frame.get(at..)?.first_chunk()?) & 0x3fff);
    Some([side(6)?, side(8)?].map(u32::from))
}
