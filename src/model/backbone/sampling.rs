//! Bilinear sampling of a feature map at keypoints.

use candle_core::{Device, Result, Tensor};

use crate::ops::{matmul, unit_length};
use crate::scene::Point;

/// The cells of a square map that a batch's keypoints read, and how much of each.
pub struct Taps {
    /// `[batch × cells]`: rows of the batch's maps laid end to end.
    rows: Tensor,
    /// `[batch, points, cells]`.
    weights: Tensor,
}

impl Taps {
    /// For maps of `grid × grid` cells that come after `skipped` other rows each.
    pub fn new(points: &[&[Point]], grid: usize, skipped: usize, device: &Device) -> Result<Self> {
        let corners: Vec<Vec<_>> = points
            .iter()
            .map(|points| points.iter().flat_map(|&point| bilinear_corners(point, grid)).collect())
            .collect();
        let cells: Vec<Vec<usize>> =
            corners.iter().map(|corners| distinct_cells(corners)).collect();
        let most_points = points.iter().map(|points| points.len()).max().unwrap_or(0);
        let most_cells = cells.iter().map(Vec::len).max().unwrap_or(0);

        let mut rows = vec![0u32; points.len() * most_cells];
        let mut weights = vec![0f32; points.len() * most_points * most_cells];
        for (photo, (corners, cells)) in corners.iter().zip(&cells).enumerate() {
            for (row, cell) in rows[photo * most_cells..].iter_mut().zip(cells) {
                *row = (photo * (skipped + grid * grid) + skipped + cell) as u32;
            }
            for (corner, (cell, weight)) in corners.iter().enumerate() {
                let slot = cells.partition_point(|other| other < cell);
                weights[(photo * most_points + corner / 4) * most_cells + slot] += weight;
            }
        }
        Ok(Self {
            rows: Tensor::new(rows, device)?,
            weights: Tensor::from_vec(weights, (points.len(), most_points, most_cells), device)?,
        })
    }

    /// `[batch, .., channels] → [batch, cells, channels]`.
    pub fn select(&self, maps: &Tensor) -> Result<Tensor> {
        let channels = maps.dim(candle_core::D::Minus1)?;
        maps.reshape(((), channels))?.index_select(&self.rows, 0)?.reshape((
            maps.dim(0)?,
            (),
            channels,
        ))
    }

    /// Scales the selected cells to unit length and blends them into `[batch, points, channels]`.
    pub fn blend(&self, cells: &Tensor) -> Result<Tensor> {
        matmul(&self.weights, &unit_length(&cells.to_dtype(self.weights.dtype())?)?)
    }
}

/// The four cells around a point, with their weights. Points past the border take the border.
pub fn bilinear_corners(point: Point, grid: usize) -> [(usize, f32); 4] {
    let [x, y] = point.map(|value| {
        let position = (value * grid as f32 - 0.5).clamp(0.0, (grid - 1) as f32);
        let cell = position as usize;
        [(cell, 1.0 - position.fract()), ((cell + 1).min(grid - 1), position.fract())]
    });
    [(0, 0), (0, 1), (1, 0), (1, 1)]
        .map(|(row, column)| (y[row].0 * grid + x[column].0, y[row].1 * x[column].1))
}

fn distinct_cells(corners: &[(usize, f32)]) -> Vec<usize> {
    let mut cells: Vec<usize> = corners.iter().map(|(cell, _)| *cell).collect();
    cells.sort_unstable();
    cells.dedup();
    cells
}
