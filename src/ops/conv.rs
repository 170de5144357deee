//! VGG's convolution, on channels-last maps.

use candle_core::{Result, Tensor};

use super::dense::Weights;
use super::{Activation, Arithmetic, Dense, Elementwise, cpu, is_cpu_f32};

/// A 3 × 3 convolution with zero padding and ReLU, optionally after a 2 × 2 max pool.
pub struct Conv3x3 {
    layer: Dense,
    pool_first: bool,
}

impl Conv3x3 {
    /// Takes `weight: [out, in, 3, 3]`, as PyTorch stores it, and `bias: [out]`.
    pub fn new(weight: &Tensor, bias: Tensor, arithmetic: &Arithmetic) -> Result<Self> {
        let weight = weight.permute((0, 2, 3, 1))?.flatten_from(1)?;
        let layer = Dense::new(weight, bias, Activation::Relu, arithmetic)?;
        Ok(Self { layer, pool_first: false })
    }

    pub fn after_pool(self) -> Self {
        Self { pool_first: true, ..self }
    }

    /// `[batch, height, width, in] → [batch, height, width, out]`, with height and width halved by a pool.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if let Weights::Int8(layer) = &self.layer.0 {
            let op = cpu::Int8Conv { layer, pool_first: self.pool_first };
            return x.contiguous()?.apply_op1_no_bwd(&op);
        }
        let x = if self.pool_first { max_pool(x)? } else { x.clone() };
        // Tensor cores need a multiple of eight channels.
        #[cfg(feature = "cudnn")]
        if let Weights::TensorCores { weight, bias, libraries, .. } = &self.layer.0
            && x.dim(3)? % 8 == 0
        {
            return libraries.conv3x3(&x.to_dtype(weight.dtype())?, weight, bias);
        }
        let (batch, height, width, _) = x.dims4()?;
        self.layer.forward(&patches(&x)?)?.reshape((batch, height, width, ()))
    }
}

/// im2col: `[batch, height, width, channels] → [pixels, 9 × channels]`.
fn patches(x: &Tensor) -> Result<Tensor> {
    if is_cpu_f32(x) {
        x.contiguous()?.apply_op1(cpu::Patches)
    } else {
        with_neighbours(&with_neighbours(x, 2)?, 1)?.flatten_to(2)
    }
}

/// Joins each pixel's channels to those of the pixels before and after it along `axis`.
fn with_neighbours(x: &Tensor, axis: usize) -> Result<Tensor> {
    let padded = x.pad_with_zeros(axis, 1, 1)?;
    let length = x.dim(axis)?;
    let shifted = (0..3).map(|shift| padded.narrow(axis, shift, length)?.contiguous());
    Tensor::cat(&shifted.collect::<Result<Vec<_>>>()?, 3)
}

/// A 2 × 2 max pool, written with elementwise maxima because candle's `max_pool2d` passes back only a
/// quarter of the gradient.
fn max_pool(x: &Tensor) -> Result<Tensor> {
    let (batch, height, width, channels) = x.dims4()?;
    let halve = |x: &Tensor, run: usize| {
        let pairs = x.reshape(((), 2, run))?;
        pairs.narrow(1, 0, 1)?.max_with(&pairs.narrow(1, 1, 1)?)
    };
    halve(&halve(x, width * channels)?, channels)?.reshape((batch, height / 2, width / 2, channels))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::Int8Kernel;
    use crate::ops::testing::{assert_f32_agrees_with_f64, random, relative_error};

    #[test]
    fn both_precisions_agree_with_candles_convolution() -> Result<()> {
        for (height, width, channels, pool) in
            [(2, 2, 3, false), (6, 70, 3, false), (12, 20, 16, true)]
        {
            let x = random(1, (2, height, width, channels));
            let weight = random(2, (10, channels, 3, 3));
            let bias = random(3, 10);
            let planes = x.permute((0, 3, 1, 2))?.contiguous()?;
            let planes = if pool { planes.max_pool2d(2)? } else { planes };
            let expected = planes.conv2d(&weight, 1, 1, 1, 1)?.permute((0, 2, 3, 1))?;
            let expected = expected.broadcast_add(&bias)?.relu()?;
            for int8 in Int8Kernel::available().into_iter().map(Some).chain([None]) {
                let conv = Conv3x3::new(&weight, bias.clone(), &int8.into())?;
                let conv = if pool { conv.after_pool() } else { conv };
                let error = relative_error(&conv.forward(&x)?, &expected);
                assert!(error < if int8.is_some() { 0.03 } else { 1e-5 }, "{int8:?}: {error}");
            }
        }
        Ok(())
    }

    #[test]
    fn patches_agree_with_their_plain_form() -> Result<()> {
        for shape in [(1, 1, 1, 2), (2, 3, 5, 4)] {
            assert_f32_agrees_with_f64(&[random(1, shape)], 1e-6, |x| patches(&x[0]))?;
        }
        Ok(())
    }

    #[test]
    fn max_pool_passes_the_whole_gradient_to_the_largest() -> Result<()> {
        let x =
            candle_core::Var::new(&[[[[1f32], [4.0]], [[3.0], [2.0]]]], &candle_core::Device::Cpu)?;
        let gradients = max_pool(&x)?.backward()?;
        assert_eq!(
            gradients.get(&x).unwrap().flatten_all()?.to_vec1::<f32>()?,
            [0.0, 1.0, 0.0, 0.0]
        );
        Ok(())
    }
}
