//! Layers in half precision, with sums in f32, through cuBLASLt and cuDNN.

use std::sync::{Mutex, MutexGuard, PoisonError};

use candle_core::cuda::cudarc::cublaslt::{self, CudaBlasLT, Matmul, MatmulConfig};
use candle_core::{CudaDevice, Error, Result, Tensor, bail};
use half::f16;

use super::{tensor, with_values};
use crate::ops::Activation;

pub struct Libraries {
    pub(super) device: CudaDevice,
    handles: Mutex<Handles>,
}

pub(super) struct Handles {
    blas: CudaBlasLT,
    #[cfg(feature = "cudnn")]
    pub cudnn: std::sync::Arc<candle_core::cuda::cudarc::cudnn::Cudnn>,
}

// SAFETY: a handle may move between threads while only one uses it, which the mutex ensures. The
// descriptors that refer to cuDNN's handle are dropped before the lock is released.
unsafe impl Send for Handles {}

impl Libraries {
    pub fn new(device: &CudaDevice) -> Result<Self> {
        let handles = Handles {
            blas: CudaBlasLT::new(device.cuda_stream()).map_err(Error::wrap)?,
            #[cfg(feature = "cudnn")]
            cudnn: candle_core::cuda::cudarc::cudnn::Cudnn::new(device.cuda_stream())
                .map_err(Error::wrap)?,
        };
        Ok(Self { device: device.clone(), handles: Mutex::new(handles) })
    }

    pub(super) fn handles(&self) -> MutexGuard<'_, Handles> {
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `activation(x Wᵀ + b)` in one launch. cuBLASLt's GELU is the tanh form, within 0.0005 of the exact one.
    pub fn linear(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        activation: Activation,
    ) -> Result<Tensor> {
        let (outputs, inputs) = weight.dims2()?;
        let mut shape = x.dims().to_vec();
        if shape.pop() != Some(inputs) || bias.dims() != [outputs] {
            bail!(
                "{:?} does not fit weights {:?} and bias {:?}",
                x.shape(),
                weight.shape(),
                bias.shape()
            );
        }
        let rows: usize = shape.iter().product();
        shape.push(outputs);
        // cuBLASLt is column-major, so it reads each matrix as its transpose, and yᵀ = W xᵀ.
        let config = MatmulConfig {
            transa: true,
            transb: false,
            transc: false,
            m: outputs as u64,
            n: rows as u64,
            k: inputs as u64,
            alpha: 1.0,
            lda: inputs as i64,
            ldb: inputs as i64,
            beta: 0.0,
            ldc: outputs as i64,
            stride_a: None,
            stride_b: None,
            stride_c: None,
            stride_bias: None,
            batch_size: None,
        };
        let epilogue = match activation {
            Activation::None => None,
            Activation::Relu => Some(cublaslt::Activation::Relu),
            Activation::Gelu => Some(cublaslt::Activation::Gelu),
        };
        with_values::<f16, _, 3>([weight, x, bias], |values| {
            // SAFETY: the sizes were checked above, and with a beta of zero `y` is written and not read.
            unsafe {
                let mut y = self.device.alloc::<f16>(rows * outputs)?;
                self.handles()
                    .blas
                    .matmul(
                        config,
                        &values[0],
                        &values[1],
                        &mut y,
                        Some(&values[2]),
                        epilogue.as_ref(),
                    )
                    .map_err(Error::wrap)?;
                Ok(tensor(y, shape, &self.device))
            }
        })
    }
}
