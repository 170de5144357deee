//! All of Sinkhorn in one call, forwards and backwards.
//!
//! The first row step and column step are taken in the log domain, which brings every cell into 0..1
//! whatever the scores. Later steps only update a scale for each row and column, so each is one read
//! of the matrix, with no exponential.

use candle_core::{CpuStorage, CustomOp1, CustomOp2, Layout, Result, Shape, Tensor};
use fearless_simd::Simd;

use super::simd::{self, exp, vectorised};
use super::values;
use crate::ops::Marginals;

/// A floor on a row's or a column's sum, so that products of their inverses stay finite.
const LEAST_SUM: f32 = 1e-18;
/// A floor on a cell's logarithm. It keeps out subnormal numbers, which are slow.
const LEAST_LOG: f32 = -60.0;

pub struct Sinkhorn {
    pub marginals: Marginals,
    pub steps: usize,
}

/// One pair's solution. Cell (i, j) is `rows[i] × kernel[i][j] × columns[j]`, with the last step's scales.
struct Solution {
    width: usize,
    /// The matrix after the steps in the log domain: the real rows, and then one row that stands for
    /// the dummy rows or for the columns' dustbins.
    kernel: Vec<f32>,
    /// The scales before the first step, and after each step. The backward pass needs them all.
    steps: Vec<Scales>,
    /// The last row's mass, if it stands for dummy rows. A row of dustbins is never scaled.
    dummy_mass: Option<f32>,
}

struct Scales {
    rows: Vec<f32>,
    columns: Vec<f32>,
}

impl Solution {
    /// `scores` has `height` rows of `width` values, which start `stride` values apart.
    fn new(scores: &[f32], stride: usize, [height, width]: [usize; 2], op: &Sinkhorn) -> Self {
        let allow_unmatched = op.marginals.allow_unmatched;
        let first_scale = op.marginals.first_column_scale();
        let dummy_mass = (!allow_unmatched).then_some((width - height) as f32);
        let dustbin_score = if allow_unmatched { -first_scale } else { f32::NEG_INFINITY };
        let kernel = vec![0.0; (height + 1) * width];
        let mut solution = Self { width, kernel, steps: Vec::new(), dummy_mass };
        let mut row_dustbins = vec![0.0; height + 1];
        vectorised!(simd => {
            let (real_rows, last_row) = solution.kernel.split_at_mut(height * width);
            let rows = real_rows.chunks_exact_mut(width).zip(scores.chunks(stride));
            for ((row, scores), dustbin) in rows.zip(&mut row_dustbins) {
                *dustbin = log_softmax(simd, &scores[..width], dustbin_score, row);
            }
            last_row.fill(dummy_mass.map_or(first_scale, |mass| (mass / width as f32).ln()));
            solution.first_column_step();
            for _ in 1..op.steps {
                solution.scaling_step(simd, &row_dustbins);
            }
        });
        solution
    }

    /// The number of real rows.
    fn height(&self) -> usize {
        self.kernel.len() / self.width - 1
    }

    /// Takes the kernel out of the log domain, with each column divided by its largest cell.
    #[inline(always)]
    fn first_column_step(&mut self) {
        let mut peaks = vec![f32::NEG_INFINITY; self.width];
        for row in self.kernel.chunks_exact(self.width) {
            for (peak, cell) in peaks.iter_mut().zip(row) {
                *peak = peak.max(*cell);
            }
        }
        let mut totals = vec![0.0; self.width];
        for row in self.kernel.chunks_exact_mut(self.width) {
            for ((cell, peak), total) in row.iter_mut().zip(&peaks).zip(&mut totals) {
                *cell = exp((*cell - peak).max(LEAST_LOG));
                *total += *cell;
            }
        }
        // The columns were divided by their peaks, so the scales before this step are those peaks.
        let before = peaks.iter().map(|peak| peak.exp()).collect();
        let after = totals.iter().map(|total: &f32| total.recip()).collect();
        self.steps.push(Scales { rows: Vec::new(), columns: before });
        self.steps.push(Scales { rows: vec![1.0; self.height() + 1], columns: after });
    }

    /// One row step and one column step, in a single pass over the kernel.
    #[inline(always)]
    fn scaling_step<S: Simd>(&mut self, simd: S, row_dustbins: &[f32]) {
        let height = self.height();
        let columns = &self.steps[self.steps.len() - 1].columns;
        let mut rows = vec![1.0; height + 1];
        let mut totals = vec![0.0; self.width];
        for (i, row) in self.kernel.chunks_exact(self.width).enumerate() {
            if let Some(mass) = if i < height { Some(1.0) } else { self.dummy_mass } {
                rows[i] = mass / (simd::dot(simd, row, columns) + row_dustbins[i]).max(LEAST_SUM);
            }
            add_scaled(&mut totals, row, rows[i]);
        }
        let columns = totals.iter().map(|total| total.max(LEAST_SUM).recip()).collect();
        self.steps.push(Scales { rows, columns });
    }

    fn real_rows(&self) -> impl Iterator<Item = &[f32]> {
        self.kernel[..self.kernel.len() - self.width].chunks_exact(self.width)
    }

