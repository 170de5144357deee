//! f32 products through the `gemm` crate, for operands of any strides.

use candle_core::{CpuStorage, CustomOp2, CustomOp3, Layout, Result, Shape, Tensor, bail};

use super::fused::{relu_gradient, sum_rows};
use super::simd::{at_least, vectorised};
use super::values;

/// A product with at least this many multiply-adds is shared among threads.
const PARALLEL_FROM: usize = 1 << 25;

/// Where matrix `index` of a batch starts.
fn batch_offset(layout: &Layout, mut index: usize) -> usize {
    let leading = layout.dims().iter().zip(layout.stride()).rev().skip(2);
    leading.fold(layout.start_offset(), |offset, (size, stride)| {
        let position = index % size;
        index /= size;
        offset + position * stride
    })
}

fn product(
    left: &CpuStorage,
    left_layout: &Layout,
    right: &CpuStorage,
    right_layout: &Layout,
) -> Result<(Vec<f32>, Shape)> {
    let left = left.as_slice::<f32>()?;
    let right = right.as_slice::<f32>()?;
    let (batch, m, k, n) = match (left_layout.dims(), right_layout.dims()) {
        ([batch @ .., m, k], [other @ .., depth, n])
            if batch == other && k == depth && m * k * n > 0 =>
        {
            (batch, *m, *k, *n)
        }
        (left, right) => bail!("cannot multiply {left:?} by {right:?}"),
    };
    let shape = Shape::from([batch, &[m, n]].concat());
    let strides = |layout: &Layout| [1, 0].map(|axis| layout.stride()[batch.len() + axis] as isize);
    let [left_column, left_row] = strides(left_layout);
    let [right_column, right_row] = strides(right_layout);
    let threads = if m * k * n < PARALLEL_FROM {
        gemm::Parallelism::None
    } else {
        gemm::Parallelism::Rayon(0)
    };
    let mut out = vec![0.0; shape.elem_count()];
    for (index, out) in out.chunks_exact_mut(m * n).enumerate() {
        let left = left[batch_offset(left_layout, index)..].as_ptr();
        let right = right[batch_offset(right_layout, index)..].as_ptr();
        // SAFETY: candle keeps a layout within its storage, and `out` holds m × n values.
        unsafe {
            gemm::gemm(
                m,
                n,
                k,
                out.as_mut_ptr(),
                1,
                n as isize,
                false,
                left,
                left_column,
                left_row,
                right,
                right_column,
                right_row,
                0.0,
                1.0,
                false,
                false,
                false,
                threads,
            );
        }
    }
    Ok((out, shape))
}

/// `left × right`, which is the gradient of `input`. It is not computed if `input` is a constant.
fn gradient_for(input: &Tensor, left: &Tensor, right: &Tensor) -> Result<Option<Tensor>> {
    input.track_op().then(|| left.apply_op2_no_bwd(right, &Matmul)).transpose()
}

pub struct Matmul;

impl CustomOp2 for Matmul {
    fn name(&self) -> &'static str {
        "gemm"
    }

    fn cpu_fwd(
        &self,
        left: &CpuStorage,
        left_layout: &Layout,
        right: &CpuStorage,
        right_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (out, shape) = product(left, left_layout, right, right_layout)?;
        Ok((CpuStorage::F32(out), shape))
    }

    fn bwd(
        &self,
        left: &Tensor,
        right: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        Ok((gradient_for(left, gradient, &right.t()?)?, gradient_for(right, &left.t()?, gradient)?))
    }
}

/// `x Wᵀ + b` on a matrix of rows, with an optional ReLU.
pub struct Linear {
    pub relu: bool,
}

impl CustomOp3 for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_layout: &Layout,
        weight: &CpuStorage,
        weight_layout: &Layout,
        bias: &CpuStorage,
        bias_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (mut out, shape) = product(x, x_layout, weight, &weight_layout.transpose(0, 1)?)?;
        let bias = values(bias, bias_layout)?;
        let floor = if self.relu { 0.0 } else { f32::NEG_INFINITY };
        vectorised!(_ => for row in out.chunks_exact_mut(bias.len()) {
            for (out, bias) in row.iter_mut().zip(bias) {
                *out = at_least(*out + bias, floor);
            }
        });
        Ok((CpuStorage::F32(out), shape))
    }

    fn bwd(
        &self,
        x: &Tensor,
        weight: &Tensor,
        _: &Tensor,
        y: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let gradient = if self.relu { relu_gradient(gradient, y)? } else { gradient.clone() };

        Ok((
            gradient_for(x, &gradient, weight)?,
            gradient_for(weight, &gradient.t()?, x)?,
            Some(sum_rows(&gradient)?.squeeze(0)?),
        ))
    }
}
