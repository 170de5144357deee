//! The backbone's features of a view, in the host's memory.

use candle_core::Tensor;
use glam::Vec2;
use image::RgbImage;
use rayon::prelude::*;

use super::matrix::{Matrix, add_scaled, normalise};
use crate::Result;
use crate::model::{Model, bilinear_corners};
use crate::ops::unit_length;

pub struct FeatureMap {
    /// A row for each cell: its features at each of the backbone's depths, each of unit length.
    pub cells: Matrix,
    /// The length of the deepest features, which end each row.
    channels: usize,
}

impl FeatureMap {
    pub fn of_views(model: &Model, views: &[RgbImage]) -> Result<Vec<Self>> {
        let read = |depth: &Tensor| depth.flatten_all()?.to_vec1::<f32>();
        let maps = model.backbone.feature_maps(views)?;
        let maps = maps.iter().map(|depths| depths.iter().map(read).collect());
        let maps = maps.collect::<candle_core::Result<Vec<Vec<_>>>>()?;
        let channels = model.config.backbone.channels();
        Ok(maps.par_iter().map(|depths| Self::new(depths, channels)).collect())
    }

    fn new(depths: &[Vec<f32>], channels: usize) -> Self {
        let mut cells = Matrix::zeros(depths[0].len() / channels, depths.len() * channels);
        for (index, features) in cells.values.chunks_exact_mut(channels).enumerate() {
            let cell = index / depths.len();
            features.copy_from_slice(&depths[index % depths.len()][cell * channels..][..channels]);
            normalise(features, 1e-6);
        }
        Self { cells, channels }
    }

    pub fn cells_a_side(&self) -> usize {
        self.cells.row_count().isqrt()
    }

    fn deepest(&self, cell: usize) -> &[f32] {
        &self.cells.row(cell)[self.cells.column_count() - self.channels..]
    }

    /// The deepest features of every cell.
    pub fn deepest_features(&self) -> Matrix {
        let rows = Vec::from_iter((0..self.cells.row_count()).map(|cell| self.deepest(cell)));
        Matrix::new(self.channels, rows.concat())
    }

    /// Adds `factor` times the deepest features at a point of the view to `sums`.
    pub fn add_features_at(&self, point: Vec2, factor: f32, sums: &mut [f32]) {
        for (cell, share) in bilinear_corners((point + 0.5).into(), self.cells_a_side()) {
            add_scaled(sums, factor * share, self.deepest(cell));
        }
    }
}

/// The locator's descriptors for rows of the deepest features, or else those features at unit length.
pub fn descriptors(model: &Model, features: &Matrix) -> Result<Matrix> {
    let features = features.to_tensor()?;
    let descriptors = match &model.head.locator {
        Some(locator) => locator.forward(&features, None)?,
        None => unit_length(&features)?,
    };
    Ok(Matrix::new(descriptors.dim(1)?, descriptors.flatten_all()?.to_vec1()?))
}
