//! Tensor operations. Each has a plain form, written in candle's own operations, which is
//! differentiable and runs on any device. Where a fused kernel in `cpu` or `cuda` applies, the
//! operation uses that kernel, and tests compare it with the plain form.

mod arithmetic;
mod attention;
mod compare;
mod conv;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod dense;
mod device;
mod elementwise;
mod feeder;
mod fused;
mod matmul;
mod norm;
#[cfg(any(feature = "cuda", test))]
mod requirements;
mod sinkhorn;

pub use arithmetic::{Arithmetic, Precision};
pub use attention::attention;
pub(crate) use compare::{random, relative_error};
pub use conv::Conv3x3;
pub use cpu::Int8Kernel;
#[cfg(feature = "internals")]
pub use cpu::{Int8Matrix, Int8Rows};
pub use dense::{Activation, Dense, DenseChain};
pub use device::{DeviceChoice, device_memory, device_name, each, in_parallel};
pub use elementwise::Elementwise;
pub use feeder::Feeder;
pub use fused::{add_rows_and_columns, ln};
pub use matmul::{linear, matmul};
pub use norm::{LayerNorm, softmax, standardise, unit_length};
pub use sinkhorn::{Marginals, sinkhorn};

/// Whether the CPU kernels can read `tensor`.
fn is_cpu_f32(tensor: &candle_core::Tensor) -> bool {
    tensor.device().is_cpu() && tensor.dtype() == candle_core::DType::F32
}

#[cfg(test)]
pub(crate) mod testing {
    use candle_core::{DType, Result, Shape, Tensor, Var};

    pub fn random(seed: u64, shape: impl Into<Shape>) -> Tensor {
        super::random(seed, shape).unwrap()
    }

    /// Runs `op` in f32, where the CPU kernels apply, and in f64, where the plain forms do.
    /// Compares the results, and the gradients of all inputs.
    pub fn assert_f32_agrees_with_f64(
        inputs: &[Tensor],
        tolerance: f32,
        op: impl Fn(&[Tensor]) -> Result<Tensor>,
    ) -> Result<()> {
        let run = |dtype| -> Result<Vec<Tensor>> {
            let variables =
                inputs.iter().map(|x| Ok(Var::from_tensor(&x.to_dtype(dtype)?)?.into_inner()));
            let variables = variables.collect::<Result<Vec<_>>>()?;
            let y = op(&variables)?;
            let gradients = (&y * random(99, y.shape()).to_dtype(dtype)?)?.backward()?;
            let gradients = variables.iter().map(|x| gradients.get(x).unwrap());
            gradients.chain([&y]).map(|x| x.to_dtype(DType::F32)).collect()
        };
        for (index, (fast, plain)) in run(DType::F32)?.iter().zip(run(DType::F64)?).enumerate() {
            let error = relative_error(fast, &plain);
            assert!(error < tolerance, "tensor {index} is off by {error}");
        }
        Ok(())
    }

    pub fn relative_error(actual: &Tensor, expected: &Tensor) -> f32 {
        super::relative_error(actual, expected).unwrap()
    }
}
