//! Dense matrices in the host's memory, and ridge regression.

use candle_core::{Device, Tensor};
use faer::linalg::solvers::Solve;
use faer::{Accum, Mat, MatMut, MatRef, Par, Side};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A matrix that is stored row by row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Matrix {
    columns: usize,
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn new(columns: usize, values: Vec<f32>) -> Self {
        Self { columns, values }
    }

    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self::new(columns, vec![0.0; rows * columns])
    }

    /// `left × rightᵀ`: the dot product of each row of `left` with each row of `right`.
    pub fn dot_products(left: &Self, right: &Self) -> Self {
        let mut products = Self::zeros(left.row_count(), right.row_count());
        products.add_product(1.0, left.view(), right.view().transpose());
        products
    }

    pub fn row_count(&self) -> usize {
        self.values.len() / self.columns
    }

    pub fn column_count(&self) -> usize {
        self.columns
    }

    /// Whether it has this shape, and holds only finite numbers.
    pub fn is_valid(&self, rows: usize, columns: usize) -> bool {
        self.columns == columns
            && self.values.len() == rows * columns
            && self.values.iter().all(|value| value.is_finite())
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.columns..][..self.columns]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.columns..][..self.columns]
    }

    pub fn view(&self) -> MatRef<'_, f32> {
        MatRef::from_row_major_slice(&self.values, self.row_count(), self.columns)
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        Ok(Tensor::from_slice(&self.values, (self.row_count(), self.columns), &Device::Cpu)?)
    }

    fn view_mut(&mut self) -> MatMut<'_, f32> {
        let rows = self.row_count();
        MatMut::from_row_major_slice_mut(&mut self.values, rows, self.columns)
    }

    /// Adds `factor × left × right`.
    pub fn add_product(&mut self, factor: f32, left: MatRef<f32>, right: MatRef<f32>) {
        faer::linalg::matmul::matmul(self.view_mut(), Accum::Add, left, right, factor, Par::Seq);
    }

    /// The sum of matrices of one shape.
    pub fn sum<'a>(mut terms: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = terms.next().cloned().unwrap_or(Self::zeros(0, 1));
        terms.for_each(|term| add_scaled(&mut sum.values, 1.0, &term.values));
        sum
    }
}

pub fn add_scaled(sums: &mut [f32], factor: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

/// Scales `values` to a length of 1. A vector much shorter than `noise` stays short.
pub fn normalise(values: &mut [f32], noise: f32) {
    let length = faer::ColRef::from_slice(values).squared_norm_l2().sqrt().hypot(noise);
    values.iter_mut().for_each(|value| *value /= length);
}

/// Solves `(gram + ridge × I) x = b` for each row `b` of `right_sides`, and gives the solutions as
/// rows. Only the lower triangle of `gram` is read.
pub fn solve_ridge(mut gram: Mat<f32>, ridge: f32, mut right_sides: Matrix) -> Result<Matrix> {
    (0..gram.nrows()).for_each(|index| gram[(index, index)] += ridge);
    let factors = gram
        .llt(Side::Lower)
        .map_err(|_| Error::Compute("a regression has no stable solution".to_owned()))?;
    factors.solve_in_place(right_sides.view_mut().transpose_mut());
    Ok(right_sides)
}
