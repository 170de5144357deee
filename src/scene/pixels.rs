//! Decoded pixels of any depth, and their conversion to the 8-bit RGB that the model sees.

use std::borrow::Cow;

use image::RgbImage;

use super::levels::Levels;
use crate::{Fault, Part, Result};

/// Decoded pixels, for [`Photo::from_pixels`](super::Photo::from_pixels).
///
/// Eight-bit samples are used as they are. Deeper ones are scaled by the range that the image uses,
/// leaving aside hot pixels and values that are not finite. Transparent pixels count as white.
#[derive(Clone, Debug)]
pub struct Pixels<'a> {
    /// The number of columns.
    pub width: u32,
    /// The number of rows.
    pub height: u32,
    /// 1 for grey, 2 for grey and alpha, 3 for RGB, and 4 for RGB and alpha.
    pub channels: usize,
    /// The rows from top to bottom, with no padding, and each pixel's channels side by side.
    pub samples: Samples<'a>,
}

/// The values in [`Pixels`], borrowed or owned.
#[derive(Clone, Debug)]
pub enum Samples<'a> {
    /// Eight bits each. An alpha of 255 is opaque.
    U8(Cow<'a, [u8]>),
    /// Up to 16 bits each. An alpha of 65,535 is opaque.
    U16(Cow<'a, [u16]>),
    /// Floats in any range. An alpha of 1 or more is opaque.
    F32(Cow<'a, [f32]>),
}

/// One of the types that [`Samples`] holds.
pub(super) trait Sample: Copy + Default + Into<f32> {
    /// The type's nominal white, and its opaque alpha.
    const FULL: f32;
}

impl Sample for u8 {
    const FULL: f32 = 255.0;
}

impl Sample for u16 {
    const FULL: f32 = 65_535.0;
}

impl Sample for f32 {
    const FULL: f32 = 1.0;
}

impl Pixels<'_> {
    pub(super) fn into_rgb(self) -> Result<RgbImage> {
        let Self { width, height, channels, samples } = self;
        let count = match &samples {
            Samples::U8(samples) => samples.len(),
            Samples::U16(samples) => samples.len(),
            Samples::F32(samples) => samples.len(),
        };
        let mismatch = || {
            let message = format!(
                "{count} samples in {channels} channels do not make a {width} × {height} image; send grey or RGB, with or without alpha"
            );
            Fault::DamagedImage.at(Part::Image, message)
        };
        if !(1..=4).contains(&channels) || count != width as usize * height as usize * channels {
            return Err(mismatch());
        }
        let rgb = match samples {
            Samples::U8(samples) if channels == 3 => samples.into_owned(),
            Samples::U8(samples) => on_white(&samples, channels, |sample| sample),
            Samples::U16(samples) => scaled(&samples, width as usize, channels),
            Samples::F32(samples) => scaled(&samples, width as usize, channels),
        };
        RgbImage::from_raw(width, height, rgb).ok_or_else(mismatch)
    }
}

fn scaled<S: Sample>(samples: &[S], width: usize, channels: usize) -> Vec<u8> {
    let levels = Levels::of(samples, width, channels);
    on_white(samples, channels, |sample| levels.to_8_bits(sample.into()))
}

/// Transparent pixels may hide any colour, so they count as the white that a viewer shows.
fn on_white<S: Sample>(samples: &[S], channels: usize, to_8_bits: impl Fn(S) -> u8) -> Vec<u8> {
    let blend = |sample: S, alpha: S| {
        let alpha = u32::from((alpha.into() * (255.0 / S::FULL) + 0.5) as u8);
        ((u32::from(to_8_bits(sample)) * alpha + 255 * (255 - alpha)) / 255) as u8
    };
    match channels {
        1 => map_pixels(samples, |[grey]| [to_8_bits(grey); 3]),
        2 => map_pixels(samples, |[grey, alpha]| [blend(grey, alpha); 3]),
        3 => map_pixels(samples, |colour: [S; 3]| colour.map(&to_8_bits)),
        _ => map_pixels(samples, |[colour @ .., alpha]: [S; 4]| {
            colour.map(|sample| blend(sample, alpha))
        }),
    }
}

fn map_pixels<S: Copy, const CHANNELS: usize>(
    samples: &[S],
    to_rgb: impl Fn([S; CHANNELS]) -> [u8; 3],
) -> Vec<u8> {
    Vec::from_iter(samples.as_chunks().0.iter().map(|pixel| to_rgb(*pixel))).into_flattened()
}
