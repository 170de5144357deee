//! Choosing black and white for an image that has more than 8 bits a sample.
//!
//! A microscope's camera or an X-ray detector often uses a small part of its file's range, so the
//! range is measured. It is measured on the whole image, so that every crop gets the same one.

use super::pixels::Sample;

/// The range is measured on a grid of at most this many blocks of 2 × 2 pixels across and down.
const GRID_SIDE: usize = 256;
/// This share of the blocks may lie outside the range at each end, as clusters of hot pixels do.
const OUTLIERS: f32 = 0.0005;
/// The image's lowest or highest value is a marker, such as "no data" or burnt-in lettering, if it
/// lies this many times farther from all other values than those lie from each other.
const MARKER_GAP: f32 = 4.0;
/// The values that stand for white in ordinary photos, as floats, 8 bits and 16 bits.
const NOMINAL_WHITES: [f32; 3] = [1.0, 255.0, 65_535.0];
/// An image that uses this share of a nominal range is an ordinary photo, and is not stretched.
const ORDINARY_SHARE: f32 = 0.75;

/// The sample values that become black and white.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Levels {
    black: f32,
    white: f32,
}

impl Levels {
    /// `samples` holds whole rows of `width` pixels. With 2 or 4 channels, the last is alpha.
    pub fn of<S: Sample>(samples: &[S], width: usize, channels: usize) -> Self {
        let blocks = blocks(samples, width, channels);
        let used = Self::without_outliers(&blocks).map(|levels| levels.without_markers(&blocks));
        // Where nothing is wider than a pixel, single pixels are all that there is to see.
        let used = used.unwrap_or_else(|| {
            let pixels = samples.chunks_exact(channels).flat_map(colour_samples);
            Self::spanning(pixels.map(|&sample| sample.into()).filter(|value| value.is_finite()))
        });
        if used.span() <= 0.0 {
            return Self { black: 0.0, white: S::FULL };
        }
        let nominal = NOMINAL_WHITES.into_iter().find(|&white| {
            used.black >= 0.0 && used.white <= white && used.span() >= ORDINARY_SHARE * white
        });
        nominal.map_or(used, |white| Self { black: 0.0, white })
    }

    /// Values outside the range are clipped, and NaN is black.
    pub fn to_8_bits(self, value: f32) -> u8 {
        ((value - self.black) / self.span() * 255.0 + 0.5) as u8
    }

    fn span(self) -> f32 {
        self.white - self.black
    }

    fn spanning(values: impl Iterator<Item = f32>) -> Self {
        let empty = Self { black: f32::INFINITY, white: f32::NEG_INFINITY };
        values.fold(empty, |levels, value| Self {
            black: levels.black.min(value),
            white: levels.white.max(value),
        })
    }

    /// White is the highest value that a whole block reaches, and black the lowest. A hot or dead
    /// pixel, row or column never fills a block, while a small bright object does.
    fn without_outliers(blocks: &[Self]) -> Option<Self> {
        let last = blocks.len().checked_sub(1)?;
        let outliers = (blocks.len() as f32 * OUTLIERS) as usize;
        let ranked = |value: fn(&Self) -> f32, rank: usize| {
            *Vec::from_iter(blocks.iter().map(value)).select_nth_unstable_by(rank, f32::total_cmp).1
        };
        let black = ranked(|block| block.white, outliers);
        let white = ranked(|block| block.black, last - outliers);
        (black < white).then_some(Self { black, white })
    }

    fn without_markers(self, blocks: &[Self]) -> Self {
        let extremes = Self::spanning(blocks.iter().flat_map(|block| [block.black, block.white]));
        let is_between =
            |block: &Self| extremes.black < block.black && block.white < extremes.white;
        let between = Vec::from_iter(blocks.iter().copied().filter(is_between));
        let Some(rest) = Self::without_outliers(&between) else { return self };
        let gap = MARKER_GAP * rest.span();
        Self {
            black: if rest.black - self.black > gap { rest.black } else { self.black },
            white: if self.white - rest.white > gap { rest.white } else { self.white },
        }
    }
}

/// The lowest and highest value of each colour channel in each block of the grid. A block with a
/// transparent pixel, or a value that is not finite, is left out.
fn blocks<S: Sample>(samples: &[S], width: usize, channels: usize) -> Vec<Levels> {
    let height = samples.len() / channels / width;
    let grid = |side: usize| (0..side - 1).step_by(side.div_ceil(GRID_SIDE));
    let mut blocks = Vec::new();
    for top in grid(height) {
        for left in grid(width) {
            let corner = top * width + left;
            let pixels = [corner, corner + 1, corner + width, corner + width + 1]
                .map(|index| colour_samples(&samples[index * channels..][..channels]));
            for channel in 0..pixels.iter().map(|pixel| pixel.len()).min().unwrap_or(0) {
                let values: [f32; 4] = pixels.map(|pixel| pixel[channel].into());
                if values.iter().all(|value| value.is_finite()) {
                    blocks.push(Levels::spanning(values.into_iter()));
                }
            }
        }
    }
    blocks
}

/// A pixel's samples without its alpha, or none if it is transparent.
fn colour_samples<S: Sample>(pixel: &[S]) -> &[S] {
    match pixel {
        [colour @ .., alpha] if pixel.len().is_multiple_of(2) => {
            if (*alpha).into() > 0.0 {
                colour
            } else {
                &[]
            }
        }
        colour => colour,
    }
}
