//! The launch of `sinkhorn.cu`.

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::{LaunchConfig, PushKernelArg};
use candle_core::{Result, Tensor};

use super::{tensor, with_values};
use crate::ops::Marginals;

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/sinkhorn.ptx"));

/// The most columns that one thread block can take. It must equal `MOST_NODES` in the kernel.
pub const MOST_NODES: usize = 256;

/// Sinkhorn in one launch. `scores` must have no more than [`MOST_NODES`] columns.
pub fn sinkhorn(scores: &Tensor, marginals: &Marginals, steps: usize) -> Result<Tensor> {
    let device = scores.device().as_cuda_device()?;
    let (batch, rows, columns) = scores.dims3()?;
    marginals.check(scores.shape())?;
    let counts = device.clone_htod(&Vec::from_iter(
        marginals.counts.as_flattened().iter().map(|&count| count as i32),
    ))?;
    let numbers =
        [rows, columns, steps, marginals.allow_unmatched.into()].map(|number| number as i32);
    let kernel = device.get_or_load_custom_func("sinkhorn", "edsgm", PTX)?;
    let first_scale = marginals.first_column_scale();
    let config = LaunchConfig {
        grid_dim: (batch as u32, 1, 1),
        block_dim: (columns.next_multiple_of(32) as u32, 1, 1),
        shared_mem_bytes: 0,
    };
    with_values::<f32, _, 1>([scores], |values| {
        // SAFETY: the arguments are the kernel's, the counts fit the scores, and the kernel writes every
        // cell of `out`.
        unsafe {
            let mut out = device.alloc::<f32>(scores.elem_count())?;
            let mut launch = kernel.builder();
            launch.arg(&values[0]).arg(&counts).arg(&mut out);
            numbers
                .iter()
                .fold(&mut launch, |launch, number| launch.arg(number))
                .arg(&first_scale)
                .launch(config)
                .w()?;
            Ok(tensor(out, scores.shape(), device))
        }
    })
}
