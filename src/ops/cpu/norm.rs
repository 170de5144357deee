//! Standardising rows, forwards and backwards.

use candle_core::{CpuStorage, CustomOp1, CustomOp2, Layout, Result, Shape, Tensor};
use fearless_simd::Simd;

use super::simd::{dot, sum, vectorised};
use super::{row_length, values};
use crate::ops::LayerNorm;

/// Writes `x` at zero mean and unit variance, and returns the factor that scaled it.
#[inline(always)]
pub(super) fn standardise_row<S: Simd>(simd: S, x: &[f32], out: &mut [f32]) -> f32 {
    let mean = sum(simd, x) / x.len() as f32;
    for (out, x) in out.iter_mut().zip(x) {
        *out = x - mean;
    }
    let factor = (dot(simd, out, out) / x.len() as f32 + LayerNorm::EPSILON as f32).sqrt().recip();
    for out in out {
        *out *= factor;
    }
    factor
}

pub struct Standardise;

impl CustomOp1 for Standardise {
    fn name(&self) -> &'static str {
        "standardise"
    }

    fn cpu_fwd(&self, x: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let x = values(x, layout)?;
        let width = row_length(layout)?;
        let mut out = vec![0.0; x.len()];
        vectorised!(simd => for (x, out) in x.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
            standardise_row(simd, x, out);
        });
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }

    fn bwd(&self, x: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        x.apply_op2_no_bwd(&gradient.contiguous()?, &Backward).map(Some)
    }
}

struct Backward;

impl CustomOp2 for Backward {
    fn name(&self) -> &'static str {
        "standardise-backward"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        layout: &Layout,
        gradient: &CpuStorage,
        gradient_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let x = values(x, layout)?;
        let gradient = values(gradient, gradient_layout)?;
        let width = row_length(layout)?;
        let mut out = vec![0.0; x.len()];
        let rows = x.chunks_exact(width).zip(gradient.chunks_exact(width));
        vectorised!(simd => for ((x, gradient), out) in rows.zip(out.chunks_exact_mut(width)) {
            let factor = standardise_row(simd, x, out);
            let mean = sum(simd, gradient) / width as f32;
            let projection = dot(simd, gradient, out) / width as f32;
            for (y, gradient) in out.iter_mut().zip(gradient) {
                *y = factor * (gradient - mean - projection * *y);
            }
        });
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }
}