    fn write(&self, out: &mut [f32], stride: usize) {
        let last = &self.steps[self.steps.len() - 1];
        for ((out, row), row_scale) in out.chunks_mut(stride).zip(self.real_rows()).zip(&last.rows)
        {
            for ((out, cell), column_scale) in out.iter_mut().zip(row).zip(&last.columns) {
                *out = cell * row_scale * column_scale;
            }
        }
    }

    /// Walks the steps backwards, carrying the gradient of each row's and column's log scale.
    fn write_gradient(&self, upstream: &[f32], out: &mut [f32], stride: usize) {
        let width = self.width;
        let height = self.height();
        let mut row_gradients = vec![0.0; height + 1];
        let mut column_gradients = vec![0.0; width];
        self.write(out, stride);
        for ((out, upstream), row_gradient) in
            out.chunks_mut(stride).zip(upstream.chunks(stride)).zip(&mut row_gradients[..height])
        {
            for ((out, upstream), column_gradient) in
                out.iter_mut().zip(upstream).zip(&mut column_gradients)
            {
                *out *= upstream;
                *row_gradient += *out;
                *column_gradient += *out;
            }
        }
        let last_row_mass = self.dummy_mass.filter(|mass| *mass > 0.0);
        let mut discarded = vec![0.0; width];
        vectorised!(simd => for pair in self.steps.windows(2).rev() {
            let before = &pair[0].columns;
            let now = &pair[1];
            let weighted = column_gradients.iter().zip(&now.columns).map(|(g, scale)| g * scale);
            let weighted = Vec::from_iter(weighted);
            column_gradients.fill(0.0);
            for (i, row) in self.kernel.chunks_exact(width).enumerate() {
                let mass = if i < height { Some(1.0) } else { last_row_mass };
                let through_columns = now.rows[i] * simd::dot(simd, row, &weighted);
                let row_gradient = mass.map_or(0.0, |mass| (row_gradients[i] - through_columns) / mass);
                let out = if i < height { &mut out[i * stride..][..width] } else { &mut discarded[..] };
                for j in 0..width {
                    let cell = row[j] * now.rows[i];
                    let through_row = cell * before[j] * row_gradient;
                    out[j] -= cell * weighted[j] + through_row;
                    column_gradients[j] -= through_row;
                }
            }
            row_gradients.fill(0.0);
        });
    }
}

/// Writes the log softmax of `scores` and a dustbin to `out`, and gives the dustbin's probability.
#[inline(always)]
fn log_softmax<S: Simd>(simd: S, scores: &[f32], dustbin_score: f32, out: &mut [f32]) -> f32 {
    let peak = simd::range(simd, scores).1.max(dustbin_score);
    for (cell, score) in out.iter_mut().zip(scores) {
        *cell = exp((score - peak).max(LEAST_LOG));
    }
    let dustbin = (dustbin_score - peak).exp();
    let total = simd::sum(simd, out) + dustbin;
    let log_total = total.ln();
    for (cell, score) in out.iter_mut().zip(scores) {
        *cell = score - peak - log_total;
    }
    dustbin / total
}

#[inline(always)]
fn add_scaled(totals: &mut [f32], row: &[f32], scale: f32) {
    for (total, cell) in totals.iter_mut().zip(row) {
        *total = cell.mul_add(scale, *total);
    }
}

impl Sinkhorn {
    /// Solves each pair, and lets `write(pair, solution, out, stride)` fill that pair's cells.
    fn solve(
        &self,
        scores: &CpuStorage,
        layout: &Layout,
        write: impl Fn(usize, Solution, &mut [f32], usize),
    ) -> Result<(CpuStorage, Shape)> {
        let (batch, rows, columns) = layout.shape().dims3()?;
        let counts = &self.marginals.counts;
        self.marginals.check(layout.shape())?;
        let mut out = vec![0.0; batch * rows * columns];
        let pairs = values(scores, layout)?
            .chunks_exact(rows * columns)
            .zip(out.chunks_exact_mut(rows * columns));
        for (pair, (scores, out)) in pairs.enumerate() {
            write(pair, Solution::new(scores, columns, counts[pair], self), out, columns);
        }
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }
}

impl CustomOp1 for Sinkhorn {
    fn name(&self) -> &'static str {
        "sinkhorn"
    }

    fn cpu_fwd(&self, scores: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        self.solve(scores, layout, |_, solution, out, stride| solution.write(out, stride))
    }

    fn bwd(&self, scores: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        scores.apply_op2_no_bwd(&gradient.contiguous()?, self).map(Some)
    }
}

/// The backward pass, from the scores and the result's gradient.
impl CustomOp2 for Sinkhorn {
    fn name(&self) -> &'static str {
        "sinkhorn-backward"
    }

    fn cpu_fwd(
        &self,
        scores: &CpuStorage,
        layout: &Layout,
        gradient: &CpuStorage,
        gradient_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let gradient = values(gradient, gradient_layout)?;
        self.solve(scores, layout, |pair, solution, out, stride| {
            solution.write_gradient(&gradient[pair * out.len()..], out, stride);
        })
    }
}
