//! Refining a keypoint from the pixels around it, which are finer than the backbone's cells.
//!
//! Each step looks at a smaller patch than the one before. A kernel ridge regression, trained on
//! patches that were shifted off the sources' keypoints, gives the way back to the keypoint. For a
//! patch unlike any that it was trained on, it gives no step at all.

use std::ops::Range;

use faer::Mat;
use glam::{Affine2, Vec2};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::matrix::{Matrix, solve_ridge};
use super::patch::{self, LENGTH, QUANTISATION};
use super::picture::Picture;
use super::shape::Placement;
use super::views::Variation;
use crate::{Monitor, Result};

pub const STEPS: usize = 3;
/// The most samples in one regression, whose time grows with their cube.
const MOST_SAMPLES: usize = 400;
/// The most samples of one step over all keypoints, which keeps a refiner within 20 MB.
const MOST_SAMPLES_IN_ALL: usize = 24_000;
/// Fewer samples than this teach too little.
const LEAST_SAMPLES: usize = 12;
/// How quickly the kernel falls with the squared distance between descriptors.
const KERNEL_SHARPNESS: f32 = 1.0;
const RIDGE: f32 = 0.1;
/// A step is not taken if no training patch has this kernel value, and is taken in full from the
/// second on. On another individual, a patch that only looks a little alike misleads.
const FAMILIAR: Range<f32> = 0.5..0.8;
/// The regressions that each core solves between two calls of the monitor.
const REGRESSIONS_PER_CORE: usize = 24;
/// The side of the first step's patch, in object space.
const FIRST_PATCH: f32 = 0.25;
/// Each patch's side as a share of the one before.
const PATCH_RATIO: f32 = 0.6;
/// Training patches are shifted by up to this share of their side.
const MOST_SHIFT: f32 = 0.2;

/// The most samples in each regression, for an object with this many keypoints.
pub fn most_samples(keypoints: usize) -> usize {
    (MOST_SAMPLES_IN_ALL / keypoints.max(1)).clamp(LEAST_SAMPLES, MOST_SAMPLES)
}

/// The side of a step's patch, in object space.
fn patch_side(step: usize) -> f32 {
    FIRST_PATCH * PATCH_RATIO.powi(step as i32)
}

/// Patches' descriptors end to end, and a vector for each patch.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Patches {
    descriptors: Vec<i8>,
    /// In [`Samples`], the way from the patch's centre to the keypoint, in sides of the patch. In a
    /// [`Refiner`], the patch's coefficient in the regression.
    vectors: Vec<Vec2>,
}

/// One source's training patches, for each keypoint and, within that, each step.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Samples(Vec<Patches>);

impl Samples {
    /// Takes `count` patches for each keypoint and step, from the placements in turn. `first_draw`
    /// makes the shifts differ from other sources'.
    pub fn new(
        picture: &Picture,
        placements: &[Placement],
        count: usize,
        first_draw: usize,
    ) -> Self {
        let take = |regression: usize| {
            let mut patches = Patches::default();
            for sample in 0..count {
                let placement = &placements[sample % placements.len()];
                let Some(keypoint) = placement.keypoints[regression / STEPS] else { continue };
                let variation = Variation::draw(first_draw + sample);
                // Small shifts are the most common, as small errors are.
                let shift = MOST_SHIFT * variation.shift * variation.shift.length().min(1.0);
                let side = patch_side(regression % STEPS) * (0.1 * variation.zoom).exp();
                let view = patch_view(placement.pose, keypoint, side)
                    * Affine2::from_angle(0.2 * variation.turn)
                    * Affine2::from_translation(-shift);
                patches.descriptors.extend(patch::describe(picture, view));
                patches.vectors.push(shift);
            }
            patches
        };
        Self((0..placements[0].keypoints.len() * STEPS).into_par_iter().map(take).collect())
    }
}

/// The regressions for each keypoint and, within that, each step.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Refiner {
    patches: Patches,
    /// Where each regression's patches end.
    ends: Vec<u32>,
}

/// A keypoint's position before the first step and after each.
pub type Path = [Vec2; STEPS + 1];

