//! Fused CPU kernels as candle custom ops. The instruction set is chosen at run time.

#![allow(unsafe_code)]

mod attention;
mod chain;
mod conv;
mod fused;
mod int8;
mod layer;
mod matmul;
mod norm;
mod patches;
mod simd;
mod sinkhorn;
#[cfg(target_arch = "x86_64")]
mod x86;

use candle_core::{CpuStorage, Layout, Result, bail};

pub(super) use attention::Int8Attention;
pub(super) use chain::Int8Chain;
pub(super) use conv::Int8Conv;
pub(super) use fused::{AddRowsAndColumns, Ln};
pub use int8::Int8Kernel;
#[cfg(feature = "internals")]
pub use int8::{Int8Matrix, Int8Rows};
pub(super) use layer::Int8Layer;
pub(super) use matmul::{Linear, Matmul};
pub(super) use norm::Standardise;
pub(super) use patches::Patches;
pub(super) use sinkhorn::Sinkhorn;

/// Rows that one task takes through an int8 kernel: few enough for their sums to stay in the L2 cache.
const ROWS_PER_TASK: usize = 66;

/// The values of a contiguous f32 tensor.
fn values<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    match layout.contiguous_offsets() {
        Some((start, end)) => Ok(&storage.as_slice::<f32>()?[start..end]),
        None => bail!("a CPU kernel needs a contiguous tensor, got {layout:?}"),
    }
}

/// The length of a tensor's last dimension.
fn row_length(layout: &Layout) -> Result<usize> {
    layout.shape().dim(candle_core::D::Minus1)
}
