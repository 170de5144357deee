//! Ridge regression from a cell's features to each keypoint's heat map and offsets.
//!
//! Each keypoint has three targets: a Gaussian around it, and that Gaussian times the x and the y of
//! the step from the cell to the keypoint. All keypoints share one Gram matrix, and the equations
//! are sums over views, so a source can be added or taken out without the others.

use faer::Mat;
use glam::Vec2;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::feature_map::FeatureMap;
use super::geometry::cell_centres;
use super::matrix::{Matrix, solve_ridge};
use crate::Result;

/// The heat, and the heat times the x and the y offset in cells.
pub const TARGETS_PER_KEYPOINT: usize = 3;
/// The deviation of a keypoint's Gaussian, in cells.
const SPREAD: f32 = 0.7;
/// The ridge, against sums in which each source has a weight of 1.
const RIDGE: f32 = 0.07;
/// The Gram matrix is held in bands of this many rows, which are updated in parallel.
const BAND_ROWS: usize = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct NormalEquations {
    /// The lower triangle of XᵀX. Each band ends at its own last row's diagonal.
    gram_bands: Vec<Matrix>,
    /// YᵀX.
    moments: Matrix,
}

impl NormalEquations {
    pub fn new(channels: usize, keypoints: usize) -> Self {
        let band = |first_row: usize| {
            let end = (first_row + BAND_ROWS).min(channels);
            Matrix::zeros(end - first_row, end)
        };
        Self {
            gram_bands: (0..channels).step_by(BAND_ROWS).map(band).collect(),
            moments: Matrix::zeros(TARGETS_PER_KEYPOINT * keypoints, channels),
        }
    }

    /// Adds a view, with its keypoints in the view's coordinates. A negative weight takes it out.
    pub fn add_view(&mut self, map: &FeatureMap, keypoints: &[Option<Vec2>], weight: f32) {
        let features = map.cells.view();
        let add_to_band = |band: &mut Matrix| {
            let [rows, end] = [band.row_count(), band.column_count()];
            let own = features.subcols(end - rows, rows);
            band.add_product(weight, own.transpose(), features.subcols(0, end));
        };
        rayon::join(
            || self.gram_bands.par_iter_mut().rev().with_max_len(1).for_each(add_to_band),
            || {
                self.moments.add_product(
                    weight,
                    targets(keypoints, map.cells_a_side()).view(),
                    features,
                )
            },
        );
    }

    /// The weights for the total of at least one set of equations, with a row for each target.
    /// `source_count` is the sum of the views' weights.
    pub fn solve(parts: &[&Self], source_count: usize) -> Result<Matrix> {
        let moments = Matrix::sum(parts.iter().map(|part| &part.moments));
        let mut gram = Mat::zeros(moments.column_count(), moments.column_count());
        for index in 0..parts[0].gram_bands.len() {
            let band = Matrix::sum(parts.iter().map(|part| &part.gram_bands[index]));
            gram.submatrix_mut(index * BAND_ROWS, 0, band.row_count(), band.column_count())
                .copy_from(band.view());
        }
        // The sums' rounding errors grow with their size, and must stay well below the ridge.
        let ridge = RIDGE.max(0.002 * source_count as f32);
        solve_ridge(gram, ridge, moments)
    }
}

/// A row for each target, and a column for each cell. An absent keypoint has no heat anywhere.
fn targets(keypoints: &[Option<Vec2>], cells_a_side: usize) -> Matrix {
    let mut targets = Matrix::zeros(TARGETS_PER_KEYPOINT * keypoints.len(), cells_a_side.pow(2));
    for (index, keypoint) in keypoints.iter().enumerate() {
        let Some(keypoint) = keypoint else { continue };
        for (cell, centre) in cell_centres(cells_a_side).enumerate() {
            let offset = (keypoint - centre) * cells_a_side as f32;
            let exponent = offset.length_squared() / (2.0 * SPREAD.powi(2));
            let heat = if exponent < 10.0 { (-exponent).exp() } else { continue };
            for (target, value) in [heat, heat * offset.x, heat * offset.y].into_iter().enumerate()
            {
                targets.row_mut(TARGETS_PER_KEYPOINT * index + target)[cell] = value;
            }
        }
    }
    targets
}
