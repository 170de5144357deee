//! cuDNN's fused convolution, bias and ReLU, on channels-last maps.

use candle_core::cuda::cudarc::cudnn::ConvBiasActivationForward;
use candle_core::cuda::cudarc::cudnn::sys::cudnnActivationMode_t::CUDNN_ACTIVATION_RELU;
use candle_core::cuda::cudarc::cudnn::sys::cudnnConvolutionFwdAlgo_t::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
use candle_core::cuda::cudarc::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use candle_core::cuda::cudarc::cudnn::sys::cudnnMathType_t::CUDNN_TENSOR_OP_MATH;
use candle_core::cuda::cudarc::cudnn::sys::cudnnNanPropagation_t::CUDNN_NOT_PROPAGATE_NAN;
use candle_core::cuda::cudarc::cudnn::sys::cudnnTensorFormat_t::CUDNN_TENSOR_NHWC;
use candle_core::{Result, Tensor, bail};
use half::f16;

use super::{Libraries, tensor, with_values};

impl Libraries {
    /// For `x: [batch, height, width, in]` and `weight: [out, 3 × 3 × in]`, with zero padding.
    pub fn conv3x3(&self, x: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
        let (batch, height, width, inputs) = x.dims4()?;
        let outputs = bias.dims1()?;
        if weight.dims() != [outputs, 9 * inputs] {
            bail!(
                "{:?} does not fit weights {:?} and bias {:?}",
                x.shape(),
                weight.shape(),
                bias.shape()
            );
        }
        let handles = self.handles();
        let cudnn = &handles.cudnn;
        // cuDNN takes sizes in the order N, C, H, W whatever the layout.
        let map = |sizes: [usize; 4]| {
            cudnn.create_4d_tensor::<f16>(CUDNN_TENSOR_NHWC, sizes.map(|size| size as i32))
        };
        let mut conv =
            cudnn.create_conv2d::<f32>([1, 1], [1, 1], [1, 1], CUDNN_CROSS_CORRELATION)?;
        conv.set_math_type(CUDNN_TENSOR_OP_MATH)?;
        let out = map([batch, outputs, height, width])?;
        let op = ConvBiasActivationForward {
            conv: &conv,
            act: &cudnn.create_activation::<f16>(
                CUDNN_ACTIVATION_RELU,
                CUDNN_NOT_PROPAGATE_NAN,
                0.0,
            )?,
            x: &map([batch, inputs, height, width])?,
            w: &cudnn.create_4d_filter::<f16>(
                CUDNN_TENSOR_NHWC,
                [outputs as i32, inputs as i32, 3, 3],
            )?,
            z: &out,
            bias: &map([1, outputs, 1, 1])?,
            y: &out,
        };
        let algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
        let count = batch * height * width * outputs;
        // cuDNN always adds a residual map, so it gets one that is scaled by zero.
        let added = self.device.alloc_zeros::<f16>(count)?;
        with_values::<f16, _, 3>([x, weight, bias], |values| {
            // SAFETY: each buffer has its descriptor's size, and cuDNN writes `workspace` and `y`
            // before it reads them.
            unsafe {
                let mut workspace =
                    self.device.alloc::<u8>(op.get_workspace_size(algorithm)?.max(1))?;
                let mut y = self.device.alloc::<f16>(count)?;
                let scales = (f16::ONE, f16::ZERO);
                op.launch(
                    algorithm,
                    Some(&mut workspace),
                    scales,
                    &values[0],
                    &values[1],
                    &added.as_view(),
                    &values[2],
                    &mut y,
                )?;
                Ok(tensor(y, (batch, height, width, outputs), &self.device))
            }
        })
    }
}
