//! Describing a small patch of a photo by histograms of its gradients and by its colours.

use std::f32::consts::FRAC_1_SQRT_2;

use glam::{Affine2, Vec3A, Vec4};

use super::matrix::normalise;
use super::picture::Picture;

/// A patch has this many pixels a side, and one more all around for the gradients.
const SIDE: usize = 24;
const PADDED: usize = SIDE + 2;
/// Pixels are pooled into this many overlapping cells a side.
const CELLS: usize = 5;
const DIRECTIONS: usize = 8;
const GRADIENT_LENGTH: usize = CELLS * CELLS * DIRECTIONS;
/// The length of a descriptor.
pub const LENGTH: usize = GRADIENT_LENGTH + CELLS * CELLS * 3;
/// A descriptor's bytes are its values times this.
pub const QUANTISATION: f32 = 400.0;
/// The colours' share of a descriptor's squared length.
const COLOUR_SHARE: f32 = 0.3;

/// A pixel's gradient along each of eight directions, and its colour.
type Channels = [Vec4; 3];

/// Describes what `view` shows. The descriptor's length is about [`QUANTISATION`].
pub fn describe(picture: &Picture, view: Affine2) -> [i8; LENGTH] {
    let mut colours = [Vec3A::ZERO; PADDED * PADDED];
    picture.sample(view, PADDED, |index, colour, _| colours[index] = colour);
    let grey = colours.map(Vec3A::element_sum);

    let mut cells = [[[Vec4::ZERO; 3]; CELLS]; CELLS];
    for row in 0..SIDE {
        let mut line = [[Vec4::ZERO; 3]; CELLS];
        for column in 0..SIDE {
            let index = (row + 1) * PADDED + column + 1;
            let x = grey[index + 1] - grey[index - 1];
            let y = grey[index + PADDED] - grey[index - PADDED];
            let along = Vec4::new(x, FRAC_1_SQRT_2 * (x + y), y, FRAC_1_SQRT_2 * (y - x));
            // Each direction takes only the gradients within about 60 degrees of it.
            let threshold = 0.5 * (x * x + y * y).sqrt();
            let [forward, backward] =
                [along, -along].map(|along| (along - threshold).max(Vec4::ZERO));
            for (cell, share) in nearest_cells(column) {
                add(&mut line[cell], share, &[forward, backward, colours[index].extend(1.0)]);
            }
        }
        for (cell, share) in nearest_cells(row) {
            cells[cell].iter_mut().zip(&line).for_each(|(sum, pooled)| add(sum, share, pooled));
        }
    }

    let cells = cells.as_flattened();
    let mut values = [0.0; LENGTH];
    let (gradients, colours) = values.split_at_mut(GRADIENT_LENGTH);
    for (histogram, [forward, backward, colour]) in gradients.chunks_mut(DIRECTIONS).zip(cells) {
        let means = [forward, backward].map(|sums| (sums / colour.w).to_array());
        histogram.iter_mut().zip(means.as_flattened()).for_each(|(bin, mean)| *bin = mean.sqrt());
    }
    let mean_gradient = gradients.iter().sum::<f32>() / GRADIENT_LENGTH as f32;
    gradients.iter_mut().for_each(|bin| *bin -= mean_gradient);
    let total: Vec4 = cells.iter().map(|[.., colour]| colour).sum();
    for (contrast, [.., colour]) in colours.chunks_mut(3).zip(cells) {
        contrast.copy_from_slice(&(colour / colour.w - total / total.w).truncate().to_array());
    }
    normalise(gradients, 2.0);
    normalise(colours, 20.0);
    std::array::from_fn(|index| {
        let share = if index < GRADIENT_LENGTH { 1.0 - COLOUR_SHARE } else { COLOUR_SHARE };
        (values[index] * share.sqrt() * QUANTISATION) as i8
    })
}

/// The two cells that a row or column of pixels is shared between.
fn nearest_cells(pixel: usize) -> [(usize, f32); 2] {
    let position = (pixel as f32 + 0.5) * (CELLS as f32 / SIDE as f32) - 0.5;
    let position = position.clamp(0.0, (CELLS - 1) as f32);
    let first = (position as usize).min(CELLS - 2);
    let share = position - first as f32;
    [(first, 1.0 - share), (first + 1, share)]
}

fn add(sums: &mut Channels, share: f32, channels: &Channels) {
    sums.iter_mut().zip(channels).for_each(|(sum, channel)| *sum += share * channel);
}
