//! How large a photo may be, and how many keypoints it may have.

use crate::{Error, Fault, Part, Result};

/// JPEG's own limit. Resizing takes memory for each row and column, however thin the photo.
const LONGEST_SIDE: u32 = 65_535;
/// The memory that decoding may take for each pixel of the limit. Deeper photos have to be smaller.
const MOST_BYTES_PER_PIXEL: u64 = 12;

/// The largest input that is accepted.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most megapixels in a photo.
    pub max_megapixels: u32,
    /// The most keypoints on a photo.
    pub max_keypoints: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_megapixels: 120, max_keypoints: 2048 }
    }
}

impl Limits {
    pub(crate) fn check_keypoint_count(&self, count: usize) -> Result<()> {
        let most = self.max_keypoints;
        if count > most {
            let message = format!("{count} keypoints is past the limit of {most}; send fewer");
            return Err(Fault::TooManyKeypoints.at(Part::Keypoints, message));
        }
        Ok(())
    }

    pub(super) fn check_size(&self, size: [u32; 2]) -> Result<()> {
        let [width, height] = size;
        let pixels = u64::from(width) * u64::from(height);
        if pixels == 0 {
            return Err(Error::damaged_image("it has no pixels"));
        }
        if pixels > self.most_pixels() {
            let most = self.max_megapixels;
            let why = format!("is past the limit of {most} megapixels; scale it down");
            return Err(too_large(Fault::TooManyPixels, size, &why));
        }
        if width.max(height) > LONGEST_SIDE {
            let why = format!(
                "is past the limit of {LONGEST_SIDE} pixels a side; crop it or scale it down"
            );
            return Err(too_large(Fault::SideTooLong, size, &why));
        }
        Ok(())
    }

    /// `bytes` is the memory that a photo of this size takes while it is decoded.
    pub(super) fn check_memory(&self, size: [u32; 2], bytes: u64) -> Result<()> {
        if bytes > self.most_bytes() {
            let why = "of this depth takes too much memory; save it with 8 bits a channel";
            return Err(too_large(Fault::TooManyPixels, size, why));
        }
        Ok(())
    }

    /// A file is held in memory while it is decoded, so it has the same limit as its pixels.
    pub(super) fn check_file_length(&self, bytes: u64) -> Result<()> {
        if bytes > self.most_bytes() {
            let message = format!(
                "a file of {} MB is past the limit of {} MB; save one photo in each file",
                bytes.div_ceil(1_000_000),
                self.most_bytes() / 1_000_000
            );
            return Err(Fault::TooManyPixels.at(Part::Image, message));
        }
        Ok(())
    }

    fn most_pixels(&self) -> u64 {
        u64::from(self.max_megapixels) * 1_000_000
    }

    fn most_bytes(&self) -> u64 {
        self.most_pixels() * MOST_BYTES_PER_PIXEL
    }
}

fn too_large(fault: Fault, [width, height]: [u32; 2], why: &str) -> Error {
    fault.at(Part::Image, format!("a {width} × {height} photo {why}"))
}