impl Refiner {
    pub fn new(sources: &[&Samples], monitor: &mut dyn Monitor) -> Result<Self> {
        let regressions = Vec::from_iter(0..sources.first().map_or(0, |samples| samples.0.len()));
        let most = most_samples(regressions.len() / STEPS);
        let mut refiner = Self::default();
        for slice in regressions.chunks(REGRESSIONS_PER_CORE * rayon::current_num_threads()) {
            let solved = slice
                .par_iter()
                .map(|&index| regress(sources.iter().map(|all| &all.0[index]), most));
            for patches in solved.collect::<Result<Vec<_>>>()? {
                refiner.patches.descriptors.extend(patches.descriptors);
                refiner.patches.vectors.extend(patches.vectors);
                refiner.ends.push(refiner.patches.vectors.len() as u32);
            }
            monitor.progress(refiner.ends.len() as f32 / regressions.len() as f32)?;
        }
        Ok(refiner)
    }

    /// Also gives how familiar the patches were, from 0 to 1.
    pub fn refine(
        &self,
        picture: &Picture,
        pose: Affine2,
        keypoint: usize,
        start: Vec2,
    ) -> (Path, f32) {
        let mut path = [start; STEPS + 1];
        let mut familiarity = 0.0;
        for step in 0..STEPS {
            let regression = keypoint * STEPS + step;
            let end = self.ends[regression];
            let first = regression.checked_sub(1).map_or(0, |before| self.ends[before]);
            let view = patch_view(pose, path[step], patch_side(step));
            let seen = patch::describe(picture, view);
            let mut shift = Vec2::ZERO;
            let mut nearest = 0.0f32;
            for sample in first as usize..end as usize {
                let known = &self.patches.descriptors[sample * LENGTH..][..LENGTH];
                let likeness = kernel(squared_distance(&seen, known) as f32);
                shift += likeness * self.patches.vectors[sample];
                nearest = nearest.max(likeness);
            }
            let trust =
                ((nearest - FAMILIAR.start) / (FAMILIAR.end - FAMILIAR.start)).clamp(0.0, 1.0);
            path[step + 1] =
                view.transform_point2(trust * shift.clamp_length_max(1.5 * MOST_SHIFT));
            familiarity += nearest / STEPS as f32;
        }
        (path, familiarity)
    }

    pub fn is_valid(&self, keypoints: usize) -> bool {
        let Patches { descriptors, vectors } = &self.patches;
        self.ends.len() == keypoints * STEPS
            && self.ends.is_sorted()
            && self.ends.last().map_or(0, |&end| end as usize) == vectors.len()
            && descriptors.len() == vectors.len() * LENGTH
            && vectors.iter().all(|vector| vector.is_finite())
    }
}

/// Solves one regression on an even selection of the sources' patches.
fn regress<'a>(sources: impl Iterator<Item = &'a Patches>, most: usize) -> Result<Patches> {
    let all = sources.flat_map(|patches| patches.descriptors.chunks(LENGTH).zip(&patches.vectors));
    let all = Vec::from_iter(all);
    let count = all.len().min(most);
    if count == 0 {
        return Ok(Patches::default());
    }
    let (descriptors, shifts): (Vec<_>, Vec<&Vec2>) =
        (0..count).map(|index| all[index * all.len() / count]).unzip();
    let descriptors = descriptors.concat();
    let rows = Matrix::new(LENGTH, descriptors.iter().map(|&value| f32::from(value)).collect());
    let products = Matrix::dot_products(&rows, &rows);
    let squares = Vec::from_iter((0..count).map(|index| products.row(index)[index]));
    let kernels = Mat::from_fn(count, count, |a, b| {
        if a < b { 0.0 } else { kernel(squares[a] + squares[b] - 2.0 * products.row(b)[a]) }
    });
    let targets = [0, 1].iter().flat_map(|&axis| shifts.iter().map(move |shift| shift[axis]));
    let solved = solve_ridge(kernels, RIDGE, Matrix::new(count, targets.collect()))?;
    let vectors = solved.row(0).iter().zip(solved.row(1)).map(|(&x, &y)| Vec2::new(x, y));
    Ok(Patches { descriptors, vectors: vectors.collect() })
}

fn kernel(squared_distance: f32) -> f32 {
    (-KERNEL_SHARPNESS / QUANTISATION.powi(2) * squared_distance).exp()
}

fn squared_distance(first: &[i8], second: &[i8]) -> i32 {
    let differences = first.iter().zip(second).map(|(&a, &b)| i16::from(a) - i16::from(b));
    differences.map(|difference| i32::from(difference).pow(2)).sum()
}

/// The view of a patch that is upright in object space.
fn patch_view(pose: Affine2, centre: Vec2, side: f32) -> Affine2 {
    Affine2::from_mat2_translation(pose.matrix2 * side, centre)
}
