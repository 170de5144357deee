//! Normalisations over the last dimension. candle-nn's fused forms silently drop the gradient, so
//! they are used only in f16, which is never trained.

use candle_core::{D, DType, Result, Tensor};

use super::{Arithmetic, Elementwise, cpu, is_cpu_f32};

/// Layer normalisation with a learned scale and shift.
#[derive(Clone)]
pub struct LayerNorm {
    pub weight: Tensor,
    pub bias: Tensor,
}

impl LayerNorm {
    pub(super) const EPSILON: f64 = 1e-6;

    pub fn new(weight: &Tensor, bias: &Tensor, arithmetic: &Arithmetic) -> Result<Self> {
        Ok(Self {
            weight: weight.to_dtype(arithmetic.dtype())?,
            bias: bias.to_dtype(arithmetic.dtype())?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if x.dtype() == DType::F16 {
            return candle_nn::ops::layer_norm(
                &x.contiguous()?,
                &self.weight,
                &self.bias,
                Self::EPSILON as f32,
            );
        }
        standardise(x)?.times(&self.weight)?.plus(&self.bias)
    }
}

/// Zero mean and unit variance.
pub fn standardise(x: &Tensor) -> Result<Tensor> {
    if is_cpu_f32(x) { x.contiguous()?.apply_op1(cpu::Standardise) } else { plain_standardise(x) }
}

fn plain_standardise(x: &Tensor) -> Result<Tensor> {
    let centred = x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)?;
    let variance = centred.sqr()?.mean_keepdim(D::Minus1)?;
    centred.broadcast_div(&(variance + LayerNorm::EPSILON)?.sqrt()?)
}

/// Unit Euclidean length; a zero vector stays zero.
pub fn unit_length(x: &Tensor) -> Result<Tensor> {
    let length = (x.squared()?.sum_keepdim(D::Minus1)? + 1e-12)?.square_root()?;
    x.times(&length.reciprocal()?)
}

pub fn softmax(x: &Tensor) -> Result<Tensor> {
    if x.dtype() == DType::F16 {
        // candle's CPU kernel would sum in f16, which loses too much.
        let dtype = if x.device().is_cpu() { DType::F32 } else { DType::F16 };
        return candle_nn::ops::softmax_last_dim(&x.contiguous()?.to_dtype(dtype)?)?
            .to_dtype(DType::F16);
    }
    let weights = x.minus(&x.detach().max_keepdim(D::Minus1)?)?.exponential()?;
    weights.times(&weights.sum_keepdim(D::Minus1)?.reciprocal()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::testing::{assert_f32_agrees_with_f64, random};

    #[test]
    fn standardise_agrees_with_its_plain_form() -> Result<()> {
        for width in [3, 16, 100] {
            assert_f32_agrees_with_f64(&[(random(1, (2, 5, width)) + 3.0)?], 1e-4, |x| {
                standardise(&x[0])
            })?;
        }
        Ok(())
    }
}
