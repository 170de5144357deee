//! A quantised fully connected layer, and the scratch space that int8 kernels share.

use std::cell::Cell;

use candle_core::{Result, Tensor};

use super::int8::{Int8Kernel, Int8Matrix, Int8Rows, Product};
use super::simd::gelu;
use crate::ops::Activation;

pub struct Int8Layer {
    pub(super) matrix: Int8Matrix,
    pub(super) bias: Vec<f32>,
    activation: Activation,
    /// The input channels that stay in f32: each one's index, and its weight for each output.
    pub(super) exact: Vec<(usize, Vec<f32>)>,
}

impl Int8Layer {
    pub fn new(
        weight: &Tensor,
        bias: &Tensor,
        activation: Activation,
        kernel: Int8Kernel,
    ) -> Result<Self> {
        let depth = weight.dim(1)?;
        let weight = weight.flatten_all()?.to_vec1::<f32>()?;
        let matrix = Int8Matrix::from_columns(weight.chunks_exact(depth), depth, kernel);
        Ok(Self { matrix, bias: bias.to_vec1()?, activation, exact: Vec::new() })
    }

    /// Keeps `inputs` in f32. `weight` must be the matrix that the layer was made from.
    pub fn keep_exact(&mut self, inputs: &[usize], weight: &Tensor) -> Result<()> {
        for &input in inputs {
            self.exact.push((input, weight.get_on_dim(1, input)?.to_vec1()?));
        }
        Ok(())
    }

    /// The bias, plus the contribution of the f32 inputs when they have these `values`.
    #[inline(always)]
    pub(super) fn bias_with<'a>(&'a self, values: &[f32], room: &'a mut Vec<f32>) -> &'a [f32] {
        if self.exact.is_empty() {
            return &self.bias;
        }
        room.clone_from(&self.bias);
        for ((_, weights), value) in self.exact.iter().zip(values) {
            for (sum, weight) in room.iter_mut().zip(weights) {
                *sum = weight.mul_add(*value, *sum);
            }
        }
        room
    }

    /// Turns one row of this layer's product into its output.
    #[inline(always)]
    pub(super) fn finish(&self, product: &Product, row: usize, bias: &[f32], out: &mut [f32]) {
        let cells = out.iter_mut().zip(product.row(row)).zip(bias);
        match self.activation {
            Activation::None => {
                for ((out, value), bias) in cells {
                    *out = value + bias;
                }
            }
            Activation::Relu => {
                for ((out, value), bias) in cells {
                    *out = (value + bias).max(0.0);
                }
            }
            Activation::Gelu => {
                for ((out, value), bias) in cells {
                    *out = gelu(value + bias);
                }
            }
        }
    }
}

/// Buffers that a thread keeps between tasks, so that they stay in its cache.
#[derive(Default)]
pub(super) struct Scratch {
    pub input: Int8Rows,
    pub next: Int8Rows,
    pub row: Vec<f32>,
}

impl Scratch {
    /// Lends this thread's buffers to `task`. They are moved out and not borrowed, because rayon may
    /// run another task on this thread before `task` ends.
    pub fn with<T>(task: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static SCRATCH: Cell<Scratch> = Cell::default());
        let mut scratch = SCRATCH.take();
        let result = task(&mut scratch);
        SCRATCH.set(scratch);
        result
    }
}
