//! From the colour spaces of a TIFF to grey or RGB.

use image::RgbImage;
use tiff::tags::{PhotometricInterpretation, Tag};

use super::page::{Alpha, Page};
use crate::scene::pixels::Sample;
use crate::scene::{Pixels, Samples};
use crate::{Error, Result};

/// A type in which a page's samples are gathered.
pub trait PageSample: Sample {
    /// The nearest value of this type.
    fn nearest(value: f32) -> Self;
    /// An integer that this type can hold. This is much faster than going by way of a float.
    fn exactly(value: u16) -> Self;
    fn into_samples(samples: Vec<Self>) -> Samples<'static>;
}

impl PageSample for u8 {
    fn nearest(value: f32) -> Self {
        (value + 0.5) as u8
    }

    fn exactly(value: u16) -> Self {
        value as u8
    }

    fn into_samples(samples: Vec<Self>) -> Samples<'static> {
        Samples::U8(samples.into())
    }
}

impl PageSample for u16 {
    fn nearest(value: f32) -> Self {
        (value + 0.5) as u16
    }

    fn exactly(value: u16) -> Self {
        value
    }

    fn into_samples(samples: Vec<Self>) -> Samples<'static> {
        Samples::U16(samples.into())
    }
}

impl PageSample for f32 {
    fn nearest(value: f32) -> Self {
        value
    }

    fn exactly(value: u16) -> Self {
        value.into()
    }

    fn into_samples(samples: Vec<Self>) -> Samples<'static> {
        Samples::F32(samples.into())
    }
}

/// `samples` holds the page's `channels` for each pixel, with the values that the file stores.
pub fn to_rgb<S: PageSample>(page: &Page, mut samples: Vec<S>) -> Result<RgbImage> {
    use PhotometricInterpretation::*;
    if page.interpretation == RGBPalette {
        return look_up_palette(page, &samples);
    }
    if page.is_packed() {
        let factor = S::FULL / ((1 << page.bits) - 1) as f32;
        samples.iter_mut().for_each(|sample| *sample = S::nearest((*sample).into() * factor));
    }
    if page.alpha == Alpha::Premultiplied {
        samples.chunks_exact_mut(page.channels).for_each(divide_by_alpha);
    }
    let pixels = samples.chunks_exact_mut(page.channels);
    match page.interpretation {
        WhiteIsZero => pixels.for_each(|pixel| pixel[0] = S::nearest(S::FULL - pixel[0].into())),
        YCbCr if !page.jpeg_gives_rgb() => pixels.for_each(ycbcr_to_rgb),
        CMYK => return into_rgb(page, page.channels - 1, cmyk_to_rgb(samples, page.channels)),
        _ => {}
    }
    into_rgb(page, page.channels, samples)
}

fn into_rgb<S: PageSample>(page: &Page, channels: usize, samples: Vec<S>) -> Result<RgbImage> {
    let samples = S::into_samples(samples);
    Pixels { width: page.width as u32, height: page.height as u32, channels, samples }.into_rgb()
}

fn look_up_palette<S: Sample>(page: &Page, samples: &[S]) -> Result<RgbImage> {
    // The colour map lists all reds, then all greens, then all blues.
    let colours = 1 << page.bits.min(16);
    let map = Vec::from_iter(page.directory.numbers(Tag::ColorMap).take(3 * colours));
    if map.len() < 3 * colours {
        return Err(Error::damaged_image("its palette is missing"));
    }
    // Its values should have 16 bits, but some programs write 8.
    let shift = if map.iter().all(|value| *value < 256) { 0 } else { 8 };
    let pixels = samples.chunks_exact(page.channels).map(|pixel| {
        let index = (pixel[0].into() as usize).min(colours - 1);
        let is_transparent = pixel.get(1).is_some_and(|alpha| (*alpha).into() == 0.0);
        let colour = [0, 1, 2].map(|channel| (map[channel * colours + index] >> shift) as u8);
        if is_transparent { [u8::MAX; 3] } else { colour }
    });
    into_rgb(page, 3, Vec::from_iter(pixels).into_flattened())
}

fn divide_by_alpha<S: PageSample>(pixel: &mut [S]) {
    let [colour @ .., alpha] = pixel else { return };
    let factor = S::FULL / (*alpha).into().max(f32::EPSILON);
    colour.iter_mut().for_each(|sample| *sample = S::nearest((*sample).into() * factor));
}

/// The conversion of ITU-R BT.601 over the full range, which is TIFF's default.
fn ycbcr_to_rgb<S: PageSample>(pixel: &mut [S]) {
    let luma = pixel[0].into();
    let neutral = S::FULL * 128.0 / 255.0;
    let blue = pixel[1].into() - neutral;
    let red = pixel[2].into() - neutral;
    let rgb = [luma + 1.402 * red, luma - 0.344_136 * blue - 0.714_136 * red, luma + 1.772 * blue];
    pixel[..3].copy_from_slice(&rgb.map(S::nearest));
}

/// Works in place. Each pixel becomes one sample shorter, and keeps its alpha if it has one.
fn cmyk_to_rgb<S: PageSample>(mut samples: Vec<S>, channels: usize) -> Vec<S> {
    let count = samples.len() / channels;
    for index in 0..count {
        let from = index * channels;
        let to = index * (channels - 1);
        let unblackened = 1.0 - samples[from + 3].into() / S::FULL;
        for ink in 0..3 {
            samples[to + ink] = S::nearest((S::FULL - samples[from + ink].into()) * unblackened);
        }
        samples.copy_within(from + 4..from + channels, to + 3);
    }
    samples.truncate(count * (channels - 1));
    samples
}
