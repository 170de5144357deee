//! All of Sinkhorn in one call, forwards and backwards.
//!
//! The first row and column steps are taken in the log domain, which brings every cell into 0..1
//! whatever the scores. The rest only update a scale for each row and column, so a step is one read
//! of the matrix and no exponential.

use candle_core::{CpuStorage, CustomOp1, CustomOp2, Layout, Result, Shape, Tensor};

use super::simd::{self, exp, vectorised};
use super::values;
use crate::ops::Marginals;

/// Bounds a scale, so that products of scales stay finite.
const LEAST_SUM: f32 = 1e-18;
/// Cells below `exp` of this count as that, which keeps slow subnormal numbers out.
const LEAST_LOG: f32 = -60.0;

pub struct Sinkhorn {
    pub marginals: Marginals,
    pub steps: usize,
}

/// One pair's solution: cell (i, j) is `rows[i] × kernel[i][j] × columns[j]` of the last step.
struct Solution {
    width: usize,
    /// The real rows, then the dummy or spare row.
    kernel: Vec<f32>,
    steps: Vec<Scales>,
    /// The last row's mass if it stands for dummy rows. A spare row is never scaled.
    dummy_mass: Option<f32>,
}

struct Scales {
    rows: Vec<f32>,
    columns: Vec<f32>,
}

impl Solution {
    fn new(scores: &[f32], stride: usize, [height, width]: [usize; 2], op: &Sinkhorn) -> Self {
        let (allow_unmatched, first_scale) =
            (op.marginals.allow_unmatched, op.marginals.first_column_scale());
        let dummy_mass = (!allow_unmatched).then_some((width - height) as f32);
        let mut kernel = vec![0.0; (height + 1) * width];
        let mut spare_cells = vec![0.0; height + 1];
        let mut steps = vec![Scales { rows: vec![1.0; height + 1], columns: vec![1.0; width] }];
        vectorised!(simd => {
            for ((row, scores), spare) in kernel.chunks_exact_mut(width).zip(scores.chunks(stride)).zip(&mut spare_cells[..height]) {
                let scores = &scores[..width];
                let spare_score = if allow_unmatched { -first_scale } else { f32::NEG_INFINITY };
                let peak = simd::range(simd, scores).1.max(spare_score);
                for (cell, score) in row.iter_mut().zip(scores) {
                    *cell = exp((score - peak).max(LEAST_LOG));
                }
                let total = simd::sum(simd, row) + (spare_score - peak).exp();
                *spare = (spare_score - peak).exp() / total;
                let log_total = total.ln();
                for (cell, score) in row.iter_mut().zip(scores) {
                    *cell = score - peak - log_total;
                }
            }
            kernel[height * width..].fill(dummy_mass.map_or(first_scale, |mass| (mass / width as f32).ln()));

            let (mut peaks, mut totals) = (vec![f32::NEG_INFINITY; width], vec![0.0; width]);
            for row in kernel.chunks_exact(width) {
                for (peak, cell) in peaks.iter_mut().zip(row) {
                    *peak = peak.max(*cell);
                }
            }
            for row in kernel.chunks_exact_mut(width) {
                for ((cell, peak), total) in row.iter_mut().zip(&peaks).zip(&mut totals) {
                    *cell = exp((*cell - peak).max(LEAST_LOG));
                    *total += *cell;
                }
            }
            // The peaks went into the kernel, so the scales before the first step are their inverse.
            steps[0].columns = totals.iter().map(|total| total.recip()).collect();
            let mut columns = steps[0].columns.clone();
            steps.insert(0, Scales { rows: Vec::new(), columns: peaks.iter().map(|peak| peak.exp()).collect() });

            for _ in 1..op.steps {
                let mut rows = vec![1.0; height + 1];
                totals.fill(0.0);
                for (i, row) in kernel.chunks_exact(width).enumerate() {
                    if let Some(mass) = if i < height { Some(1.0) } else { dummy_mass } {
                        rows[i] = mass / (simd::dot(simd, row, &columns) + spare_cells[i]).max(LEAST_SUM);
                    }
                    add_scaled(&mut totals, row, rows[i]);
                }
                columns = totals.iter().map(|total| total.max(LEAST_SUM).recip()).collect();
                steps.push(Scales { rows, columns: columns.clone() });
            }
        });
        Self { width, kernel, steps, dummy_mass }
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
        let (width, height) = (self.width, self.kernel.len() / self.width - 1);
        let (mut of_rows, mut of_columns) = (vec![0.0; height + 1], vec![0.0; width]);
        self.write(out, stride);
        for ((out, upstream), of_row) in
            out.chunks_mut(stride).zip(upstream.chunks(stride)).zip(&mut of_rows[..height])
        {
            for ((out, upstream), of_column) in out.iter_mut().zip(upstream).zip(&mut of_columns) {
                *out *= upstream;
                *of_row += *out;
                *of_column += *out;
            }
        }
        let mut discarded = vec![0.0; width];
        vectorised!(simd => for pair in self.steps.windows(2).rev() {
            let (before, now) = (&pair[0].columns, &pair[1]);
            let weighted: Vec<f32> = of_columns.iter().zip(&now.columns).map(|(g, scale)| g * scale).collect();
            of_columns.fill(0.0);
            for (i, row) in self.kernel.chunks_exact(width).enumerate() {
                let mass = if i < height { Some(1.0) } else { self.dummy_mass.filter(|mass| *mass > 0.0) };
                let through_columns = now.rows[i] * simd::dot(simd, row, &weighted);
                let of_row = mass.map_or(0.0, |mass| (of_rows[i] - through_columns) / mass);
                let out = if i < height { &mut out[i * stride..][..width] } else { &mut discarded[..] };
                for j in 0..width {
                    let cell = row[j] * now.rows[i];
                    let through_row = cell * before[j] * of_row;
                    out[j] -= cell * weighted[j] + through_row;
                    of_columns[j] -= through_row;
                }
            }
            of_rows.fill(0.0);
        });
    }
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
        let ((batch, rows, columns), counts) = (layout.shape().dims3()?, &self.marginals.counts);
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
